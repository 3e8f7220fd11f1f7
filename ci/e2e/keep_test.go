package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/gitlab"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/harness"
)

func TestAFailedJobsPodIsKeptForAWhile(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	runner := w.Start(harness.Config{Concurrent: 1, Kubernetes: `
keep_failed_pods_for = "1h"
keep_failed_pods_max = 2
pod_termination_grace_period_seconds = 1
pod_disruption_budget = true
running_pod_annotations = {busy = "true"}`})
	run := func(keep, last string, want gitlab.State) (*gitlab.Job, *corev1.Pod) {
		job := w.Submit(gitlab.JobSpec{Script: []string{"echo clue >clue", "@on", last}, Hold: []string{"on"}, Vars: map[string]string{"KUBERNETES_KEEP_FAILED_POD": keep}})
		pod := w.Reach(job, "on")
		job.Release("on")
		w.Finish(job, want)
		return job, pod
	}

	_, passed := run("true", "true", gitlab.Success)
	_, unasked := run("", "false", gitlab.Failed)
	job, long := run("true", "false", gitlab.Failed)
	assert.Contains(t, job.Log(), "is kept until")
	assert.Contains(t, job.Log(), "gitlab-runner shell")
	_, short := run("40s", "false", gitlab.Failed)
	job, oneTooMany := run("true", "false", gitlab.Failed)
	assert.Contains(t, job.Log(), "The pod is not kept: the runner keeps as many as its keep_failed_pods_max allows")

	w.Until("only the kept pods are left", func() bool {
		return w.Pod(passed.Name) == nil && w.Pod(unasked.Name) == nil && w.Pod(oneTooMany.Name) == nil && len(secretNames(w)) == 0
	})
	assert.Empty(t, w.Pod(long.Name).Annotations["busy"])
	assert.Contains(t, w.Kubectl("exec", long.Name, "--", "sh", "-c", "find /builds -name clue -exec cat {} +"), "clue")

	runner.Kill()
	w.Until("the node has stopped the pod", func() bool { return w.Pod(short.Name).Status.Phase == corev1.PodFailed })
	// The pod now looks like one from before a change of token.
	w.PatchPod(short.Name, `{"metadata": {"labels": {"manager.runner.gitlab.com/id-short": "earlier"}}}`)
	runner.Start()
	w.Until("the stopped pod is deleted", func() bool { return w.Pod(short.Name) == nil })
	assert.True(t, isKept(w, long))

	evict(t, w, long, 0)
	w.AwaitNoLeftovers()
}
