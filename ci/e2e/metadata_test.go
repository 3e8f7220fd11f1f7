package e2e

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/gitlab"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/harness"
)

const doNotDisrupt = "karpenter.sh/do-not-disrupt"

var managedPauseLabels = []string{"manager.runner.gitlab.com/id-short", "manager.runner.gitlab.com/system-id", harness.PauseLabel}

// userLabels returns a pause pod's labels without those of the runner and the Deployment.
func userLabels(pod corev1.Pod) map[string]string {
	labels := maps.Clone(pod.Labels)
	maps.DeleteFunc(labels, func(key, _ string) bool {
		return key == "pod-template-hash" || slices.Contains(managedPauseLabels, key)
	})
	return labels
}

func TestPausePodMetadata(t *testing.T) {
	t.Parallel()
	const neverInherited = `pod_labels = {team = "jobs"}
pod_annotations = {"pod-cleanup.gitlab.com/ttl" = "1h"}
running_pod_annotations = {"` + doNotDisrupt + `" = "true"}
[[runners.kubernetes.autoscaler.policy]]
idle_count = 1
`
	w := harness.New(t)
	w.Grant(harness.StockRole)
	runner := w.Start(harness.Config{Top: `log_level = "debug"`, Kubernetes: neverInherited})

	plain := w.AwaitPausePods(1)[0]
	assert.Subset(t, slices.Collect(maps.Keys(plain.Labels)), managedPauseLabels)
	assert.Empty(t, userLabels(plain))
	assert.Empty(t, plain.Annotations)
	assert.EqualValues(t, -1, *plain.Spec.Priority)

	runner.Configure(harness.Config{Top: `log_level = "debug"`, Kubernetes: neverInherited + `
[runners.kubernetes.autoscaler.pause_pod_labels]
team = "platform-ci"
"tags.datadoghq.com/env" = "prd"
"runner.gitlab.com/pause-pod" = "false"
"manager.runner.gitlab.com/extra" = "x"
"notrunner.gitlab.com/kept" = "yes"
[runners.kubernetes.autoscaler.pause_pod_annotations]
"arm/include" = "true"
"job.runner.gitlab.com/id" = "1"`})

	pod := w.AwaitPausePods(1, func(pod corev1.Pod) bool { return pod.UID != plain.UID })[0]
	assert.Equal(t, map[string]string{"team": "platform-ci", "tags.datadoghq.com/env": "prd", "notrunner.gitlab.com/kept": "yes"}, userLabels(pod))
	assert.Equal(t, "true", pod.Labels[harness.PauseLabel])
	assert.Equal(t, map[string]string{"arm/include": "true"}, pod.Annotations)
	assert.Contains(t, runner.Log(), "manager.runner.gitlab.com/extra", "a dropped key gets a debug line")

	deployments, err := w.Apps.Deployments(w.Namespace).List(w.Ctx, metav1.ListOptions{})
	require.NoError(t, err)
	require.Len(t, deployments.Items, 1)
	assert.Equal(t, managedPauseLabels, slices.Sorted(maps.Keys(deployments.Items[0].Spec.Selector.MatchLabels)))
}

func TestRunningAnnotationsLastFromAttachToTheEnd(t *testing.T) {
	t.Parallel()
	endings := map[string]func(*gitlab.Job){
		"the job succeeds":      func(job *gitlab.Job) { job.Release("first") },
		"GitLab aborts the job": (*gitlab.Job).Abort,
	}
	for name, end := range endings {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := harness.New(t)
			nowhere, open := w.Gate()
			w.Start(harness.Config{Kubernetes: nowhere + `pod_annotations = {"example.com/phase" = "idle"}
[runners.kubernetes.running_pod_annotations]
"` + doNotDisrupt + `" = "true"
"example.com/phase" = "job-$CI_JOB_ID"
"job.runner.gitlab.com/id" = "forged"`})
			// The noise lets the runner learn of an abort at its next log patch.
			job := w.Submit(gitlab.JobSpec{
				Script: []string{"for i in $(seq 200); do echo noise; sleep 1; done &", "@first", "kill $!"},
				Hold:   []string{"first"}, Vars: map[string]string{"GIT_STRATEGY": "none"},
			})
			pod := w.PodOf(job).Name
			atRest := func() bool {
				annotations := w.Pod(pod).Annotations
				return annotations[doNotDisrupt] == "" && annotations["example.com/phase"] == "idle"
			}
			w.PatchPod(pod, `{"metadata": {"finalizers": ["example.com/linger"]}}`)
			w.Throughout(2*time.Second, "a pod that only waits is unprotected", atRest)

			open("node1")
			w.Reach(job, "first")
			id := strconv.FormatInt(job.ID, 10)
			assert.Subset(t, w.Pod(pod).Annotations, map[string]string{doNotDisrupt: "true", "example.com/phase": "job-" + id, harness.JobIDAnnotation: id})

			end(job)
			w.Until("the pod that outlives its job is unprotected", atRest)
			assert.True(t, job.Status().Finished())
		})
	}
}

func TestRunningAnnotationsWithoutThePatchVerb(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Grant(harness.StockRole)
	runner := w.Start(harness.Config{Kubernetes: `running_pod_annotations = {"` + doNotDisrupt + `" = "true"}`})

	for range 2 {
		w.Finish(w.Script("true"), gitlab.Success)
	}

	events := w.PodEvents()
	require.NotEmpty(t, events)
	for _, event := range events {
		assert.Equal(t, "true", event.Pod.Annotations[doNotDisrupt], "the pod must be protected from its creation")
	}
	said := slices.DeleteFunc(strings.Split(runner.Log(), "\n"), func(line string) bool {
		return !strings.Contains(line, "patch") || !strings.Contains(line, "running_pod_annotations")
	})
	assert.Len(t, said, 1, "the missing verb is named once")
}
