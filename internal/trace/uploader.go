package trace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/gitlabrunner/gitlab-runner/internal/network"
)

const (
	defaultInterval = 3 * time.Second
	maxInterval     = 15 * time.Minute
	// maxQuiet is the longest that GitLab goes without a call, since a cancel is learnt only from an answer.
	maxQuiet    = 30 * time.Second
	callTimeout = time.Minute
)

// ErrGone means that GitLab no longer takes anything for the job.
var ErrGone = errors.New("GitLab has ended the job")

// GitLab makes one attempt at each call. Only a fault in transport is an error.
type GitLab interface {
	UpdateJob(ctx context.Context, id int64, token string, update network.Update) (network.Reply, error)
	PatchTrace(ctx context.Context, id int64, token string, offset int64, data []byte, debug bool) (network.Reply, error)
}

// Options says where a trace goes.
type Options struct {
	GitLab GitLab
	ID     int64
	Token  string
	Debug  bool
	Log    logrus.FieldLogger
	// RetryLimit sets how long the result waits for GitLab: as long as that many waits that double from 1 s.
	RetryLimit int
	// Checkpoint stores, for a successor, each length that GitLab's log may have once the next patch
	// has been tried. A patch that moves the cursor is sent only after its checkpoint.
	Checkpoint func(ctx context.Context, marks []Mark) error
}

// Uploader takes a trace and the job's result to GitLab, and learns when the job is canceled. Resume, Run and
// Finish are called in that order, one at a time.
type Uploader struct {
	opts  Options
	trace *Trace

	acknowledged chan struct{}
	canceling    chan struct{}
	cancel       func()

	sent      int64 // what GitLab holds; below confirmed.Size after it has lost some
	confirmed Mark
	interval  time.Duration
	notBefore time.Time // GitLab has asked for no call until then
	accepted  time.Time // the last call that GitLab accepted
	patchedAt time.Time
	failing   bool
}

// NewUploader returns an Uploader for the trace.
func NewUploader(trace *Trace, opts Options) *Uploader {
	u := &Uploader{opts: opts, trace: trace, interval: defaultInterval, acknowledged: make(chan struct{}), canceling: make(chan struct{})}
	u.cancel = sync.OnceFunc(func() { close(u.canceling) })
	return u
}

// Acknowledged is closed once Run has tried to tell GitLab that the job runs, and was not refused.
func (u *Uploader) Acknowledged() <-chan struct{} { return u.acknowledged }

// Canceling is closed when someone has asked GitLab to cancel the job.
func (u *Uploader) Canceling() <-chan struct{} { return u.canceling }

// Run sends the trace as it grows, until ctx ends or GitLab ends the job, which is ErrGone.
func (u *Uploader) Run(ctx context.Context) error {
	err := u.keepAlive(ctx)
	if !errors.Is(err, ErrGone) {
		close(u.acknowledged)
	}
	for !errors.Is(err, ErrGone) {
		patchReady := u.trace.patchReady
		if err != nil {
			patchReady = nil
		}
		u.logFailures(err)
		tick := time.NewTimer(max(u.holdLeft(), min(u.interval, maxQuiet)))
		select {
		case <-ctx.Done():
			tick.Stop()
			return nil
		case <-patchReady:
			tick.Stop()
			err = u.patchAll(ctx)
		case <-tick.C:
			err = u.tick(ctx)
		}
	}
	return err
}

// tick sends what is due: the trace at GitLab's interval, and else a sign of life.
func (u *Uploader) tick(ctx context.Context) error {
	before := u.accepted
	if u.interval <= maxQuiet || time.Since(u.patchedAt) >= u.interval {
		u.trace.endPatchNow(false)
		if err := u.patchAll(ctx); err != nil && !errors.Is(err, errNoCheckpoint) {
			return err
		}
	}
	if u.accepted.Equal(before) {
		return u.keepAlive(ctx)
	}
	return nil
}

func (u *Uploader) keepAlive(ctx context.Context) error {
	reply, err := u.update(ctx, network.Update{State: network.Running})
	if err == nil && reply.Status != http.StatusOK && reply.Status != http.StatusAccepted {
		return &network.StatusError{Status: reply.Status}
	}
	return err
}

