package autoscaler

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	logtest "github.com/sirupsen/logrus/hooks/test"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	appsclient "k8s.io/client-go/kubernetes/typed/apps/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	schedulingclient "k8s.io/client-go/kubernetes/typed/scheduling/v1"
	clocktest "k8s.io/utils/clock/testing"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/cluster"
	"github.com/gitlabrunner/gitlab-runner/internal/pausepod"
)

// world runs managers against a model of one namespace, a second at a time, so that hours of
// heartbeats take no time. What depends on the real controllers is tested in ci/e2e.
type world struct {
	appsclient.DeploymentInterface
	t        *testing.T
	clock    *clocktest.FakeClock
	pools    map[string]*appsv1.Deployment
	class    *schedulingv1.PriorityClass
	managers []*manager
	version  int
	calls    int
	// fault is the answer to every call for Deployments, if set.
	fault error
	// secretUID and secretFault are the answer for any Secret.
	secretUID   types.UID
	secretFault error
	// room is how many pods can run. least and most are the fewest and most that were asked for since reset.
	room, least, most int
}

type manager struct {
	*Pool
	logs *logtest.Hook
}

func newWorld(t *testing.T) *world {
	t.Setenv("POD_NAMESPACE", "")
	return &world{t: t, clock: clocktest.NewFakeClock(monday), pools: map[string]*appsv1.Deployment{}, room: 1000}
}

func (w *world) start(runner *common.RunnerConfig, systemID string) *manager {
	log, logs := logtest.NewNullLogger()
	m := &manager{New(Options{Runner: runner, SystemID: systemID, Log: log, Clock: w.clock, Metrics: NewMetrics(prometheus.NewRegistry())}), logs}
	m.reconciler.pod = "runner-5d4f-" + systemID
	m.reconciler.connect = func(*common.KubernetesConfig) (*cluster.Client, error) {
		return &cluster.Client{Apps: apps{w: w}, Core: core{w: w}, Scheduling: scheduling{w: w}}, nil
	}
	w.managers = append(w.managers, m)
	return m
}

func (w *world) kill(m *manager) {
	w.managers = slices.DeleteFunc(w.managers, func(other *manager) bool { return other == m })
}

func (w *world) run(d time.Duration) {
	for range d / time.Second {
		for _, m := range w.managers {
			m.passIfDue(w.t.Context())
		}
		asked, free := 0, w.room
		for _, name := range slices.Sorted(maps.Keys(w.pools)) {
			pool := w.pools[name]
			n := *pool.Spec.Replicas
			pool.Status = appsv1.DeploymentStatus{Replicas: n, UpdatedReplicas: n, ReadyReplicas: min(n, int32(free))}
			asked, free = asked+int(n), free-int(pool.Status.ReadyReplicas)
		}
		w.least, w.most = min(w.least, asked), max(w.most, asked)
		w.clock.Step(time.Second)
	}
}

func (w *world) reset() { w.least, w.most, w.calls = w.room, 0, 0 }

// sizes returns each pool's replicas by the system ID on its pods.
func (w *world) sizes() map[string]int {
	sizes := map[string]int{}
	for _, d := range w.pools {
		sizes[d.Spec.Template.Labels[labelSystemID]] += replicas(d)
	}
	return sizes
}

func (w *world) store(d *appsv1.Deployment) *appsv1.Deployment {
	w.version++
	d = d.DeepCopy()
	d.ResourceVersion = strconv.Itoa(w.version)
	if d.UID == "" {
		d.UID = types.UID(d.ResourceVersion)
	}
	d.Spec.Template.Spec.RestartPolicy = corev1.RestartPolicyAlways // stands for the server's defaults
	w.pools[d.Name] = d
	return d.DeepCopy()
}

func (m *manager) timesLogged(text string) int {
	count := 0
	for _, entry := range m.logs.AllEntries() {
		if strings.Contains(entry.Message, text) {
			count++
		}
	}
	return count
}

func (w *world) check(name, version string) error {
	w.calls++
	resource := appsv1.Resource("deployments")
	switch d := w.pools[name]; {
	case w.fault != nil:
		return w.fault
	case version == "" && d != nil:
		return apierrors.NewAlreadyExists(resource, name)
	case version != "" && (d == nil || d.ResourceVersion != version):
		return apierrors.NewConflict(resource, name, errors.New("changed"))
	default:
		return nil
	}
}

func (w *world) List(context.Context, metav1.ListOptions) (*appsv1.DeploymentList, error) {
	list := &appsv1.DeploymentList{}
	for _, name := range slices.Sorted(maps.Keys(w.pools)) {
		if w.pools[name].Labels[labelPausePod] == "true" {
			list.Items = append(list.Items, *w.pools[name].DeepCopy())
		}
	}
	return list, w.check("", "")
}

func (w *world) Get(_ context.Context, name string, _ metav1.GetOptions) (*appsv1.Deployment, error) {
	return w.pools[name].DeepCopy(), w.check("", "")
}

func (w *world) Create(ctx context.Context, d *appsv1.Deployment, _ metav1.CreateOptions) (*appsv1.Deployment, error) {
	return w.Update(ctx, d, metav1.UpdateOptions{})
}

func (w *world) Update(_ context.Context, d *appsv1.Deployment, _ metav1.UpdateOptions) (*appsv1.Deployment, error) {
	if err := w.check(d.Name, d.ResourceVersion); err != nil {
		return nil, err
	}
	if live := w.pools[d.Name]; live != nil {
		d = d.DeepCopy()
		d.Status = live.Status // The server ignores the status in an update.
	}
	return w.store(d), nil
}

func (w *world) Delete(_ context.Context, name string, options metav1.DeleteOptions) error {
	err := w.check(name, *options.Preconditions.ResourceVersion)
	if err == nil {
		delete(w.pools, name)
	}
	return err
}

type apps struct {
	appsclient.AppsV1Interface
	w *world
}

func (a apps) Deployments(string) appsclient.DeploymentInterface { return a.w }

type core struct {
	coreclient.CoreV1Interface
	w *world
}

func (c core) Pods(string) coreclient.PodInterface { return pods{w: c.w} }

type pods struct {
	coreclient.PodInterface
	w *world
}

func (p pods) Create(_ context.Context, pod *corev1.Pod, _ metav1.CreateOptions) (*corev1.Pod, error) {
	p.w.calls++
	if pod.Labels[labelPausePod] != "" {
		pod.Spec.Priority = new(int32(pausepod.DefaultPriority))
	}
	return pod, nil
}

func (p pods) List(context.Context, metav1.ListOptions) (*corev1.PodList, error) {
	p.w.calls++
	return &corev1.PodList{}, nil
}

type scheduling struct {
	schedulingclient.SchedulingV1Interface
	w *world
}

func (s scheduling) PriorityClasses() schedulingclient.PriorityClassInterface { return classes{w: s.w} }

type classes struct {
	schedulingclient.PriorityClassInterface
	w *world
}

func (c classes) Get(context.Context, string, metav1.GetOptions) (*schedulingv1.PriorityClass, error) {
	c.w.calls++
	if c.w.class == nil {
		return nil, apierrors.NewNotFound(schedulingv1.Resource("priorityclasses"), "")
	}
	return c.w.class, nil
}

func (c classes) Create(_ context.Context, class *schedulingv1.PriorityClass, _ metav1.CreateOptions) (*schedulingv1.PriorityClass, error) {
	c.w.class = class
	return class, nil
}
