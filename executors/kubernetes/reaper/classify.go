package reaper

import (
	"fmt"
	"time"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/internal/kube/store"
)

// Action is what becomes of a pod.
type Action string

// The actions. All but Delete leave the pod alone.
const (
	Delete  Action = "delete"
	Keep    Action = "keep"    // its job is live, or its time has not come
	Protect Action = "protect" // something about it could not be read or judged
	Ignore  Action = "ignore"  // it is not the reaper's business
)

// Reason is why, in a word. Those for deletion are the values of a metric's label.
type Reason string

// The reasons.
const (
	JobOver      Reason = "job_over"
	NeverStarted Reason = "never_started"
	Hung         Reason = "hung"
	TimedOut     Reason = "timed_out"

	Busy     Reason = "busy"
	Young    Reason = "young"
	Deferred Reason = "deferred"
	Changed  Reason = "changed"
	Unknown  Reason = "unknown"
	Foreign  Reason = "foreign"
	Leaving  Reason = "leaving"
)

// Verdict is the judgement on one pod.
type Verdict struct {
	Action Action
	Reason Reason
	// Detail is a sentence for a person.
	Detail string
}

func newVerdict(action Action, reason Reason, format string, args ...any) Verdict {
	return Verdict{action, reason, fmt.Sprintf(format, args...)}
}

// jobPhase is how far a pod's job is, as far as can be told.
type jobPhase int

const (
	// jobUnknown is the zero value, so that a missing answer protects the pod.
	jobUnknown jobPhase = iota
	jobLive
	jobOver
	// jobUnrecorded is a job with no record, and so no token with which to ask GitLab.
	jobUnrecorded
)

// What is known of the manager that has a job. The job store decides.
const (
	ownerUndecided = store.Undecided
	ownerAlive     = store.Alive
	ownerGone      = store.Gone
)

// jobStatus is what has to be asked for about a pod.
type jobStatus struct {
	phase jobPhase
	owner store.Liveness
	// overSince is when the job is taken to have ended.
	overSince time.Time
	// fault is why the phase is unknown.
	fault error
	// record is set if it names this very pod.
	record *store.Record
}

// classify decides on a pod. It serves both the scan and the fresh read before a deletion.
func classify(pod podFacts, status jobStatus, limits *common.KubernetesReaperConfig, now time.Time) Verdict {
	switch {
	case pod.pause:
		return newVerdict(Ignore, Foreign, "a pause pod")
	case pod.jobID == 0:
		return newVerdict(Ignore, Foreign, "not the pod of one of this runner's jobs")
	case pod.terminating:
		return newVerdict(Ignore, Leaving, "already being deleted")
	case now.Before(pod.keptUntil):
		return newVerdict(Keep, Young, "its job has failed, and has asked that it be kept for %s more", age(now, pod.keptUntil))
	case !pod.keptUntil.IsZero() && status.phase == jobUnrecorded:
		return newVerdict(Delete, JobOver, "its job has failed, and the time for which it was kept ended %s ago", age(pod.keptUntil, now))
	}
	var v Verdict
	switch status.phase {
	case jobLive:
		v = classifyLive(pod, limits, now)
	case jobOver:
		v = classifyOver(pod, status.overSince, limits, now)
	case jobUnrecorded:
		return classifyUnrecorded(pod, now)
	default:
		return newVerdict(Protect, Unknown, "cannot tell whether its job is live: %v", status.fault)
	}
	// Whatever GitLab says, a pod is its owner's to remove.
	switch {
	case v.Action != Delete, status.owner == ownerGone:
		return v
	case status.owner == ownerAlive:
		return newVerdict(Keep, Busy, "a manager has its job")
	}
	return newVerdict(Keep, Busy, "a manager may have its job: none has been watched for %s yet", store.TakeoverAfter)
}

// overdue reports whether a live job's pod is past the threshold that applies to it.
func overdue(pod podFacts, limits *common.KubernetesReaperConfig, now time.Time) bool {
	if pod.started.IsZero() {
		return now.Sub(pod.created) >= limits.GetPendingMaxAge()
	}
	return now.Sub(pod.started) >= limits.GetBusyMaxAge()
}

func classifyLive(pod podFacts, limits *common.KubernetesReaperConfig, now time.Time) Verdict {
	switch late := overdue(pod, limits, now); {
	case pod.started.IsZero() && late:
		return neverStarted(pod, limits, now)
	case pod.started.IsZero():
		return newVerdict(Keep, Busy, "its job is live, and has waited %s for it to start", age(pod.created, now))
	case !late:
		return newVerdict(Keep, Busy, "its job is live, and started %s ago", age(pod.started, now))
	}
	return newVerdict(Delete, Hung, "the job has run for %s, past the reaper's busy_max_age of %s, and is presumed hung",
		age(pod.started, now), limits.GetBusyMaxAge())
}

func classifyOver(pod podFacts, since time.Time, limits *common.KubernetesReaperConfig, now time.Time) Verdict {
	switch idle := limits.GetIdleMaxAge(); {
	case now.Sub(since) >= idle:
		return newVerdict(Delete, JobOver, "GitLab says that its job is over, and it has been idle for %s, past idle_max_age of %s", age(since, now), idle)
	case pod.started.IsZero() && overdue(pod, limits, now):
		return neverStarted(pod, limits, now)
	default:
		return newVerdict(Keep, Young, "its job is over; it has been idle for %s, within idle_max_age of %s", age(since, now), idle)
	}
}

// classifyUnrecorded goes by the job's timeout, which began before the pod did and which GitLab enforces.
func classifyUnrecorded(pod podFacts, now time.Time) Verdict {
	switch {
	case pod.timeout <= 0:
		return newVerdict(Protect, Unknown, "it has no job record, and does not give its job's timeout")
	case now.Sub(pod.created) < pod.timeout:
		return newVerdict(Protect, Unknown, "it has no job record, so its job may be live until its timeout of %s has passed", pod.timeout)
	}
	return newVerdict(Delete, TimedOut, "it has no job record, and at %s is older than its job's timeout of %s", age(pod.created, now), pod.timeout)
}

func neverStarted(pod podFacts, limits *common.KubernetesReaperConfig, now time.Time) Verdict {
	return newVerdict(Delete, NeverStarted, "the pod has not started in %s, past the reaper's pending_max_age of %s",
		age(pod.created, now), limits.GetPendingMaxAge())
}

func age(since, now time.Time) time.Duration { return max(now.Sub(since), 0).Round(time.Second) }

// deletionLimit is how many of a runner's job pods one sweep may delete. It bounds what a wrong answer
// from GitLab, or a wrong clock, can do before someone notices.
func deletionLimit(pods int) int { return max(pods/10, 10) }
