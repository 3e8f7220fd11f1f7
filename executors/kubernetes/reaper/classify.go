package reaper

import (
	"fmt"
	"time"

	"github.com/gitlabrunner/gitlab-runner/common"
)

// ownerGrace is how long past busy_max_age this process has to end one of its own jobs, which it does with
// a whole log. The reaper is only there in case that hangs too.
const ownerGrace = 2 * time.Minute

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

func verdict(action Action, reason Reason, format string, args ...any) Verdict {
	return Verdict{action, reason, fmt.Sprintf(format, args...)}
}

// jobStatus is what is known of a pod's job.
type jobStatus int

const (
	// jobUnknown is the zero value, so that evidence which is missing protects.
	jobUnknown jobStatus = iota
	jobLive
	jobOver
	// jobUnrecorded is a job with no saved state, and so no token with which to ask GitLab.
	jobUnrecorded
)

// owner is who drives a live job.
type owner int

const (
	anotherManager owner = iota
	thisProcess
	nobody
)

// evidence is what had to be asked for about a pod.
type evidence struct {
	status jobStatus
	owner  owner
	// overSince is when the job is taken to have ended.
	overSince time.Time
	// fault is why the status is unknown.
	fault error
}

// classify decides on a pod. It serves both the scan and the fresh read before a deletion.
func classify(pod podFacts, e evidence, limits *common.KubernetesReaperConfig, now time.Time) Verdict {
	switch {
	case pod.pause:
		return verdict(Ignore, Foreign, "a pause pod")
	case pod.jobID == 0:
		return verdict(Ignore, Foreign, "not the pod of one of this runner's jobs")
	case pod.terminating:
		return verdict(Ignore, Leaving, "already being deleted")
	}
	switch e.status {
	case jobLive:
		return classifyLive(pod, e.owner, limits, now)
	case jobOver:
		return classifyOver(pod, e.overSince, limits, now)
	case jobUnrecorded:
		return classifyUnrecorded(pod, now)
	default:
		return verdict(Protect, Unknown, "cannot tell whether its job is live: %v", e.fault)
	}
}

// overdue reports whether a live job's pod is past the threshold that applies to it.
func overdue(pod podFacts, limits *common.KubernetesReaperConfig, now time.Time) bool {
	if pod.started.IsZero() {
		return now.Sub(pod.created) >= limits.GetPendingMaxAge()
	}
	return now.Sub(pod.started) >= limits.GetBusyMaxAge()
}

func classifyLive(pod podFacts, by owner, limits *common.KubernetesReaperConfig, now time.Time) Verdict {
	late := overdue(pod, limits, now)
	if pod.started.IsZero() {
		if late && by == nobody {
			return neverStarted(pod, limits, now)
		}
		return verdict(Keep, Busy, "its job is live, and has waited %s for it to start", age(pod.created, now))
	}
	switch {
	case !late, by == thisProcess && !overdue(pod, limits, now.Add(-ownerGrace)):
		return verdict(Keep, Busy, "its job is live, and started %s ago", age(pod.started, now))
	case by == anotherManager:
		return verdict(Keep, Busy, "its job is past busy_max_age, but another manager drives it")
	}
	return verdict(Delete, Hung, "the job has run for %s, past the reaper's busy_max_age of %s, and is presumed hung",
		age(pod.started, now), limits.GetBusyMaxAge())
}

func classifyOver(pod podFacts, since time.Time, limits *common.KubernetesReaperConfig, now time.Time) Verdict {
	switch idle := limits.GetIdleMaxAge(); {
	case now.Sub(since) >= idle:
		return verdict(Delete, JobOver, "GitLab says that its job is over, and it has been idle for %s, past idle_max_age of %s", age(since, now), idle)
	case pod.started.IsZero() && overdue(pod, limits, now):
		return neverStarted(pod, limits, now)
	default:
		return verdict(Keep, Young, "its job is over; it has been idle for %s, within idle_max_age of %s", age(since, now), idle)
	}
}

// classifyUnrecorded goes by the job's timeout, which began before the pod did and which GitLab enforces.
func classifyUnrecorded(pod podFacts, now time.Time) Verdict {
	switch {
	case pod.timeout <= 0:
		return verdict(Protect, Unknown, "it has no saved job state, and does not give its job's timeout")
	case now.Sub(pod.created) < pod.timeout:
		return verdict(Protect, Unknown, "it has no saved job state, so its job may be live until its timeout of %s has passed", pod.timeout)
	}
	return verdict(Delete, TimedOut, "it has no saved job state, and at %s is older than its job's timeout of %s", age(pod.created, now), pod.timeout)
}

func neverStarted(pod podFacts, limits *common.KubernetesReaperConfig, now time.Time) Verdict {
	return verdict(Delete, NeverStarted, "the pod has not started in %s, past the reaper's pending_max_age of %s",
		age(pod.created, now), limits.GetPendingMaxAge())
}

func age(since, now time.Time) time.Duration { return max(now.Sub(since), 0).Round(time.Second) }

// deletionLimit is how many of a runner's job pods one sweep may delete. It bounds what a wrong answer
// from GitLab, or a wrong clock, can do before someone notices.
func deletionLimit(pods int) int { return max(pods/10, 10) }
