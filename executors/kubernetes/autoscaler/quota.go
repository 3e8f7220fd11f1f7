package autoscaler

import "time"

const (
	// quotaStepInterval is how long the quota gets to notice that pause pods have gone before more follow.
	quotaStepInterval = 2 * time.Second
	// quotaStreakLimit is the gap between steps below which the last one was evidently too small.
	quotaStreakLimit = 3 * quotaStepInterval
	// quotaHold is how long after the last refusal the pool stays small.
	quotaHold = 20 * time.Second
)

// quotaBackoff shrinks the pool while a ResourceQuota refuses jobs' pods. A quota acts before the
// scheduler, so it never lets a job preempt anything.
type quotaBackoff struct {
	refused, stepped time.Time
	// pending is set while a refusal has not been answered.
	pending       bool
	ceiling, step int
}

func (s *quotaBackoff) refuse(now time.Time) { s.refused, s.pending = now, true }

func (s *quotaBackoff) active(now time.Time) bool {
	return !s.stepped.IsZero() && now.Sub(s.refused) < quotaHold
}

// due reports whether there is a refusal to answer. With nothing left to give there is no hurry.
func (s *quotaBackoff) due(now time.Time) bool {
	gap := quotaStepInterval
	if s.step == 0 {
		gap = restInterval
	}
	return s.pending && now.Sub(s.stepped) >= gap
}

// answer gives up some of the existing pods, twice as many each time while refusals keep coming.
func (s *quotaBackoff) answer(existing int, now time.Time) {
	step := 1
	if now.Sub(s.stepped) < quotaStreakLimit {
		step = max(2*s.step, 1)
	}
	s.step = min(step, existing)
	s.ceiling, s.stepped, s.pending = existing-s.step, now, false
}

func (s *quotaBackoff) limit(size int, now time.Time) int {
	if s.active(now) {
		return min(size, s.ceiling)
	}
	return size
}
