package doctor

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/cluster"
	"github.com/gitlabrunner/gitlab-runner/internal/config"
)

func TestCheckPermissions(t *testing.T) {
	for name, tc := range map[string]struct {
		keys, own, denied string
		want              []Check
	}{
		"what the config does not use is not asked for": {denied: "create deployments.apps in namespace ci"},
		"a needed verb": {denied: "create pods/exec in namespace ci", want: []Check{fault("permission",
			"may not create pods/exec in namespace ci, so no job can run",
			`add {apiGroups: [""], resources: [pods/exec], verbs: [create]} to the runner's Role`)}},
		"jobs may bring a token": {keys: "bearer_token_overwrite_allowed = true", denied: "create pods/exec in namespace ci", want: []Check{warning("permission",
			"may not create pods/exec in namespace ci, so no job can run, unless the job brings its own KUBERNETES_BEARER_TOKEN",
			`add {apiGroups: [""], resources: [pods/exec], verbs: [create]} to the runner's Role`)}},
		"a namespace for each job": {keys: "namespace_per_job = true", denied: "create pods/exec", want: []Check{fault("permission",
			"may not create pods/exec in the whole cluster, so no job can run",
			`add {apiGroups: [""], resources: [pods/exec], verbs: [create]} to the runner's ClusterRole`)}},
		"a verb that the pool can do without": {keys: "autoscaler.policy = [{idle_count = 1}]", denied: "create priorityclasses.scheduling.k8s.io", want: []Check{warning("permission",
			"may not create priorityclasses.scheduling.k8s.io in the whole cluster, so you must create the class yourself",
			`add {apiGroups: ["scheduling.k8s.io"], resources: [priorityclasses], verbs: [create]} to the runner's ClusterRole`)}},
		"the manager's own pod": {keys: "running_manager_annotations = {a = 'b'}", own: "home", denied: "patch pods in namespace home", want: []Check{fault("permission",
			"may not patch pods in namespace home, so the manager's pod is not annotated",
			`add {apiGroups: [""], resources: [pods], verbs: [patch]} to the runner's Role`)}},
		"outside a pod": {keys: "running_manager_annotations = {a = 'b'}", want: []Check{warning("permission",
			"cannot check running_manager_annotations: doctor is not running in a pod", "run it in the manager's pod, or set POD_NAMESPACE")}},
	} {
		t.Run(name, func(t *testing.T) {
			can := func(_ context.Context, a cluster.Access) (bool, error) { return a.String() != tc.denied, nil }
			checks, err := checkPermissions(t.Context(), can, testRunner(t, tc.keys), tc.own)
			require.NoError(t, err)

			assert.NotEmpty(t, checks)
			assert.ElementsMatch(t, tc.want, slices.DeleteFunc(checks, func(c Check) bool { return c.Status == OK }))
		})
	}
}

func TestAClusterThatDoesNotAnswerIsAskedOnce(t *testing.T) {
	calls, down := 0, errors.New("connection refused")
	_, err := checkPermissions(t.Context(), func(context.Context, cluster.Access) (bool, error) {
		calls++
		return false, down
	}, testRunner(t, ""), "")

	require.ErrorIs(t, err, down)
	assert.Equal(t, 1, calls)
}

// testRunner loads a runner with these keys of [runners.kubernetes].
func testRunner(t *testing.T, keys string) *common.RunnerConfig {
	t.Helper()
	loaded, err := config.Parse("test", []byte("[[runners]]\n[runners.kubernetes]\nnamespace = 'ci'\n"+keys))
	require.NoError(t, err)
	return loaded.All[0]
}
