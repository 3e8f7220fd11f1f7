package job

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"
	"time"

	"gitlab.com/gitlab-org/gitlab-runner/helpers/featureflags"

	"github.com/gitlabrunner/gitlab-runner/internal/driver"
	"github.com/gitlabrunner/gitlab-runner/internal/network"
	"github.com/gitlabrunner/gitlab-runner/internal/shells"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
	"github.com/gitlabrunner/gitlab-runner/internal/trace"
)

const pingTimeout = 4 * time.Second

// jobLog is a job's side of the talk with GitLab: its trace, the upload of that, and its result.
type jobLog struct {
	deps     Deps
	payload  *spec.Payload
	settings spec.Settings
	gitlab   *fencedGitLab

	trace    *trace.Trace
	uploader *trace.Uploader
	journal  journal
	cursor   trace.Cursor
	// section is the open section that comes before the pod's stages, if there is one.
	section shells.Stage
	// pod is the name of the pod whose log is followed.
	pod string

	// onGone is called when GitLab has ended the job.
	onGone      func(error)
	stopUploads func()
	// saveMarks writes a checkpoint to the job's record. It is set once the job has its result, from when
	// the job's own goroutine does all uploads.
	saveMarks     func(context.Context, []trace.Mark) error
	marksInRecord bool
}

func newJobLog(deps Deps, a spec.Assignment) *jobLog {
	p, settings := a.Payload, a.SettingsUnder(deps.Runner)
	l := &jobLog{deps: deps, payload: p, settings: settings, gitlab: &fencedGitLab{gitlab: deps.GitLab, claim: deps.Claim}, stopUploads: func() {}}
	l.trace = trace.New(trace.Format{
		Now: deps.Claim.Now, Limit: int64(settings.OutputLimit) << 10, Timestamps: settings.Flag(featureflags.UseTimestamps),
	})
	l.setMasks(nil)
	variables := append(spec.ParseEnvironment(settings.Environment), p.Variables...)
	l.uploader = trace.NewUploader(l.trace, trace.Options{
		GitLab: l.gitlab, ID: p.ID, Token: p.Token, Log: deps.Log, Checkpoint: l.checkpoint,
		Debug:      variables.Bool("CI_DEBUG_TRACE", false) && !deps.Runner.DebugTraceDisabled || variables.Bool("CI_DEBUG_SERVICES", false),
		RetryLimit: deps.Runner.GetJobStatusFinalUpdateRetryLimit(),
	})
	return l
}

// setMasks has the trace mask the values, beside every secret of the payload.
func (l *jobLog) setMasks(values []string) {
	values = append([]string{l.payload.Token}, values...)
	for _, variable := range l.payload.Variables {
		if variable.Masked {
			values = append(values, variable.Value)
		}
	}
	for _, dependency := range l.payload.Dependencies {
		values = append(values, dependency.Token)
	}
	l.trace.SetMasks(trace.Secrets{
		Values: values, Prefixes: l.payload.Features.TokenMaskPrefixes, AllTokens: l.settings.Flag(featureflags.MaskAllDefaultTokens),
	})
}

// startUploads has the trace delivered as it grows, until stopUploads.
func (l *jobLog) startUploads(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	l.stopUploads = func() {
		cancel()
		<-done
	}
	go func() {
		defer close(done)
		if err := l.uploader.Run(ctx); err != nil {
			l.onGone(err)
		}
	}()
}

// checkpoint puts the marks in the pod. Once the job has its result, the record takes any that the pod
// does not, and all that follow.
func (l *jobLog) checkpoint(ctx context.Context, marks []trace.Mark) error {
	if !l.marksInRecord {
		err := l.journal.checkpoint(ctx, marks)
		switch {
		case err != nil && l.saveMarks != nil:
			l.marksInRecord = true
		case errors.Is(err, errNoPod):
			// With no pod there is no output that a successor could read a second time, so none needs a checkpoint.
			return nil
		default:
			return err
		}
	}
	return l.saveMarks(ctx, marks)
}

// resume goes on with the log that a predecessor began.
func (l *jobLog) resume(ctx context.Context, s State) (err error) {
	l.sayTakenOver()
	marks := l.journal.marks()
	if len(s.Marks) > 0 {
		marks, l.marksInRecord = s.Marks, true
	}
	l.cursor, err = l.uploader.Resume(ctx, marks)
	hasStages := l.cursor.Pod == s.Attempt && (l.cursor.Open || l.cursor.Stage > 0)
	if s.isBeforeUserCode() && !hasStages {
		l.section = prepareExecutor
	}
	return err
}

// follow starts to read the log of the job's pod, at the first byte that the trace lacks.
func (l *jobLog) follow(link *driver.Link, pod string, attempt int) error {
	l.closeSection()
	l.pod = pod
	if l.cursor.Pod != attempt {
		l.cursor = trace.Cursor{Pod: attempt}
	}
	link.Follow(l.cursor.Offset)
	return l.journal.attach(link)
}

// finish ends the trace with its last lines and the result, and delivers both.
func (l *jobLog) finish(ctx context.Context, failure *spec.Failure, lines []string) error {
	if !l.cursor.Ended {
		l.cursor.Ended = true
		l.trace.Advance(l.cursor, append(lines, resultLine(failure))...)
	}
	update := network.Update{State: network.Success}
	if failure != nil {
		reason := failure.Reason.Within(l.payload.Features.FailureReasons)
		update = network.Update{State: network.Failed, FailureReason: reason, ExitCode: failure.ExitCode}
	}
	for {
		// The retry limit is for GitLab's outages. The cluster's do not use it up.
		err := l.uploader.Finish(ctx, update)
		if !errors.Is(err, ErrUnconfirmed) || ctx.Err() != nil {
			return err
		}
	}
}

// ping tells GitLab that the job runs. It may be called from any goroutine.
func (l *jobLog) ping(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, pingTimeout)
	defer cancel()
	reply, err := l.gitlab.UpdateJob(ctx, l.payload.ID, l.payload.Token, network.Update{State: network.Running})
	switch {
	case err != nil, reply.Status/100 == 2:
		return err
	case reply.Status == http.StatusForbidden:
		return trace.ErrGone
	}
	return &network.StatusError{Status: reply.Status}
}

func isAnswer(pingErr error) bool { return pingErr == nil || errors.Is(pingErr, trace.ErrGone) }

func (l *jobLog) close() {
	l.stopUploads()
	l.trace.Close()
}

// fencedGitLab calls GitLab only while this manager owns the job.
type fencedGitLab struct {
	gitlab trace.GitLab
	claim  Claim
	// passed is set once GitLab has said that the job has passed.
	passed atomic.Bool
}

func (g *fencedGitLab) call(ctx context.Context, send func(context.Context) (network.Reply, error)) (reply network.Reply, err error) {
	err = g.claim.Do(ctx, func(ctx context.Context) (err error) {
		reply, err = send(ctx)
		return err
	})
	if reply.JobStatus == string(network.Success) {
		g.passed.Store(true)
	}
	return reply, err
}

func (g *fencedGitLab) UpdateJob(ctx context.Context, id int64, token string, u network.Update) (network.Reply, error) {
	return g.call(ctx, func(ctx context.Context) (network.Reply, error) { return g.gitlab.UpdateJob(ctx, id, token, u) })
}

func (g *fencedGitLab) PatchTrace(ctx context.Context, id int64, token string, offset int64, data []byte, debug bool) (network.Reply, error) {
	return g.call(ctx, func(ctx context.Context) (network.Reply, error) {
		return g.gitlab.PatchTrace(ctx, id, token, offset, data, debug)
	})
}
