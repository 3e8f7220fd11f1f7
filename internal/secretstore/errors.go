package secretstore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"

	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

// MissingError says that a store has answered without a value. A feature flag lets a job go on without it.
type MissingError struct{ detail string }

func (e *MissingError) Error() string { return e.detail }

// refusal is a server's answer with an error status.
type refusal struct {
	status int
	// reason is taken only from an answer in the store's own form. The job may have chosen the address, and
	// must not get to read other servers through the manager.
	reason string
}

func (r *refusal) Error() string {
	if r.reason == "" {
		return fmt.Sprintf("status code %d", r.status)
	}
	return fmt.Sprintf("status code %d: %.1000s", r.status, oneLine(r.reason))
}

// outage marks a store's trouble where neither the status nor the type of the error shows it.
type outage struct{ error }

// FailureReason tells a store that is in trouble, which a retry may escape, from a job that asks wrongly.
func FailureReason(err error) spec.FailureReason {
	if isOutage(err) {
		return spec.DependencyFailure
	}
	return spec.ConfigurationError
}

func isOutage(err error) bool {
	if r, ok := errors.AsType[*refusal](err); ok {
		return r.status >= http.StatusInternalServerError || r.status == http.StatusTooManyRequests
	}
	_, marked := errors.AsType[outage](err)
	_, unreachable := errors.AsType[net.Error](err)
	return marked || unreachable || errors.Is(err, context.DeadlineExceeded) || errors.Is(err, io.ErrUnexpectedEOF)
}

func oneLine(text string) string { return strings.Join(strings.Fields(text), " ") }
