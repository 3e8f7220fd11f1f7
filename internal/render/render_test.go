package render

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/podspec"
	"github.com/gitlabrunner/gitlab-runner/internal/config"
)

// testRunner loads a runner with these keys of [runners.kubernetes].
func testRunner(t *testing.T, keys string) *common.RunnerConfig {
	t.Helper()
	loaded, err := config.Parse("test", []byte(`[[runners]]
name = "two\nlines"
url = "http://127.0.0.1:1"
token = "glrt-abcdefghi-the-secret-part"
executor = "kubernetes"
environment = ['DOCKER_AUTH_CONFIG={"auths": {"a": {"username": "u", "password": "the-secret-part"}}}']
[runners.kubernetes]
namespace = "ci"
`+keys))
	require.NoError(t, err)
	return loaded.All[0]
}

func rendered(t *testing.T, runner *common.RunnerConfig, full bool) []string {
	t.Helper()
	var out strings.Builder
	noon := time.Date(2026, time.March, 2, 12, 0, 0, 0, time.UTC)
	require.NoError(t, Write(&out, runner, Options{SystemID: "s_0123456789ab", Now: noon, Full: full}))
	assert.NotContains(t, out.String(), "the-secret-part")
	return strings.Split(out.String(), "---\n")[1:]
}

func TestRenderPrintsThePodItsBudgetAndThePool(t *testing.T) {
	runner := testRunner(t, `cpu_request = "1"
helper_cpu_request = "250m"
pod_disruption_budget = true
running_pod_annotations = {"karpenter.sh/do-not-disrupt" = "true"}
pod_spec = [{patch = "hostname: a"}]
autoscaler.policy = [{idle_count = 1}, {idle_count = 3, periods = ["* 9-17 * * *"], timezone = "UTC"}]`)
	documents := rendered(t, runner, true)
	require.Len(t, documents, 3)

	want, err := podspec.Typical(runner)
	require.NoError(t, err)
	var pod corev1.Pod
	require.NoError(t, yaml.UnmarshalStrict([]byte(documents[0]), &pod))
	assert.Equal(t, want.String(), pod.String())
	assert.Contains(t, documents[0], `# While the job runs it also has the annotation karpenter.sh/do-not-disrupt: "true"`)
	assert.Contains(t, documents[0], "# Warning: This runner's pod_spec patches are not applied")

	assert.Contains(t, documents[1], "\nkind: PodDisruptionBudget\n")

	var pool appsv1.Deployment
	require.NoError(t, yaml.UnmarshalStrict([]byte(documents[2]), &pool))
	assert.Equal(t, int32(3), *pool.Spec.Replicas)
	assert.Equal(t, "1250m", pool.Spec.Template.Spec.Containers[0].Resources.Requests.Cpu().String())
}

func TestRenderLeavesOutTheDriversScripts(t *testing.T) {
	documents := rendered(t, testRunner(t, ""), false)
	require.Len(t, documents, 1)

	var pod corev1.Pod
	require.NoError(t, yaml.UnmarshalStrict([]byte(documents[0]), &pod))
	assert.Contains(t, pod.Spec.Containers[0].Command, "...")
	for _, c := range pod.Spec.Containers {
		assert.NotContains(t, strings.Join(c.Command, " "), "\n")
	}
}

func TestRenderPrintsAPullPod(t *testing.T) {
	documents := rendered(t, testRunner(t, `helper_image = "helper:1"
autoscaler = {prepull_images = ["golang:1.26"], prepull_recent = 3, policy = [{idle_count = 1}]}`), false)
	require.Len(t, documents, 3)

	var pod corev1.Pod
	require.NoError(t, yaml.UnmarshalStrict([]byte(documents[2]), &pod))
	assert.Equal(t, "golang:1.26", pod.Spec.Containers[0].Image)
	assert.Contains(t, documents[2], "for helper:1, golang:1.26, and for up to 3 more")
}
