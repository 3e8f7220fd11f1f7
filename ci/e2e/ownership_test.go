package e2e

import (
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/gitlab"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/harness"
)

func TestSIGTERMWhileGitLabIsDownLeavesTheJobToASuccessor(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Grant(harness.StockRole)
	runner := w.Start(harness.Config{})
	job := w.Submit(heirloom())
	pod := w.Reach(job, "middle")

	w.GitLab.SetDown(true)
	runner.Signal(syscall.SIGTERM)
	runner.Wait()
	assert.True(t, isKept(w, pod))
	job.Release("middle")
	w.GitLab.SetDown(false)
	runner.Start()
	assert.Equal(t, "script_failure", assertInherited(t, w, job).FailureReason)
	w.AwaitNoLeftovers()
}

// The first manager still reaches GitLab, and meets its own poll_timeout and then a SIGTERM.
func TestAManagerThatHasLostTheClusterDoesNotAct(t *testing.T) {
	t.Parallel()
	for name, prepare := range map[string]func(*harness.Runner) (isolate func()){
		"credentials withdrawn": (*harness.Runner).UseOwnToken,
		"cut off": func(r *harness.Runner) func() {
			proxy := r.UseProxy()
			return func() { proxy.SetDown(true) }
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const pollTimeout = time.Minute
			w := harness.New(t)
			w.Grant(harness.StockRole)
			config := harness.Config{Kubernetes: jobsChooseNodes + "poll_timeout = 60"}
			first := w.NewRunner()
			isolate := prepare(first)
			first.Configure(config)
			first.Start()
			running := w.Submit(heirloom())
			w.Reach(running, "middle")
			waiting := w.Submit(withoutANode(w, heirloom()))
			w.AwaitLog(waiting, "the scheduler says")

			isolate()
			w.Start(config)
			w.LabelNode("node2", w.Namespace, "open")
			w.AwaitLog(running, "has taken over")
			w.Reach(waiting, "middle")
			w.Throughout(time.Until(waiting.Status().PickedAt.Add(pollTimeout+5*time.Second)), "both jobs run", func() bool { return allRun(running, waiting) })
			first.Signal(syscall.SIGTERM)
			first.Wait()

			for _, job := range []*gitlab.Job{running, waiting} {
				job.Release("middle")
				assert.Zero(t, assertInherited(t, w, job).LateResults)
				assert.NotContains(t, job.Log(), "told to stop")
			}
			w.AwaitNoLeftovers()
		})
	}
}

func TestALongAPIOutageWithNoSuccessorCostsNoJob(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Grant(harness.StockRole)
	_, proxy := startBehindProxy(w, harness.Config{Kubernetes: jobsChooseNodes})
	running, waiting := w.Submit(heirloom()), w.Submit(withoutANode(w, heirloom()))
	w.Reach(running, "middle")
	w.AwaitLog(waiting, "the scheduler says")

	proxy.SetDown(true)
	running.Release("middle")
	waiting.Release("middle")
	w.LabelNode("node2", w.Namespace, "open")
	w.Throughout(pastTakeover, "both jobs wait for the cluster", func() bool { return allRun(running, waiting) })
	proxy.SetDown(false)
	assertInherited(t, w, running)
	assertInherited(t, w, waiting)
	w.AwaitNoLeftovers()
}

// One manager has the jobs, and a second watches over them.
func TestCallsAtRestDoNotGrowWithJobs(t *testing.T) {
	t.Parallel()
	// The window is longer than a takeover's wait. One window may catch a heartbeat and a round of listings more than another.
	const window, slack = 45 * time.Second, 6
	w := harness.New(t)
	config := harness.Config{Concurrent: 6}
	w.Start(config)
	var jobs []*gitlab.Job
	var pods []string
	for range config.Concurrent {
		jobs = append(jobs, poolHeldJob(w))
	}
	for _, job := range jobs {
		pods = append(pods, w.Reach(job, "on").Name)
	}
	w.Start(config).AwaitPolling()
	callsAtRest := func(jobs ...*gitlab.Job) []harness.APICall {
		since := time.Now()
		w.Throughout(window, "the jobs run", func() bool { return allRun(jobs...) })
		return w.APICalls(since)
	}

	withSix := callsAtRest(jobs...)
	poolFinish(w, jobs[1:]...)
	w.Until("one job's pod and Secrets are left, and the index", func() bool {
		return len(w.JobPods()) == 1 && len(secretNames(w)) == secretsOfOneJob
	})
	withOne := callsAtRest(jobs[0])

	assert.NotEmpty(t, withOne, "the audit log misses the heartbeats")
	assert.LessOrEqual(t, len(withSix), len(withOne)+slack, "with six jobs: %v; with one: %v", withSix, withOne)
	for _, call := range withSix {
		isAboutAJob := slices.ContainsFunc(pods, func(pod string) bool { return strings.HasPrefix(call.Name, pod) })
		assert.False(t, isAboutAJob, "%v %s", call, call.Name)
	}
}
