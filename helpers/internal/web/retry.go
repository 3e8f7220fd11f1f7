package web

import (
	"context"
	"errors"
	"io/fs"
	"net/http"
	"time"

	"github.com/gitlabrunner/gitlab-runner/helpers/internal/console"
	"github.com/gitlabrunner/gitlab-runner/internal/backoff"
	"github.com/gitlabrunner/gitlab-runner/internal/gitlabhttp"
)

const (
	// overloadTries is how often a server that is overloaded or restarting is tried, at least. With the
	// default wait that spans two minutes.
	overloadTries = 8

	longestBackoff    = time.Minute
	longestServerWait = 5 * time.Minute
)

// Retry says how a transfer is repeated.
type Retry struct {
	Retries int           // after the first try
	Wait    time.Duration // before the first retry; it then doubles

	// Patient adds tries while the server is overloaded or restarting, for a transfer that the job needs.
	Patient bool
}

type finalError struct{ error }

func (f finalError) Unwrap() error { return f.error }

// Final marks err as one that another try would meet again.
func Final(err error) error { return finalError{err} }

// Run calls try, counting from 0, until it succeeds or no more tries are due, and returns its last error.
func (r Retry) Run(ctx context.Context, out console.Console, what string, try func(attempt int) error) error {
	waits := r.waits()
	for attempt := 0; ; attempt++ {
		err := try(attempt)
		if err == nil || ctx.Err() != nil {
			return err
		}
		wait, again := r.next(attempt, waits.Next(), err, time.Now())
		if !again {
			return err
		}
		out.Warnf("%s... %v. Retrying in %s", what, err, wait.Round(10*time.Millisecond))
		if backoff.Sleep(ctx, wait) != nil {
			return err
		}
	}
}

func (r Retry) waits() *backoff.Backoff { return backoff.New(r.Wait, longestBackoff) }

// next decides whether the failed attempt is followed by another, and whether the server's word replaces wait.
func (r Retry) next(attempt int, wait time.Duration, err error, now time.Time) (time.Duration, bool) {
	_, final := errors.AsType[finalError](err)
	_, local := errors.AsType[*fs.PathError](err)
	if final || local {
		return 0, false
	}

	retries := r.Retries
	status, answered := errors.AsType[*StatusError](err)
	if !answered {
		return wait, attempt < retries
	}
	switch status.Code {
	case http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		if r.Patient && retries > 0 {
			retries = max(retries, overloadTries-1)
		}
	case http.StatusRequestTimeout:
	default:
		if status.Code < http.StatusInternalServerError {
			return 0, false
		}
	}
	if asked := gitlabhttp.RetryAfter(status.Header, now).Round(time.Second); asked > 0 {
		wait = min(asked, longestServerWait)
	}
	return wait, attempt < retries
}
