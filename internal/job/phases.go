package job

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/gitlabrunner/gitlab-runner/helpers/secrets"
	"github.com/gitlabrunner/gitlab-runner/internal/backoff"
	"github.com/gitlabrunner/gitlab-runner/internal/jobpod"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
	"github.com/gitlabrunner/gitlab-runner/internal/trace"
)

// resumeLimit is how long past the job's timeout a successor waits for GitLab.
const resumeLimit = 15 * time.Minute

// work does what the job's phase calls for.
func (r *run) work(s scope) (event, error) {
	switch r.state.Phase {
	case Received:
		return accepted{}, r.accept(s)
	case Provisioning:
		return r.provision(s.working)
	case Attaching:
		return r.attach(s.working)
	case Preparing, Running:
		return r.runStages(s.working)
	case Reporting:
		s.stopWorking(nil)
		return reported{}, r.report(s.reportable)
	default:
		s.stopWorking(nil)
		r.release(s.owned)
		return released{}, nil
	}
}

// accept resolves a new job and fetches its secrets.
func (r *run) accept(s scope) error {
	r.log.startUploads(s.reportable)
	r.log.greet()
	if err := r.resolve(); err != nil {
		return err
	}
	if err := unsupported(r.job); err != nil {
		return err
	}
	if len(r.job.Secrets) > 0 {
		r.log.openSection(resolveSecrets)
		err := r.within(s.working, []*limit{r.plan.jobLimit, r.plan.prepareLimit}, func(ctx context.Context) (err error) {
			r.assignment.Resolved, err = secrets.Resolve(ctx, r.job)
			return err
		})
		if err == nil {
			err = r.resolve()
		}
		if err != nil {
			return err
		}
	}
	for _, warning := range r.plan.warnings {
		r.log.trace.Warnf("%s", warning)
	}
	return nil
}

func (r *run) resolve() error {
	job, err := spec.NewJob(r.assignment, r.deps.Runner)
	if err != nil {
		return err
	}
	r.job, r.plan = job, newPlan(job)
	r.log.setMasks(job.Masks())
	return nil
}

// takeOver picks up the job's pod and its log, so that the job can go on in its saved phase.
func (r *run) takeOver(s scope) (event, error) {
	// The job is resolved first because even its release needs that.
	fault := r.resolve()
	if err := r.log.ping(s.working); errors.Is(err, trace.ErrGone) {
		return nil, err
	}
	if pod := r.state.Pod; fault == nil && pod != nil && pod.UID != "" {
		r.pod = r.deps.Pods.Open(r.job, r.state, *pod, r.log.trace)
		fault = r.within(s.working, []*limit{r.plan.jobLimit.withGrace(reconnectTime)}, r.pod.Rejoin)
		if link := r.pod.Link(); link != nil {
			fault = errors.Join(fault, r.log.journal.attach(link))
		}
	}

	deadline := r.assignment.Received.Add(r.assignment.Payload.Timeout())
	ctx, cancel := context.WithTimeout(s.working, max(0, deadline.Sub(r.deps.Claim.Now()))+resumeLimit)
	defer cancel()
	if r.state.Phase == Reporting {
		r.log.saveMarks = r.saveMarks
	}
	err := r.log.resume(ctx, r.state)
	switch {
	case errors.Is(err, errInterrupted):
		return nil, errShutdown
	case errors.Is(err, context.DeadlineExceeded):
		return nil, fmt.Errorf("%w, as far as can be told: %w", trace.ErrGone, err)
	case err != nil:
		return nil, err
	}
	switch {
	case r.state.Phase != Reporting:
		r.log.startUploads(s.reportable)
	case fault == nil && r.pod != nil && r.pod.Link() != nil:
		// The result stands. The stages are gone through only for the part of their output that GitLab lacks.
		_, _ = r.runStages(s.working)
	}
	return nil, fault
}

