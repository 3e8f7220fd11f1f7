package spec

import (
	"errors"
	"fmt"
	"slices"
)

// FailureReason tells GitLab why a job failed. A pipeline's retry:when matches on it.
type FailureReason string

// The reasons that this runner gives.
const (
	ScriptFailure      FailureReason = "script_failure"
	SystemFailure      FailureReason = "runner_system_failure"
	ExecutionTimeout   FailureReason = "job_execution_timeout"
	ConfigurationError FailureReason = "runner_configuration_error"
	DependencyFailure  FailureReason = "runner_external_dependency_failure"
	ImagePullFailure   FailureReason = "image_pull_failure"
	Interrupted        FailureReason = "runner_interrupted"
	Canceled           FailureReason = "job_canceled"
	UnknownFailure     FailureReason = "unknown_failure"
)

// IsKnown reports whether r is one of the reasons above.
func (r FailureReason) IsKnown() bool {
	return slices.Contains([]FailureReason{
		ScriptFailure, SystemFailure, ExecutionTimeout, ConfigurationError, DependencyFailure, ImagePullFailure, Interrupted, Canceled, UnknownFailure,
	}, r)
}

// Within returns r if a GitLab that lists the known reasons accepts it, and else the nearest that it does.
func (r FailureReason) Within(known []FailureReason) FailureReason {
	switch {
	case r == ScriptFailure, r == SystemFailure, r == ExecutionTimeout, slices.Contains(known, r):
		return r
	case r == ConfigurationError:
		return ScriptFailure
	case r == DependencyFailure, r == ImagePullFailure:
		return SystemFailure
	}
	return UnknownFailure
}

// Failure ends a job. Its message is for the job's author, and holds no secret.
type Failure struct {
	Reason   FailureReason `json:"reason"`
	ExitCode int           `json:"exit_code,omitempty"`
	Message  string        `json:"message"`
	// Cause is set where Reason does not tell it. See CauseOf.
	Cause Cause `json:"cause,omitempty"`
}

func (f *Failure) Error() string { return f.Message }

// Fail returns a Failure with a formatted message.
func Fail(reason FailureReason, format string, args ...any) *Failure {
	return &Failure{Reason: reason, Message: fmt.Sprintf(format, args...)}
}

// AsFailure gives err's whole text the reason of the Failure that it wraps. Any other error is the
// system's fault, and nil stays nil.
func AsFailure(err error) *Failure {
	if err == nil {
		return nil
	}
	if inner, ok := errors.AsType[*Failure](err); ok {
		return &Failure{Reason: inner.Reason, ExitCode: inner.ExitCode, Cause: inner.Cause, Message: err.Error()}
	}
	return &Failure{Reason: SystemFailure, Message: err.Error()}
}
