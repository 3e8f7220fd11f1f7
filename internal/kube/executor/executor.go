// Package executor runs one runner's jobs in Kubernetes. It is where a job, its record, its pods and the
// recovery scan are wired together.
package executor

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/sirupsen/logrus"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/utils/clock"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/cluster"
	"github.com/gitlabrunner/gitlab-runner/internal/job"
	"github.com/gitlabrunner/gitlab-runner/internal/kube"
	"github.com/gitlabrunner/gitlab-runner/internal/kube/pod"
	"github.com/gitlabrunner/gitlab-runner/internal/kube/store"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

// Options are what an Executor works with.
type Options struct {
	Runner *common.RunnerConfig
	// PreviousToken is the one that the runner's token has replaced, if that is known.
	PreviousToken string

	SystemID string
	Process  store.Process
	Connect  func(*common.KubernetesConfig) (*kube.Client, error)
	Log      logrus.FieldLogger
	Clock    clock.PassiveClock
	Metrics  *Metrics
	// OnQuotaFull is called each time that a ResourceQuota refuses a job's pod in the runner's own namespace.
	OnQuotaFull func()
	// OnImagesUsed, if not nil, is given the images of each job that starts in the runner's own namespace, under
	// prepull_recent. None of them holds a masked value, or needed the job's credentials.
	OnImagesUsed func(images []string)
	// JobIsLive asks GitLab about the job that has this token.
	JobIsLive func(ctx context.Context, jobToken string) (bool, error)
}

// Connect is Options.Connect for a real cluster.
func Connect(k *common.KubernetesConfig) (*kube.Client, error) {
	api, err := cluster.Connect(k)
	if err != nil {
		return nil, err
	}
	return kube.NewClient(api), nil
}

// Executor serves one [[runners]] entry. It is safe for concurrent use.
type Executor struct {
	opts          Options
	runner        atomic.Pointer[common.RunnerConfig]
	readiness     *readiness
	watches       pod.Watches
	earlyAttaches *pod.AttachBudget
	recent        *cache.Expiring
	warnOnce      func(string)

	mu   sync.Mutex
	conn *connection // nil until it is needed
	// stores includes those of earlier connections, whose jobs may still run.
	stores []*store.Store
}

// connection is the runner's way to its cluster under one config.
type connection struct {
	endpoint kube.Endpoint
	client   *kube.Client
	store    *store.Store
	pods     *pod.Watch
	// current ends when a config with another endpoint or token replaces this one.
	current context.Context
	replace context.CancelFunc
}

// New returns an Executor. It makes no call.
func New(opts Options) *Executor {
	e := &Executor{
		opts: opts, readiness: newReadiness(opts.Clock), warnOnce: kube.WarnOnce(opts.Log),
		earlyAttaches: pod.NewAttachBudget(), recent: cache.NewExpiring(),
	}
	e.runner.Store(opts.Runner)
	e.watches.OnError = e.readiness.invalidate
	e.zeroCounters()
	return e
}

// Reconfigure applies to later jobs. If the token has changed, the records of running jobs are sealed anew.
func (e *Executor) Reconfigure(runner *common.RunnerConfig) {
	e.mu.Lock()
	defer e.mu.Unlock()
	before := e.runner.Swap(runner)
	e.readiness.invalidate()
	e.zeroCounters() // A new token gives the counters new labels.
	if e.conn != nil && (kube.EndpointOf(&runner.Kubernetes) != e.conn.endpoint || runner.Token != before.Token) {
		e.conn.replace()
		for _, s := range e.stores {
			s.Refresh()
		}
	}
}

// Close follows the last job.
func (e *Executor) Close() {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, s := range e.stores {
		s.Wait()
	}
	if e.conn != nil {
		e.conn.replace()
		e.watches.Release(e.conn.pods)
		e.conn = nil
	}
}

func (e *Executor) connect() (*connection, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	old, runner := e.conn, e.runner.Load()
	if old != nil && old.current.Err() == nil {
		return old, nil
	}
	conn := &connection{endpoint: kube.EndpointOf(&runner.Kubernetes)}
	if old != nil && old.endpoint == conn.endpoint {
		conn.client, conn.store = old.client, old.store
	} else {
		client, err := e.opts.Connect(&runner.Kubernetes)
		if err != nil {
			return nil, err
		}
		conn.client = client
		conn.store = e.newStoreLocked(conn, e.runner.Load)
	}
	conn.current, conn.replace = context.WithCancel(context.Background())
	conn.pods = e.watches.Acquire(conn.client, conn.endpoint.Namespace, runner.ShortToken())
	if old != nil {
		e.watches.Release(old.pods)
	}
	e.conn = conn
	return conn, nil
}

func (e *Executor) newStoreLocked(conn *connection, runner func() *common.RunnerConfig) *store.Store {
	s := store.New(store.Options{
		Client: conn.client, Namespace: conn.endpoint.Namespace, Runner: runner,
		SystemID: e.opts.SystemID, Process: e.opts.Process, Clock: e.opts.Clock, WarnOnce: e.warnOnce,
		OnOutage: e.readiness.invalidate,
	})
	e.stores = append(e.stores, s)
	return s
}

// CheckReady returns why a job could not run now, or nil. It seldom makes a call.
func (e *Executor) CheckReady(ctx context.Context) error {
	conn, err := e.connect()
	if err != nil {
		return err
	}
	return e.readiness.check(ctx, conn.client, e.runner.Load())
}

// Work is a job that this manager owns, and has yet to run.
type Work struct {
	Assignment spec.Assignment
	State      job.State

	conn  *connection
	claim *store.Claim
}

// Abandon gives up work that will not be run, and leaves its record to another manager.
func (w *Work) Abandon() { w.claim.Close() }

// Accept makes work of a job that GitLab has just handed out.
func (e *Executor) Accept(a spec.Assignment) (*Work, error) {
	conn, err := e.connect()
	if err != nil {
		return nil, err
	}
	return &Work{Assignment: a, State: job.State{Phase: job.Received}, conn: conn, claim: conn.store.NewClaim()}, nil
}

// Run runs a job to its end. It fills in the parts of deps that concern the cluster. placed is called,
// perhaps more than once, when the job's pod has a node.
func (e *Executor) Run(ctx context.Context, w *Work, deps job.Deps, placed func()) job.Result {
	e.readiness.jobs.Add(1)
	defer e.readiness.jobs.Add(-1)
	deps.Claim, deps.OnReplace = w.claim, e.countReplacement
	deps.Pods = &jobPods{executor: e, conn: w.conn, claim: w.claim, runner: deps.Runner, log: deps.Log, placed: placed}
	return job.Run(ctx, deps, w.Assignment, w.State)
}
