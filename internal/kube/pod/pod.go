// Package pod is the handle on one pod: it creates the pod, waits for it, attaches to it, watches over it
// and deletes it. It knows nothing of the job that the pod is for.
package pod

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/cache"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/podspec"
	"github.com/gitlabrunner/gitlab-runner/internal/driver"
	"github.com/gitlabrunner/gitlab-runner/internal/jobpod"
	"github.com/gitlabrunner/gitlab-runner/internal/kube"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

var errClosed = errors.New("the runner has let go of the pod")

// Owner is whoever has the right to the pod.
type Owner interface {
	// Do calls act once there is fresh proof of that right. Each change to the cluster goes through it.
	Do(ctx context.Context, act kube.Call) error
	// SetOwner marks an object that is about to be created. It reports whether the cluster will then delete
	// the object with its owner.
	SetOwner(*metav1.ObjectMeta) bool
	// Epoch rises with each owner.
	Epoch() int
	// Now is the time by the owner's clock.
	Now() time.Time
	// Publish is called when the pod has to wait.
	Publish(context.Context)
}

// Observer hears how the pod's start goes.
type Observer interface {
	// Refused is called for each try at creating the pod that fails.
	Refused(error)
	// Placed is called, perhaps more than once, when the pod has a node.
	Placed()
	// NeverPlaced is called when a pod that has waited for room is given up.
	NeverPlaced(waited time.Duration)
	// Started is called when a pod that this handle has created is ready.
	Started(Startup)
}

// Options are what a Pod works with.
type Options struct {
	// Client is RunnerClient, unless the job has brought credentials of its own.
	Client, RunnerClient *kube.Client
	Watches              *Watches
	// EarlyAttaches paces the tries at attaching, to all pods together, before the kubelet has reported.
	EarlyAttaches *AttachBudget
	// Recent is shared by a runner's pods, to spare calls. It holds nodes by name, and the images that have run on them.
	Recent   *cache.Expiring
	Config   *common.KubernetesConfig
	Owner    Owner
	Observer Observer
	Log      jobpod.Log
	// Warn and WarnOnce write to the runner's own log.
	Warn, WarnOnce func(message string)

	// Plan is what Create makes. For a pod that exists it may be empty, and then nothing is said of services.
	Plan *podspec.Plan
	// PullAttempts holds, by container, the index of the pull policy that the plan uses.
	PullAttempts map[string]int
	OutputLimit  int64
	// LastNode is where the pod was last seen, if that is known.
	LastNode string
	// Committed says that the pod may have had user code already, and Replaceable that it has a successor.
	Committed, Replaceable bool
	// HelperNeedsBuild says that even the helper's stages must wait for the build container.
	HelperNeedsBuild         bool
	PrintEvents, ServiceLogs bool
}

// Pod implements job.Pod. Its methods are for one goroutine.
type Pod struct {
	api      api
	ref      jobpod.Ref
	progress *progress

	alive context.Context
	lose  context.CancelCauseFunc
	tasks sync.WaitGroup

	monitor *monitor // nil until the pod is known to exist
	stream  *stream  // nil until it is attached to
	// ready is closed when all containers have started, and the job's log has been told.
	ready   chan struct{}
	readyAt time.Time // set before ready is closed
	// credentialsOwned is false for a pod that a predecessor made, which may have got only halfway.
	credentialsOwned bool
}

// New returns a handle on the pod that ref names. It makes no call.
func New(opts Options, ref jobpod.Ref) *Pod {
	p := &Pod{api: api{&opts, ref.Namespace, ref.Name}, ref: ref, progress: newProgress(opts.Log), ready: make(chan struct{})}
	p.alive, p.lose = context.WithCancelCause(context.Background())
	return p
}

// Ref implements job.Pod.
func (p *Pod) Ref() jobpod.Ref { return p.ref }

// Describe implements job.Pod.
func (p *Pod) Describe() string {
	planned := p.api.opts.Plan.Pod
	return fmt.Sprintf("pod %s/%s with image %s, which asks for %s",
		p.ref.Namespace, p.ref.Name, containerOf(planned, driver.Build).Image, describeSize(podspec.Requests(&planned.Spec)))
}

// Create implements job.Pod.
func (p *Pod) Create(ctx context.Context) error {
	c := creator{api: p.api, ref: p.ref, progress: p.progress}
	pod, err := c.create(ctx)
	p.ref, p.credentialsOwned = c.ref, c.credentialsOwned
	if err == nil {
		p.watch(pod)
	}
	return err
}

