package reaper

import (
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/podspec"
	"github.com/gitlabrunner/gitlab-runner/internal/driver"
	kubepod "github.com/gitlabrunner/gitlab-runner/internal/kube/pod"
	"github.com/gitlabrunner/gitlab-runner/internal/kube/store"
)

// podFacts is all that a sweep keeps of a pod, so that thousands cost little memory.
type podFacts struct {
	types.NamespacedName
	uid     types.UID
	version string

	pause, terminating bool
	// jobID is 0 unless the pod was made for a job of this runner.
	jobID   int64
	timeout time.Duration
	// record is where the pod says that its job's record is. Upstream's pods have none.
	record store.Key

	// started and stopped are the build container's, and zero until they happen. The job starts with it.
	created, started, stopped time.Time
	// keptUntil is zero unless the pod is kept after its job has failed.
	keptUntil time.Time
}

// factsOf reads a pod for the runner that has had these short tokens, and keeps its records in namespace.
func factsOf(pod *corev1.Pod, shortTokens []string, namespace string) podFacts {
	facts := podFacts{
		NamespacedName: types.NamespacedName{Namespace: pod.Namespace, Name: pod.Name},
		uid:            pod.UID,
		version:        pod.ResourceVersion,
		pause:          pod.Labels[podspec.LabelPausePod] == "true" && pod.Annotations[podspec.AnnotationJobID] == "",
		terminating:    pod.DeletionTimestamp != nil,
		created:        pod.CreationTimestamp.Time,
		keptUntil:      kubepod.KeptUntil(pod),
	}
	facts.record, _ = store.KeyFor(pod, namespace)
	facts.timeout, _ = time.ParseDuration(pod.Annotations[podspec.AnnotationJobTimeout])
	if id, err := strconv.ParseInt(pod.Annotations[podspec.AnnotationJobID], 10, 64); err == nil && slices.Contains(shortTokens, pod.Labels[podspec.LabelShortToken]) {
		facts.jobID = id
	}
	for _, container := range pod.Status.ContainerStatuses {
		switch state := container.State; {
		case container.Name != driver.Build:
		case state.Running != nil:
			facts.started = state.Running.StartedAt.Time
		case state.Terminated != nil:
			facts.stopped = state.Terminated.FinishedAt.Time
			// A container that could not be started is said to have started in 1970.
			if state.Terminated.StartedAt.Unix() > 0 {
				facts.started = state.Terminated.StartedAt.Time
			}
		}
	}
	return facts
}

// dependsOnJob reports whether the verdict on the pod depends on its job.
func (p podFacts) dependsOnJob() bool { return p.jobID != 0 && !p.terminating }

// lastEvent is the latest time that the pod itself tells of.
func (p podFacts) lastEvent() time.Time {
	return slices.MaxFunc([]time.Time{p.created, p.started, p.stopped}, time.Time.Compare)
}
