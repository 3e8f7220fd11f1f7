package lint

import (
	"fmt"
	"strings"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/podspec"
	"github.com/gitlabrunner/gitlab-runner/internal/config"
	"github.com/gitlabrunner/gitlab-runner/internal/placement"
)

// sharedNodeTraps warns if the jobs of other runners can preempt this runner's pause pods.
func sharedNodeTraps(runner *common.RunnerConfig, all []*common.RunnerConfig) []trap {
	if !runner.Kubernetes.Autoscaler.Enabled() {
		return nil
	}
	var others []string
	for i, other := range all {
		_, skipped := config.WhySkipped(other)
		if other != runner && skipped == "" && sharesNodes(runner, other) && !poolsAreRanked(runner, other) {
			others = append(others, fmt.Sprintf("runners[%d]", i))
		}
	}
	if len(others) == 0 {
		return nil
	}
	return []trap{{"kubernetes.autoscaler", fmt.Sprintf("the jobs of %s can run on this pool's nodes, and preempt its pause pods; "+
		`give each runner its own node_selector, or see docs/guides/size-the-pool.md#fleets-that-share-nodes`, strings.Join(others, ", "))}}
}

// poolsAreRanked reports whether the two have pools of different priority classes, which shows that their author
// has chosen whose pause pods go first.
func poolsAreRanked(a, b *common.RunnerConfig) bool {
	first, second := a.Kubernetes.Autoscaler, b.Kubernetes.Autoscaler
	return second.Enabled() && first.GetPausePodPriorityClassName() != second.GetPausePodPriorityClassName()
}

// sharesNodes reports whether nothing in the config keeps the jobs of other off the nodes of runner.
func sharesNodes(runner, other *common.RunnerConfig) bool {
	if runner.Kubernetes.Host != other.Kubernetes.Host || runner.Kubernetes.Context != other.Kubernetes.Context {
		return false
	}
	pod, err := podspec.Typical(runner)
	if err != nil {
		return false
	}
	otherPod, err := podspec.Typical(other)
	return err == nil && !placement.KeptApart(&pod.Spec, &otherPod.Spec)
}
