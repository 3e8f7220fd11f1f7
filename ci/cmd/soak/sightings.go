package main

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/harness"
)

// sightings is what the cluster has shown of each job, by the annotation that holds its ID.
type sightings struct {
	mu   sync.Mutex
	jobs map[string]sighting
}

type sighting struct {
	// saved says that a Secret or a pod of the job has existed.
	saved bool
	// livePod names its pod, while it has one that is not terminating.
	livePod string
	// startedPods names its pods whose build container has started.
	startedPods []string
}

func watchJobs(w *harness.World) *sightings {
	s := &sightings{jobs: map[string]sighting{}}
	go s.follow(w.Ctx, w.Core.Pods(w.Namespace).Watch)
	go s.follow(w.Ctx, w.Core.Secrets(w.Namespace).Watch)
	return s
}

func (s *sightings) of(job *trial) sighting {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.jobs[strconv.FormatInt(job.ID, 10)]
}

// follow watches again after each break. If the server no longer has the changes since the last one
// seen, it starts from all that exists.
func (s *sightings) follow(ctx context.Context, open func(context.Context, metav1.ListOptions) (watch.Interface, error)) {
	const anyVersion = "0"
	for version := anyVersion; ctx.Err() == nil; time.Sleep(tick) {
		watcher, err := open(ctx, metav1.ListOptions{ResourceVersion: version})
		if err != nil {
			continue
		}
		for event := range watcher.ResultChan() {
			object, isObject := event.Object.(metav1.Object)
			if !isObject {
				version = anyVersion
				continue
			}
			version = object.GetResourceVersion()
			s.note(object, event.Type == watch.Deleted)
		}
	}
}

func (s *sightings) note(object metav1.Object, gone bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	id := object.GetAnnotations()[harness.JobIDAnnotation]
	seen := s.jobs[id]
	seen.saved = true
	if pod, isPod := object.(*corev1.Pod); isPod {
		switch {
		case !gone && pod.DeletionTimestamp == nil:
			seen.livePod = pod.Name
		case seen.livePod == pod.Name:
			seen.livePod = ""
		}
		if slices.ContainsFunc(pod.Status.ContainerStatuses, buildHasStarted) && !slices.Contains(seen.startedPods, pod.Name) {
			seen.startedPods = append(seen.startedPods, pod.Name)
		}
	}
	s.jobs[id] = seen
}

// buildHasStarted does not go by Terminated alone, which the kubelet also sets for a container that never ran.
func buildHasStarted(c corev1.ContainerStatus) bool {
	return c.Name == "build" && (c.State.Running != nil || c.State.Terminated != nil && !c.State.Terminated.StartedAt.IsZero())
}
