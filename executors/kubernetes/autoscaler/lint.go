package autoscaler

import (
	"fmt"
	"slices"
	"time"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/podspec"
	"github.com/gitlabrunner/gitlab-runner/internal/sizing"
)

const noRequestsWarning = "kubernetes.autoscaler: pause pods request nothing, so they hold no room; " +
	"set cpu_request and memory_request"

// Lint returns warnings about a runner's pool, each as "key: message". It needs no cluster, and
// leaves faults that stop the config from loading to the loader. It is too slow for a running manager.
func Lint(runner *common.RunnerConfig) []string {
	schedule, err := newSchedule(runner.Kubernetes.Autoscaler)
	if err != nil || len(schedule.policies) == 0 {
		return nil
	}
	warnings := schedule.unusedPolicyWarnings()
	if requestsNothing(runner) {
		warnings = append(warnings, noRequestsWarning)
	}
	return warnings
}

func requestsNothing(runner *common.RunnerConfig) bool {
	job, err := podspec.Typical(runner)
	return err == nil && len(podspec.Requests(&job.Spec)) == 0
}

// unusedPolicyWarnings warns of each policy that is never in force. It tries every minute of a leap year,
// which has every date and both changes of daylight saving time.
func (s schedule) unusedPolicyWarnings() []string {
	start := time.Date(2028, time.January, 1, 0, 0, 0, 0, time.UTC)
	end := start.AddDate(1, 0, 0)
	var warnings []string
	for i := range s.policies {
		winner := sizing.NoPolicy
		for t := start; t.Before(end) && winner != i; t = t.Add(time.Minute) {
			if s.rules.Covers(i, t) {
				winner = s.rules.IndexAt(t)
			}
		}
		key := fmt.Sprintf("kubernetes.autoscaler.policy[%d]", i)
		if winner == sizing.NoPolicy {
			warnings = append(warnings, key+": never applies, because its periods name no date that exists")
		} else if winner != i {
			warnings = append(warnings, fmt.Sprintf("%s: never applies, because the last matching policy wins "+
				"and policy[%d] hides it; put the general policy first", key, winner))
		}
	}
	return warnings
}

// Describe says in a few words which pool a runner has.
func Describe(runner *common.RunnerConfig) string {
	config := runner.Kubernetes.Autoscaler
	if !config.Enabled() {
		return "none"
	}
	var counts []int
	scales := false
	for _, policy := range config.Policy {
		counts = append(counts, sizing.Capped(policy.IdleCount, config.MaxPausePods))
		scales = scales || policy.ScaleFactor > 0
	}
	text := fmt.Sprintf("%d pause pods", slices.Max(counts))
	if slices.Max(counts) == 1 {
		text = "1 pause pod"
	}
	if len(counts) > 1 || len(config.Policy[0].Periods) > 0 {
		text = "up to " + text + " by schedule"
	}
	if scales {
		text += ", more as jobs run"
	}
	return text
}
