// Package kubernetes is the released interface to the Kubernetes executor. The executor itself is in
// internal/kube.
package kubernetes

import (
	"context"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/sirupsen/logrus"
	"k8s.io/utils/clock"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/internal/kube/executor"
	"github.com/gitlabrunner/gitlab-runner/internal/kube/store"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

// Metrics are those of every Executor in a process.
type Metrics executor.Metrics

// NewMetrics registers the executor's metrics.
func NewMetrics(registerer prometheus.Registerer) *Metrics {
	return (*Metrics)(executor.NewMetrics(registerer))
}

// Options are what an Executor works with.
type Options struct {
	Runner   *common.RunnerConfig
	SystemID string
	Log      logrus.FieldLogger
	Clock    clock.WithTicker
	Metrics  *Metrics
	// QuotaFull is called each time that a ResourceQuota refuses a job's pod in the runner's own namespace.
	QuotaFull func()
	// JobIsLive asks GitLab about the job that has this token.
	JobIsLive func(ctx context.Context, jobToken string) (bool, error)
}

// Executor serves one [[runners]] entry. It is safe for concurrent use.
type Executor struct{ inner *executor.Executor }

// New returns an Executor. It makes no call.
func New(opts Options) *Executor {
	return &Executor{executor.New(executor.Options{
		Runner: opts.Runner, SystemID: opts.SystemID, Process: store.ThisProcess(), Connect: executor.Connect, Log: opts.Log,
		Clock: opts.Clock, Metrics: (*executor.Metrics)(opts.Metrics), OnQuotaFull: opts.QuotaFull, JobIsLive: opts.JobIsLive,
	})}
}

// Reconfigure applies a changed config.
func (e *Executor) Reconfigure(runner *common.RunnerConfig) { e.inner.Reconfigure(runner) }

// Close frees the Executor's watches.
func (e *Executor) Close() { e.inner.Close() }

// Fit returns why a job could not run now, or nil. It seldom makes a call.
func (e *Executor) Fit(ctx context.Context) error { return e.inner.CheckReady(ctx) }

// Adopt looks for jobs whose owner has fallen silent until ctx ends. It claims each, and hands it to adopt,
// which must not block. The claim is not renewed, so the job is soon free for a manager that can run it.
// surveyed is called once, after the first look at all of the runner's jobs.
func (e *Executor) Adopt(ctx context.Context, adopt func(*Orphan), surveyed func()) {
	e.inner.Recover(ctx, func(w *executor.Work) {
		w.Abandon()
		adopt(&Orphan{Begun: w.State.MayHaveRunUserCode(), assignment: &w.Assignment})
	}, surveyed)
}

// Orphan is a job that this manager has claimed from another.
type Orphan struct {
	// Begun means that user code may have been sent to its pod.
	Begun bool

	assignment *spec.Assignment
}

// Assignment is the job as its first manager took it.
func (o *Orphan) Assignment() spec.Assignment { return *o.assignment }

// BuildsDir is the builds_dir that the job's pod was made with.
func (o *Orphan) BuildsDir() string { return o.assignment.Settings.BuildsDir }
