package job

import (
	"context"
	"errors"
	"time"

	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/driver"
	"github.com/gitlabrunner/gitlab-runner/internal/shells"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

const (
	// stopGrace is how long a stage's processes have between SIGTERM and SIGKILL.
	stopGrace = 10 * time.Second
	// stopPatience is how long a stage that ends the job is waited for, should its pod be out of reach.
	stopPatience = stopGrace + 5*time.Second
	// lastWords is how long the log of a lost pod is read on.
	lastWords = time.Second
)

var errCanceled = spec.Fail(spec.Canceled, "canceled")

// stages runs the flow's steps in one pod. A step that the journal already has is not run again: its
// outcome is taken from there, and whatever of its output the trace lacks is read from the pod's log.
type stages struct {
	*run

	plan      *plan
	seq       int
	committed bool
	// replaceable is set when the pod is lost before any user code.
	replaceable bool
	serviceDied <-chan struct{} // since the last health check was written
	remarked    map[driver.Remark]bool
}

func (s *stages) step(ctx context.Context, step step) outcome {
	seq := s.seq
	s.seq++
	e, known := s.notebook.entry(seq)
	var script string
	if e.Outcome == nil {
		var refusal *outcome
		if script, refusal = s.prepare(ctx, step, known); refusal != nil {
			s.notebook.record(seq, entry{Stage: step.stage, Outcome: refusal})
			return *refusal
		}
	}
	if e.Outcome != nil && !e.Outcome.Ran {
		return *e.Outcome
	}
	if !known {
		e = entry{Stage: step.stage, Started: s.Clock.Now()}
		s.notebook.record(seq, e)
	}
	limit := earliest(e.Started, s.plan.jobLimit, s.plan.busyLimit, step.limit)
	s.committed = s.committed || shells.RunsUserCode(step.stage, s.job)
	if seq < s.cursor.Stage {
		return *e.Outcome
	}

	s.OnStage(string(step.stage))
	if !s.cursor.Open {
		s.advance(s.heading(step, e.Started), seq, true)
	}
	if e.Outcome == nil {
		s.host.Link().Start(driver.Stage{Seq: seq, Container: containerOf(step.stage), Script: script})
	}
	o := s.follow(ctx, seq, step, &e, limit)
	if e.Outcome == nil {
		o.Ran, e.Outcome = true, &o
		s.notebook.record(seq, e)
	}
	s.advance(s.footing(step, *e.Outcome), seq+1, false)
	return *e.Outcome
}

// prepare returns the step's script, or its outcome if it is not to be sent. For a step that a
// predecessor has begun the script is only a fallback, in case that never got through.
func (s *stages) prepare(ctx context.Context, step step, begun bool) (string, *outcome) {
	if !begun && step.delay > 0 {
		s.trace.Warnf("Trying %s again in %s", step.stage, step.delay)
		s.pause(ctx, step.delay)
	}
	script, err := s.script(ctx, step)
	if begun {
		if err != nil {
			script = "echo 'The runner could not send this stage again.'; exit 1"
		}
		return script, nil
	}
	switch {
	case ctx.Err() != nil:
		return "", &outcome{Failure: spec.AsFailure(context.Cause(ctx)), Fatal: true}
	case step.cancelable && isClosed(s.courier.Canceling()):
		return "", &outcome{Failure: errCanceled}
	case err != nil:
		return "", &outcome{Failure: spec.AsFailure(err)}
	case script == "":
		return "", &outcome{}
	case s.Clock.Now().After(s.plan.jobLimit.end()):
		return "", &outcome{Failure: s.plan.jobLimit.failure, Fatal: true}
	}
	if shells.RunsUserCode(step.stage, s.job) {
		_ = s.host.Commit() // its error is the Fault
	}
	if s.host.Fault() != nil {
		return "", new(s.lost())
	}
	return script, nil
}

func (s *stages) script(ctx context.Context, step step) (string, error) {
	if step.stage == waitForServices {
		var ports []int
		ports, s.serviceDied = s.host.HealthPorts()
		return shells.HealthCheck(ports), nil
	}
	return shells.Script(ctx, step.stage, shells.Input{
		Job: s.job, Status: step.status, Cache: s.Cache.ForJob(s.job), Hostname: hostname(),
		Started: s.job.Assignment.Received, Now: s.Clock.Now(),
	})
}

func (s *stages) pause(ctx context.Context, d time.Duration) {
	timer := s.Clock.NewTimer(min(d, s.plan.jobLimit.end().Sub(s.Clock.Now())))
	defer timer.Stop()
	select {
	case <-timer.C():
	case <-s.courier.Canceling():
	case <-s.host.Lost():
	case <-ctx.Done():
	}
}

// follow copies the stage's output into the trace until the stage ends, and stops it if it must.
func (s *stages) follow(ctx context.Context, seq int, step step, e *entry, limit *limit) outcome {
	link, lost := s.host.Link(), s.host.Lost()
	timer := s.Clock.NewTimer(limit.end().Sub(s.Clock.Now()))
	defer timer.Stop()
	var canceling, serviceDied <-chan struct{}
	if step.stage == waitForServices {
		serviceDied = s.serviceDied
	}
	if step.cancelable {
		canceling = s.courier.Canceling()
	}
	stop := func(why outcome) {
		if e.Stop, canceling, serviceDied = &why, nil, nil; e.Outcome == nil {
			s.notebook.record(seq, *e)
			link.Stop(seq, stopGrace)
		}
		// A stage that does not end the job can wait for a pod that is out of reach, but not past that.
		limit = s.plan.jobLimit
		if timer.Reset(limit.end().Sub(s.Clock.Now())); why.Fatal {
			timer.Reset(stopPatience)
		}
	}
	if e.Stop != nil {
		stop(*e.Stop)
	}
	for {
		select {
		case event := <-link.Events():
			s.cursor.Offset = event.End
			if event.Marker == nil {
				s.trace.Output(event.Output, event.End)
			} else if s.remark(step, event.Marker); event.Marker.Seq == seq {
				return judge(e.Stop, event.Marker, s.host.OutOfMemory(containerOf(step.stage)))
			}
		case <-canceling:
			stop(outcome{Failure: errCanceled})
		case <-serviceDied:
			stop(outcome{Again: true})
		case <-lost:
			if errors.Is(s.host.Fault(), driver.ErrSuperseded) {
				s.abandon(driver.ErrSuperseded)
			}
			lost, canceling, serviceDied = nil, nil, nil
			timer.Reset(lastWords)
		case <-timer.C():
			switch {
			case e.Stop != nil && e.Stop.Fatal:
				return *e.Stop
			case lost == nil:
				return s.lost()
			}
			stop(outcome{Failure: limit.failure, Fatal: limit.fatal})
		case <-ctx.Done():
			return outcome{Failure: spec.AsFailure(context.Cause(ctx)), Fatal: true}
		}
	}
}

// lost is the outcome of a step whose pod is lost. Once user code has run, the flow decides whether
// that costs the job its result.
func (s *stages) lost() outcome {
	s.replaceable = !s.committed
	return outcome{Failure: spec.AsFailure(s.host.Fault()), Fatal: s.replaceable}
}

// judge turns a stage's marker into its outcome.
func judge(stop *outcome, marker *driver.Marker, outOfMemory string) outcome {
	const killed = 128 + 9
	failure := spec.Fail(spec.ScriptFailure, "command terminated with exit code %d", marker.ExitCode)
	failure.ExitCode = marker.ExitCode
	switch {
	// A stage that ended by itself before a timeout reached it, as during a takeover, keeps its result.
	case stop != nil && (marker.Remark == driver.Stopped || stop.Failure != nil && stop.Failure.Reason == spec.Canceled):
		return *stop
	case marker.Remark == driver.Unwritten:
		failure = spec.Fail(spec.SystemFailure, "the stage's script could not be written: no space is left in the runner's own folder in the pod, or the folder is gone")
	case marker.ExitCode == 0:
		failure = nil
	case marker.Remark == driver.OutOfMemory:
		// Where the kernel takes the whole container, the pod's fault has this reason too.
		if failure.Message += ": " + outOfMemory; marker.ExitCode == killed {
			failure.Reason = spec.SystemFailure
		}
	}
	return outcome{Failure: failure}
}

// remark tells the job's log, once, what the driver noticed that does not fail the stage.
func (s *stages) remark(step step, marker *driver.Marker) {
	if s.remarked[marker.Remark] {
		return
	}
	s.remarked[marker.Remark] = true
	switch {
	case marker.Remark == driver.Wiped:
		s.trace.Warnf("The job has emptied the runner's own folder in the pod. It goes on all the same.")
	case marker.Remark == driver.LogFull:
		s.trace.Warnf("No more output is collected: no space is left on the pod's disk, or the log has passed twice the output_limit.")
	case marker.Remark == driver.OutOfMemory && marker.ExitCode == 0:
		s.trace.Warnf("A process was killed: %s", s.host.OutOfMemory(containerOf(step.stage)))
	}
}

func (s *stages) advance(texts []string, stage int, open bool) {
	s.cursor.Stage, s.cursor.Open = stage, open
	s.trace.Advance(s.cursor, texts...)
}

func containerOf(stage shells.Stage) string {
	if shells.InBuildContainer(stage) {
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
