package autoscaler

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/internal/period"
)

const (
	// noPolicy is what indexAt returns for a time that no period covers.
	noPolicy = -1
	// noPolicyIdleTime is the cooldown at such a time.
	noPolicyIdleTime = 5 * time.Minute
	// roundingSlack keeps 1.1 × 10, which is 11.000000000000002 in binary, from rounding up to 12.
	roundingSlack = 1e-9
)

// schedule is a runner's policies, ready to evaluate. The zero schedule wants no pods.
type schedule struct {
	policies []common.AutoscalerPolicyConfig
	periods  []period.Set
	limit    int
	// digest is equal for schedules with the same policies and limit.
	digest string
}

func newSchedule(config *common.KubernetesAutoscalerConfig) (schedule, error) {
	if !config.Enabled() {
		return schedule{}, nil
	}
	s := schedule{policies: config.Policy, limit: config.MaxPausePods, digest: digest(config.Policy, config.MaxPausePods)}
	for i, policy := range config.Policy {
		set, err := period.Parse(policy.Periods, policy.Timezone)
		if err != nil {
			return schedule{}, fmt.Errorf("kubernetes.autoscaler.policy[%d]: %w", i, err)
		}
		s.periods = append(s.periods, set)
	}
	return s, nil
}

// indexAt returns the last policy that covers now.
func (s schedule) indexAt(now time.Time) int {
	for i, set := range slices.Backward(s.periods) {
		if set.Contains(now) {
			return i
		}
	}
	return noPolicy
}

func (s schedule) policyAt(now time.Time) common.AutoscalerPolicyConfig {
	if i := s.indexAt(now); i != noPolicy {
		return s.policies[i]
	}
	return common.AutoscalerPolicyConfig{IdleTime: noPolicyIdleTime}
}

// desiredSize returns how many pause pods the policy in force asks for, before the cooldown.
func (s schedule) desiredSize(jobs int, now time.Time) int {
	policy := s.policyAt(now)
	scaled := 0
	if policy.ScaleFactor > 0 && jobs > 0 {
		scaled = int(min(math.Ceil(policy.ScaleFactor*float64(jobs)-roundingSlack), math.MaxInt32))
	}
	return capped(max(policy.IdleCount, capped(scaled, policy.ScaleFactorLimit)), s.limit)
}

// capped keeps n within limit, unless that is 0, and within what a Deployment can count.
func capped(n, limit int) int {
	if limit > 0 {
		n = min(n, limit)
	}
	return min(n, math.MaxInt32)
}

// cooldown is the size that the pool keeps, and until when, should demand fall.
type cooldown struct {
	Size  int       `json:"size"`
	Until time.Time `json:"until"`
	// Schedule is the digest of the schedule that set Size. A changed schedule ends the cooldown.
	Schedule string `json:"schedule"`
}

// next grows the pool at once, and shrinks it once demand has stayed lower for idle_time.
func (s schedule) next(c cooldown, jobs int, now time.Time) cooldown {
	desired := s.desiredSize(jobs, now)
	if desired < c.Size && now.Before(c.Until) && c.Schedule == s.digest {
		return c
	}
	return cooldown{Size: desired, Until: now.Add(s.policyAt(now).IdleTime), Schedule: s.digest}
}
