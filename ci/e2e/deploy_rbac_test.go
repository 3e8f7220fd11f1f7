package e2e

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/yaml"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/harness"
)

const requiredValues = "image=registry.invalid/runner:1,gitlabUrl=https://gitlab.invalid,tokenSecret=token"

// chartGrants returns what our chart allows with a [runners.kubernetes] table, as "namespace verb resource".
func chartGrants(t *testing.T, w *harness.World, kubernetes, values string) sets.Set[string] {
	t.Helper()
	file := w.WriteFile("values.yaml", fmt.Sprintf("config: %q\n%s", "[[runners]]\n[runners.kubernetes]\nnamespace = 'ci'\n"+kubernetes, values))
	output, err := helm(w, "template", releaseName, ourChart, "--set", requiredValues, "--values", file)
	require.NoError(t, err, output)
	grants := sets.New[string]()
	for document := range strings.SplitSeq(output, "\n---\n") {
		var role rbacv1.Role
		require.NoError(t, yaml.Unmarshal([]byte(document), &role))
		where := strings.Replace(path.Join("/", role.Namespace), w.Namespace, "own", 1)
		for _, rule := range role.Rules {
			for _, verb := range rule.Verbs {
				grants.Insert(where + " " + verb + " " + rule.Resources[0])
			}
		}
	}
	return grants
}

func TestOurChartGrantsOnlyWhatTheConfigUses(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	base := chartGrants(t, w, "", "")
	require.Contains(t, base, "/ci create pods/exec")
	// movedTo returns the grants of the runner's namespace for another, except those that end in a text.
	movedTo := func(where string, except ...string) (grants []string) {
		for grant := range base {
			excepted := slices.ContainsFunc(except, func(end string) bool { return strings.HasSuffix(grant, end) })
			if rest, ok := strings.CutPrefix(grant, "/ci "); ok && !excepted {
				grants = append(grants, where+" "+rest)
			}
		}
		return grants
	}
	deployments := []string{"/ci create deployments", "/ci get deployments", "/ci list deployments", "/ci update deployments", "/ci delete deployments"}

	for name, c := range map[string]struct {
		kubernetes, values string
		more, fewer        []string
	}{
		"no events":           {kubernetes: "print_pod_warning_events = false", fewer: []string{"/ci list events"}},
		"running annotations": {kubernetes: "running_pod_annotations = {a = 'b'}", more: []string{"/ci patch pods"}},
		"manager annotations": {kubernetes: "running_manager_annotations = {a = 'b'}", more: []string{"/own get pods", "/own patch pods"}},
		"budgets":             {kubernetes: "pod_disruption_budget = true", more: []string{"/ci create poddisruptionbudgets"}},
		"availability":        {kubernetes: "resource_availability_check_max_attempts = -1", more: []string{"/ci get serviceaccounts"}},
		"no policy, no pool":  {kubernetes: "autoscaler = {max_pause_pods = 3}"},
		"a pool": {
			kubernetes: "[[runners.kubernetes.autoscaler.policy]]",
			more:       append([]string{"/ create priorityclasses", "/ get priorityclasses"}, deployments...),
		},
		"a pool of its own class": {kubernetes: "autoscaler = {pause_pod_priority_class_name = 'low', policy = [{}]}", more: deployments},
		"a pool that pulls images": {
			kubernetes: "autoscaler = {prepull_recent = 1, pause_pod_priority_class_name = 'low', policy = [{}]}", more: deployments,
		},
		// The jobs' records stay in the runner's namespace, and only there are Secrets listed.
		"a namespace for each job": {
			kubernetes: "namespace_per_job = true",
			more:       append(movedTo("/", "list secrets"), "/ create namespaces", "/ delete namespaces"), fewer: movedTo("/ci", "secrets"),
		},
		"a namespace that jobs choose": {
			kubernetes: "namespace_overwrite_allowed = 'team'", values: "rbac: {jobNamespaces: [team]}",
			more: append(movedTo("/team", "list secrets"), "/ list pods"),
		},
		"a second runner": {kubernetes: "[[runners]]", more: movedTo("/default")},
		"no ClusterRole":  {values: "rbac: {clusterRole: false}", fewer: []string{"/ get nodes"}},
		"no RBAC":         {values: "rbac: {create: false}", fewer: sets.List(base)},
	} {
		w.Run(name, func(t *testing.T) {
			grants := chartGrants(t, w, c.kubernetes, c.values)
			assert.ElementsMatch(t, c.more, sets.List(grants.Difference(base)))
			assert.ElementsMatch(t, c.fewer, sets.List(base.Difference(grants)))
		})
	}
}

func TestOurChartsDefaultsLoadAndItsFaultsAreNamed(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	for values, want := range map[string]string{
		"image=":             "set image",
		"gitlabUrl=":         "set gitlabUrl",
		"tokenSecret=":       "set tokenSecret",
		"config=concurrent=": "config: toml: line 1",

		"replicas=-1":                     "replicas",
		"rbac.clusterrole=false":          "clusterrole",
		"tolerations=all":                 "tolerations",
		"tokens.ARM.key=arm":              "secret",
		"tokens.not-a-name.secret=a":      "not-a-name",
		"tokens.CI_SERVER_TOKEN.secret=a": "already set by tokenSecret",
		"serviceAccount.create=false":     "set serviceAccount.name",
	} {
		w.Run(values, func(t *testing.T) {
			output, err := helm(w, "template", ourChart, "--set", requiredValues, "--set", values)
			assert.Error(t, err)
			assert.Contains(t, output, want)
		})
	}

	output, err := helm(w, "template", ourChart, "--set", requiredValues+",imagePullSecrets={login},monitoring.labels.release=kps",
		"--set", "monitoring.podMonitor=true,monitoring.rules=true,monitoring.dashboard=true,nodeSelector.pool=ci,podLabels.team=ci")
	require.NoError(t, err, output)
	for _, part := range []string{"kind: PodMonitor", "alert: GitLabRunnerNotReady", "grafana_dashboard", "release: kps", "pool: ci", "team: ci"} {
		assert.Contains(t, output, part)
	}

	output, err = helm(w, "template", ourChart, "--set", requiredValues+",imagePullSecrets={login}", "--show-only", "templates/config.yaml")
	require.NoError(t, err, output)
	var secret struct{ Data map[string][]byte }
	require.NoError(t, yaml.Unmarshal([]byte(output), &secret))
	runner := w.NewRunner()
	runner.Env["CI_SERVER_TOKEN"] = "glrt-any"
	runner.WriteFile("config.toml", string(secret.Data["config.toml"]))
	output, status := runner.CLI("lint")
	assert.Zero(t, status, output)
	assert.NotContains(t, output, "WARNING")
}
