package pod

import (
	"context"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/resourceversion"

	"github.com/gitlabrunner/gitlab-runner/internal/kube"
)

// snapshot is the latest that is known of a pod. It must not be changed.
type snapshot struct {
	*corev1.Pod
	gone bool
}

// tracker follows one pod: by the shared watch while that works, and else by asking.
type tracker struct {
	watch *Watch

	mu      sync.Mutex
	latest  snapshot
	changed chan struct{} // closed and replaced at each change
}

func track(w *Watch, pod *corev1.Pod) *tracker {
	t := &tracker{watch: w, latest: snapshot{Pod: pod}, changed: make(chan struct{})}
	w.trackers.Store(pod.UID, t)
	if cached := w.get(pod.Name); cached != nil {
		t.see(cached, false)
	}
	return t
}

// current returns the pod, and a channel that is closed when there is news.
func (t *tracker) current() (snapshot, <-chan struct{}) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.latest, t.changed
}

func (t *tracker) pod() *corev1.Pod {
	latest, _ := t.current()
	return latest.Pod
}

// await returns when the pod meets the condition, or ctx ends.
func (t *tracker) await(ctx context.Context, condition func(*corev1.Pod) bool) {
	for latest, changed := t.current(); !condition(latest.Pod); latest, changed = t.current() {
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
}

func (t *tracker) see(pod *corev1.Pod, gone bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	// The watch and our own calls race, so either may bring old news.
	order, err := resourceversion.CompareResourceVersion(pod.ResourceVersion, t.latest.ResourceVersion)
	if t.latest.gone || pod.UID != t.latest.UID || !gone && err == nil && order <= 0 {
		return
	}
	t.latest = snapshot{pod, gone}
	close(t.changed)
	t.changed = make(chan struct{})
}

// refresh asks the server for the pod. The pod being gone is an answer, not an error.
func (t *tracker) refresh(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, kube.CallTimeout/2)
	defer cancel()
	known := t.pod()
	pod, err := t.watch.key.client.API.Core.Pods(known.Namespace).Get(ctx, known.Name, metav1.GetOptions{}) // RBAC: get pods
	switch {
	case apierrors.IsNotFound(err), err == nil && pod.UID != known.UID:
		t.see(t.pod(), true)
	case err == nil:
		t.see(pod, false)
	default:
		return err
	}
	return nil
}

// run polls for as long as the watch does not have the pod: absence from a cache is not deletion.
func (t *tracker) run(ctx context.Context, interval time.Duration) {
	name, uid := t.pod().Name, t.pod().UID
	defer t.watch.trackers.CompareAndDelete(uid, t)
	ticks := time.NewTicker(interval)
	defer ticks.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticks.C:
		}
		if cached := t.watch.get(name); !t.watch.live.Load() || cached == nil || cached.UID != uid {
			_ = t.refresh(ctx) // the next tick tries again
		}
	}
}
