// Package job takes one job from its pickup to its release, or from wherever another manager left it.
//
// The job's phases and the events between them are in state.go, and the work of each phase is in
// phases.go. The package knows nothing of Kubernetes: ports.go says what it needs of a cluster.
package job

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/helpers/cache"
	"github.com/gitlabrunner/gitlab-runner/internal/backoff"
	"github.com/gitlabrunner/gitlab-runner/internal/jobpod"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
	"github.com/gitlabrunner/gitlab-runner/internal/summary"
	"github.com/gitlabrunner/gitlab-runner/internal/trace"
)

// A manager that must stop has shutdownStep to report a job, and as long again to remove its pod.
const shutdownStep = 10 * time.Second

var (
	errInterrupted = spec.Fail(spec.Interrupted, "the runner was told to stop at once (SIGTERM or SIGINT)")
	errShutdown    = errors.New("the runner must stop, and cannot report the job")
)

// Deps is what a job works with. Only Cache and Terminal may be nil.
type Deps struct {
	Runner   *common.RunnerConfig
	SystemID string
	GitLab   trace.GitLab
	Claim    Claim
	Pods     Pods
	Cache    *cache.Store
	Terminal Terminal
	Log      logrus.FieldLogger
	// OnStage is called as each section of the job's log begins.
	OnStage func(stage string)
	// OnReplace is called when the job gives up a pod for a new one.
	OnReplace func(jobpod.Remedy)
}

// Result is how a job ended for this manager.
type Result struct {
	// Failure is nil for a job that passed. One that GitLab ended has the reason Canceled.
	Failure *spec.Failure
	// Hung says that busy_max_age ended the job.
	Hung bool
	// HandedOver means that the job was left, with its pod, to another manager.
	HandedOver bool
	Summary    summary.Summary
}

// Run takes a job from a state to its end. A new job's state has the phase Received, and one that is taken
// over has its saved state. When stop ends, the job is failed if GitLab can be told so, and else handed over.
func Run(stop context.Context, deps Deps, assignment spec.Assignment, state State) Result {
	defer deps.Claim.Close()
	r := &run{deps: deps, assignment: assignment, state: state, log: newJobLog(deps, assignment)}
	defer r.log.close()
	defer r.closePod()

	scope := newScope(stop)
	defer scope.letGo(nil)
	r.log.onGone = scope.stopReporting
	go func() {
		select {
		case <-deps.Claim.Lost():
			scope.letGo(ErrNotOwner)
		case <-scope.owned.Done():
		}
	}()
	defer context.AfterFunc(stop, func() { r.shutDown(scope) })()

	if state.Phase != Received {
		r.step(scope, r.takeOver)
	}
	for !r.state.isOver() {
		r.step(scope, r.work)
	}
	if r.state.Phase == HandedOver {
		deps.Log.WithError(context.Cause(scope.reportable)).Warn("The job is left to another manager")
		return Result{HandedOver: true}
	}
	failure := r.state.Failure
	hung := failure != nil && r.plan != nil && r.plan.busyLimit != nil && *failure == *r.plan.busyLimit.failure
	return Result{Failure: failure, Hung: hung, Summary: Summarize(assignment, r.state)}
}

// run is one manager's part in a job. One goroutine owns it.
type run struct {
	deps       Deps
	assignment spec.Assignment
	state      State
	log        *jobLog

	job  *spec.Job // nil until the assignment has been resolved
	plan *plan
	pod  Pod // nil while the job has none
	// outOfMemory names the containers in which the kernel has killed a process during a stage.
	outOfMemory []string
}

// scope holds a job's three contexts. Each ends with the one before it.
type scope struct {
	// owned ends when this manager may do nothing more for the job.
	owned context.Context
	letGo context.CancelCauseFunc
	// reportable ends when GitLab will be told nothing more.
	reportable    context.Context
	stopReporting context.CancelCauseFunc
	// working ends when the job must go straight to its result.
	working     context.Context
	stopWorking context.CancelCauseFunc
}

func newScope(parent context.Context) (s scope) {
	s.owned, s.letGo = context.WithCancelCause(context.WithoutCancel(parent))
	s.reportable, s.stopReporting = context.WithCancelCause(s.owned)
	s.working, s.stopWorking = context.WithCancelCause(s.reportable)
	return s
}

// shutDown fails the job only if GitLab answers. Otherwise the job runs on untouched, for a successor.
// It runs beside the job's own goroutine, so it leaves the state alone.
func (r *run) shutDown(s scope) {
	began := time.Now()
	if s.working.Err() == nil && r.deps.Claim.IsSaved() && !isAnswer(r.log.ping(s.owned)) {
		s.stopReporting(errShutdown)
	}
	s.stopWorking(errInterrupted)
	_ = backoff.Sleep(s.owned, shutdownStep-time.Since(began))
	s.stopReporting(errShutdown)
	_ = backoff.Sleep(s.owned, shutdownStep)
	s.letGo(errShutdown)
}

// step does one piece of work, and applies the event that comes of it.
func (r *run) step(s scope, work func(scope) (event, error)) {
	e, err := r.recovering(s, work)
	if cause := context.Cause(s.reportable); cause != nil && e != (reported{}) && r.state.Phase != Releasing {
		err = cause
	}
	if err != nil {
		e = eventOf(err, r.deps.Claim.IsSaved())
	}
	if e == (reported{}) && r.state.Phase != Reporting {
		r.apply(finished{errInterrupted})
	}
	if e == (endedByGitLab{}) && r.log.gitlab.passed.Load() {
		// A predecessor has reported that, but did not live to save it.
		r.apply(finished{})
	}
	r.apply(e)
}

// eventOf says what an error means for the job.
func eventOf(err error, saved bool) event {
	fault, isFault := errors.AsType[*jobpod.Fault](err)
	switch {
	case errors.Is(err, ErrNotOwner), errors.Is(err, errShutdown) && saved:
		return letGo{}
	case errors.Is(err, errShutdown):
		return reported{}
	case errors.Is(err, trace.ErrGone):
		return endedByGitLab{}
	case isFault:
		return podFailed{fault}
	}
	return finished{spec.AsFailure(err)}
}

// recovering turns a panic into the failure of this job alone. The job always moves on, so that a panic
// cannot repeat without end.
func (r *run) recovering(s scope, work func(scope) (event, error)) (e event, err error) {
	defer func() {
		cause := recover()
		if cause == nil {
			return
		}
		r.deps.Log.Errorf("The job panicked: %s\n%s", r.log.trace.Mask(fmt.Sprint(cause)), debug.Stack())
		e, err = letGo{}, nil
		if r.state.Phase != Reporting && r.state.Phase != Releasing {
			err = fmt.Errorf("the runner has a bug: %v", cause)
		}
	}()
	return work(s)
}

// apply moves the job to its next state.
func (r *run) apply(e event) {
	before := r.state
	r.state = next(before, e)
	if r.state.Attempt > before.Attempt {
		fault := e.(podFailed).fault
		r.log.sayReplaced(fault, r.state.Losses)
		r.deps.OnReplace(fault.Remedy)
	}
	if failure := r.state.Failure; failure != nil && failure != before.Failure {
		// The message goes to the record and to the runner's log too.
		masked := *failure
		masked.Message = r.log.trace.Mask(failure.Message)
		r.state.Failure = &masked
	}
}

func (r *run) closePod() {
	if r.pod != nil {
		r.log.journal.detach()
		r.pod.Close()
		r.pod = nil
	}
}
