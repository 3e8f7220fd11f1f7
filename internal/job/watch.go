package job

import (
	"cmp"
	"context"
	"time"

	"github.com/gitlabrunner/gitlab-runner/internal/driver"
	"github.com/gitlabrunner/gitlab-runner/internal/shells"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

const (
	// stopGrace is how long a stage's processes have between SIGTERM and SIGKILL.
	stopGrace = 10 * time.Second
	// A draining stage's log is read a window at a time, for at most maxDrain. See drain.goesOn.
	stopWindow   = stopGrace + 5*time.Second
	lostWindow   = 5 * time.Second
	minDrainRate = 2 << 10 // bytes a second
	maxDrain     = 5 * time.Minute
	// reconnectTime is how long after an outage the stream may take to be back.
	reconnectTime = 2 * time.Minute
)

var errUnstoppable = spec.Fail(spec.SystemFailure, "a stage in the job's pod could not be stopped")

// stageState is how a stage that has been sent is being waited for.
type stageState int

const (
	// stageRunning lasts until the stage's limit.
	stageRunning stageState = iota
	// stageStopping follows a stop after which the job goes on. It lasts until the pod has had time for that.
	stageStopping
	// stageDraining is for a stage whose end may never show. Its log is read for as long as that flows.
	stageDraining
	stageGivenUp
)

// stageWatch copies one stage's output into the trace until the stage ends, and stops it if it must.
type stageWatch struct {
	runner *stageRunner
	seq    int
	stage  stage
	entry  entry

	state stageState
	timer *time.Timer
	drain drain
	cache shells.CacheReader
}

// drain is the wait for the rest of a stage's log.
type drain struct {
	// outcome stands if the stage's marker does not come.
	outcome outcome
	window  time.Duration
	giveUp  time.Time
	offset  int64 // of the pod's log, at the start of this window
}

// linkStatus is how the link stands at the end of a window.
type linkStatus struct {
	now    time.Time
	offset int64
	// backlogEnd is the log's length when the stage was told to stop.
	backlogEnd   int64
	connectedFor time.Duration
	// resumed is when the last outage ended.
	resumed time.Time
}

// goesOn reports whether the drain gets another window. A stream that an outage has broken gets time to come
// back, and a slow link gets to deliver its backlog. A job that keeps printing does not get to keep its pod.
func (d drain) goesOn(s linkStatus) bool {
	reconnecting := s.connectedFor < d.window && s.now.Sub(s.resumed) < reconnectTime
	flowing := s.offset-d.offset >= minDrainRate*int64(d.window/time.Second) && d.offset < s.backlogEnd
	return s.now.Before(d.giveUp) && (reconnecting || flowing)
}

func (w *stageWatch) follow(ctx context.Context) outcome {
	r, link := w.runner, w.runner.pod.Link()
	w.timer = time.NewTimer(w.timeLeft())
	defer w.timer.Stop()
	switch known := w.entry.Outcome; {
	case known != nil && known.Fatal:
		w.startDrain(*known, lostWindow)
	case r.readOnly && known == nil:
		w.startDrain(outcome{Failure: errOvertaken, Fatal: true}, lostWindow)
	case w.entry.Stop != nil:
		w.stop(ctx, *w.entry.Stop)
	}

	// Each of these is heeded once.
	podLost, buildDied := r.pod.Alive().Done(), (<-chan struct{})(nil)
	if containerOf(w.stage.name) == driver.Build {
		buildDied = r.pod.BuildAlive().Done()
	}
	for w.state != stageGivenUp {
		canceling, serviceDied := w.stopSignals()
		select {
		case event := <-link.Events():
			w.copy(event)
			if event.Marker != nil && event.Marker.Seq == w.seq {
				return w.outcomeOf(event.Marker)
			}
		case <-canceling:
			w.stop(ctx, outcome{Failure: errCanceled})
		case <-serviceDied:
			w.stop(ctx, outcome{Again: true})
		case <-buildDied:
			buildDied = nil
			link.Abort(w.seq)
		case <-podLost:
			if r.replaceable() {
				return r.lost()
			}
			podLost = nil
			if w.state != stageDraining {
				w.startDrain(outcome{}, lostWindow)
			}
		case <-link.Done():
			<-r.pod.Alive().Done()
			w.state = stageGivenUp
		case <-w.timer.C:
			w.onTimer(ctx)
		case <-ctx.Done():
			return r.fatal(ctx, nil)
		}
	}
	if w.drain.outcome.Fatal {
		return w.drain.outcome
	}
	return r.lost()
}

// stopSignals returns what would stop the stage now.
func (w *stageWatch) stopSignals() (canceling, serviceDied <-chan struct{}) {
	if w.state != stageRunning || w.entry.Outcome != nil {
		return nil, nil
	}
	if w.stage.cancelable {
		canceling = w.runner.log.uploader.Canceling()
	}
	if isWait(w.stage.name) {
		serviceDied = w.runner.serviceDied
	}
	return canceling, serviceDied
}

func (w *stageWatch) copy(event driver.Event) {
	log := w.runner.log
	log.cursor.Offset = event.End
	if event.Marker == nil {
		log.trace.Output(event.Output, event.End)
	} else {
		w.warn(event.Marker)
	}
	if shells.IsCacheStage(w.stage.name) {
		w.cache.Add(event.Output)
	}
}

// limit returns the limit that ends the present state. A stage that has ended under a predecessor has only
// its log left to read, which its own limit does not cut short.
func (w *stageWatch) limit() (*limit, time.Time) {
	limits := w.runner.jobLimits(w.stage)
	switch {
	case w.entry.Outcome != nil:
		limits = []*limit{w.runner.plan.jobLimit.withGrace(wrapUpGrace)}
	case w.state == stageRunning:
		limits = append(limits, w.stage.limit)
	}
	return earliest(w.runner.resumed(), limits...)
}

func (w *stageWatch) timeLeft() time.Duration {
	_, end := w.limit()
	left := end.Sub(w.runner.claim.Now())
	if w.state == stageStopping {
		return min(left, stopWindow)
	}
	return left
}

// onTimer moves the stage on when its time is up. Time is checked only with proof of ownership, since a gap
// in that gives the stage more of it.
func (w *stageWatch) onTimer(ctx context.Context) {
	r, link := w.runner, w.runner.pod.Link()
	if err := awaitProof(ctx, r.claim); err != nil {
		return // The job's context is ending.
	}
	w.drain.giveUp = later(w.drain.giveUp, r.claim.Resumed().Add(maxDrain))
	status := linkStatus{r.claim.Now(), r.log.cursor.Offset, link.SizeAtStop(), link.ConnectedFor(), r.resumed()}
	switch {
	case w.state == stageStopping && status.connectedFor >= stopWindow:
		// No stage can follow one that does not end, as when the job has killed the shell that would stop it.
		w.startDrain(outcome{Failure: cmp.Or(w.entry.Stop.Failure, errUnstoppable), Fatal: true}, stopWindow)
	case w.state != stageDraining && w.timeLeft() > 0:
		w.timer.Reset(w.timeLeft())
	case w.state != stageDraining:
		limit, _ := w.limit()
		w.stop(ctx, outcome{Failure: limit.failure, Fatal: limit.fatal})
	case w.drain.goesOn(status):
		w.drain.offset = status.offset
		w.timer.Reset(w.drain.window)
	default:
		w.state = stageGivenUp
	}
}

func (w *stageWatch) stop(ctx context.Context, why outcome) {
	r := w.runner
	w.entry.Stop = &why
	if w.entry.Outcome == nil {
		// If this fails, the job's context is ending.
		_ = r.claim.Do(ctx, func(context.Context) error {
			r.log.journal.record(w.seq, w.entry)
			r.pod.Link().Stop(w.seq, stopGrace)
			return nil
		})
	}
	if why.Fatal {
		w.startDrain(why, stopWindow)
		return
	}
	w.state = stageStopping
	w.timer.Reset(w.timeLeft())
}

func (w *stageWatch) startDrain(o outcome, window time.Duration) {
	r := w.runner
	w.state, w.drain = stageDraining, drain{outcome: o, window: window, giveUp: r.claim.Now().Add(maxDrain), offset: r.log.cursor.Offset}
	w.timer.Reset(window)
}

func (w *stageWatch) outcomeOf(marker *driver.Marker) outcome {
	pod := w.runner.pod
	o := markerOutcome(marker, w.entry.Stop, context.Cause(pod.BuildAlive()), pod.OutOfMemory(containerOf(w.stage.name)))
	o.OutOfMemory, o.Cache = marker.Reason == driver.OutOfMemory, w.cache.Result
	return o
}

// markerOutcome turns a stage's marker into its outcome. buildFault is why the build container has died.
func markerOutcome(marker *driver.Marker, stop *outcome, buildFault error, outOfMemory string) outcome {
	const killed = 128 + 9
	failure := spec.Fail(spec.ScriptFailure, "command terminated with exit code %d", marker.ExitCode)
	failure.ExitCode = marker.ExitCode
	switch {
	// A stage that ended by itself before a timeout reached it, as during a takeover, keeps its result.
	case stop != nil && (marker.Reason == driver.Stopped || stop.Failure != nil && stop.Failure.Reason == spec.Canceled):
		return *stop
	case marker.Reason == driver.Aborted && buildFault != nil:
		failure = spec.AsFailure(buildFault)
	case marker.Reason == driver.Unwritten:
		failure = spec.Fail(spec.SystemFailure, "the stage's script could not be written: no space is left in the runner's own folder in the pod, or the folder is gone")
	case marker.ExitCode == 0:
		failure = nil
	case marker.Reason == driver.OutOfMemory:
		failure.Message, failure.Cause = failure.Message+": "+outOfMemory, spec.CauseOutOfMemory
		// This is also the reason where the kernel takes the whole container.
		if marker.ExitCode == killed {
			failure.Reason = spec.SystemFailure
		}
	}
	return outcome{Failure: failure}
}

// warn tells the job's log, once, what the driver has noticed that does not fail the stage.
func (w *stageWatch) warn(marker *driver.Marker) {
	r := w.runner
	var text string
	switch {
	case marker.Reason == driver.Wiped:
		text = "The job has emptied the runner's own folder in the pod. It goes on all the same."
	case marker.Reason == driver.LogFull:
		text = "No more output is collected: no space is left on the pod's disk, or the log has passed twice the output_limit."
	case marker.Reason == driver.OutOfMemory && marker.ExitCode == 0:
		text = "A process was killed: " + r.pod.OutOfMemory(containerOf(w.stage.name))
	}
	if text != "" && !r.warned[marker.Reason] {
		r.warned[marker.Reason] = true
		r.log.trace.Warnf("%s", text)
	}
}
