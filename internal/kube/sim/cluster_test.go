package sim

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	typedauthorization "k8s.io/client-go/kubernetes/typed/authorization/v1"
	typedcore "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/podspec"
)

// The clients below have only the methods that the runner calls.

type coreClient struct {
	typedcore.CoreV1Interface
	m *manager
}

func (c coreClient) Secrets(string) typedcore.SecretInterface { return secretClient{m: c.m} }
func (c coreClient) Pods(string) typedcore.PodInterface       { return podClient{m: c.m} }
func (c coreClient) Nodes() typedcore.NodeInterface           { return nodeClient{} }
func (c coreClient) Events(string) typedcore.EventInterface   { return eventClient{} }

type nodeClient struct{ typedcore.NodeInterface }

func (nodeClient) Get(context.Context, string, metav1.GetOptions) (*corev1.Node, error) {
	return new(corev1.Node), nil
}

type eventClient struct{ typedcore.EventInterface }

func (eventClient) List(context.Context, metav1.ListOptions) (*corev1.EventList, error) {
	return new(corev1.EventList), nil
}

type reviewClient struct {
	typedauthorization.AuthorizationV1Interface
	m *manager
}

func (c reviewClient) SelfSubjectAccessReviews() typedauthorization.SelfSubjectAccessReviewInterface {
	return c
}

func (c reviewClient) Create(ctx context.Context, r *authorizationv1.SelfSubjectAccessReview, _ metav1.CreateOptions) (*authorizationv1.SelfSubjectAccessReview, error) {
	r.Status.Allowed = !c.m.world.narrowRole || r.Spec.ResourceAttributes.Verb != "patch"
	return r, c.m.call(ctx, apiServer, "review", 0, func() error { return nil })
}

func jobOf(object metav1.Object) int64 {
	id, _ := strconv.ParseInt(object.GetAnnotations()[podspec.AnnotationJobID], 10, 64)
	return id
}

func (w *world) stampLocked(object *metav1.ObjectMeta) {
	w.version++
	object.ResourceVersion = strconv.Itoa(w.version)
	if object.UID == "" {
		object.UID, object.CreationTimestamp = types.UID("uid-"+object.ResourceVersion), metav1.Now()
		time.AfterFunc(time.Second, func() { w.locked(w.collectGarbageLocked) })
	}
}

func checkPreconditions(object metav1.ObjectMeta, p *metav1.Preconditions) error {
	if p != nil && (p.UID != nil && *p.UID != object.UID || p.ResourceVersion != nil && *p.ResourceVersion != object.ResourceVersion) {
		return apierrors.NewConflict(corev1.Resource("objects"), object.Name, errors.New("it has changed"))
	}
	return nil
}

func (w *world) collectGarbageLocked() {
	isOrphan := func(object metav1.ObjectMeta) bool {
		if len(object.OwnerReferences) == 0 {
			return false
		}
		ref := object.OwnerReferences[0]
		if ref.Kind == "Secret" {
			return w.secrets[ref.Name] == nil || w.secrets[ref.Name].UID != ref.UID
		}
		return w.pods[ref.Name] == nil || w.pods[ref.Name].object.UID != ref.UID
	}
	maps.DeleteFunc(w.secrets, func(_ string, s *corev1.Secret) bool { return isOrphan(s.ObjectMeta) })
	for _, p := range w.pods {
		if isOrphan(p.object.ObjectMeta) {
			p.terminateLocked(30)
		}
	}
}

type secretClient struct {
	typedcore.SecretInterface
	m *manager
}

func (c secretClient) find(name string) (*corev1.Secret, error) {
	if secret := c.m.world.secrets[name]; secret != nil {
		return secret, nil
	}
	return nil, apierrors.NewNotFound(corev1.Resource("secrets"), name)
}

