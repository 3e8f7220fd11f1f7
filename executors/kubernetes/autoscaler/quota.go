package autoscaler

import "time"

const (
	// quotaStepInterval gives the quota time to notice that pause pods have gone before more are removed.
	quotaStepInterval = 2 * time.Second
	// A step that follows the last one within quotaStreakLimit removes twice as many pods.
	quotaStreakLimit = 3 * quotaStepInterval
	// quotaHold is how long the pool stays small after the last refusal.
	quotaHold = 20 * time.Second
)

// quotaBackoff shrinks the pool in steps while a ResourceQuota refuses jobs' pods. A quota acts
// before the scheduler does, so a refused pod never gets to preempt a pause pod.
type quotaBackoff struct {
	lastRefusal, lastStep time.Time
	// pending is set from a refusal until the next step.
	pending bool
	// removed is how many pods the last step removed, and ceiling is how many it left.
	removed, ceiling int
}

func (q *quotaBackoff) recordRefusal(now time.Time) { q.lastRefusal, q.pending = now, true }

// active reports whether the ceiling applies.
func (q *quotaBackoff) active(now time.Time) bool {
	return !q.lastStep.IsZero() && now.Sub(q.lastRefusal) < quotaHold
}

// due reports whether it is time for a step. Steps slow down once there is no pod left to remove.
func (q *quotaBackoff) due(now time.Time) bool {
	if q.removed == 0 {
		return q.pending && now.Sub(q.lastStep) >= steadyInterval
	}
	return q.pending && now.Sub(q.lastStep) >= quotaStepInterval
}

// step lowers the ceiling, and returns how many of the existing pods that removes.
func (q *quotaBackoff) step(existing int, now time.Time) int {
	pods := 1
	if now.Sub(q.lastStep) < quotaStreakLimit {
		pods = max(2*q.removed, 1)
	}
	q.removed = min(pods, existing)
	q.ceiling, q.lastStep, q.pending = existing-q.removed, now, false
	return q.removed
}
