package podspec

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

// architectureLabels are the node labels that hold a node's architecture. Kubelets still set the older one.
var architectureLabels = []string{corev1.LabelArchStable, "beta.kubernetes.io/arch"}

// architectures lists the architectures that a pod's node selector and required node affinity allow, or
// nothing if those do not speak of architecture. One other than amd64 and arm64 counts only where it is
// named, so that "not amd64" means arm64.
func architectures(pod *corev1.PodSpec) []string {
	terms := architectureTerms(pod)
	requirements := slices.Concat(terms...)
	if len(requirements) == 0 {
		return nil
	}
	candidates := sets.New("amd64", "arm64")
	for _, r := range requirements {
		candidates.Insert(r.Values...)
	}
	return slices.DeleteFunc(sets.List(candidates), func(arch string) bool {
		return !slices.ContainsFunc(terms, func(term []corev1.NodeSelectorRequirement) bool { return allows(term, arch) })
	})
}

// architectureTerms returns what each term of the affinity, together with the selector, asks of a node's
// architecture. A node must meet all the requirements of one term.
func architectureTerms(pod *corev1.PodSpec) [][]corev1.NodeSelectorRequirement {
	var selected []corev1.NodeSelectorRequirement
	for _, label := range architectureLabels {
		if arch := pod.NodeSelector[label]; arch != "" {
			selected = append(selected, corev1.NodeSelectorRequirement{Key: label, Operator: corev1.NodeSelectorOpIn, Values: []string{arch}})
		}
	}
	if pod.Affinity == nil || pod.Affinity.NodeAffinity == nil || pod.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution == nil {
		return [][]corev1.NodeSelectorRequirement{selected}
	}
	var terms [][]corev1.NodeSelectorRequirement
	for _, term := range pod.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms {
		if len(term.MatchExpressions)+len(term.MatchFields) == 0 {
			continue // An empty term matches no node.
		}
		terms = append(terms, slices.DeleteFunc(slices.Concat(selected, term.MatchExpressions), func(r corev1.NodeSelectorRequirement) bool {
			return !slices.Contains(architectureLabels, r.Key)
		}))
	}
	return terms
}

func allows(term []corev1.NodeSelectorRequirement, arch string) bool {
	for _, r := range term {
		named := slices.Contains(r.Values, arch)
		met := r.Operator == corev1.NodeSelectorOpIn && named || r.Operator == corev1.NodeSelectorOpNotIn && !named ||
			r.Operator == corev1.NodeSelectorOpExists
		if !met {
			return false
		}
	}
	return true
}
