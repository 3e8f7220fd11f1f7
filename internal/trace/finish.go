package trace

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"time"

	"github.com/gitlabrunner/gitlab-runner/internal/network"
)

const maxRetryWait = 10 * time.Second

// errPending is GitLab's 202: it has the result, and applies it once the log is stored.
var errPending = errors.New("GitLab is still storing the log")

// Resume goes on from a predecessor's marks, and returns how much of the job GitLab's trace holds.
// It waits for GitLab for as long as ctx lasts.
func (c *Courier) Resume(ctx context.Context, marks []Mark) (Cursor, error) {
	err := c.persist(ctx, math.MaxInt64, func() error {
		// An empty patch at 0 changes nothing, and its answer gives the length. One at a huge offset
		// would have GitLab fail the job for its log's size.
		reply, err := c.send(ctx, 0, nil)
		switch {
		case err != nil:
			return err
		case reply.Status == http.StatusAccepted:
			c.sent = max(0, reply.TraceSize)
		case reply.Status == http.StatusRequestedRangeNotSatisfiable && reply.TraceSize >= 0:
			c.sent = reply.TraceSize
		default:
			return &network.StatusError{Status: reply.Status}
		}
		return nil
	})
	if err != nil {
		return Cursor{}, fmt.Errorf("asking GitLab for the log's length: %w", err)
	}
	c.confirmed = markAt(marks, c.sent)
	return c.confirmed.Cursor, c.trace.continueFrom(c.confirmed)
}

// Finish delivers the rest of the trace and then the result, waiting for GitLab if it must.
func (c *Courier) Finish(ctx context.Context, result network.Update) error {
	return c.persist(ctx, patience(c.route.RetryLimit), func() error {
		c.trace.stopHere(true)
		if err := c.patchAll(ctx, true); err != nil && !isRefusal(err) {
			return err
		}
		reply, err := c.update(ctx, result)
		switch {
		case err != nil, reply.Status == http.StatusOK:
			return err
		case reply.Status == http.StatusAccepted:
			c.holdFor(reply.Interval)
			return errPending
		case reply.Status == http.StatusPreconditionFailed && c.trace.first() == 0:
			c.sent = 0
		}
		return &network.StatusError{Status: reply.Status}
	})
}

// isRefusal reports whether GitLab, or a proxy before it, will never take the patch. The result
// matters more than the log's end.
func isRefusal(err error) bool {
	status, ok := errors.AsType[*network.StatusError](err)
	return ok && (status.Status == http.StatusBadRequest || status.Status == http.StatusRequestEntityTooLarge)
}

// persist repeats attempt until it works, the job is gone or patience runs out. Its waits stay short,
// so that a job ends soon after GitLab is back.
func (c *Courier) persist(ctx context.Context, patience time.Duration, attempt func() error) error {
	began := c.route.Clock.Now()
	for wait := time.Second; ; wait = min(2*wait, maxRetryWait) {
		if pause := c.pause(); pause > 0 {
			select {
			case <-c.route.Clock.After(pause):
			case <-ctx.Done():
				return context.Cause(ctx)
			}
		}
		err := attempt()
		switch {
		case err == nil, errors.Is(err, ErrGone):
			return err
		case errors.Is(err, errPending):
		case c.route.Clock.Since(began) > patience:
			return err
		default:
			c.notice(err)
		}
		if c.pause() <= 0 {
			c.holdFor(wait)
		}
	}
}

// patience is the sum of retries waits that double from a second to an hour.
func patience(retries int) (total time.Duration) {
	for wait := time.Second; retries > 0 && total < 365*24*time.Hour; retries-- {
		total += wait
		wait = min(2*wait, time.Hour)
	}
	return total
}
