// Package kubernetes gives each job a pod: it creates the pod, waits for it, attaches to it, watches
// over it, replaces it while that is safe, and removes it. It also takes over the pods of a manager
// that has fallen silent.
package kubernetes

import (
	"context"
	"crypto/rand"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sirupsen/logrus"
	"k8s.io/utils/clock"

	"github.com/gitlabrunner/gitlab-runner/common"
)

// callTimeout bounds one API call, so that a connection that has gone silent is noticed.
const callTimeout = 20 * time.Second

// Options are what an Executor works with.
type Options struct {
	Runner   *common.RunnerConfig
	SystemID string
	Log      logrus.FieldLogger
	Clock    clock.WithTicker
	Metrics  *Metrics
	// QuotaFull is called each time that a ResourceQuota refuses a job's pod in the runner's
	// own namespace.
	QuotaFull func()
	// JobIsLive asks GitLab about the job that has this token.
	JobIsLive func(ctx context.Context, jobToken string) (bool, error)
}

// Executor runs the pods of one [[runners]] entry. It is safe for concurrent use.
type Executor struct {
	opts     Options
	instance string
	started  time.Time
	fitness  fitness
	watches  watches
	pace     pace
	said     sync.Map
	tasks    sync.WaitGroup
	open     context.Context //nolint:containedctx // it ends at Close
	close    func()

	mu     sync.Mutex
	runner *common.RunnerConfig
	conn   *connection
	home   *watch // on the runner's own namespace; kept between jobs
	pods   map[string]*jobPod
}

// New returns an Executor. It makes no call.
func New(opts Options) *Executor {
	e := &Executor{
		opts: opts, runner: opts.Runner, started: opts.Clock.Now(),
		instance: strings.ToLower(rand.Text()[:12]), pods: map[string]*jobPod{},
	}
	e.open, e.close = context.WithCancel(context.Background())
	e.watches.trouble = e.fitness.doubt
	e.zeroCounters()
	return e
}

// Reconfigure applies to later jobs. If the token has changed, the state of running jobs is sealed anew.
func (e *Executor) Reconfigure(runner *common.RunnerConfig) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if accessOf(runner) != accessOf(e.runner) {
		e.conn = nil
	}
	if runner.Token != e.runner.Token {
		for _, pod := range e.pods {
			e.tasks.Go(func() { pod.rekey(runner) })
		}
	}
	e.runner = runner
	e.fitness.refused.Store(nil)
	e.fitness.doubt()
}

// Close removes the pods that wait for a lull, and frees the Executor's watches. Call it after its last job.
func (e *Executor) Close() {
	e.close()
	e.tasks.Wait()
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.home != nil {
		e.watches.release(e.home)
		e.home = nil
	}
}

func (e *Executor) config() *common.RunnerConfig {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.runner
}

// connect returns the runner's own connection, and the watch on its own namespace.
func (e *Executor) connect() (*connection, *watch, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.conn == nil {
		conn, err := connect(&e.runner.Kubernetes, e.opts.Clock)
		if err != nil {
			return nil, nil, err
		}
		e.conn = conn
	}
	key := watchKey{e.conn, e.runner.Kubernetes.GetNamespace(), selectorOf(e.runner)}
	if old := e.home; old == nil || old.key != key {
		e.home = e.watches.acquire(key)
		if old != nil {
			e.watches.release(old)
		}
	}
	return e.conn, e.home, nil
}

// hold records that this Executor drives the pod, until the returned function is called.
func (e *Executor) hold(pod *jobPod) (release func()) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.pods[pod.key()] = pod
	return func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		delete(e.pods, pod.key())
	}
}

func (e *Executor) held() []string {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.Sorted(maps.Keys(e.pods))
}

// sayOnce logs a lasting lack, such as a missing permission, the first time that it is met.
func (e *Executor) sayOnce(message string) {
	if _, said := e.said.LoadOrStore(message, true); !said {
		e.opts.Log.Warn(message)
	}
}

// sleep waits for d, or returns the reason for which ctx ended.
func (e *Executor) sleep(ctx context.Context, d time.Duration) error {
	timer := e.opts.Clock.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C():
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
