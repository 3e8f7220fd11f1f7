package pod

import (
	"context"
	"sync"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	apiwatch "k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/podspec"
	"github.com/gitlabrunner/gitlab-runner/internal/kube"
)

// Watches shares one informer among all who ask for the same pods. It is safe for concurrent use.
type Watches struct {
	// OnError is called when the server does not answer.
	OnError func()

	mu   sync.Mutex
	open map[watchKey]*Watch
}

type watchKey struct {
	client                *kube.Client
	namespace, shortToken string
}

// Watch is one informer on a runner's job pods, and the trackers that listen to it.
type Watch struct {
	key      watchKey
	informer cache.SharedIndexInformer
	users    int
	stop     func()
	// live is set while events arrive, and forbidden while the server refuses to list or watch.
	live, forbidden atomic.Bool
	trackers        sync.Map // by the pod's UID

	keptMu sync.Mutex
	kept   map[types.UID]bool
}

// Selector picks a runner's job pods, so that no one else's pods cost memory.
func Selector(shortToken string) string {
	return podspec.LabelShortToken + "=" + podspec.LabelValue(shortToken) + "," + podspec.LabelPodName
}

// Acquire returns the watch on a runner's pods in one namespace, which runs until its last Release.
func (ws *Watches) Acquire(client *kube.Client, namespace, shortToken string) *Watch {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if ws.open == nil {
		ws.open = map[watchKey]*Watch{}
	}
	key := watchKey{client, namespace, podspec.LabelValue(shortToken)}
	if ws.open[key] == nil {
		ws.open[key] = startWatch(key, ws.OnError)
	}
	ws.open[key].users++
	return ws.open[key]
}

// Release follows each Acquire.
func (ws *Watches) Release(w *Watch) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	w.users--
	if w.users == 0 {
		delete(ws.open, w.key)
		w.stop()
	}
}

func startWatch(key watchKey, onError func()) *Watch {
	ctx, stop := context.WithCancel(context.Background())
	w := &Watch{key: key, stop: stop}
	pods := key.client.API.Core.Pods(key.namespace)
	failed := func(err error) {
		w.live.Store(false)
		w.forbidden.Store(apierrors.IsForbidden(err))
		if !apierrors.IsForbidden(err) && ctx.Err() == nil {
			onError()
		}
	}
	source := &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			options.LabelSelector = Selector(key.shortToken)
			list, err := pods.List(ctx, options) // RBAC: list pods
			if err != nil {
				failed(err)
			}
			return list, err
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (apiwatch.Interface, error) {
			options.LabelSelector = Selector(key.shortToken)
			events, err := pods.Watch(ctx, options) // RBAC: watch pods
			if err != nil {
				failed(err)
				return nil, err
			}
			w.live.Store(true)
			w.forbidden.Store(false)
			return &endingWatch{events, func() { w.live.Store(false) }}, nil
		},
	}
	// None of these can fail before the informer runs.
	w.informer = cache.NewSharedIndexInformer(kube.ListThenWatch{ListWatch: source}, &corev1.Pod{}, 0, nil)
	_ = w.informer.SetTransform(trim)
	_ = w.informer.SetWatchErrorHandler(func(*cache.Reflector, error) {})
	_, _ = w.informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(object any) { w.notify(object, false) },
		UpdateFunc: func(_, object any) { w.notify(object, false) },
		DeleteFunc: func(object any) { w.notify(object, true) },
	})
	go w.informer.RunWithContext(ctx)
	return w
}

// endingWatch tells when the informer has given a watch up.
type endingWatch struct {
	apiwatch.Interface
	ended func()
}

func (w *endingWatch) Stop() {
	w.ended()
	w.Interface.Stop()
}

func (w *Watch) notify(object any, removed bool) {
	if last, ok := object.(cache.DeletedFinalStateUnknown); ok {
		object = last.Obj
	}
	pod, ok := object.(*corev1.Pod)
	if !ok {
		return
	}
	if found, ok := w.trackers.Load(pod.UID); ok {
		// A pod also leaves the cache when its labels change. Its tracker then asks the server.
		found.(*tracker).see(pod, removed && pod.DeletionTimestamp != nil)
	}
}

func (w *Watch) get(name string) *corev1.Pod {
	object, _, _ := w.informer.GetStore().GetByKey(w.key.namespace + "/" + name)
	pod, _ := object.(*corev1.Pod)
	return pod
}

// IsForbidden reports whether the runner may not list or watch the pods.
func (w *Watch) IsForbidden() bool { return w.forbidden.Load() }

// HasSynced reports whether List has all that it will get of the pods that were there at the start.
func (w *Watch) HasSynced() bool { return w.informer.HasSynced() || w.IsForbidden() }

// List returns the pods in the cache, which must not be changed.
func (w *Watch) List() []*corev1.Pod {
	var pods []*corev1.Pod
	for _, object := range w.informer.GetStore().List() {
		if pod, ok := object.(*corev1.Pod); ok {
			pods = append(pods, pod)
		}
	}
	return pods
}

// trim drops the bulk of a pod, which nothing here reads.
func trim(object any) (any, error) {
	if pod, ok := object.(*corev1.Pod); ok {
		pod.ManagedFields = nil
		for i := range pod.Spec.Containers {
			c := &pod.Spec.Containers[i]
			c.Env, c.Command, c.Args = nil, nil, nil
		}
	}
	return object, nil
}
