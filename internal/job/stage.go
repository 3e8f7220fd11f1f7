package job

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/gitlabrunner/gitlab-runner/helpers/cache"
	"github.com/gitlabrunner/gitlab-runner/internal/backoff"
	"github.com/gitlabrunner/gitlab-runner/internal/driver"
	"github.com/gitlabrunner/gitlab-runner/internal/jobpod"
	"github.com/gitlabrunner/gitlab-runner/internal/shells"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

var (
	errCanceled  = spec.Fail(spec.Canceled, "canceled")
	errOvertaken = spec.Fail(spec.SystemFailure, "the journal in the job's pod does not fit the job's stages")
)

// stageRunner runs the flow's stages in one pod. A stage that the journal already has is not run again.
// Its outcome is taken from there, and whatever of its output the trace lacks is read from the pod's log.
type stageRunner struct {
	job   *spec.Job
	plan  *plan
	pod   Pod
	log   *jobLog
	claim Claim
	cache *cache.Store
	// awaitReady waits for all of the pod's containers, and commit comes before user code.
	awaitReady, commit func(context.Context) error
	// sleep ends early if the job is canceled or out of time.
	sleep       func(context.Context, time.Duration) error
	busyLimit   *limit
	replaceable func() bool
	// readOnly is for a job whose result is known: no stage is started or waited for.
	readOnly bool

	// position is the index of the first journal entry that the flow has not come to.
	position    int
	retryDelays *backoff.Backoff
	serviceDied <-chan struct{} // since the last wait's script was written
	fetching    time.Duration   // how long the helper's stages have taken, but for the waits
	warned      map[driver.ExitReason]bool
	// podFault is set when the pod's loss has ended a stage.
	podFault error
}

func newStageRunner(r *run) *stageRunner {
	pod := r.pod
	return &stageRunner{
		job: r.job, plan: r.plan, pod: pod, log: r.log, claim: r.deps.Claim, cache: r.deps.Cache,
		awaitReady: func(ctx context.Context) error { return r.awaitPod(ctx, pod.AwaitReady) }, commit: r.commit,
		sleep: func(ctx context.Context, span time.Duration) error {
			return r.within(ctx, []*limit{r.plan.jobLimit}, func(ctx context.Context) error { return backoff.Sleep(ctx, span) })
		},
		busyLimit: r.plan.busyLimit.from(r.state.Attached), readOnly: r.state.Phase == Reporting,
		replaceable: func() bool { return r.state.isBeforeUserCode() },
		retryDelays: backoff.New(firstRetryDelay, maxRetryDelay), warned: map[driver.ExitReason]bool{},
	}
}

func (r *stageRunner) run(ctx context.Context, s stage) outcome {
	entries := r.log.journal.entries()
	seq, overtaken := locate(entries, r.position, s.name)
	begun := seq < len(entries)
	switch {
	case overtaken && shells.InBuildContainer(s.name) && s.name != shells.AfterScript, r.readOnly && !begun:
		return outcome{Failure: errOvertaken, Fatal: true}
	case overtaken:
		return outcome{}
	}
	r.position = seq + 1

	e := entry{Stage: s.name}
	var script string
	if begun {
		e = entries[seq]
	} else {
		script, e.Outcome = r.prepare(ctx, s)
		e.Started = r.claim.Now()
	}
	if e.Outcome != nil && !e.Outcome.Ran {
		r.log.journal.record(seq, e)
		if s.shown && e.Outcome.Failure == nil && seq >= r.log.cursor.Stage {
			r.log.openStage(seq, s, e.Started)
			r.log.closeStage(seq, s, *e.Outcome)
		}
		return *e.Outcome
	}
	if s.limit != nil && s.limit.start.IsZero() {
		s.limit.start = e.Started
	}
	if e.Outcome != nil && seq < r.log.cursor.Stage {
		return *e.Outcome
	}

	if e.Outcome == nil && !r.readOnly {
		if err := r.start(ctx, seq, s, e, script); err != nil {
			return r.fatal(ctx, err)
		}
	}
	r.log.openStage(seq, s, e.Started)
	w := stageWatch{runner: r, seq: seq, stage: s, entry: e}
	began := time.Now()
	o := w.follow(ctx)
	if !isWait(s.name) && !shells.InBuildContainer(s.name) {
		r.fetching += time.Since(began)
	}
	if e.Outcome == nil {
		o.Ran, w.entry.Outcome = true, &o
		r.log.journal.record(seq, w.entry)
	}
	r.log.closeStage(seq, s, *w.entry.Outcome)
	return *w.entry.Outcome
}

