package manager

import (
	"context"
	"fmt"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/utils/clock"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/autoscaler"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/managerpod"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/reaper"
	"github.com/gitlabrunner/gitlab-runner/helpers/cache"
	"github.com/gitlabrunner/gitlab-runner/internal/config"
	"github.com/gitlabrunner/gitlab-runner/internal/job"
	"github.com/gitlabrunner/gitlab-runner/internal/network"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

const (
	// surveyPatience bounds how long the first request waits to learn which jobs a former manager left.
	surveyPatience   = 5 * time.Second
	poolCloseTimeout = 10 * time.Second
)

// kubernetesPlatform connects the manager to the rest of the program.
type kubernetesPlatform struct {
	Process

	// ownJobsOnly leaves out the pool, the reaper and takeovers.
	ownJobsOnly bool
	clock       clock.RealClock
	guard       *managerpod.Guard

	apiMetrics    *network.Metrics
	cacheMetrics  *cache.Metrics
	podMetrics    *kubernetes.Metrics
	poolMetrics   *autoscaler.Metrics
	reaperMetrics *reaper.Metrics
}

func newKubernetesPlatform(process Process, registerer prometheus.Registerer) *kubernetesPlatform {
	return &kubernetesPlatform{
		Process:       process,
		guard:         managerpod.NewGuard(process.Log, clock.RealClock{}),
		apiMetrics:    network.NewMetrics(registerer),
		cacheMetrics:  cache.NewMetrics(registerer),
		podMetrics:    kubernetes.NewMetrics(registerer),
		poolMetrics:   autoscaler.NewMetrics(registerer),
		reaperMetrics: reaper.NewMetrics(registerer),
	}
}

// background runs the tasks until stop, which waits for them.
func background(tasks ...func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var group sync.WaitGroup
	for _, task := range tasks {
		group.Go(func() { task(ctx) })
	}
	return func() {
		cancel()
		group.Wait()
	}
}

func (p *kubernetesPlatform) configured(runners []*common.RunnerConfig) { p.guard.Reconfigure(runners) }

type kubernetesSession struct {
	*network.Client

	runner *common.RunnerConfig
	cache  *cache.Store
}

func (s *kubernetesSession) config() *common.RunnerConfig { return s.runner }

func (p *kubernetesPlatform) connect(global *common.Config, runner *common.RunnerConfig) (session, error) {
	client, err := p.gitlab(global, runner)
	if err != nil {
		return nil, err
	}
	store, err := cache.NewStore(runner, p.cacheMetrics)
	if err != nil {
		return nil, err
	}
	return &kubernetesSession{Client: client, runner: runner, cache: store}, nil
}

func (p *kubernetesPlatform) gitlab(global *common.Config, runner *common.RunnerConfig) (*network.Client, error) {
	return network.New(runner, p.SystemID, network.Options{
		Labels: global.Labels, CertsDir: config.CertsDir(), ConnectionMaxAge: global.GetConnectionMaxAge(),
		Metrics: p.apiMetrics, Log: logOf(p.Log, runner),
	})
}

func (p *kubernetesPlatform) reaper(runner *common.RunnerConfig, client *network.Client, owns func(int64) bool) *reaper.Reaper {
	return reaper.New(reaper.Options{
		Runner: runner, GitLab: client, SystemID: p.SystemID, Owns: owns, Log: logOf(p.Log, runner), Clock: p.clock, Metrics: p.reaperMetrics,
	})
}

// kubernetesExecutor is one runner's pods, pool and reaper.
type kubernetesExecutor struct {
	*kubernetesPlatform

	session atomic.Pointer[kubernetesSession]
	pods    *kubernetes.Executor
	pool    *autoscaler.Pool
	reaper  *reaper.Reaper
	running sync.Map // job IDs
	// surveyed ends when the jobs that a former manager left have been counted, or that has taken too long.
	surveyed              context.Context
	stopLooking, stopPool func()
}

func (p *kubernetesPlatform) open(s session, adopt func(work)) executor {
	current := s.(*kubernetesSession)
	runner, log := current.runner, logOf(p.Log, current.runner)
	e := &kubernetesExecutor{kubernetesPlatform: p}
	e.session.Store(current)
	e.pool = autoscaler.New(autoscaler.Options{Runner: p.poolConfig(runner), SystemID: p.SystemID, Log: log, Clock: p.clock, Metrics: p.poolMetrics})
	e.pods = kubernetes.New(kubernetes.Options{
		Runner: runner, SystemID: p.SystemID, Log: log, Clock: p.clock, Metrics: p.podMetrics, QuotaFull: e.pool.GiveWay,
		JobIsLive: func(ctx context.Context, token string) (bool, error) { return e.session.Load().JobIsLive(ctx, token) },
	})
	e.reaper = p.reaper(runner, current.Client, func(id int64) bool {
		_, ours := e.running.Load(id)
		return ours
	})
	log.Info(introduce(p.poolConfig(runner)))

	var surveyed func()
	e.surveyed, surveyed = context.WithTimeout(context.Background(), surveyPatience)
	if p.ownJobsOnly {
		surveyed()
		e.stopLooking, e.stopPool = background(), background()
		return e
	}
	e.stopPool = background(e.pool.Run)
	e.stopLooking = background(e.reaper.Run, func(ctx context.Context) {
		defer surveyed()
		e.pods.Adopt(ctx, func(orphan *kubernetes.Orphan) { adopt(e.resumption(orphan)) }, surveyed)
	})
	return e
}

// poolConfig is the runner's config as far as a pool is concerned.
func (p *kubernetesPlatform) poolConfig(runner *common.RunnerConfig) *common.RunnerConfig {
	if !p.ownJobsOnly {
		return runner
	}
	without := *runner
	without.Kubernetes.Autoscaler = nil
	return &without
}

// introduce says where a runner polls, and where its jobs go.
func introduce(runner *common.RunnerConfig) string {
	address, place := runner.URL, "namespace "+runner.Kubernetes.GetNamespace()
	if parsed, err := url.Parse(address); err == nil {
		address = parsed.Redacted()
	}
	if runner.Kubernetes.NamespacePerJob {
		place = "a namespace each"
	}
	return fmt.Sprintf("Polling %s for jobs to run in %s; pool: %s", address, place, autoscaler.Describe(runner))
}

func (e *kubernetesExecutor) reconfigure(s session) {
	current := s.(*kubernetesSession)
	if line := introduce(current.runner); line != introduce(e.session.Swap(current).runner) {
		logOf(e.Log, current.runner).Info(line)
	}
	e.pods.Reconfigure(current.runner)
	e.pool.Reconfigure(current.runner)
	e.reaper.Reconfigure(current.runner, current.Client)
}

func (e *kubernetesExecutor) setJobs(n int) { e.pool.SetJobs(n) }

func (e *kubernetesExecutor) fit(ctx context.Context) error { return e.pods.Fit(ctx) }

func (e *kubernetesExecutor) reserve(ctx context.Context) (context.Context, func(), error) {
	// A job that is about to be taken over has a claim on its slot and its concurrency IDs.
	select {
	case <-e.surveyed.Done():
		return e.pool.Reserve(ctx)
	case <-ctx.Done():
		return nil, nil, ctx.Err()
	}
}

func (e *kubernetesExecutor) run(ctx context.Context, s session, a spec.Assignment, p progress) outcome {
	return e.attend(ctx, s.(*kubernetesSession), a.Payload, p, func(deps job.Deps) job.Result { return job.Run(ctx, deps, a) })
}

func (e *kubernetesExecutor) resumption(orphan *kubernetes.Orphan) work {
	a := orphan.Assignment()
	return work{assignment: a, run: func(ctx context.Context, p progress) outcome {
		return e.attend(ctx, e.session.Load(), a.Payload, p, func(deps job.Deps) job.Result { return job.Resume(ctx, deps, orphan) })
	}}
}

// attend does all that surrounds a job, whether it is new or resumed.
func (e *kubernetesExecutor) attend(ctx context.Context, s *kubernetesSession, payload *spec.Payload, p progress, run func(job.Deps) job.Result) outcome {
	e.running.Store(payload.ID, true)
	defer e.running.Delete(payload.ID)
	defer e.guard.Hold(ctx, s.runner)()
	e.reaper.CheckTimeout(payload.Timeout())

	result := run(job.Deps{
		Runner: s.runner, SystemID: e.SystemID, GitLab: s.Client, Executor: e.pods, Cache: s.cache, Clock: e.clock,
		Log: logOf(e.Log, s.runner).WithField("job", payload.ID), OnStage: p.stage, OnPlaced: p.placed,
	})
	if f := result.Failure; f != nil && f.Reason == spec.ExecutionTimeout && strings.Contains(f.Message, "busy_max_age") {
		e.reaper.CountHung()
	}
	return outcome{failure: result.Failure, handedOver: result.HandedOver}
}

func (e *kubernetesExecutor) retire(removed bool) {
	e.stopLooking()
	if !e.ownJobsOnly {
		ctx, cancel := context.WithTimeout(context.Background(), poolCloseTimeout)
		defer cancel()
		e.pool.Close(ctx, removed)
	}
}

// close stops the pool's loop only now, since a draining job may still need the pool to give way.
func (e *kubernetesExecutor) close() {
	e.stopPool()
	e.pods.Close()
}
