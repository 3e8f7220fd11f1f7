package job

import (
	"maps"
	"time"

	"github.com/gitlabrunner/gitlab-runner/internal/jobpod"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
	"github.com/gitlabrunner/gitlab-runner/internal/trace"
)

const (
	// maxLosses is how many lost pods of one job are replaced.
	maxLosses = 3
	// maxPods bounds a job's pods, whatever ends them.
	maxPods = 50
)

// Phase is where a job is in its life.
type Phase string

// The phases, in the order in which a job goes through them.
const (
	Received     Phase = "received"     // its secrets are being fetched; it has no record yet
	Provisioning Phase = "provisioning" // its pod is being created
	Attaching    Phase = "attaching"    // its pod waits for a node, an image or the runner's stream
	Preparing    Phase = "preparing"    // stages run, but none with user code so far; the record still says Attaching
	Running      Phase = "running"      // user code may have run, so the pod is never replaced
	Reporting    Phase = "reporting"    // its result is known, and on its way to GitLab
	Releasing    Phase = "releasing"    // GitLab needs nothing more, and what the job has is being removed
	Done         Phase = "done"
	HandedOver   Phase = "handed_over" // this manager has let go, and left the record and the pod alone
)

// State is the part of a job's record that changes. Its JSON form is part of the record's format.
type State struct {
	Phase Phase `json:"phase"`
	// Pod is named here before it is created. OldPod is the one that it replaces, until that is deleted.
	Pod    *jobpod.Ref `json:"pod,omitempty"`
	OldPod *jobpod.Ref `json:"old_pod,omitempty"`

	// Attempt counts the job's earlier pods, and Losses those of them that were lost.
	Attempt int `json:"attempt,omitempty"`
	Losses  int `json:"losses,omitempty"`
	// PullAttempts holds, by container, how many of its pull policies have failed.
	PullAttempts map[string]int `json:"pull_attempts,omitempty"`

	// WaitUntil ends the wait for the pod, and Attached is when that wait ended well.
	WaitUntil time.Time `json:"wait_until,omitzero"`
	Attached  time.Time `json:"attached,omitzero"`

	// Failure is the result from Reporting on. It is nil for a job that has passed.
	Failure *spec.Failure `json:"failure,omitempty"`
	Facts   Facts         `json:"facts,omitzero"`
	// Marks are the log's last checkpoint, if the pod could not take it.
	Marks []trace.Mark `json:"marks,omitempty"`
}

// MayReplacePod reports whether the job would get a new pod if it lost this one.
func (s State) MayReplacePod() bool { return s.isBeforeUserCode() && s.Losses < maxLosses }

// MayHaveRunUserCode reports whether the job's pod may have been sent any.
func (s State) MayHaveRunUserCode() bool {
	return s.Phase == Running || !s.isBeforeUserCode() && !s.Attached.IsZero()
}

func (s State) isBeforeUserCode() bool {
	return s.Phase == Provisioning || s.Phase == Attaching || s.Phase == Preparing
}

func (s State) isOver() bool { return s.Phase == Done || s.Phase == HandedOver }

// An event is something that has happened to a job. It is one of the types below.
type event any

type (
	accepted   struct{}
	podPlanned struct {
		pod       jobpod.Ref
		waitUntil time.Time
	}
	podCreated  struct{ pod jobpod.Ref }
	attached    struct{ at time.Time }
	userCodeDue struct{}
	observed    struct{ facts Facts }
	podKept     struct{ pod jobpod.Ref }
	podFailed   struct{ fault *jobpod.Fault }
	finished    struct{ failure *spec.Failure }
	// checkpointed is for marks that the pod could not take.
	checkpointed struct{ marks []trace.Mark }
	// reported also stands for a result that can never be delivered.
	reported      struct{}
	endedByGitLab struct{}
	released      struct{}
	letGo         struct{}
)

// next returns the state that follows an event. An event that makes no sense in a phase changes nothing.
func next(s State, e event) State {
	if s.isOver() {
		return s
	}
	if e, ok := e.(observed); ok {
		s.Facts = e.facts
		return s
	}
	if s.Phase == Releasing {
		// GitLab has all that it will get, so there is no job to hand over, only objects to remove.
		if e == (released{}) || e == (letGo{}) {
			s.Phase = Done
		}
		return s
	}
	switch e := e.(type) {
	case letGo:
		s.Phase = HandedOver
	case endedByGitLab:
		// A known result stands. GitLab may have taken it, in a call whose answer was lost.
		if s.Phase != Reporting {
			s.Failure = spec.Fail(spec.Canceled, "%v", trace.ErrGone)
		}
		s.Phase = Releasing
	case finished:
		if s.Phase != Reporting {
			s.Phase, s.Failure = Reporting, e.failure
		}
	case podFailed:
		return afterFault(s, e.fault)
	default:
		return advance(s, e)
	}
	return s
}

// advance handles the events that belong to one phase.
func advance(s State, e event) State {
	switch e := e.(type) {
	case accepted:
		return enter(s, Received, Provisioning)
	case podPlanned:
		if s.Phase == Provisioning {
			s.Pod, s.WaitUntil = &e.pod, e.waitUntil
		}
	case podCreated:
		if s.Phase == Provisioning {
			s.Phase, s.Pod, s.OldPod = Attaching, &e.pod, nil
		}
	case attached:
		if s.Phase == Attaching {
			s.Phase, s.Attached = Preparing, e.at
		}
	case userCodeDue:
		return enter(s, Preparing, Running)
	case podKept:
		if s.Phase == Reporting {
			s.Pod = &e.pod
		}
	case checkpointed:
		s.Marks = e.marks
	case reported:
		return enter(s, Reporting, Releasing)
	}
	return s
}

func enter(s State, from, to Phase) State {
	if s.Phase == from {
		s.Phase = to
	}
	return s
}

// afterFault gives the job a new pod if no user code can have run and a new pod could do better.
// Otherwise the fault is the job's result.
func afterFault(s State, fault *jobpod.Fault) State {
	switch {
	case !s.isBeforeUserCode(), s.Attempt+1 >= maxPods, fault.Remedy == jobpod.NoRemedy,
		fault.Remedy == jobpod.NewPod && !s.MayReplacePod():
		return next(s, finished{fault.Failure})
	case fault.Remedy == jobpod.NextPullPolicy:
		s.PullAttempts = maps.Collect(maps.All(s.PullAttempts))
		s.PullAttempts[fault.Container]++
	case fault.Remedy == jobpod.NewPod:
		s.Losses++
		s.WaitUntil = time.Time{}
	default:
		s.WaitUntil = time.Time{}
	}
	s.Phase, s.Pod, s.OldPod, s.Attached = Provisioning, nil, s.Pod, time.Time{}
	s.Attempt, s.Facts = s.Attempt+1, Facts{}
	return s
}
