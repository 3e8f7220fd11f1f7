package main

import (
	"slices"
	"strconv"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/harness"
)

// observer keeps what the cluster has shown of each job, by the annotation that holds its ID.
type observer struct {
	mu   sync.Mutex
	jobs map[string]observation
}

type observation struct {
	// saved says that a Secret or a pod of the job has existed.
	saved bool
	// livePod names its pod, while it has one that is not terminating.
	livePod string
	// startedPods names its pods whose build container has started.
	startedPods []string
}

func watchJobs(w *harness.World) *observer {
	o := &observer{jobs: map[string]observation{}}
	go harness.Follow(w.Ctx, w.Core.Pods(w.Namespace).Watch, o.record)
	go harness.Follow(w.Ctx, w.Core.Secrets(w.Namespace).Watch, o.record)
	return o
}

func (o *observer) of(job *soakJob) observation {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.jobs[strconv.FormatInt(job.ID, 10)]
}

func (o *observer) record(change watch.EventType, object metav1.Object) {
	o.mu.Lock()
	defer o.mu.Unlock()
	id := object.GetAnnotations()[harness.JobIDAnnotation]
	seen := o.jobs[id]
	seen.saved = true
	if pod, isPod := object.(*corev1.Pod); isPod {
		switch {
		case change != watch.Deleted && pod.DeletionTimestamp == nil:
			seen.livePod = pod.Name
		case seen.livePod == pod.Name:
			seen.livePod = ""
		}
		if slices.ContainsFunc(pod.Status.ContainerStatuses, buildHasStarted) && !slices.Contains(seen.startedPods, pod.Name) {
			seen.startedPods = append(seen.startedPods, pod.Name)
		}
	}
	o.jobs[id] = seen
}

// buildHasStarted does not go by Terminated alone, which the kubelet also sets for a container that never ran.
func buildHasStarted(c corev1.ContainerStatus) bool {
	return c.Name == "build" && (c.State.Running != nil || c.State.Terminated != nil && !c.State.Terminated.StartedAt.IsZero())
}
