package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/gitlab"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/harness"
)

func TestAWaitingJobSaysWhy(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Apply(`{apiVersion: v1, kind: ResourceQuota, metadata: {name: few}, spec: {hard: {pods: "0"}}}`)
	gate, open := w.Gate()
	runner := w.Start(harness.Config{Kubernetes: gate + `
memory_request = "20Mi"
helper_memory_request = "4Mi"
poll_timeout = 21600
volumes.config_map = [{name = "settings", mount_path = "/settings"}]`})
	job := w.Submit(gitlab.JobSpec{Script: []string{"true"}, Timeout: 8 * time.Hour})

	w.AwaitLog(job, "exceeded quota: few")
	w.Kubectl("delete", "resourcequota", "few")
	w.AwaitLog(job, "didn't match Pod's node affinity/selector")
	open("node2")
	w.AwaitLog(job, `configmap "settings" not found`)
	w.Kubectl("create", "configmap", "settings")
	w.Finish(job, gitlab.Success)

	assert.Regexp(t, `asks for memory 24Mi, until \S+Z \(poll_timeout\)`, job.Log())
	assert.Regexp(t, `a cold start: \S+s waiting for room, \S+s pulling images and starting containers, \S+s attaching`, job.Log())
	assert.Equal(t, 1, strings.Count(job.Log(), "Waiting: the namespace's quota is full"))
	assert.InDelta(t, 1, runner.Metric("gitlab_runner_kubernetes_pod_starts_total", `start="cold"`), 0)
	for _, event := range w.PodEvents() {
		if event.Type == "ADDED" {
			assert.Empty(t, event.Pod.Spec.NodeName)
		}
	}
}

func TestAWaitEnds(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	gate, _ := w.Gate()
	w.Start(harness.Config{Kubernetes: gate + "\npoll_timeout = 25"})
	patient, hasty, canceled := w.Script("true"), w.Submit(gitlab.JobSpec{Script: []string{"true"}, Timeout: 15 * time.Second}), w.Script("true")

	w.AwaitLog(canceled, "Waiting for pod")
	canceled.Cancel()
	w.Finish(canceled, gitlab.Canceled)
	assert.Contains(t, canceled.Lines(), "ERROR: Job failed: canceled")
	assertFailed(t, w, hasty, "job_execution_timeout", "while still waiting for its pod: the scheduler says")
	assertFailed(t, w, patient, "runner_system_failure", "timed out waiting for pod to start after poll_timeout (25s): the scheduler says")
	w.AwaitNoLeftovers()
}

func TestAFinishedPodGivesWayToABurstButNotForLong(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Start(harness.Config{Concurrent: 6, Kubernetes: `
node_selector = {"kubernetes.io/hostname" = "node1"}
running_pod_annotations = {"karpenter.sh/do-not-disrupt" = "true"}`})
	done := w.Submit(gitlab.JobSpec{Script: []string{"@on"}, Hold: []string{"on"}})
	name := w.Reach(done, "on").Name

	w.GitLab.Inject(gitlab.Fault{Route: gitlab.Git, Delay: 5 * time.Minute})
	var cloning []*gitlab.Job
	for range 5 {
		cloning = append(cloning, w.Script("true"))
	}
	for _, job := range cloning {
		w.AwaitLog(job, "Getting source")
	}
	done.Release("on")
	finished := w.Finish(done, gitlab.Success).FinishedAt
	w.Until("the pod is gone", func() bool { return w.Pod(name) == nil })

	var unpinned, deleted time.Time
	for _, event := range w.PodEvents() {
		switch pod := event.Pod; {
		case pod.Name != name || event.Time.Before(finished):
		case pod.DeletionTimestamp != nil && deleted.IsZero():
			deleted = event.Time
		case pod.Annotations["karpenter.sh/do-not-disrupt"] == "" && unpinned.IsZero():
			unpinned = event.Time
		}
	}
	assert.True(t, !unpinned.IsZero() && unpinned.Before(deleted), "the annotation does not wait")
	assert.Greater(t, deleted.Sub(finished), 9*time.Second)
}
