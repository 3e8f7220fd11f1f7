package lint

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gitlabrunner/gitlab-runner/internal/config"
)

func TestTraps(t *testing.T) {
	const sized = "cpu_request = '1'\n"
	const pool = sized + "autoscaler.policy = [{idle_count = 1}]\nautoscaler."
	const disrupt, evict = `"karpenter.sh/do-not-disrupt"`, `"cluster-autoscaler.kubernetes.io/safe-to-evict"`

	for name, tc := range map[string]struct{ settings, key, advice string }{
		"protected pause pods": {
			pool + "pause_pod_annotations." + disrupt + " = 'true'",
			"autoscaler.pause_pod_annotations." + disrupt, `write ` + disrupt + ` = "true" in running_pod_annotations`,
		},
		"pause pods protected for a while": {
			pool + "pause_pod_annotations." + disrupt + " = '30m'", "autoscaler.pause_pod_annotations." + disrupt, "would pin every warm node",
		},
		"pause pods that cluster-autoscaler may not evict": {
			pool + "pause_pod_annotations." + evict + " = 'false'", "autoscaler.pause_pod_annotations." + evict, "would pin every warm node",
		},
		"pause pods that it may evict": {settings: pool + "pause_pod_annotations." + evict + " = 'true'"},
		"a TTL on pause pods": {
			pool + `pause_pod_annotations."pod-cleanup.gitlab.com/ttl" = '1h'`, `autoscaler.pause_pod_annotations."pod-cleanup.gitlab.com/ttl"`, "deleted",
		},
		"a TTL on job pods": {settings: `pod_annotations."pod-cleanup.gitlab.com/ttl" = '1h'`},
		"a job variable on pause pods": {
			pool + "pause_pod_annotations.job = 'id-${CI_JOB_ID}'", "autoscaler.pause_pod_annotations.job", "write a fixed value",
		},
		"a price is no variable": {settings: pool + "pause_pod_annotations.cost = '$5'"},
		"a reserved key": {
			pool + `pause_pod_labels."a.runner.gitlab.com/b" = 'c'`, `autoscaler.pause_pod_labels."a.runner.gitlab.com/b"`, "is dropped",
		},
		"protection from creation":  {"pod_annotations." + disrupt + " = 'true'", "pod_annotations." + disrupt, "move it to running_pod_annotations"},
		"the same for the other":    {"pod_annotations." + evict + " = 'false'", "pod_annotations." + evict, "move it to running_pod_annotations"},
		"protection as a label":     {"pod_labels." + disrupt + " = 'true'", "pod_labels." + disrupt, "does nothing as a label"},
		"protection while running":  {settings: "running_pod_annotations." + disrupt + " = 'true'\npod_annotations." + disrupt + " = 'false'"},
		"protection a job chooses":  {settings: "running_pod_annotations." + disrupt + " = '$PROTECT'"},
		"protection that is turned": {"running_pod_annotations." + evict + " = 'true'", "running_pod_annotations." + evict, `write "false"`},
		"the dead annotation": {
			`running_pod_annotations."karpenter.sh/do-not-evict" = 'true'`, `running_pod_annotations."karpenter.sh/do-not-evict"`, "write " + disrupt,
		},
		"a pool with no requests": {"autoscaler.policy = [{idle_count = 1}]", "autoscaler", "set cpu_request"},
		"a pool with no policy":   {sized + "autoscaler.max_pause_pods = 3", "autoscaler", "has no policy"},
		"a hidden policy": {
			sized + "autoscaler.policy = [{idle_count = 5, periods = ['* 9 1 1 *']}, {idle_count = 0}]", "autoscaler.policy[0]", "policy[1] hides it",
		},
		"kept pods": {settings: "keep_failed_pods_for = '30m'\nkeep_failed_pods_max = 1"},
		"kept pods in namespaces of their own": {
			"keep_failed_pods_for = '30m'\nnamespace_per_job = true", "keep_failed_pods_for", "with namespace_per_job",
		},
		"a number of kept pods and no time": {"keep_failed_pods_max = 5", "keep_failed_pods_max", "without keep_failed_pods_for"},
		"a patch without its flag":          {"pod_spec = [{patch = 'hostname: ci'}]", "pod_spec", "FF_USE_ADVANCED_POD_SPEC_CONFIGURATION = true"},
	} {
		t.Run(name, func(t *testing.T) {
			loaded, err := config.Parse("", []byte("[[runners]]\n[runners.kubernetes]\n"+tc.settings))
			require.NoError(t, err)
			traps := Traps(loaded)
			if tc.key == "" {
				assert.Empty(t, traps)
				return
			}
			require.Len(t, traps, 1)
			assert.Equal(t, "runners[0].kubernetes."+tc.key, traps[0].Key)
			assert.Contains(t, traps[0].Message, tc.advice)
			assert.Greater(t, traps[0].Line, 2)
		})
	}
}

func TestAPatchThatWouldFailEachJob(t *testing.T) {
	loaded, err := config.Parse("", []byte(`[[runners]]
feature_flags.FF_USE_ADVANCED_POD_SPEC_CONFIGURATION = true
kubernetes.pod_spec = [{patch_type = "json", patch = "[{op: remove, path: /nothing}]"}]`))
	require.NoError(t, err)
	traps := Traps(loaded)
	require.Len(t, traps, 1)
	assert.Contains(t, traps[0].String(), "line 3: runners[0].kubernetes: a job that asks for nothing would fail")
}

func TestTheExampleHasNoTrap(t *testing.T) {
	loaded, err := config.Load("../../config.toml.example")
	require.NoError(t, err)
	assert.Empty(t, Traps(loaded))
}
