package job

import (
	"context"
	"errors"

	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/driver"
	"github.com/gitlabrunner/gitlab-runner/helpers/secrets"
	"github.com/gitlabrunner/gitlab-runner/internal/shells"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
	"github.com/gitlabrunner/gitlab-runner/internal/trace"
)

// begin runs a new job.
func (r *run) begin(ctx context.Context) error {
	r.startCourier(ctx)
	r.greet()
	if err := r.resolve(); err != nil {
		return err
	}
	if err := unsupported(r.job); err != nil {
		return err
	}
	if len(r.job.Secrets) > 0 {
		if err := r.inSection(ctx, resolveSecrets, r.fetchSecrets); err != nil {
			return err
		}
	}
	for _, warning := range newPlan(r.job).warnings {
		r.trace.Warnf("%s", warning)
	}
	r.host = r.Executor.NewHost(r.job, r.trace, r.OnPlaced)
	if err := r.inSection(ctx, prepareExecutor, r.host.Start); err != nil {
		return err
	}
	return r.runStages(ctx)
}

// takeOver goes on with an orphan. The trace can go on only once the pod's notes have been read, if
// it has any.
func (r *run) takeOver(ctx context.Context, orphan *kubernetes.Orphan) error {
	if err := r.resolve(); err != nil {
		return err
	}
	r.host = r.Executor.NewHost(r.job, r.trace, r.OnPlaced)
	r.host.Inherit(orphan)
	r.trace.Infof("The job's manager has gone. This one has taken over: %s %s, system ID: %s", r.Runner.Name, r.Runner.ShortToken(), r.SystemID)

	var marks []trace.Mark
	var failed error
	if orphan.Begun {
		if failed = r.bounded(ctx, r.host.Start, false); failed == nil {
			marks, failed = r.notebook.open(r.host.Link())
		}
		if errors.Is(failed, driver.ErrSuperseded) {
			return failed
		}
	}
	err := r.bounded(ctx, func(ctx context.Context) (err error) {
		r.cursor, err = r.courier.Resume(ctx, marks)
		return err
	}, false)
	if err != nil || failed != nil {
		return errors.Join(failed, err)
	}
	r.startCourier(ctx)
	if !orphan.Begun {
		if err := r.bounded(ctx, r.host.Start, true); err != nil {
			return err
		}
		r.trace.Advance(r.cursor, r.section("end", prepareExecutor, r.Clock.Now()))
	}
	return r.runStages(ctx)
}

func (r *run) resolve() (err error) {
	if r.job, err = spec.NewJob(r.assignment, r.Runner); err == nil {
		r.hide(r.job.Masks())
	}
	return err
}

func (r *run) fetchSecrets(ctx context.Context) (err error) {
	if r.assignment.Resolved, err = secrets.Resolve(ctx, r.job); err != nil {
		return err
	}
	return r.resolve()
}

// inSection does work that comes before the pod's stages.
func (r *run) inSection(ctx context.Context, stage shells.Stage, work func(context.Context) error) error {
	r.OnStage(string(stage))
	r.trace.Advance(r.cursor, r.heading(step{stage: stage}, r.Clock.Now())...)
	err := r.bounded(ctx, work, true)
	r.trace.Advance(r.cursor, r.section("end", stage, r.Clock.Now()))
	return err
}

// bounded does work under the job's timeout. While the job is preparing, prepare_timeout and a cancel
// end it too.
func (r *run) bounded(ctx context.Context, work func(context.Context) error, preparing bool) error {
	p := newPlan(r.job)
	limit, canceling := p.jobLimit, (<-chan struct{})(nil)
	if preparing {
		limit, canceling = earliest(r.Clock.Now(), p.jobLimit, p.prepareLimit), r.courier.Canceling()
	}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	timer := r.Clock.NewTimer(limit.end().Sub(r.Clock.Now()))
	defer timer.Stop()
	go func() {
		select {
		case <-timer.C():
			stop(limit.failure)
		case <-canceling:
			stop(errCanceled)
		case <-ctx.Done():
		}
	}()
	err := work(ctx)
	if cause := context.Cause(ctx); err != nil && cause != nil && !errors.Is(err, cause) {
		return cause
	}
	return err
}

// runStages runs the flow in the job's pod, and from the start again in each that replaces it.
func (r *run) runStages(ctx context.Context) error {
	// Where GitLab assigns a job in two steps, it is ours only after the second.
	select {
	case <-r.courier.Greeted():
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	for {
		link := r.host.Link()
		if _, err := r.notebook.open(link); err != nil {
			return err
		}
		if r.cursor.Pod != r.host.Attempt() {
			r.cursor = trace.Cursor{Pod: r.host.Attempt()}
		}
		link.Follow(r.cursor.Offset)
		s := &stages{run: r, plan: newPlan(r.job), remarked: map[driver.Remark]bool{}}
		failure := flow(s.plan, func(step step) outcome { return s.step(ctx, step) })
		link.Discard()
		switch fault := r.host.Fault(); {
		case errors.Is(fault, driver.ErrSuperseded):
			return fault
		case failure == nil:
			return nil
		case !s.replaceable:
			return failure
		}
		r.notebook.close()
		if err := r.inSection(ctx, prepareExecutor, r.host.Replace); err != nil {
			return err
		}
	}
}
