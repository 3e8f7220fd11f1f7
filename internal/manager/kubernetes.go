package manager

import (
	"context"
	"fmt"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/utils/clock"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/autoscaler"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/managerpod"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/reaper"
	"github.com/gitlabrunner/gitlab-runner/helpers/cache"
	"github.com/gitlabrunner/gitlab-runner/internal/config"
	"github.com/gitlabrunner/gitlab-runner/internal/job"
	kubeexecutor "github.com/gitlabrunner/gitlab-runner/internal/kube/executor"
	"github.com/gitlabrunner/gitlab-runner/internal/kube/store"
	"github.com/gitlabrunner/gitlab-runner/internal/network"
	"github.com/gitlabrunner/gitlab-runner/internal/poolmembers"
	"github.com/gitlabrunner/gitlab-runner/internal/prepull"
	"github.com/gitlabrunner/gitlab-runner/internal/sessionserver"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

const (
	// syncTimeout bounds how long the first request waits to learn which jobs a former manager left.
	syncTimeout      = 5 * time.Second
	poolCloseTimeout = 10 * time.Second
)

// kubernetesPlatform connects the manager to the rest of the program.
type kubernetesPlatform struct {
	Process

	// ownJobsOnly leaves out the pool with its images, the reaper and takeovers.
	ownJobsOnly bool
	// configPath is empty if the settings come from no file.
	configPath string
	clock      clock.RealClock
	guard      *managerpod.Guard
	// terminals is nil without a session server.
	terminals *sessionserver.Server

	apiMetrics    *network.Metrics
	cacheMetrics  *cache.Metrics
	podMetrics    *kubeexecutor.Metrics
	poolMetrics   *autoscaler.Metrics
	pullMetrics   *prepull.Metrics
	reaperMetrics *reaper.Metrics
}

func newKubernetesPlatform(process Process, registerer prometheus.Registerer) *kubernetesPlatform {
	return &kubernetesPlatform{
		Process:       process,
		guard:         managerpod.NewGuard(process.Log, clock.RealClock{}),
		apiMetrics:    network.NewMetrics(registerer),
		cacheMetrics:  cache.NewMetrics(registerer),
		podMetrics:    kubeexecutor.NewMetrics(registerer),
		poolMetrics:   autoscaler.NewMetrics(registerer),
		pullMetrics:   prepull.NewMetrics(registerer),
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
	caches, err := cache.NewStore(runner, p.cacheMetrics)
	if err != nil {
		return nil, err
	}
	return &kubernetesSession{Client: client, runner: runner, cache: caches}, nil
}

func (p *kubernetesPlatform) gitlab(global *common.Config, runner *common.RunnerConfig) (*network.Client, error) {
	opts := network.Options{
		Labels: global.Labels, CertsDir: config.CertsDir(), ConnectionMaxAge: global.GetConnectionMaxAge(),
		Metrics: p.apiMetrics, Log: logOf(p.Log, runner),
	}
	if p.terminals != nil {
		opts.NewSession = p.terminals.Announce
	}
	return network.New(runner, p.SystemID, opts)
}

func (p *kubernetesPlatform) reaper(runner *common.RunnerConfig, client *network.Client, owns func(int64) bool) *reaper.Reaper {
	return reaper.New(reaper.Options{
		Runner: runner, GitLab: client, SystemID: p.SystemID, Owns: owns, Log: logOf(p.Log, runner), Clock: p.clock, Metrics: p.reaperMetrics,
	})
}

// kubernetesExecutor is one runner's pods, pool and reaper.
type kubernetesExecutor struct {
	platform *kubernetesPlatform

	session atomic.Pointer[kubernetesSession]
	jobs    *kubeexecutor.Executor
	pool    *autoscaler.Pool
	puller  *prepull.Puller
	reaper  *reaper.Reaper
	running sync.Map // job IDs
	// synced ends when the jobs that a former manager left have been counted, or that has taken too long.
	synced                 context.Context
	stopRecovery, stopPool func()
}

func (p *kubernetesPlatform) open(s session, adopt func(work)) executor {
	current := s.(*kubernetesSession)
	runner, log := current.runner, logOf(p.Log, current.runner)
	e := &kubernetesExecutor{platform: p}
	e.session.Store(current)
	members := new(poolmembers.Set)
	e.pool = autoscaler.New(autoscaler.Options{
		Runner: p.poolConfig(runner), SystemID: p.SystemID, Log: log, Clock: p.clock, Metrics: p.poolMetrics, Members: members,
	})
	e.puller = prepull.New(prepull.Options{
		Runner: runner, SystemID: p.SystemID, Connect: kubeexecutor.Connect, InPool: members.Contains, Log: log, Clock: p.clock, Metrics: p.pullMetrics,
	})
	e.jobs = kubeexecutor.New(kubeexecutor.Options{
		Runner: runner, PreviousToken: p.previousToken(runner), SystemID: p.SystemID, Log: log, Clock: p.clock, Metrics: p.podMetrics,
		Process: store.ThisProcess(), Connect: kubeexecutor.Connect,
		OnQuotaFull: func() {
			e.puller.GiveWay()
			e.pool.GiveWay()
		},
		OnImagesUsed: e.puller.RecordJob,
		JobIsLive:    func(ctx context.Context, token string) (bool, error) { return e.session.Load().JobIsLive(ctx, token) },
	})
	e.reaper = p.reaper(runner, current.Client, func(id int64) bool {
		_, ours := e.running.Load(id)
		return ours
	})
	log.Info(describeRunner(p.poolConfig(runner)))

	var synced func()
	e.synced, synced = context.WithTimeout(context.Background(), syncTimeout)
	if p.ownJobsOnly {
		synced()
		e.stopRecovery, e.stopPool = background(), background()
		return e
	}
	e.stopPool = background(e.pool.Run)
	e.stopRecovery = background(e.reaper.Run, e.puller.Run, func(ctx context.Context) {
		defer synced()
		e.jobs.Recover(ctx, func(w *kubeexecutor.Work) {
			adopt(work{assignment: w.Assignment, run: func(ctx context.Context, p progress) outcome { return e.runWork(ctx, e.session.Load(), w, p) }})
		}, synced)
	})
	return e
}

func (p *kubernetesPlatform) previousToken(runner *common.RunnerConfig) string {
	if p.configPath == "" {
		return ""
	}
	return config.PreviousToken(p.configPath, runner.Token)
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

// describeRunner says where a runner polls, and where its jobs go.
func describeRunner(runner *common.RunnerConfig) string {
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
	before := e.session.Swap(current)
	if line := describeRunner(current.runner); line != describeRunner(before.runner) {
		logOf(e.platform.Log, current.runner).Info(line)
	}
	e.jobs.Reconfigure(current.runner)
	e.pool.Reconfigure(current.runner)
	e.puller.Reconfigure(current.runner)
	e.reaper.Reconfigure(current.runner, current.Client)
}

func (e *kubernetesExecutor) setJobs(n int) { e.pool.SetJobs(n) }

func (e *kubernetesExecutor) checkReady(ctx context.Context) error { return e.jobs.CheckReady(ctx) }

func (e *kubernetesExecutor) reserve(ctx context.Context) (context.Context, func(), error) {
	// A job that is about to be taken over has a claim on its slot and its concurrency IDs.
	select {
	case <-e.synced.Done():
		return e.pool.Reserve(ctx)
	case <-ctx.Done():
		return nil, nil, ctx.Err()
	}
}

func (e *kubernetesExecutor) run(ctx context.Context, s session, a spec.Assignment, p progress) outcome {
	accepted, err := e.jobs.Accept(a)
	if err != nil {
		// The config has changed since the job was asked for.
		failure := spec.Fail(spec.ConfigurationError, "%v", err)
		if err := s.FailJob(ctx, a.Payload.ID, a.Payload.Token, failure.Message); err != nil {
			logOf(e.platform.Log, s.config()).WithError(err).Error("Could not tell GitLab that the job failed")
		}
		return outcome{failure: failure}
	}
	return e.runWork(ctx, s.(*kubernetesSession), accepted, p)
}

// runWork does all that surrounds a job, whether it is new or taken over.
func (e *kubernetesExecutor) runWork(ctx context.Context, s *kubernetesSession, w *kubeexecutor.Work, p progress) outcome {
	payload := w.Assignment.Payload
	e.running.Store(payload.ID, true)
	defer e.running.Delete(payload.ID)
	defer e.platform.guard.Hold(ctx, s.runner)()
	e.reaper.CheckTimeout(payload.Timeout())
	terminal, closeTerminal := e.platform.terminalFor(s.runner, w.Assignment)
	defer closeTerminal()

	result := e.jobs.Run(ctx, w, job.Deps{
		Runner: s.runner, SystemID: e.platform.SystemID, GitLab: s.Client, Cache: s.cache, Terminal: terminal,
		Log: logOf(e.platform.Log, s.runner).WithField("job", payload.ID), OnStage: p.stage,
	}, p.placed)
	if result.Hung {
		e.reaper.CountHung()
	}
	return outcome{failure: result.Failure, handedOver: result.HandedOver, summary: result.Summary}
}

func (e *kubernetesExecutor) retire(removed bool) {
	e.stopRecovery()
	if !e.platform.ownJobsOnly {
		ctx, cancel := context.WithTimeout(context.Background(), poolCloseTimeout)
		defer cancel()
		e.pool.Close(ctx, removed)
	}
}

// close stops the pool's loop only now, since a draining job may still need the pool to give way.
func (e *kubernetesExecutor) close() {
	e.stopPool()
	e.jobs.Close()
}
