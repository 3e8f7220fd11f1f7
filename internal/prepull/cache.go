package prepull

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/cluster"
	"github.com/gitlabrunner/gitlab-runner/internal/backoff"
	"github.com/gitlabrunner/gitlab-runner/internal/kube"
)

// The times between listings: where the runner may not watch pods, and where it may not list them either.
const (
	pollInterval   = 10 * time.Second
	deniedInterval = time.Minute
)

// podCache follows the pods that have a label, and keeps of each what read returns. It implements
// cache.ReflectorStore, and is safe for concurrent use.
type podCache[Facts any] struct {
	label   string
	read    func(*corev1.Pod) Facts
	changed func()

	mu sync.Mutex
	// pods is nil until a listing has worked, and again after one has failed.
	pods map[string]Facts
}

// run lists and watches until ctx ends. Without the permission to watch, that comes down to polling.
func (c *podCache[Facts]) run(ctx context.Context, client *kube.Client, namespace string, warnOnce func(string)) {
	pods, watching := client.API.Core.Pods(namespace), cluster.Access{Verb: "watch", Resource: "pods", Namespace: namespace}
	var interval time.Duration
	source := &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			ctx, cancel := context.WithTimeout(ctx, kube.CallTimeout)
			defer cancel()
			options.LabelSelector = c.label
			list, err := pods.List(ctx, options) // RBAC: list pods
			if err != nil {
				c.change(func() { c.pods = nil })
			}
			if kube.IsDenied(err) {
				interval = deniedInterval
				warnOnce(fmt.Sprintf("The runner may not list pods in %s, so no image is pulled ahead of jobs", namespace))
			}
			return list, err
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			if client.WasDenied(watching) {
				return nil, fmt.Errorf("the runner may not %s", watching)
			}
			options.LabelSelector = c.label
			events, err := pods.Watch(ctx, options) // RBAC: watch pods
			if kube.IsDenied(err) {
				client.SetDenied(watching)
				warnOnce(fmt.Sprintf("The runner may not %s, so pulling images ahead of jobs goes by a listing every %s", watching, pollInterval))
			}
			return events, err
		},
	}
	reflector := cache.NewReflector(kube.ListThenWatch{ListWatch: source}, &corev1.Pod{}, c, 0)
	for ctx.Err() == nil {
		interval = pollInterval
		// A missing permission has been logged above, and the pool reports a cluster that does not answer.
		_ = reflector.ListAndWatchWithContext(ctx)
		_ = backoff.Sleep(ctx, interval)
	}
}

// list returns the pods, and whether they are known.
func (c *podCache[Facts]) list() (pods []Facts, known bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Values(c.pods)), c.pods != nil
}

func (c *podCache[Facts]) change(edit func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	edit()
	c.changed()
}

func (c *podCache[Facts]) Add(object any) error { return c.Update(object) }

func (c *podCache[Facts]) Update(object any) error {
	pod := object.(*corev1.Pod)
	c.change(func() { c.pods[pod.Name] = c.read(pod) })
	return nil
}

func (c *podCache[Facts]) Delete(object any) error {
	c.change(func() { delete(c.pods, object.(*corev1.Pod).Name) })
	return nil
}

func (c *podCache[Facts]) Replace(objects []any, _ string) error {
	pods := make(map[string]Facts, len(objects))
	for _, object := range objects {
		pod := object.(*corev1.Pod)
		pods[pod.Name] = c.read(pod)
	}
	c.change(func() { c.pods = pods })
	return nil
}

func (c *podCache[Facts]) Resync() error { return nil }