// prepare returns the script of a stage that has not begun, or its outcome if it is not to be sent.
func (r *stageRunner) prepare(ctx context.Context, s stage) (string, *outcome) {
	if s.attempt > 0 && r.plan.backoff {
		r.delay(ctx, s)
	}
	script, err := r.script(ctx, s)
	limit, end := earliest(r.resumed(), r.jobLimits(s)...)
	switch {
	case ctx.Err() != nil:
		return "", new(r.fatal(ctx, nil))
	case s.cancelable && isClosed(r.log.uploader.Canceling()):
		return "", &outcome{Failure: errCanceled}
	case err != nil:
		return "", &outcome{Failure: spec.AsFailure(err)}
	case script == "":
		return "", &outcome{}
	case r.claim.Now().After(end):
		return "", &outcome{Failure: limit.failure, Fatal: true}
	case r.pod.Alive().Err() != nil:
		return "", new(r.lost())
	case shells.InBuildContainer(s.name) && r.pod.BuildAlive().Err() != nil:
		r.log.trace.Warnf("%s was skipped, because container %q has died", s.name, driver.Build)
		return "", &outcome{Failure: spec.AsFailure(context.Cause(r.pod.BuildAlive()))}
	}
	err = r.awaitContainers(ctx, s.name)
	if err == nil && shells.RunsUserCode(s.name, r.job) {
		err = r.commit(ctx)
	}
	if err != nil {
		return "", new(r.fatal(ctx, err))
	}
	return script, nil
}

// start sends a stage to the pod, after the journal's entry for it. For a stage that a predecessor began
// the script is made anew, in case that never got through. The pod ignores it otherwise.
func (r *stageRunner) start(ctx context.Context, seq int, s stage, e entry, script string) error {
	if script == "" {
		var err error
		script, err = r.script(ctx, s)
		if err != nil {
			script = "echo 'The runner could not send this stage again.'; exit 1"
		}
		// The predecessor's wait may be for a service that has died since, so it starts anew.
		died := make(chan struct{})
		close(died)
		r.serviceDied = died
		if shells.RunsUserCode(s.name, r.job) {
			if err := r.commit(ctx); err != nil {
				return err
			}
		}
	}
	return r.claim.Do(ctx, func(context.Context) error {
		r.log.journal.record(seq, e)
		r.pod.Link().Start(driver.Stage{Seq: seq, Container: containerOf(s.name), Script: script})
		return nil
	})
}

func (r *stageRunner) script(ctx context.Context, s stage) (string, error) {
	switch {
	case s.skipped:
		return "", nil
	case isWait(s.name):
		return r.waitScript(s.name), nil
	}
	return shells.Script(ctx, s.name, shells.Input{
		Job: r.job, Status: s.status, Cache: r.cache.ForJob(r.job), Scratch: r.pod.IsScratch(r.job.BuildsDir),
		Started: r.job.Assignment.Received, Now: r.claim.Now(),
	})
}

// delay waits before a stage's next attempt.
func (r *stageRunner) delay(ctx context.Context, s stage) {
	if s.attempt == 1 {
		r.retryDelays.Reset()
	}
	delay := r.retryDelays.Next().Round(time.Second)
	r.log.trace.Warnf("Trying %s again in %s", s.name, delay)
	_, end := earliest(r.resumed(), r.jobLimits(s)...)
	select {
	case <-time.After(min(delay, end.Sub(r.claim.Now()))):
	case <-r.log.uploader.Canceling():
	case <-r.pod.Alive().Done():
	case <-ctx.Done():
	}
}

// jobLimits returns the limits that end the whole job during a stage.
func (r *stageRunner) jobLimits(s stage) []*limit {
	if s.status == "" {
		return []*limit{r.plan.jobLimit, r.busyLimit}
	}
	return []*limit{r.plan.jobLimit.withGrace(wrapUpGrace), r.busyLimit.withGrace(wrapUpGrace)}
}

// resumed is when the job last could not be driven, through no fault of its own.
func (r *stageRunner) resumed() time.Time { return later(r.claim.Resumed(), r.pod.LastAPIError()) }

// fatal ends the job with err, or with the reason for which ctx has ended.
func (r *stageRunner) fatal(ctx context.Context, err error) outcome {
	err = cmp.Or(context.Cause(ctx), err)
	if _, isFault := errors.AsType[*jobpod.Fault](err); isFault {
		r.podFault = err
	}
	return outcome{Failure: spec.AsFailure(err), Fatal: true}
}

// lost is the outcome of a stage whose pod is lost. It is not fatal, since the flow decides whether a
// stage that is missing costs the job its result.
func (r *stageRunner) lost() outcome {
	r.podFault = context.Cause(r.pod.Alive())
	return outcome{Failure: spec.AsFailure(r.podFault)}
}

func containerOf(name shells.Stage) string {
	if shells.InBuildContainer(name) {
		return driver.Build
	}
	return driver.Helper
}

func isClosed(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}