func (c secretClient) put(secret *corev1.Secret) *corev1.Secret {
	w := c.m.world
	w.stampLocked(&secret.ObjectMeta)
	secret.ManagedFields = []metav1.ManagedFieldsEntry{{Time: new(metav1.Now())}}
	w.secrets[secret.Name] = secret
	if j := w.jobs[jobOf(secret)]; j != nil && strings.HasSuffix(secret.Name, "-state") {
		var state struct {
			Phase string
			Pod   struct{ UID types.UID }
		}
		_ = json.Unmarshal(secret.Data["state"], &state)
		j.record, j.owner = secret.Name, c.m
		if state.Phase == "running" {
			j.committedTo = state.Pod.UID
		}
		w.logLocked(j.id, "%s writes the record: %s", c.m, state.Phase)
	}
	return secret.DeepCopy()
}

func (c secretClient) Get(ctx context.Context, name string, _ metav1.GetOptions) (*corev1.Secret, error) {
	return request(ctx, c.m, apiServer, "get", 0, func() (*corev1.Secret, error) {
		secret, err := c.find(name)
		return secret.DeepCopy(), err
	})
}

func (c secretClient) names(ctx context.Context, _, _ string) ([]string, error) {
	return request(ctx, c.m, apiServer, "list", 0, func() (names []string, _ error) {
		if c.m.world.narrowRole {
			return nil, apierrors.NewForbidden(corev1.Resource("secrets"), "", errors.New(`User "runner" cannot list resource "secrets"`))
		}
		for name := range c.m.world.secrets {
			if strings.HasSuffix(name, "-state") {
				names = append(names, name)
			}
		}
		return names, nil
	})
}

func (c secretClient) Create(ctx context.Context, secret *corev1.Secret, _ metav1.CreateOptions) (*corev1.Secret, error) {
	secret = secret.DeepCopy()
	return request(ctx, c.m, apiServer, "create", 0, func() (*corev1.Secret, error) {
		if c.m.world.secrets[secret.Name] != nil {
			return nil, apierrors.NewAlreadyExists(corev1.Resource("secrets"), secret.Name)
		}
		if hook := c.m.world.onCreate; hook != nil {
			hook(func() { c.put(secret) })
			return nil, errReset
		}
		return c.put(secret), nil
	})
}

func (c secretClient) Update(ctx context.Context, secret *corev1.Secret, _ metav1.UpdateOptions) (*corev1.Secret, error) {
	secret = secret.DeepCopy()
	return request(ctx, c.m, apiServer, "update", 0, func() (*corev1.Secret, error) {
		stored, err := c.find(secret.Name)
		if err == nil && secret.ResourceVersion != "" {
			err = checkPreconditions(stored.ObjectMeta, &metav1.Preconditions{ResourceVersion: &secret.ResourceVersion})
		}
		if err != nil {
			return nil, err
		}
		return c.put(secret), nil
	})
}

func (c secretClient) Delete(ctx context.Context, name string, options metav1.DeleteOptions) error {
	w := c.m.world
	return c.m.call(ctx, apiServer, "delete", 0, func() error {
		stored, err := c.find(name)
		if err == nil {
			err = checkPreconditions(stored.ObjectMeta, options.Preconditions)
		}
		if err == nil {
			delete(w.secrets, name)
			w.logLocked(cmp.Or(jobOf(stored), -1), "%s deletes the record", c.m)
			time.AfterFunc(100*time.Millisecond, func() { w.locked(w.collectGarbageLocked) })
		}
		return err
	})
}

type podClient struct {
	typedcore.PodInterface
	m *manager
}

func (c podClient) find(name string) (*fakePod, error) {
	if p := c.m.world.pods[name]; p != nil {
		return p, nil
	}
	return nil, apierrors.NewNotFound(corev1.Resource("pods"), name)
}

func (c podClient) jobOf(name string) (id int64) {
	c.m.world.locked(func() {
		if p := c.m.world.pods[name]; p != nil {
			id = p.job.id
		}
	})
	return id
}

func (c podClient) Get(ctx context.Context, name string, _ metav1.GetOptions) (*corev1.Pod, error) {
	return request(ctx, c.m, apiServer, "get", 0, func() (*corev1.Pod, error) {
		p, err := c.find(name)
		if err != nil {
			return nil, err
		}
		return p.object.DeepCopy(), nil
	})
}