// provision creates the job's next pod. The record names a pod before it is made, and lets go of its
// predecessor's name only after that is deleted, so that a successor can always clear both away.
func (r *run) provision(ctx context.Context) (event, error) {
	r.log.journal.detach()
	r.log.openSection(prepareExecutor)
	pod, err := r.deps.Pods.Plan(r.job, r.state, r.log.trace)
	if err != nil {
		return nil, err
	}
	old, waitUntil := r.pod, r.state.WaitUntil
	if waitUntil.IsZero() {
		waitUntil = r.deps.Claim.Now().Add(r.plan.podLimit.span)
	}
	r.pod = pod
	r.apply(podPlanned{pod.Ref(), waitUntil})
	if old == nil && r.state.OldPod != nil {
		old = r.deps.Pods.Open(r.job, r.state, *r.state.OldPod, r.log.trace)
	}
	if old != nil {
		defer old.Close()
	}
	first, end := earliest(time.Time{}, r.podLimits()...)
	r.log.trace.Infof("Waiting for %s, until %s (%s)", pod.Describe(), end.UTC().Format(time.RFC3339), first.setting)

	err = r.awaitPod(ctx, func(ctx context.Context) error {
		err := r.save(ctx)
		if err == nil && old != nil {
			err = old.Delete(ctx, false)
		}
		if err != nil {
			return err
		}
		return pod.Create(ctx)
	})
	if err != nil {
		return nil, err
	}
	r.apply(podCreated{pod.Ref()})
	// Most pods get their user code so soon that one write serves for both events.
	r.deps.Claim.SaveSoon(r.state)
	return nil, nil
}

// save writes the job's record: the whole of it for the first pod, and the state from then on.
func (r *run) save(ctx context.Context) error {
	if r.state.Phase != Provisioning || r.state.Attempt > 0 || r.deps.Claim.IsSaved() {
		return r.deps.Claim.Save(ctx, r.state)
	}
	err := r.deps.Claim.Create(ctx, r.job.Assignment, r.state)
	if errors.Is(err, ErrNotSaved) {
		r.log.trace.Warnf("%v", err)
		err = nil
	}
	if err != nil || r.deps.Claim.Resumed().IsZero() {
		return err
	}
	// The creation took so long that an earlier try may have made a record, from which another manager has
	// run the job to its end. Only GitLab can tell.
	for waits := backoff.New(time.Second, pingTimeout); ; {
		if err := r.log.ping(ctx); isAnswer(err) {
			return err
		}
		if err := waits.Wait(ctx); err != nil {
			return err
		}
	}
}

