// Package prepull has the nodes that hold a pool's pause pods pull images before a job needs them.
//
// A node pulls an image for a pull pod, which is bound to it and cannot start (pod.go). In each pass the
// reconciler takes in the pods that a watch has shown (nodes.go), has a pure function choose each node's next
// step (decide.go), and makes the call.
package prepull

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"
	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/clock"
	"k8s.io/utils/ptr"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/podspec"
	"github.com/gitlabrunner/gitlab-runner/internal/backoff"
	"github.com/gitlabrunner/gitlab-runner/internal/kube"
	"github.com/gitlabrunner/gitlab-runner/internal/prepull/imagelist"
)

const (
	// passGap lets a burst of events share a pass.
	passGap = 100 * time.Millisecond
	// passInterval is the longest time between passes. One with nothing to do makes no call.
	passInterval = 2 * time.Second
	// setUpRetry is the wait after a plan or a client could not be made, as for a missing file.
	setUpRetry = 30 * time.Second
	// stopTimeout bounds the deletion of pull pods at the end.
	stopTimeout = 3 * time.Second
)

// Options is what a Puller needs. Every field is required.
type Options struct {
	Runner   *common.RunnerConfig
	SystemID string
	Connect  func(*common.KubernetesConfig) (*kube.Client, error)
	// InPool reports whether a pause pod with these labels is one of the pool's.
	InPool  func(labels.Set) bool
	Log     logrus.FieldLogger
	Clock   clock.Clock
	Metrics *Metrics
}

// Puller pulls images for one runner's pool. It makes no call while the config has neither prepull_images nor
// prepull_recent. All methods are safe for concurrent use.
type Puller struct {
	opts        Options
	runner      atomic.Pointer[common.RunnerConfig]
	recent      imagelist.Recent
	quotaFullAt atomic.Pointer[time.Time]
	wake        chan struct{}
	warnOnce    func(string)
}

// New returns a Puller that does nothing until Run.
func New(opts Options) *Puller {
	p := &Puller{opts: opts, wake: make(chan struct{}, 1), warnOnce: kube.WarnOnce(opts.Log)}
	p.runner.Store(opts.Runner)
	return p
}

// Reconfigure applies a reloaded config or a rotated token.
func (p *Puller) Reconfigure(runner *common.RunnerConfig) {
	p.runner.Store(runner)
	p.notify()
}

// RecordJob counts the images of a job that has started, for prepull_recent. They must hold no secret.
func (p *Puller) RecordJob(images []string) { p.recent.Record(images, p.opts.Clock.Now()) }

// GiveWay removes the pull pods, so that a ResourceQuota admits a job's pod. Call it each time the quota refuses one.
func (p *Puller) GiveWay() {
	p.quotaFullAt.Store(new(p.opts.Clock.Now()))
	p.notify()
}

// Run pulls images until ctx ends.
func (p *Puller) Run(ctx context.Context) {
	for ctx.Err() == nil {
		runner := p.runner.Load()
		err := p.serve(ctx, runner)
		if err != nil {
			p.warnOnce("No image is pulled ahead of jobs: " + err.Error())
		}
		if runner == p.runner.Load() {
			backoff.SleepOrWake(ctx, p.opts.Clock, setUpRetry, p.wake)
		}
	}
}

// serve makes passes until ctx ends, or a reload turns pulling off or names another cluster or namespace.
func (p *Puller) serve(ctx context.Context, runner *common.RunnerConfig) error {
	plan, err := NewPlan(runner, p.opts.SystemID)
	if plan == nil {
		return err
	}
	client, err := p.opts.Connect(&runner.Kubernetes)
	if err != nil {
		return err
	}
	endpoint, r := kube.EndpointOf(&runner.Kubernetes), p.newReconciler(client, plan.pool.Namespace)
	runnerPods := &podCache[runnerPod]{label: podspec.LabelShortToken, read: readRunnerPod, changed: p.notify}
	pullPods := &podCache[pullPod]{label: labelPool, read: readPullPod, changed: p.notify}

	watching, stopWatching := context.WithCancel(ctx)
	var watches sync.WaitGroup
	watches.Go(func() { runnerPods.run(watching, client, endpoint.Namespace, p.warnOnce) })
	watches.Go(func() { pullPods.run(watching, client, endpoint.Namespace, p.warnOnce) })
	defer func() {
		stopWatching()
		watches.Wait()
		stopping, cancel := context.WithTimeout(context.WithoutCancel(ctx), stopTimeout)
		defer cancel()
		r.abandonAll(stopping)
		r.status.deleteSeries()
	}()

	for ctx.Err() == nil {
		if latest := p.runner.Load(); latest != plan.runner {
			plan, err = NewPlan(latest, p.opts.SystemID)
			if plan == nil || kube.EndpointOf(&latest.Kubernetes) != endpoint {
				return err
			}
		}
		runners, runnersKnown := runnerPods.list()
		pulls, pullsKnown := pullPods.list()
		if runnersKnown && pullsKnown {
			r.pass(ctx, plan, runners, pulls)
		}
		backoff.SleepOrWake(ctx, p.opts.Clock, passGap, nil)
		backoff.SleepOrWake(ctx, p.opts.Clock, passInterval, p.wake)
	}
	return nil
}

func (p *Puller) newReconciler(client *kube.Client, namespace string) *reconciler {
	return &reconciler{
		pods: client.API.Core.Pods(namespace), clock: p.opts.Clock, log: p.opts.Log, recent: &p.recent, inPool: p.opts.InPool,
		nodes: nodes{}, reputations: reputations{},
		status:       &status{log: p.opts.Log, metrics: p.opts.Metrics, deployments: client.API.Apps.Deployments(namespace), systemID: p.opts.SystemID},
		quotaFullAt:  func() time.Time { return ptr.Deref(p.quotaFullAt.Load(), time.Time{}) },
		refusalWaits: backoff.New(firstRefusalWait, lastRefusalWait),
		refusalLog:   rate.Sometimes{Interval: refusalLogInterval},
	}
}

func (p *Puller) notify() {
	select {
	case p.wake <- struct{}{}:
	default:
	}
}