func (c podClient) Create(ctx context.Context, pod *corev1.Pod, _ metav1.CreateOptions) (*corev1.Pod, error) {
	w := c.m.world
	pod = &corev1.Pod{ObjectMeta: *pod.ObjectMeta.DeepCopy(), Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "build"}, {Name: "helper"}}}}
	return request(ctx, c.m, apiServer, "creates a pod", jobOf(pod), func() (*corev1.Pod, error) {
		switch {
		case w.pods[pod.Name] != nil:
			return nil, apierrors.NewAlreadyExists(corev1.Resource("pods"), pod.Name)
		case time.Now().Before(w.quotaFullUntil):
			return nil, apierrors.NewForbidden(corev1.Resource("pods"), pod.Name, errors.New("exceeded quota: few"))
		}
		origin := genuine
		if w.late {
			origin = arrivedLate
		}
		w.logLocked(jobOf(pod), "%s creates pod %s", c.m, pod.Name)
		return w.addPodLocked(pod, origin).object.DeepCopy(), nil
	})
}

func (c podClient) Patch(ctx context.Context, name string, _ types.PatchType, _ []byte, _ metav1.PatchOptions, _ ...string) (*corev1.Pod, error) {
	return nil, c.m.call(ctx, apiServer, "annotates a pod", c.jobOf(name), func() error {
		_, err := c.find(name)
		return err
	})
}

func (c podClient) Delete(ctx context.Context, name string, options metav1.DeleteOptions) error {
	return c.m.call(ctx, apiServer, "deletes a pod", c.jobOf(name), func() error {
		p, err := c.find(name)
		if err == nil {
			err = checkPreconditions(p.object.ObjectMeta, options.Preconditions)
		}
		if err == nil {
			c.m.world.logLocked(p.job.id, "%s deletes pod %s", c.m, name)
			p.terminateLocked(1)
		}
		return err
	})
}

func (c podClient) List(ctx context.Context, _ metav1.ListOptions) (*corev1.PodList, error) {
	return request(ctx, c.m, apiServer, "list", 0, func() (*corev1.PodList, error) {
		list := &corev1.PodList{ListMeta: metav1.ListMeta{ResourceVersion: strconv.Itoa(c.m.world.version)}}
		for _, p := range c.m.world.pods {
			list.Items = append(list.Items, *p.object.DeepCopy())
		}
		return list, nil
	})
}

func (c podClient) Watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	w := c.m.world
	if err := c.m.call(ctx, apiServer, "watch", 0, func() error { return nil }); err != nil {
		return nil, err
	}
	from, _ := strconv.Atoi(options.ResourceVersion)
	events := make(chan watch.Event)
	watcher := watch.NewProxyWatcher(events)
	go func() {
		defer close(events)
		for next := 0; ; {
			c.m.awaitThaw()
			var news []podEvent
			var changed <-chan struct{}
			var err error
			w.locked(func() { news, changed, err = w.podEvents[next:], w.podsChanged.wait(), c.m.reachLocked(apiServer) })
			if err != nil {
				return
			}
			next += len(news)
			for _, e := range news {
				if e.version <= from {
					continue
				}
				select {
				case events <- watch.Event{Type: e.kind, Object: e.pod.DeepCopy()}:
				case <-watcher.StopChan():
					return
				}
			}
			select {
			case <-changed:
			case <-watcher.StopChan():
				return
			}
		}
	}()
	return watcher, nil
}

type podEvent struct {
	kind    watch.EventType
	version int
	pod     *corev1.Pod
}

// broadcast wakes all who wait for a change. The world's lock guards it.
type broadcast struct{ changed chan struct{} }

func (b *broadcast) wait() <-chan struct{} {
	if b.changed == nil {
		b.changed = make(chan struct{})
	}
	return b.changed
}

func (b *broadcast) notify() {
	if b.changed != nil {
		close(b.changed)
		b.changed = nil
	}
}

func (m *manager) String() string { return fmt.Sprintf("manager %s", m.name) }
