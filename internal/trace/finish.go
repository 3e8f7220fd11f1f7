package trace

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/gitlabrunner/gitlab-runner/internal/backoff"
	"github.com/gitlabrunner/gitlab-runner/internal/network"
)

const maxRetryWait = 8 * time.Second

// errPending is GitLab's 202: it has the result, and applies it once the log is stored.
var errPending = errors.New("GitLab is still storing the log")

// Finish delivers the rest of the trace and then the result, waiting for GitLab if it must.
func (u *Uploader) Finish(ctx context.Context, result network.Update) error {
	return u.retry(ctx, retryTime(u.opts.RetryLimit), func() error {
		u.trace.endPatchNow(true)
		if err := u.patchAll(ctx); err != nil && !isPatchRejected(err) {
			return err
		}
		reply, err := u.update(ctx, result)
		switch {
		case err != nil, reply.Status == http.StatusOK:
			return err
		case reply.Status == http.StatusAccepted:
			u.holdFor(reply.Interval)
			return errPending
		case reply.Status == http.StatusPreconditionFailed && u.trace.first() == 0:
			u.sent = 0
		}
		return &network.StatusError{Status: reply.Status}
	})
}

// isPatchRejected reports whether GitLab, or a proxy before it, will never take the patch. The result
// matters more than the log's end.
func isPatchRejected(err error) bool {
	status, ok := errors.AsType[*network.StatusError](err)
	return ok && (status.Status == http.StatusBadRequest || status.Status == http.StatusRequestEntityTooLarge)
}

// retry repeats attempt until it works, the job is gone or limit has passed. Its waits stay short,
// so that a job ends soon after GitLab is back.
func (u *Uploader) retry(ctx context.Context, limit time.Duration, attempt func() error) error {
	began := time.Now()
	for waits := backoff.New(time.Second, maxRetryWait); ; {
		if err := backoff.Sleep(ctx, u.holdLeft()); err != nil {
			return err
		}
		err := attempt()
		switch {
		case err == nil, errors.Is(err, ErrGone):
			return err
		case errors.Is(err, errPending):
		case time.Since(began) > limit:
			return err
		default:
			u.logFailures(err)
		}
		if u.holdLeft() <= 0 {
			u.holdFor(waits.Next())
		}
	}
}

// retryTime is how long upstream's runner takes over that many retries: its waits double from a second.
// The result is at most a year.
func retryTime(retries int) time.Duration {
	const doublings = 12 // The waits stop growing at an hour.
	retries = min(retries, 365*24)
	return time.Second<<min(retries, doublings) - time.Second + time.Duration(max(retries-doublings, 0))*time.Hour
}
