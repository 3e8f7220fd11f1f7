package placement

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

// architectureLabels are the node labels that hold a node's architecture. Kubelets still set the older one.
var architectureLabels = []string{corev1.LabelArchStable, "beta.kubernetes.io/arch"}

// Architectures lists the architectures that a pod's node selector and required node affinity allow, or
// nothing if those do not speak of architecture. One other than amd64 and arm64 counts only where it is
// named, so that "not amd64" means arm64.
func Architectures(pod *corev1.PodSpec) []string {
	terms := termsOf(pod)
	for i := range terms {
		terms[i] = terms[i].about(corev1.LabelArchStable)
	}
	requirements := slices.Concat(terms...)
	if len(requirements) == 0 {
		return nil
	}
	candidates := sets.New("amd64", "arm64")
	for _, r := range requirements {
		candidates.Insert(r.Values...)
	}
	return slices.DeleteFunc(sets.List(candidates), func(arch string) bool {
		return !slices.ContainsFunc(terms, func(t term) bool { return t.allows(arch) })
	})
}
