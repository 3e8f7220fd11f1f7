package e2e

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/gitlab"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/harness"
)

// releasedCommit is the release whose jobs and pools the binary under test must be able to take over.
const releasedCommit = "c38e5a2"

// newReleasedRunner returns a runner with the released binary and its helper image, ready to start.
func newReleasedRunner(w *harness.World, config harness.Config) *harness.Runner {
	binary, helperImage := w.BuildCommit(releasedCommit)
	runner := w.NewRunner()
	runner.Binary = binary
	config.Kubernetes = fmt.Sprintf("helper_image = %q\n%s", helperImage, config.Kubernetes)
	runner.Configure(config)
	return runner
}

func TestUpgradeTakesJobsOverOnlyOnceTheReleaseHasGone(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Grant(harness.StockRole)
	w.Apply(`{apiVersion: v1, kind: ResourceQuota, metadata: {name: few}, spec: {hard: {pods: "2"}}}`)
	config := harness.Config{Kubernetes: jobsChooseNodes + "poll_timeout = 600"}
	old := newReleasedRunner(w, config)
	old.Start()
	running, unplaced := w.Submit(heirloom()), w.Submit(withoutANode(w, heirloom()))
	w.AwaitLog(running, "line-20")
	w.Reach(running, "middle")
	w.AwaitLog(unplaced, "the scheduler says")
	overQuota := w.Submit(heirloom())
	w.AwaitLog(overQuota, "exceeded quota")
	pods := map[*gitlab.Job]string{running: w.PodOf(running).Name, unplaced: w.PodOf(unplaced).Name}
	jobs := []*gitlab.Job{running, unplaced, overQuota}

	upgraded := w.Start(config)
	upgraded.AwaitPolling()
	w.Throughout(pastTakeover, "the release keeps its jobs", func() bool { return upgraded.Metric(takeovers) == 0 && allRun(jobs...) })

	old.Kill()
	for _, job := range jobs {
		w.AwaitLog(job, "has taken over")
	}
	for job, name := range pods {
		assert.Equal(t, name, w.PodOf(job).Name, "the job keeps its pod")
	}
	w.LabelNode("node2", w.Namespace, "open")
	w.Kubectl("delete", "resourcequota", "few")
	for _, job := range jobs {
		job.Release("middle")
	}
	for _, job := range jobs {
		assertInherited(t, w, job)
	}
	w.AwaitNoLeftovers()
}

func TestUpgradeHandsThePoolOver(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Grant(harness.StockRole)
	config := harness.Config{Kubernetes: poolOf("", "idle_count = 2")}
	old := newReleasedRunner(w, config)
	old.Start()
	w.AwaitPausePods(2, poolKeptBy(old))
	since := time.Now()

	upgraded := w.Start(config)
	upgraded.AwaitPolling()
	old.Signal(syscall.SIGQUIT)
	w.AwaitPausePods(2, poolKeptBy(upgraded))
	w.Until("one Deployment is left", func() bool { return len(poolDeployments(t, w)) == 1 })
	least, most := poolRange(w, since)
	assert.Positive(t, least, "the room was dropped")
	// The two Deployments' controllers may act in either order.
	assert.LessOrEqual(t, most, 3, "the room was held twice")
}

func TestRollbackLeavesNewJobsForALaterUpgrade(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Grant(harness.StockRole)
	config := harness.Config{Kubernetes: reaperTable("1h", "1s", "1h")}
	old := newReleasedRunner(w, config)
	upgraded := w.Start(config)
	old.SystemID = upgraded.SystemID
	old.WriteFile(".runner_system_id", old.SystemID)
	job := w.Submit(heirloom())
	w.AwaitLog(job, "line-20")
	pod := w.Reach(job, "middle")

	upgraded.Kill()
	old.Start()
	own := w.Script("true")
	w.Throughout(pastTakeover, "the release leaves the job alone", func() bool {
		return allRun(job) && isKept(w, pod) && !strings.Contains(job.Log(), "has taken over")
	})
	w.Finish(own, gitlab.Success)
	old.Signal(syscall.SIGQUIT)
	assert.Zero(t, old.Wait())

	upgraded.Start()
	job.Release("middle")
	assertInherited(t, w, job)
	w.AwaitNoLeftovers()
}
