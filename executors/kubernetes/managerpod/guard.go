package managerpod

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/sirupsen/logrus"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/utils/clock"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/cluster"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/podspec"
)

const (
	// callTimeout bounds one attempt, and so how long a job waits for its protection.
	callTimeout   = 5 * time.Second
	retryInterval = 5 * time.Second
	// refusedInterval is the time between attempts that only an operator can make succeed.
	refusedInterval = 5 * time.Minute
)

var errNoPod = errors.New("the manager is not in a pod, or POD_NAME and POD_NAMESPACE are not set")

// Guard keeps running_manager_annotations on the manager's pod while it has jobs. A process needs
// one for all its runners. It is safe for concurrent use.
type Guard struct {
	log     logrus.FieldLogger
	clock   clock.Clock
	pod     types.NamespacedName
	connect func(*common.KubernetesConfig) (*cluster.Client, error)
	wake    chan struct{}

	mu sync.Mutex
	// config says how to reach the cluster from outside it, and configured has the annotations of each runner that sets any.
	config     *common.KubernetesConfig
	configured []map[string]string
	holds      []*hold

	// The rest belongs to Run.
	client *cluster.Client
	// annotations are the pod's as last seen. They are nil while unknown.
	annotations map[string]string
	warned      bool
}

// hold is one job's wish. tried is closed once an attempt has been made to grant it.
type hold struct {
	annotations map[string]string
	tried       chan struct{}
	markTried   func()
}

// NewGuard returns a guard that does nothing until Run.
func NewGuard(log logrus.FieldLogger, clock clock.Clock) *Guard {
	return &Guard{log: log, clock: clock, pod: Self(), connect: connect, wake: make(chan struct{}, 1)}
}

// connect prefers the cluster that we run in: a runner's own may be another.
func connect(k *common.KubernetesConfig) (*cluster.Client, error) {
	if config, err := rest.InClusterConfig(); err == nil {
		return cluster.New(config)
	}
	return cluster.Connect(k)
}

// Reconfigure takes the runners of the config, at start and at each reload. A job keeps the
// annotations that it began with.
func (g *Guard) Reconfigure(runners []*common.RunnerConfig) {
	if len(runners) == 0 {
		return
	}
	config := &runners[0].Kubernetes
	var configured []map[string]string
	for _, runner := range slices.Backward(runners) {
		if k := &runner.Kubernetes; len(k.RunningManagerAnnotations) > 0 {
			config, configured = k, append(configured, k.RunningManagerAnnotations)
		}
	}
	g.change(func() { g.config, g.configured = config, configured })
}

// Hold protects the pod for one job of runner, and returns once that has been tried. Where jobs
// want different values for a key, the oldest job's holds. Release may be called more than once.
func (g *Guard) Hold(ctx context.Context, runner *common.RunnerConfig) (release func()) {
	h := &hold{annotations: maps.Clone(runner.Kubernetes.RunningManagerAnnotations), tried: make(chan struct{})}
	maps.DeleteFunc(h.annotations, func(key, _ string) bool { return podspec.IsReserved(key) })
	if len(h.annotations) == 0 {
		return func() {}
	}
	h.markTried = sync.OnceFunc(func() { close(h.tried) })
	g.change(func() { g.holds = append(g.holds, h) })

	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	select {
	case <-h.tried:
	case <-ctx.Done():
	}
	return func() {
		g.change(func() { g.holds = slices.DeleteFunc(g.holds, func(other *hold) bool { return other == h }) })
	}
}

func (g *Guard) change(apply func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	apply()
	select {
	case g.wake <- struct{}{}:
	default:
	}
}

// Run takes off what a crashed manager left on the pod, and then follows the jobs. When ctx ends
// it takes the annotations off and returns.
func (g *Guard) Run(ctx context.Context) {
	var retry <-chan time.Time
	for {
		select {
		case <-g.wake:
		case <-retry:
		case <-ctx.Done():
			g.change(func() { g.holds = nil })
			g.step(context.WithoutCancel(ctx))
			return
		}
		retry = nil
		if delay := g.step(ctx); delay > 0 {
			retry = g.clock.After(delay)
		}
	}
}

// step returns when to try again, or 0 if there is no need.
func (g *Guard) step(ctx context.Context) time.Duration {
	g.mu.Lock()
	holds, config, configured := slices.Clone(g.holds), g.config, g.configured
	g.mu.Unlock()
	wanted := map[string]string{}
	for _, h := range slices.Backward(holds) {
		maps.Copy(wanted, h.annotations)
		defer h.markTried()
	}
	if config == nil {
		return 0
	}

	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	err := g.sync(ctx, config, wanted, configured)
	if err == nil || errors.Is(err, context.Canceled) {
		return 0
	}
	if len(configured) > 0 && !g.warned {
		g.warned = true
		g.log.WithError(err).Warn("Cannot keep running_manager_annotations, which need the get and patch verbs on the manager's pod; jobs run on")
	}
	switch {
	case errors.Is(err, errNoPod):
		return 0
	case apierrors.IsForbidden(err), apierrors.IsNotFound(err):
		return refusedInterval
	default:
		// The patch may have been applied all the same.
		g.annotations = nil
		return retryInterval
	}
}

func (g *Guard) sync(ctx context.Context, config *common.KubernetesConfig, wanted map[string]string, configured []map[string]string) error {
	if err := g.read(ctx, config); err != nil {
		return err
	}
	strays := strays(g.annotations, configured)
	changes, err := changes(g.annotations, wanted, strays)
	if err != nil || len(changes) == 0 {
		return err
	}
	patch, err := json.Marshal(map[string]any{"metadata": map[string]any{"annotations": changes}})
	if err != nil {
		return err
	}
	// RBAC: patch pods
	pod, err := g.client.Core.Pods(g.pod.Namespace).Patch(ctx, g.pod.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	if err != nil {
		return fmt.Errorf("patching pod %s: %w", g.pod, err)
	}
	g.remember(pod.Annotations)
	g.warned = false
	if len(strays) > 0 {
		g.log.WithField("keys", strays).Info("The manager's pod already had some running_manager_annotations; it now has them only while there are jobs")
	}
	return nil
}

func (g *Guard) read(ctx context.Context, config *common.KubernetesConfig) (err error) {
	if g.pod.Name == "" {
		return errNoPod
	}
	if g.annotations != nil {
		return nil
	}
	if g.client == nil {
		if g.client, err = g.connect(config); err != nil {
			return err
		}
	}
	// RBAC: get pods
	pod, err := g.client.Core.Pods(g.pod.Namespace).Get(ctx, g.pod.Name, metav1.GetOptions{})
	if err != nil {
		return fmt.Errorf("reading pod %s: %w", g.pod, err)
	}
	g.remember(pod.Annotations)
	return nil
}

func (g *Guard) remember(annotations map[string]string) {
	g.annotations = map[string]string{}
	maps.Copy(g.annotations, annotations)
}
