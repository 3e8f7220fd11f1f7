package e2e

import (
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/gitlab"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/harness"
)

func heldJob() gitlab.JobSpec {
	return gitlab.JobSpec{Script: []string{"@held"}, Hold: []string{"held"}}
}

func staysQueued(w *harness.World, job *gitlab.Job) {
	w.Throughout(3*time.Second, "the job stays in GitLab's queue", func() bool { return job.Status().State == gitlab.Pending })
}

func TestRunDrainsOnSIGQUIT(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	runner := w.Start(harness.Config{})
	job := w.Submit(heldJob())
	w.Reach(job, "held")

	runner.Signal(syscall.SIGQUIT)
	runner.AwaitLog("no new jobs are taken")
	staysQueued(w, w.Script("true"))
	job.Release("held")

	w.Finish(job, gitlab.Success)
	assert.Zero(t, runner.Wait())
	w.AwaitNoLeftovers()
}

func TestRunReloadsGoodConfigsOnly(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	runner := w.Start(harness.Config{Concurrent: 1, Kubernetes: `pod_labels = {config = "first"}`})
	first := w.Submit(heldJob())
	assert.Equal(t, "first", w.Reach(first, "held").Labels["config"])
	second := w.Submit(heldJob())

	runner.Configure(harness.Config{Concurrent: 2, Kubernetes: "pod_labels = {config = \"bad\"}\ncpu_request = \"2 cores\""})
	runner.AwaitLog("keeping the last good one")
	assert.Contains(t, runner.Log(), "runners[0].kubernetes.cpu_request")
	staysQueued(w, second)

	runner.Configure(harness.Config{Concurrent: 2, Kubernetes: `pod_labels = {config = "second"}`})
	assert.Equal(t, "second", w.Reach(second, "held").Labels["config"])

	for _, job := range []*gitlab.Job{first, second} {
		job.Release("held")
		w.Finish(job, gitlab.Success)
		assert.Len(t, job.Reached("held"), 1)
	}
}

func TestRunKeepsLimitsOverSeveralRunners(t *testing.T) {
	t.Parallel()
	const otherToken = "glrt-other0123456789abcdef"
	w := harness.New(t)
	limited, other := w.GitLab.Runner(gitlab.RunnerToken), w.GitLab.AddRunner(otherToken)
	// Pods that find no node hold their places at no cost.
	nowhere, _ := w.Gate()
	runner := w.NewRunner()
	runner.WriteFile("config.toml", runner.TOML(harness.Config{Concurrent: 3, Runner: "limit = 1", Kubernetes: nowhere})+
		w.RunnerTOML(harness.Config{Runner: "name = \"other\"\ntoken = \"" + otherToken + "\"", Kubernetes: nowhere}))
	submit := func(to *gitlab.Runner) *gitlab.Job {
		return w.Submit(gitlab.JobSpec{Script: []string{"true"}, Runner: to})
	}

	taken, pastLimit := submit(limited), submit(limited)
	runner.Start()
	w.PodOf(taken)
	staysQueued(w, pastLimit)

	one, two, pastConcurrent := submit(other), submit(other), submit(other)
	w.PodOf(one)
	w.PodOf(two)
	staysQueued(w, pastConcurrent)

	one.Abort()
	w.PodOf(pastConcurrent)
	assert.Equal(t, gitlab.Pending, pastLimit.Status().State)
}

func TestRunNamesEveryFaultOfItsConfig(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	runner := w.NewRunner()

	output, status := runner.CLI("run")
	assert.NotZero(t, status)
	assert.Contains(t, output, runner.ConfigFile)
	assert.Contains(t, output, "register", "a missing file comes with what to do")

	runner.Configure(harness.Config{Kubernetes: `memory_request = "lots"
running_pod_annotations = {"no spaces" = "true"}
[runners.kubernetes.autoscaler]
pause_pod_labels = {team = "not a label"}
[[runners.kubernetes.autoscaler.policy]]
idle_count = 1
periods = ["* 25 * * *"]`})
	output, status = runner.CLI("run")
	assert.NotZero(t, status)
	for _, key := range []string{"memory_request", "running_pod_annotations", "autoscaler.pause_pod_labels", "autoscaler.policy[0].periods"} {
		assert.Contains(t, output, "runners[0].kubernetes."+key)
	}
	assert.Empty(t, w.GitLab.Calls(gitlab.AnyRoute))
}

func TestRunWarnsAndGoesOn(t *testing.T) {
	t.Parallel()
	const dockerToken, refusedToken = "glrt-docker0123456789abcde", "glrt-revoked0123456789abcd"
	w := harness.New(t)
	docker := w.GitLab.AddRunner(dockerToken)
	runner := w.NewRunner()
	runner.WriteFile("config.toml", runner.TOML(harness.Config{Kubernetes: `memory_reqest = "1Gi"`})+
		w.RunnerTOML(harness.Config{Runner: "name = \"old\"\nexecutor = \"docker\"\ntoken = \"" + dockerToken + "\""})+
		w.RunnerTOML(harness.Config{Runner: "name = \"revoked\"\ntoken = \"" + refusedToken + "\""}))
	runner.Start()

	runner.AwaitPolling()
	runner.AwaitLog("403")
	assert.Regexp(t, `memory_reqest.*memory_request`, runner.Log())
	assert.Regexp(t, `runners\[1\].*docker`, runner.Log())
	assert.Empty(t, docker.Managers(), "a runner of another executor must not ask for jobs")
	assert.False(t, strings.Contains(runner.Log(), refusedToken), "the log holds a token")
	assert.True(t, runner.Running())
}
