// Package job takes one job from its pickup to its final update, or from wherever another manager left it.
package job

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/sirupsen/logrus"
	"gitlab.com/gitlab-org/gitlab-runner/helpers/featureflags"
	"k8s.io/utils/clock"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/driver"
	"github.com/gitlabrunner/gitlab-runner/helpers/cache"
	"github.com/gitlabrunner/gitlab-runner/internal/network"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
	"github.com/gitlabrunner/gitlab-runner/internal/trace"
)

// lastCall is how long a manager that must stop still tries to report a job.
const lastCall = 10 * time.Second

var errInterrupted = spec.Fail(spec.Interrupted, "the runner was told to stop at once (SIGTERM or SIGINT)")

// Deps is what a job works with. Only Cache may be nil.
type Deps struct {
	Runner   *common.RunnerConfig
	SystemID string
	GitLab   trace.GitLab
	Executor *kubernetes.Executor
	Cache    *cache.Store
	Log      logrus.FieldLogger
	Clock    clock.Clock
	// OnStage is called as each section of the job's log begins.
	OnStage func(stage string)
	// OnPlaced is called, perhaps more than once, when the job's pod has a node.
	OnPlaced func()
}

// Result is how a job ended for this manager.
type Result struct {
	// Failure is nil for a job that passed. One that GitLab ended has the reason Canceled.
	Failure *spec.Failure
	// HandedOver means that the job was left, with its pod, to another manager.
	HandedOver bool
}

// Run runs a job that GitLab has just handed out, and leaves nothing of it in the cluster. Ending ctx
// aborts the job.
func Run(ctx context.Context, deps Deps, assignment spec.Assignment) Result {
	r := newRun(deps, assignment)
	return r.complete(ctx, r.begin)
}

// Resume is Run for a job that another manager began.
func Resume(ctx context.Context, deps Deps, orphan *kubernetes.Orphan) Result {
	// The job's folders were settled under its first manager's config.
	runner := *deps.Runner
	runner.BuildsDir, runner.CustomBuildDir.Enabled = orphan.BuildsDir(), nil
	deps.Runner = &runner
	r := newRun(deps, orphan.Assignment())
	return r.complete(ctx, func(ctx context.Context) error { return r.takeOver(ctx, orphan) })
}

// run is one manager's part in a job.
type run struct {
	Deps

	assignment spec.Assignment
	payload    *spec.Payload
	job        *spec.Job        // nil if the assignment does not resolve
	host       *kubernetes.Host // nil until the job needs a pod
	trace      *trace.Trace
	courier    *trace.Courier
	notebook   notebook
	cursor     trace.Cursor

	// abandon ends the job's context. Its cause says whether anything is left to report or to remove.
	abandon     context.CancelCauseFunc
	stopCourier func()
}

func newRun(deps Deps, assignment spec.Assignment) *run {
	p := assignment.Payload
	r := &run{Deps: deps, assignment: assignment, payload: p, stopCourier: func() {}}
	flags := spec.Flags(p, deps.Runner)
	r.trace = trace.New(trace.Format{Clock: deps.Clock, Limit: deps.Runner.OutputLimitBytes(), Timestamps: flags[featureflags.UseTimestamps]})
	r.hide(nil)
	settings := append(spec.ParseEnvironment(deps.Runner.Environment), p.Variables...)
	r.courier = trace.NewCourier(r.trace, trace.Route{
		GitLab: deps.GitLab, ID: p.ID, Token: p.Token, Clock: deps.Clock, Log: deps.Log,
		Debug:      settings.Bool("CI_DEBUG_TRACE", false) && !deps.Runner.DebugTraceDisabled || settings.Bool("CI_DEBUG_SERVICES", false),
		RetryLimit: deps.Runner.GetJobStatusFinalUpdateRetryLimit(),
		Checkpoint: r.checkpoint,
	})
	return r
}