func (r *run) attach(ctx context.Context) (event, error) {
	if err := r.awaitPod(ctx, r.pod.Attach); err != nil {
		return nil, err
	}
	// Where GitLab assigns a job in two steps, it is ours only after the second.
	select {
	case <-r.log.uploader.Acknowledged():
		return attached{r.deps.Claim.Now()}, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

func (r *run) podLimits() []*limit {
	wait := r.plan.podLimit
	return []*limit{wait.from(r.state.WaitUntil.Add(-wait.span)), r.plan.jobLimit, r.plan.prepareLimit}
}

// awaitPod waits for the pod within the job's limits, and says what for if one of them ends the wait.
func (r *run) awaitPod(ctx context.Context, wait func(context.Context) error) error {
	err := r.within(ctx, r.podLimits(), wait)
	_, isFault := errors.AsType[*jobpod.Fault](err)
	failure, isFailure := errors.AsType[*spec.Failure](err)
	switch {
	case isFault, !isFailure:
	case failure == r.plan.podLimit.failure:
		return fmt.Errorf("%w: %s", err, r.pod.WaitReason())
	case failure.Reason == spec.ExecutionTimeout:
		return fmt.Errorf("%w, while still waiting for its pod: %s", err, r.pod.WaitReason())
	}
	return err
}

// within does work until a limit ends or someone cancels the job. A limit is checked only with proof of
// ownership, since a gap in that gives the work more time.
func (r *run) within(ctx context.Context, limits []*limit, work func(context.Context) error) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	claim, canceling := r.deps.Claim, r.log.uploader.Canceling()
	go func() {
		for ctx.Err() == nil {
			_, end := earliest(claim.Resumed(), limits...)
			select {
			case <-time.After(end.Sub(claim.Now())):
			case <-canceling:
				stop(errCanceled)
			case <-ctx.Done():
			}
			if err := awaitProof(ctx, claim); err != nil {
				stop(err)
			}
			if first, end := earliest(claim.Resumed(), limits...); !claim.Now().Before(end) {
				stop(first.failure)
			}
		}
	}()
	err := work(ctx)
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

func awaitProof(ctx context.Context, claim Claim) error {
	return claim.Do(ctx, func(context.Context) error { return nil })
}

// runStages runs the flow in the job's pod.
func (r *run) runStages(ctx context.Context) (event, error) {
	link := r.pod.Link()
	if err := r.log.follow(link, r.pod.Ref().Name, r.state.Attempt); err != nil {
		return nil, err
	}
	defer link.Discard()
	stages := newStageRunner(r)
	failure := flow(r.plan, func(s stage) outcome {
		o := stages.run(ctx, s)
		r.observeStage(s.name, o)
		return o
	})
	if failure != nil && stages.podFault != nil && r.state.Phase == Preparing {
		return nil, stages.podFault
	}
	if r.deps.Terminal != nil {
		// The result stands, whatever ends this wait.
		_ = r.within(ctx, []*limit{r.plan.jobLimit}, func(ctx context.Context) error {
			r.deps.Terminal.Wait(ctx, r.log.trace)
			return nil
		})
	}
	return finished{failure}, nil
}

// commit comes before user code is sent. Once the record says Running, no manager replaces the pod.
func (r *run) commit(ctx context.Context) error {
	if r.state.Phase != Preparing {
		return nil
	}
	if err := r.pod.Commit(); err != nil {
		return err
	}
	r.apply(userCodeDue{})
	r.observePod()
	if r.deps.Terminal != nil {
		r.deps.Terminal.Open(r.pod.Ref())
	}
	return r.within(ctx, []*limit{r.plan.jobLimit}, r.save)
}

// report delivers the result before anything is removed, so that a manager that dies here leaves a
// successor something to report.
func (r *run) report(ctx context.Context) error {
	failure := r.state.Failure
	r.deps.Claim.SaveSoon(r.state)
	r.log.stopUploads()
	r.log.closeSection()
	var lines []string
	if r.pod != nil && !r.log.cursor.Ended && (failure == nil || failure.Reason != spec.Interrupted) {
		r.pod.Explain(ctx, failure != nil && failure.Reason != spec.ScriptFailure && failure.Reason != spec.Canceled)
		lines = append(r.measure(ctx), r.keepPod(ctx)...)
		r.deps.Claim.SaveSoon(r.state)
	}
	r.log.saveMarks = r.saveMarks
	err := r.log.finish(ctx, failure, lines)
	if err == nil || ctx.Err() != nil || errors.Is(err, trace.ErrGone) || errors.Is(err, ErrNotOwner) {
		return err
	}
	r.deps.Log.WithError(err).Error("The job's result could not be delivered to GitLab")
	return nil
}

// saveMarks does not hold the result up if the cluster refuses the record, since the result matters more
// than what a successor might repeat.
func (r *run) saveMarks(ctx context.Context, marks []trace.Mark) error {
	r.apply(checkpointed{marks})
	if err := r.deps.Claim.Save(ctx, r.state); err != nil {
		r.deps.Log.WithError(err).Debug("Could not save the log's checkpoint")
	}
	return context.Cause(ctx)
}

// release removes the record last. If it does not get that far, the record brings a manager back to it.
func (r *run) release(ctx context.Context) {
	r.log.stopUploads()
	r.observePod()
	ctx, cancel := context.WithTimeout(ctx, r.deps.Runner.Kubernetes.GetCleanupResourcesTimeout())
	defer cancel()
	var err error
	for _, ref := range []*jobpod.Ref{r.state.OldPod, r.state.Pod} {
		if ref == nil || err != nil {
			continue
		}
		pod := r.pod
		if pod == nil || pod.Ref().Name != ref.Name {
			pod = r.deps.Pods.Open(r.job, r.state, *ref, r.log.trace)
			defer pod.Close()
		}
		err = pod.Delete(ctx, true)
	}
	if err == nil {
		err = r.deps.Claim.Delete(ctx)
	}
	if err != nil {
		r.deps.Log.WithError(err).Warn("Could not remove all that the job has in the cluster")
	}
}
