package lint

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/podspec"
	"github.com/gitlabrunner/gitlab-runner/internal/config"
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
		`give each runner its own node_selector, or see "Fleets that share nodes" in docs/pool-sizing.md`, strings.Join(others, ", "))}}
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
	return err == nil && !keptApart(&pod.Spec, &otherPod.Spec)
}

// keptApart cannot see the nodes. It takes a toleration that other lacks for the sign of a taint, and two different
// node affinities for disjoint ones.
func keptApart(pod, other *corev1.PodSpec) bool {
	for key, value := range pod.NodeSelector {
		otherValue, selected := other.NodeSelector[key]
		if selected && otherValue != value {
			return true
		}
	}
	lacked := func(t corev1.Toleration) bool {
		return !slices.ContainsFunc(other.Tolerations, func(o corev1.Toleration) bool { return o.MatchToleration(&t) })
	}
	otherNodes := requiredNodes(other)
	return slices.ContainsFunc(pod.Tolerations, lacked) || otherNodes != nil && !reflect.DeepEqual(requiredNodes(pod), otherNodes)
}

func requiredNodes(pod *corev1.PodSpec) *corev1.NodeSelector {
	if pod.Affinity == nil || pod.Affinity.NodeAffinity == nil {
		return nil
	}
	return pod.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution
}