// hide has the trace mask the values, beside every secret of the payload.
func (r *run) hide(values []string) {
	values = append([]string{r.payload.Token}, values...)
	for _, variable := range r.payload.Variables {
		if variable.Masked {
			values = append(values, variable.Value)
		}
	}
	for _, dependency := range r.payload.Dependencies {
		values = append(values, dependency.Token)
	}
	r.trace.Hide(trace.Secrets{
		Values: values, Prefixes: r.payload.Features.TokenMaskPrefixes,
		AllTokens: spec.Flags(r.payload, r.Runner)[featureflags.MaskAllDefaultTokens],
	})
}

func (r *run) checkpoint(ctx context.Context, marks []trace.Mark) error {
	err := r.notebook.checkpoint(ctx, marks)
	if errors.Is(err, driver.ErrSuperseded) {
		r.abandon(err)
	}
	return err
}

// startCourier has the trace delivered until stopCourier.
func (r *run) startCourier(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	r.stopCourier = func() {
		cancel()
		<-done
	}
	go func() {
		defer close(done)
		if err := r.courier.Deliver(ctx); err != nil {
			r.abandon(err)
		}
	}()
}

// complete does the work, reports its result, and only then removes the pod: a manager that dies in
// between leaves a successor something to report.
func (r *run) complete(outer context.Context, work func(context.Context) error) Result {
	defer r.trace.Close()
	// ours ends when the job is no longer ours to report, and working also when we must stop.
	ours, abandon := context.WithCancelCause(context.WithoutCancel(outer))
	defer abandon(nil)
	r.abandon = abandon
	working, interrupt := context.WithCancelCause(ours)
	defer interrupt(nil)
	defer context.AfterFunc(outer, func() {
		interrupt(errInterrupted)
		time.AfterFunc(lastCall, func() { abandon(errInterrupted) })
	})()

	err := r.guarded(working, work)
	if errors.Is(err, driver.ErrSuperseded) || errors.Is(err, trace.ErrGone) {
		abandon(err)
	}
	failure := spec.AsFailure(err)
	if failure != nil {
		failure.Message = r.trace.Mask(failure.Message) // it goes to the runner's log too
	}
	err = r.report(ours, failure)
	switch {
	case errors.Is(err, driver.ErrSuperseded), errors.Is(err, errInterrupted) && r.host != nil && (failure == nil || failure.Reason != spec.Interrupted):
		r.Log.WithError(err).Warn("The job is left to another manager")
		r.host.Leave()
		return Result{HandedOver: true}
	case errors.Is(err, trace.ErrGone):
		failure = spec.Fail(spec.Canceled, "%v", trace.ErrGone)
	case err != nil:
		r.Log.WithError(err).Error("The job's result could not be delivered to GitLab")
	}
	if r.host != nil {
		r.host.Release(working)
	}
	return Result{Failure: failure}
}

// guarded turns a panic into the failure of this job alone.
func (r *run) guarded(ctx context.Context, work func(context.Context) error) (err error) {
	defer func() {
		if p := recover(); p != nil {
			r.Log.Errorf("The job panicked: %v\n%s", p, debug.Stack())
			err = fmt.Errorf("the runner has a bug: %v", p)
		}
	}()
	return work(ctx)
}

func (r *run) report(ctx context.Context, failure *spec.Failure) error {
	r.stopCourier()
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	update := network.Update{State: network.Success}
	if failure != nil {
		update = network.Update{State: network.Failed, FailureReason: failure.Reason.Within(r.payload.Features.FailureReasons), ExitCode: failure.ExitCode}
	}
	if !r.cursor.Ended {
		if r.host != nil && (failure == nil || failure.Reason != spec.Interrupted) {
			r.host.Explain(ctx, failure != nil && failure.Reason != spec.ScriptFailure && failure.Reason != spec.Canceled)
		}
		r.cursor.Ended = true
		r.trace.Advance(r.cursor, verdict(failure))
	}
	if err := r.courier.Finish(ctx, update); err != nil {
		return errors.Join(err, context.Cause(ctx))
	}
	return nil
}
