package autoscaler

import (
	"time"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/internal/poolrecord"
	"github.com/gitlabrunner/gitlab-runner/internal/sizing"
)

// schedule ties a runner's sizing rules to the config that they came from, so that a reload or a successor
// can tell whether a cooldown still holds. The zero schedule wants no pods.
type schedule struct {
	policies []common.AutoscalerPolicyConfig
	rules    sizing.Schedule
	// digest is equal for schedules with the same policies and limit.
	digest string
}

func newSchedule(config *common.KubernetesAutoscalerConfig) (schedule, error) {
	if !config.Enabled() {
		return schedule{}, nil
	}
	rules, err := sizing.NewSchedule(config.Policy, config.MaxPausePods)
	if err != nil {
		return schedule{}, err
	}
	return schedule{policies: config.Policy, rules: rules, digest: poolrecord.Digest(config.Policy, config.MaxPausePods)}, nil
}

// desiredSize returns how many pause pods the policy in force asks for, before the cooldown.
func (s schedule) desiredSize(jobs int, now time.Time) int {
	return s.rules.RuleAt(now).DesiredSize(jobs)
}

// next advances the cooldown, or starts a new one if another schedule set it.
func (s schedule) next(c poolrecord.Cooldown, jobs int, now time.Time) poolrecord.Cooldown {
	var held sizing.Cooldown
	if c.Schedule == s.digest {
		held = sizing.Cooldown{Size: c.Size, Until: c.Until}
	}
	held = s.rules.RuleAt(now).Next(held, jobs, now)
	return poolrecord.Cooldown{Size: held.Size, Until: held.Until, Schedule: s.digest}
}