func (u *Uploader) update(ctx context.Context, update network.Update) (network.Reply, error) {
	if !u.confirmed.NoCRC && u.sent == u.confirmed.Size {
		update.Checksum, update.Size = fmt.Sprintf("crc32:%08x", u.confirmed.CRC), u.confirmed.Size
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	reply, err := u.opts.GitLab.UpdateJob(ctx, u.opts.ID, u.opts.Token, update)
	if err != nil {
		return reply, err
	}
	if update.State != network.Running {
		// The answer to a result names that result, and must not be read as a cancel.
		reply.JobStatus = ""
	}
	return reply, u.applyResponse(reply)
}

var errNoCheckpoint = errors.New("the log's checkpoint could not be stored")

// patchAll sends every patch that is waiting.
func (u *Uploader) patchAll(ctx context.Context) error {
	for stalls := 0; ; {
		target := u.confirmed
		if u.sent >= u.confirmed.Size {
			var found bool
			target, found = u.trace.nextPatchEnd(u.sent)
			if !found {
				return nil
			}
			err := u.opts.Checkpoint(ctx, []Mark{u.confirmed, target})
			if err != nil && target.Cursor != u.confirmed.Cursor {
				return fmt.Errorf("%w: %w", errNoCheckpoint, err)
			}
		}
		before := u.sent
		if err := u.patch(ctx, target); err != nil {
			return err
		}
		if u.sent <= before {
			stalls++
		}
		if stalls > 3 {
			return errors.New("GitLab keeps asking for other parts of the log")
		}
	}
}

// patch sends the next bytes towards target.
func (u *Uploader) patch(ctx context.Context, target Mark) error {
	end := min(target.Size, u.sent+maxPatch)
	data, err := u.trace.read(u.sent, end)
	if err != nil {
		return err
	}
	reply, err := u.send(ctx, u.sent, data)
	switch size := reply.TraceSize; {
	case err != nil:
		return err
	case reply.Status == http.StatusAccepted:
		u.sent, u.patchedAt = end, time.Now()
	case reply.Status != http.StatusRequestedRangeNotSatisfiable || size < 0:
		return &network.StatusError{Status: reply.Status}
	case u.trace.first() <= size && size <= target.Size:
		u.sent = size
	default:
		// GitLab holds bytes that we never sent, or has lost a predecessor's. Go on behind what it has.
		u.trace.shift(size - u.sent)
		u.confirmed.Size, u.confirmed.NoCRC = u.confirmed.Size+size-u.sent, true
		u.sent = size
		return nil
	}
	if u.sent == target.Size {
		u.confirmed = target
	}
	return nil
}

func (u *Uploader) send(ctx context.Context, offset int64, data []byte) (network.Reply, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	reply, err := u.opts.GitLab.PatchTrace(ctx, u.opts.ID, u.opts.Token, offset, data, u.opts.Debug)
	if err != nil {
		return reply, err
	}
	return reply, u.applyResponse(reply)
}

// applyResponse takes from a reply how long to wait, and whether the job has been canceled or has ended.
func (u *Uploader) applyResponse(reply network.Reply) error {
	u.holdFor(reply.RetryAfter)
	u.interval = min(cmp.Or(reply.Interval, u.interval), maxInterval)
	if reply.Status/100 == 2 {
		u.accepted = time.Now()
	}
	switch {
	case reply.Status == http.StatusForbidden, reply.JobStatus == "canceled", reply.JobStatus == "failed":
		return ErrGone
	case reply.JobStatus == "canceling":
		u.cancel()
	}
	return nil
}

func (u *Uploader) holdFor(d time.Duration) {
	u.notBefore = time.Now().Add(min(d, maxInterval))
}

// holdLeft is how much longer GitLab wants to be left alone.
func (u *Uploader) holdLeft() time.Duration { return time.Until(u.notBefore) }

// logFailures logs the start and the end of a run of faults.
func (u *Uploader) logFailures(err error) {
	switch {
	case errors.Is(err, errNoCheckpoint), errors.Is(err, context.Canceled):
		return
	case err != nil && !u.failing:
		u.opts.Log.WithError(err).Warn("GitLab does not take the job's log; it is kept, and sent when GitLab is back")
	case err == nil && u.failing:
		u.opts.Log.Info("GitLab takes the job's log again")
	}
	u.failing = err != nil
}
