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
	corev1 "k8s.io/api/core/v1"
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
	// refusedInterval is the time between attempts after an error that only an operator can fix.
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
	// config says how to reach the cluster from outside it.
	config *common.KubernetesConfig
	// configured has the annotations of each runner that sets any.
	configured []map[string]string
	holds      []*hold

	// Only Run uses the rest. cached is the pod as last seen, or nil if it has to be read.
	client *cluster.Client
	cached *corev1.Pod
	warned bool
}

// hold has the annotations that one job needs. Run calls attempted once it has tried to set them.
type hold struct {
	annotations map[string]string
	attempted   context.CancelFunc
}

// NewGuard returns a guard that does nothing until Run.
func NewGuard(log logrus.FieldLogger, clock clock.Clock) *Guard {
	return &Guard{log: log, clock: clock, pod: Self(), connect: connect, wake: make(chan struct{}, 1)}
}

// connect prefers the cluster that we run in, because a runner may send its jobs to another.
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

// Hold protects the pod for one job of runner, and returns once that has been tried. If jobs want
// different values for a key, the oldest job wins. It is safe to call release more than once.
func (g *Guard) Hold(ctx context.Context, runner *common.RunnerConfig) (release func()) {
	annotations := maps.Clone(runner.Kubernetes.RunningManagerAnnotations)
	maps.DeleteFunc(annotations, func(key, _ string) bool { return podspec.IsReserved(key) })
	if len(annotations) == 0 {
		return func() {}
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	h := &hold{annotations: annotations, attempted: cancel}
	g.change(func() { g.holds = append(g.holds, h) })
	<-ctx.Done()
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
			g.reconcile(context.WithoutCancel(ctx))
			return
		}
		retry = g.reconcile(ctx)
	}
}

// reconcile makes one attempt. It returns a channel that says when to try again, or nil if there is no need.
func (g *Guard) reconcile(ctx context.Context) <-chan time.Time {
	g.mu.Lock()
	holds, config, configured := slices.Clone(g.holds), g.config, g.configured
	g.mu.Unlock()
	wanted := map[string]string{}
	for _, h := range slices.Backward(holds) {
		maps.Copy(wanted, h.annotations)
		defer h.attempted()
	}
	if config == nil {
		return nil
	}

	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	err := g.ensureCached(ctx, config)
	if err == nil {
		err = g.patch(ctx, wanted, configured)
	}
	if err == nil || errors.Is(err, context.Canceled) {
		return nil
	}
	if len(configured) > 0 && !g.warned {
		g.warned = true
		g.log.WithError(err).Warn("Cannot keep running_manager_annotations, " +
			"which need the get and patch verbs on the manager's pod; jobs run on")
	}
	switch {
	case errors.Is(err, errNoPod):
		return nil
	case apierrors.IsForbidden(err), apierrors.IsNotFound(err):
		return g.clock.After(refusedInterval)
	default:
		g.cached = nil // The patch may have been applied despite the error.
		return g.clock.After(retryInterval)
	}
}

func (g *Guard) ensureCached(ctx context.Context, config *common.KubernetesConfig) error {
	switch {
	case g.pod.Name == "":
		return errNoPod
	case g.cached != nil:
		return nil
	case g.client == nil:
		client, err := g.connect(config)
		if err != nil {
			return err
		}
		g.client = client
	}
	// RBAC: get pods
	pod, err := g.client.Core.Pods(g.pod.Namespace).Get(ctx, g.pod.Name, metav1.GetOptions{})
	if err != nil {
		return fmt.Errorf("reading pod %s: %w", g.pod, err)
	}
	g.cached = pod
	return nil
}

func (g *Guard) patch(ctx context.Context, wanted map[string]string, configured []map[string]string) error {
	unrecorded := unrecordedKeys(g.cached.Annotations, configured)
	changes, err := annotationPatch(g.cached.Annotations, wanted, unrecorded)
	if err != nil || len(changes) == 0 {
		return err
	}
	body, err := json.Marshal(map[string]any{"metadata": map[string]any{"annotations": changes}})
	if err != nil {
		return err
	}
	// RBAC: patch pods
	pod, err := g.client.Core.Pods(g.pod.Namespace).Patch(ctx, g.pod.Name, types.MergePatchType, body, metav1.PatchOptions{})
	if err != nil {
		return fmt.Errorf("patching pod %s: %w", g.pod, err)
	}
	g.cached, g.warned = pod, false
	if len(unrecorded) > 0 {
		g.log.WithField("keys", unrecorded).
			Info("The manager's pod already had some running_manager_annotations; it now has them only while there are jobs")
	}
	return nil
}
