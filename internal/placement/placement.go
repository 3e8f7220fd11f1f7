// Package placement tells from a pod's selector, affinity and tolerations on which nodes it may run. It makes
// no API call.
package placement

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	schedulinghelpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"
)

// RequiredNodes returns a pod's required node affinity, or nil.
func RequiredNodes(pod *corev1.PodSpec) *corev1.NodeSelector {
	if pod.Affinity == nil || pod.Affinity.NodeAffinity == nil {
		return nil
	}
	return pod.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution
}

// MayRunOn reports whether the node's labels and taints let the pod in. It does not look at room.
func MayRunOn(pod *corev1.Pod, node *corev1.Node) bool {
	selected, err := nodeaffinity.GetRequiredNodeAffinity(pod).Match(node)
	_, tainted := schedulinghelpers.FindMatchingUntoleratedTaint(klog.Background(), node.Spec.Taints, pod.Spec.Tolerations,
		func(t *corev1.Taint) bool { return t.Effect != corev1.TaintEffectPreferNoSchedule }, true)
	return err == nil && selected && !tainted
}

// KeptApart reports whether other stays off the nodes of pod. It cannot see the nodes. It takes a toleration
// that other lacks for the sign of a taint, and two different node affinities for disjoint ones.
func KeptApart(pod, other *corev1.PodSpec) bool {
	for key, value := range pod.NodeSelector {
		otherValue, selected := other.NodeSelector[key]
		if selected && otherValue != value {
			return true
		}
	}
	otherNodes := RequiredNodes(other)
	return len(extraTolerations(pod, other)) > 0 || otherNodes != nil && !reflect.DeepEqual(RequiredNodes(pod), otherNodes)
}

// ExtraConstraints says, each in words that follow "the pod", what keeps pod off nodes that other may use.
func ExtraConstraints(pod, other *corev1.PodSpec) []string {
	var extra []string
	for _, key := range slices.Sorted(maps.Keys(pod.NodeSelector)) {
		if value, selected := other.NodeSelector[key]; !selected || value != pod.NodeSelector[key] {
			extra = append(extra, fmt.Sprintf("selects nodes with %s=%s", key, pod.NodeSelector[key]))
		}
	}
	if required := RequiredNodes(pod); required != nil && !reflect.DeepEqual(required, RequiredNodes(other)) {
		extra = append(extra, "requires another node affinity")
	}
	for _, toleration := range extraTolerations(other, pod) {
		extra = append(extra, fmt.Sprintf("does not tolerate the taint %q", toleration.Key))
	}
	return extra
}

// extraTolerations lists those that pod has and other lacks. It leaves out the ones for a node's conditions,
// which admission adds, and which set no fleet apart.
func extraTolerations(pod, other *corev1.PodSpec) []corev1.Toleration {
	return slices.DeleteFunc(slices.Clone(pod.Tolerations), func(t corev1.Toleration) bool {
		return strings.HasPrefix(t.Key, "node.kubernetes.io/") ||
			slices.ContainsFunc(other.Tolerations, func(o corev1.Toleration) bool { return o.MatchToleration(&t) })
	})
}
