// Package autoscaler keeps a pool of low-priority pause pods that hold room for jobs. A job's pod
// preempts one, and the pod that replaces it makes the cluster's autoscaler add a node.
//
// The policy sets the pool's size (policy.go, demand.go), and the job's pod sets its shape (pause_pod.go).
// In each pass the reconciler lists the namespace's pools, has a pure function decide whose each one
// is (handover.go), and writes the result (apply.go).
package autoscaler

import (
	"cmp"
	"context"
	"crypto/rand"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/clock"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/cluster"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/managerpod"
	"github.com/gitlabrunner/gitlab-runner/internal/backoff"
	"github.com/gitlabrunner/gitlab-runner/internal/poolmembers"
)

const (
	// passGap lets a burst of jobs share a pass.
	passGap     = 200 * time.Millisecond
	passTimeout = 15 * time.Second
)

// Options is what a Pool needs. Every field but Members is required.
type Options struct {
	Runner   *common.RunnerConfig
	SystemID string
	Log      logrus.FieldLogger
	Clock    clock.Clock
	Metrics  *Metrics
	// Members is kept up to date with the pause pods that hold room for this manager's jobs.
	Members *poolmembers.Set
}

// Pool keeps one runner's pause pods. A runner with no policy needs one too, to clear up a pool
// that it used to have. All methods are safe for concurrent use.
type Pool struct {
	clock  clock.Clock
	log    logrus.FieldLogger
	runner atomic.Pointer[common.RunnerConfig]
	demand *demand
	wake   chan struct{}
	// warnOnce keeps a reload from repeating noRequestsWarning.
	warnOnce sync.Once

	mu         sync.Mutex
	reconciler *reconciler
}

// New returns a pool that does nothing until Run.
func New(opts Options) *Pool {
	p := &Pool{clock: opts.Clock, log: opts.Log, demand: newDemand(opts.Clock), wake: make(chan struct{}, 1)}
	p.reconciler = &reconciler{
		systemID:     opts.SystemID,
		holder:       rand.Text(),
		pod:          managerpod.Self().Name,
		ownerSecret:  os.Getenv(ownerSecretVariable),
		clock:        opts.Clock,
		log:          opts.Log,
		connect:      cluster.Connect,
		findWorkload: managerpod.FindWorkload,
		demand:       p.demand,
		members:      cmp.Or(opts.Members, new(poolmembers.Set)),
		metrics:      &poolMetrics{all: opts.Metrics},
		problems:     &problems{log: opts.Log, active: sets.New[Kind]()},
	}
	p.Reconfigure(opts.Runner)
	return p
}

// Run keeps the pool until ctx ends. It leaves the pause pods as they are: see Close.
func (p *Pool) Run(ctx context.Context) {
	for ctx.Err() == nil {
		passed := p.passIfDue(ctx)
		if passed {
			backoff.SleepOrWake(ctx, p.clock, passGap, nil)
		}
		backoff.SleepOrWake(ctx, p.clock, busyInterval, p.wake)
	}
}

func (p *Pool) passIfDue(ctx context.Context) (passed bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.demand.tick()
	r, runner, n := p.reconciler, p.runner.Load(), p.demand.need()
	if r.lifecycle != closed {
		r.metrics.setNeed(runner, r.systemID, n)
	}
	if !r.due(runner, n) {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, passTimeout)
	defer cancel()
	r.pass(ctx, runner)
	return true
}

func (p *Pool) notify() {
	select {
	case p.wake <- struct{}{}:
	default:
	}
}

// Reconfigure applies a reloaded config or a rotated token.
func (p *Pool) Reconfigure(runner *common.RunnerConfig) {
	schedule, err := newSchedule(runner.Kubernetes.Autoscaler)
	if err != nil {
		p.log.WithError(err).Error("Keeping the pause pods' last good policies")
	} else {
		p.demand.setSchedule(schedule)
	}
	if len(schedule.policies) > 0 && requestsNothing(runner) {
		p.warnOnce.Do(func() { p.log.Warn(noRequestsWarning) })
	}
	p.runner.Store(runner)
	p.notify()
}

// SetJobs says how many jobs the runner has. An open request for a job is not one.
func (p *Pool) SetJobs(n int) {
	p.demand.setJobs(n)
	p.notify()
}

// Reserve waits until the runner may ask GitLab for a job. That is at once, unless preemptive_mode is in
// force and no pause pod is free. Call release if the request brings no job. If it brings one, call
// SetJobs, and then release once the job's pod has a node. It is safe to call release more than once.
// held ends at release, or sooner if the room is lost; the caller should then withdraw its request.
func (p *Pool) Reserve(ctx context.Context) (held context.Context, release func(), err error) {
	held, revoke := context.WithCancel(context.WithoutCancel(ctx))
	for {
		release, changed := p.demand.tryReserve(&reservation{revoke})
		if release != nil {
			return held, release, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			revoke()
			return nil, nil, context.Cause(ctx)
		}
	}
}

// GiveWay removes some pause pods, so that a ResourceQuota admits a job's pod. Call it each
// time the quota refuses one.
func (p *Pool) GiveWay() {
	p.demand.recordQuotaRefusal()
	p.notify()
}

// Close gives the pool up, for a runner that takes no more jobs. The pause pods are deleted if the
// runner has been removed, and otherwise left for its next manager. GiveWay works until Run ends.
func (p *Pool) Close(ctx context.Context, removed bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.reconciler.close(ctx, removed)
}
