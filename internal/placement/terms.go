package placement

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// A term is requirements on labels that a node must all meet.
type term []corev1.NodeSelectorRequirement

// termsOf joins the selector to each term of the required affinity. A node must meet one of the results.
func termsOf(pod *corev1.PodSpec) []term {
	var selected term
	for _, key := range slices.Sorted(maps.Keys(pod.NodeSelector)) {
		selected = append(selected, corev1.NodeSelectorRequirement{Key: key, Operator: corev1.NodeSelectorOpIn, Values: []string{pod.NodeSelector[key]}})
	}
	required := RequiredNodes(pod)
	if required == nil {
		return []term{selected}
	}
	var terms []term
	for _, t := range required.NodeSelectorTerms {
		// An empty term matches no node.
		if len(t.MatchExpressions)+len(t.MatchFields) > 0 {
			terms = append(terms, slices.Concat(selected, t.MatchExpressions))
		}
	}
	return terms
}

// about returns the requirements on a label, under each of its names.
func (t term) about(key string) term {
	keys := []string{key}
	if slices.Contains(architectureLabels, key) {
		keys = architectureLabels
	}
	return slices.DeleteFunc(slices.Clone(t), func(r corev1.NodeSelectorRequirement) bool { return !slices.Contains(keys, r.Key) })
}

// allows reports whether a label with this value meets requirements that are all about that label. Gt and Lt count as met.
func (t term) allows(value string) bool {
	return !slices.ContainsFunc(t, func(r corev1.NodeSelectorRequirement) bool {
		named := slices.Contains(r.Values, value)
		return r.Operator == corev1.NodeSelectorOpIn && !named || r.Operator == corev1.NodeSelectorOpNotIn && named ||
			r.Operator == corev1.NodeSelectorOpDoesNotExist
	})
}

// contradiction returns a label that must have one of some values, and may have none of them.
func (t term) contradiction() (label string, found bool) {
	for _, r := range t {
		if r.Operator == corev1.NodeSelectorOpIn && !slices.ContainsFunc(r.Values, t.about(r.Key).allows) {
			return r.Key, true
		}
	}
	return "", false
}

// Contradiction reports whether the pod's selector and required affinity rule out every node that there could
// be, and names a label on which they do.
func Contradiction(pod *corev1.PodSpec) (label string, found bool) {
	for _, t := range termsOf(pod) {
		label, found = t.contradiction()
		if !found {
			return "", false
		}
	}
	return label, found
}
