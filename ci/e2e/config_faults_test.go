package e2e

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/gitlab"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/harness"
)

func TestAFaultTurnsOffOnlyItsOwnPart(t *testing.T) {
	t.Parallel()
	const (
		faults     = "gitlab_runner_configuration_faults"
		otherToken = "glrt-other0123456789abcdef"
		wrongCache = "[runners.cache]\nType = \"empty_dir\""
		wrongGuard = "allowed_images = [\"a[\"]\n"
		pool       = "[[runners.kubernetes.autoscaler.policy]]\nidle_count = 1\n"
	)
	w := harness.New(t)
	own, other := w.GitLab.Runner(gitlab.RunnerToken), w.GitLab.AddRunner(otherToken)
	r := w.NewRunner()
	configure := func(ownKeys, otherKeys string) {
		r.WriteFile("config.toml", r.TOML(harness.Config{Runner: wrongCache, Kubernetes: ownKeys})+
			w.RunnerTOML(harness.Config{Runner: "name = \"other\"\ntoken = \"" + otherToken + "\"", Kubernetes: otherKeys}))
	}

	// At the start, one entry runs without its cache store, and the other is refused.
	configure(pool, wrongGuard)
	output, status := r.CLI("lint")
	assert.Equal(t, 1, status, output)
	r.Start()
	waiting := w.Submit(gitlab.JobSpec{Script: []string{"true"}, Runner: other})
	held := w.Submit(gitlab.JobSpec{
		Script: []string{"touch kept", "@held"}, Hold: []string{"held"}, Runner: own,
		Payload: gitlab.M{"cache": []gitlab.M{{"key": "k", "paths": []string{"kept"}, "policy": "pull-push", "when": "on_success"}}},
	})
	w.Reach(held, "held")
	pausePod := w.AwaitPausePods(1)[0]
	assert.Regexp(t, `line \d+: runners\[0\].cache.Type: .*The cache store is off`, r.Log())
	assert.Regexp(t, `line \d+: runners\[1\].kubernetes.allowed_images\[0\]: .*takes no jobs`, r.Log())
	assert.InDelta(t, 1, r.Metric(faults, `runner_name="e2e"`, `part="cache"`), 0)
	assert.InDelta(t, 1, r.Metric(faults, `runner_name="other"`, `part="entry"`), 0)
	status, page := r.Get("/health/ready")
	assert.Equal(t, http.StatusServiceUnavailable, status)
	assert.Contains(t, page, `runner "other"`)
	assert.Equal(t, gitlab.Pending, waiting.Status().State)

	// One edit fixes the second entry and breaks the first.
	configure(wrongGuard, "")
	w.Finish(waiting, gitlab.Success)
	assert.Contains(t, r.Log(), "the runner keeps its last good settings")
	status, page = r.Get("/health/ready")
	assert.Equal(t, http.StatusOK, status, page)

	// The next leaves a fault in the pool alone.
	configure(pool+`timezone = "Mars"`, "")
	r.AwaitLog("The pool of pause pods keeps its last good settings")
	held.Release("held")
	w.Finish(held, gitlab.Success)
	assert.Contains(t, held.Log(), "Created cache")
	assert.InDelta(t, 0, r.Metric(faults, `part="entry"`), 0)
	assert.InDelta(t, 1, r.Metric(faults, `part="pool"`), 0)
	pods := w.PausePods()
	require.Len(t, pods, 1)
	assert.Equal(t, pausePod.UID, pods[0].UID)
}
