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

// The link to the cluster is slow, so that a slot that is freed first would be filled well before the deletion.
func TestAFinishedPodIsBeingDeletedBeforeItsSlotIsFree(t *testing.T) {
	t.Parallel()
	const pin = "karpenter.sh/do-not-disrupt"
	w := harness.New(t)
	_, proxy := startBehindProxy(w, harness.Config{Concurrent: 1, Kubernetes: `running_pod_annotations = {"` + pin + `" = "true"}`})
	done, next := w.Submit(heldJob()), w.Script("true")
	pod := w.Reach(done, "held")
	assert.Equal(t, "true", pod.Annotations[pin])
	w.PatchPod(pod.Name, `{"metadata": {"finalizers": ["e2e.invalid/linger"]}}`)

	proxy.SetSlow(time.Second, 0)
	done.Release("held")
	w.Until("the slot is filled again", func() bool { return next.Status().State != gitlab.Pending })
	pod = w.Pod(pod.Name)
	assert.NotNil(t, pod.DeletionTimestamp)
	assert.Empty(t, pod.Annotations[pin])

	proxy.SetSlow(0, 0)
	w.Finish(done, gitlab.Success)
	w.Finish(next, gitlab.Success)
}
