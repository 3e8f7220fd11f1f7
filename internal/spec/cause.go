package spec

import "slices"

// Cause says why a job ended, for the runner's operator. It is finer than FailureReason, and GitLab is not told it.
type Cause string

// The causes. They are values of a metric's label, and of a field in the manager's log.
const (
	CausePassed        Cause = "passed"
	CauseScript        Cause = "script"
	CauseCanceled      Cause = "canceled"
	CauseTimeout       Cause = "timeout"
	CauseOutOfMemory   Cause = "out_of_memory"
	CauseNodeLost      Cause = "node_lost"
	CauseEvicted       Cause = "evicted"
	CausePreempted     Cause = "preempted"
	CausePodDeleted    Cause = "pod_deleted"
	CauseNoRoom        Cause = "no_room"
	CauseImagePull     Cause = "image_pull"
	CauseConfiguration Cause = "configuration"
	CauseDependency    Cause = "dependency"
	CauseInterrupted   Cause = "interrupted"
	CauseSystem        Cause = "system"
)

// Causes lists them all.
var Causes = []Cause{
	CausePassed, CauseScript, CauseCanceled, CauseTimeout, CauseOutOfMemory, CauseNodeLost, CauseEvicted, CausePreempted,
	CausePodDeleted, CauseNoRoom, CauseImagePull, CauseConfiguration, CauseDependency, CauseInterrupted, CauseSystem,
}

// IsKnown reports whether c is one of Causes.
func (c Cause) IsKnown() bool { return slices.Contains(Causes, c) }

// CauseOf returns the cause of a job's result, which is nil if the job has passed.
func CauseOf(f *Failure) Cause {
	switch {
	case f == nil:
		return CausePassed
	case f.Cause != "":
		return f.Cause
	}
	switch f.Reason {
	case ScriptFailure:
		return CauseScript
	case Canceled:
		return CauseCanceled
	case ExecutionTimeout:
		return CauseTimeout
	case ImagePullFailure:
		return CauseImagePull
	case ConfigurationError:
		return CauseConfiguration
	case DependencyFailure:
		return CauseDependency
	case Interrupted:
		return CauseInterrupted
	default:
		return CauseSystem
	}
}
