// Package sizing decides how many pause pods a pool has. The live pool, the forecast and the replay of past
// jobs all use it, so that they cannot disagree.
package sizing

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/internal/period"
)

const (
	// NoPolicy is what IndexAt returns for a time that no period covers.
	NoPolicy = -1
	// NoPolicyIdleTime is the cooldown at such a time.
	NoPolicyIdleTime = 5 * time.Minute
	// roundingSlack keeps 1.1 × 10, which is 11.000000000000002 in binary, from rounding up to 12.
	roundingSlack = 1e-9
)

// Schedule is a runner's policies, ready to evaluate. The zero Schedule wants no pods.
type Schedule struct {
	policies []common.AutoscalerPolicyConfig
	periods  []period.Set
	limit    int
}

// NewSchedule parses the policies' periods. limit is max_pause_pods.
func NewSchedule(policies []common.AutoscalerPolicyConfig, limit int) (Schedule, error) {
	s := Schedule{policies: policies, limit: limit}
	for i, policy := range policies {
		set, err := period.Parse(policy.Periods, policy.Timezone)
		if err != nil {
			return Schedule{}, fmt.Errorf("kubernetes.autoscaler.policy[%d]: %w", i, err)
		}
		s.periods = append(s.periods, set)
	}
	return s, nil
}

// Covers reports whether the periods of policy i include now, even if a later policy wins.
func (s Schedule) Covers(i int, now time.Time) bool { return s.periods[i].Contains(now) }

// IndexAt returns the last policy that covers now.
func (s Schedule) IndexAt(now time.Time) int {
	for i, set := range slices.Backward(s.periods) {
		if set.Contains(now) {
			return i
		}
	}
	return NoPolicy
}

// NextChange returns when another policy comes into force after now. found is false if none does before end.
func (s Schedule) NextChange(now, end time.Time) (at time.Time, found bool) {
	if len(s.policies) == 0 || len(s.policies[len(s.policies)-1].Periods) == 0 {
		return time.Time{}, false
	}
	current := s.IndexAt(now)
	for at = now.Truncate(time.Minute).Add(time.Minute); at.Before(end); at = at.Add(time.Minute) {
		if s.IndexAt(at) != current {
			return at, true
		}
	}
	return time.Time{}, false
}

// RuleAt returns the rule that is in force at now.
func (s Schedule) RuleAt(now time.Time) Rule {
	if i := s.IndexAt(now); i != NoPolicy {
		return Rule{Policy: &s.policies[i], limit: s.limit}
	}
	return Rule{Policy: &common.AutoscalerPolicyConfig{IdleTime: NoPolicyIdleTime}}
}

// Rule is one policy under max_pause_pods.
type Rule struct {
	Policy *common.AutoscalerPolicyConfig
	limit  int
}

// DesiredSize returns how many pause pods the rule asks for, before the cooldown.
func (r Rule) DesiredSize(jobs int) int {
	scaled := 0
	if r.Policy.ScaleFactor > 0 && jobs > 0 {
		scaled = int(min(math.Ceil(r.Policy.ScaleFactor*float64(jobs)-roundingSlack), math.MaxInt32))
	}
	return Capped(max(r.Policy.IdleCount, Capped(scaled, r.Policy.ScaleFactorLimit)), r.limit)
}

// Cooldown is the size that the pool keeps, and until when, should demand fall.
type Cooldown struct {
	Size  int
	Until time.Time
}

// Next grows the pool at once, and shrinks it once demand has stayed lower for idle_time. Call it just before
// the number of jobs changes, so that idle_time counts from that moment, and just after, so that no peak is missed.
func (r Rule) Next(c Cooldown, jobs int, now time.Time) Cooldown {
	desired := r.DesiredSize(jobs)
	if desired < c.Size && now.Before(c.Until) {
		return c
	}
	return Cooldown{Size: desired, Until: now.Add(r.Policy.IdleTime)}
}

// Capped keeps n within limit, unless that is 0, and within what a Deployment can count.
func Capped(n, limit int) int {
	if limit > 0 {
		n = min(n, limit)
	}
	return min(n, math.MaxInt32)
}
