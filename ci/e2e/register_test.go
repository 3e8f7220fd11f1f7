package e2e

import (
	"io/fs"
	"os"
	"testing"

	"github.com/BurntSushi/toml"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/gitlab"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/harness"
)

func TestRegisterToUnregister(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	runner := w.NewRunner()
	succeed := func(args ...string) string {
		output, status := runner.CLI(args...)
		require.Zero(t, status, output)
		assert.NotContains(t, output, gitlab.RunnerToken)
		return output
	}

	runner.Env["KUBERNETES_NAMESPACE"] = w.Namespace
	succeed("register", "--non-interactive", "--name", "fresh", "--url", w.GitLab.URL, "--token", gitlab.RunnerToken, "--executor", "kubernetes",
		"--kubernetes-pause-pod-labels", "team:platform-ci", "--kubernetes-pause-pod-annotations", "example.com/url:http://x",
		"--kubernetes-running-pod-annotations", "example.com/job:$CI_JOB_ID",
		"--template-config", runner.WriteFile("template.toml", `[[runners]]
[runners.kubernetes]
running_pod_annotations = {"karpenter.sh/do-not-disrupt" = "true"}
[runners.kubernetes.autoscaler]
pause_pod_annotations = {"arm/include" = "true"}
[[runners.kubernetes.autoscaler.policy]]
idle_count = 1`))

	var saved struct {
		Runners []struct{ Kubernetes map[string]any }
	}
	_, err := toml.Decode(runner.ReadConfig(), &saved)
	require.NoError(t, err)
	require.Len(t, saved.Runners, 1)
	assert.Equal(t, map[string]any{"karpenter.sh/do-not-disrupt": "true", "example.com/job": "$CI_JOB_ID"},
		saved.Runners[0].Kubernetes["running_pod_annotations"])
	file, err := os.Stat(runner.ConfigFile)
	require.NoError(t, err)
	assert.Equal(t, fs.FileMode(0o600), file.Mode())
	manager := w.GitLab.Runner(gitlab.RunnerToken).Managers()[runner.SystemID]
	assert.True(t, manager.Features["cancel_gracefully"], "GitLab keeps the features of the first contact")

	succeed("lint")
	assert.Contains(t, succeed("list"), "fresh")
	assert.Contains(t, succeed("verify"), "is valid")

	runner.Start()
	pod := w.AwaitPausePods(1)[0]
	assert.Equal(t, map[string]string{"team": "platform-ci"}, userLabels(pod))
	assert.Equal(t, map[string]string{"arm/include": "true", "example.com/url": "http://x"}, pod.Annotations)
	runner.Kill()

	succeed("unregister", "--name", "fresh")
	assert.Empty(t, w.GitLab.Runner(gitlab.RunnerToken).Managers())
	assert.NotContains(t, runner.ReadConfig(), gitlab.RunnerToken)
}

func TestRegisterWithARefusedTokenSavesNothing(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	runner := w.NewRunner()

	output, status := runner.CLI("register", "--non-interactive", "--url", w.GitLab.URL, "--token", "glrt-wrong0123456789abcdef", "--executor", "kubernetes")

	assert.NotZero(t, status)
	assert.Contains(t, output, "the token is wrong, expired or revoked")
	assert.NoFileExists(t, runner.ConfigFile)
}