// Rejoin implements job.Pod.
func (p *Pod) Rejoin(ctx context.Context) error {
	p.progress.inherit()
	var pod *corev1.Pod
	err := kube.RetryUntilDone(ctx, p.api.opts.Config, func(ctx context.Context) (err error) {
		pod, err = p.api.pods().Get(ctx, p.ref.Name, metav1.GetOptions{}) // RBAC: get pods
		return err
	})
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case apierrors.IsNotFound(err), err == nil && string(pod.UID) != p.ref.UID:
		return p.api.explainLoss(ctx, p.api.opts.LastNode, lost(spec.CausePodDeleted, "pod %s was deleted", p.ref.Name))
	case err != nil:
		return fmt.Errorf("reading pod %s: %w", p.ref.Name, err)
	}
	p.watch(pod)
	if pod.Spec.NodeName == "" {
		return nil
	}
	p.progress.place()
	p.api.opts.Observer.Placed()
	s := p.newStream()
	if err := s.rejoin(ctx, p.api.opts.Committed || helperRuns(pod)); err != nil || s.link == nil {
		return err
	}
	p.attached(s)
	if p.api.opts.Committed {
		close(p.ready)
		return p.annotate(ctx)
	}
	return nil
}

func (p *Pod) watch(pod *corev1.Pod) {
	opts := p.api.opts
	w := opts.Watches.Acquire(opts.Client, p.ref.Namespace, pod.Labels[podspec.LabelShortToken])
	p.monitor = newMonitor(p.api, track(w, pod), p.progress, p.lose)
	p.tasks.Go(func() {
		defer opts.Watches.Release(w)
		p.monitor.tracker.run(p.alive, opts.Config.GetPollInterval())
	})
	p.tasks.Go(func() { p.monitor.run(p.alive) })
}

func (p *Pod) newStream() *stream {
	return &stream{api: p.api, layout: p.ref.Layout, tracker: p.monitor.tracker, progress: p.progress, alive: p.alive}
}

func (p *Pod) attached(s *stream) {
	p.stream = s
	p.tasks.Go(func() {
		select {
		case <-s.link.Done():
			p.lose(s.link.Err())
		case <-p.alive.Done():
		}
	})
}

// Link implements job.Pod.
func (p *Pod) Link() *driver.Link {
	if p.stream == nil {
		return nil
	}
	return p.stream.link
}

// WaitReason implements job.Pod.
func (p *Pod) WaitReason() string {
	if reason := p.progress.reason(); reason != "" {
		return reason
	}
	if p.monitor == nil {
		return "the cluster has not answered"
	}
	return standstill(p.monitor.tracker.pod())
}

// Commit implements job.Pod.
func (p *Pod) Commit() error {
	p.monitor.commit()
	return context.Cause(p.alive)
}

// Alive implements job.Pod.
func (p *Pod) Alive() context.Context { return p.alive }

// BuildAlive implements job.Pod.
func (p *Pod) BuildAlive() context.Context { return p.monitor.buildAlive }

// LastAPIError implements job.Pod.
func (p *Pod) LastAPIError() time.Time { return p.stream.lastAPIError() }

// Services implements job.Pod.
func (p *Pod) Services() jobpod.Services { return p.monitor.services() }

// ReadyFor implements job.Pod.
func (p *Pod) ReadyFor() time.Duration { return time.Since(p.readyAt) }

// OutOfMemory implements job.Pod.
func (p *Pod) OutOfMemory(container string) string {
	return outOfMemory(p.monitor.tracker.pod(), container)
}

// Explain implements job.Pod.
func (p *Pod) Explain(ctx context.Context, events bool) {
	if p.monitor == nil {
		return
	}
	opts, tracker := p.api.opts, p.monitor.tracker
	p.readPull(ctx, tracker.pod())
	if len(opts.Plan.ServiceContainers) > 0 {
		_ = tracker.refresh(ctx) // Without an answer, what the watch has brought will do.
		p.monitor.reportServices(ctx, tracker.pod())
	}
	if events && opts.Config.GetPrintPodWarningEvents() {
		p.progress.printEvents(p.api.events(ctx, tracker.pod()), corev1.EventTypeWarning)
	}
}

// Close implements job.Pod.
func (p *Pod) Close() {
	p.lose(errClosed)
	if p.stream != nil {
		p.stream.link.Close()
	}
	p.tasks.Wait()
}
