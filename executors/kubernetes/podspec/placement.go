package podspec

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/gitlabrunner/gitlab-runner/common"
)

func (b *builder) nodeSelector() map[string]string {
	selector := map[string]string{}
	maps.Copy(selector, b.k.NodeSelector)
	for _, variable := range b.placementOverwrites("node_selector", b.k.NodeSelectorOverwriteAllowed) {
		key, value := b.pair(variable)
		b.valid(variable, validation.IsValidLabelValue(value))
		selector[key] = value
	}
	if selector[corev1.LabelOSStable] == string(corev1.Windows) {
		b.refuse("the node selector asks for Windows, and this runner does not support Windows pods")
	}
	if len(selector) == 0 {
		return nil
	}
	return selector
}

func (b *builder) tolerations() []corev1.Toleration {
	effects := map[string]string{}
	maps.Copy(effects, b.k.NodeTolerations)
	for _, variable := range b.placementOverwrites("node_tolerations", b.k.NodeTolerationsOverwriteAllowed) {
		taint, effect, _ := strings.Cut(variable.Value, ":")
		effects[taint] = effect
	}
	return each(slices.Sorted(maps.Keys(effects)), func(taint string) corev1.Toleration {
		key, value, hasValue := strings.Cut(taint, "=")
		operator := corev1.TolerationOpExists
		if hasValue {
			operator = corev1.TolerationOpEqual
		}
		return corev1.Toleration{Key: key, Operator: operator, Value: value, Effect: corev1.TaintEffect(effects[taint])}
	})
}

func affinity(c common.KubernetesAffinity) *corev1.Affinity {
	if c == (common.KubernetesAffinity{}) {
		return nil
	}
	return &corev1.Affinity{
		NodeAffinity:    nodeAffinity(c.NodeAffinity),
		PodAffinity:     podAffinity(c.PodAffinity),
		PodAntiAffinity: (*corev1.PodAntiAffinity)(podAffinity(c.PodAntiAffinity)),
	}
}

func nodeAffinity(c *common.KubernetesNodeAffinity) *corev1.NodeAffinity {
	if c == nil {
		return nil
	}
	preferred := func(t common.PreferredSchedulingTerm) corev1.PreferredSchedulingTerm {
		return corev1.PreferredSchedulingTerm{Weight: t.Weight, Preference: nodeTerm(t.Preference)}
	}
	out := &corev1.NodeAffinity{
		PreferredDuringSchedulingIgnoredDuringExecution: each(c.PreferredDuringSchedulingIgnoredDuringExecution, preferred),
	}
	// The API server refuses a requirement with no terms, which is what an empty table would give.
	if required := c.RequiredDuringSchedulingIgnoredDuringExecution; required != nil && len(required.NodeSelectorTerms) > 0 {
		out.RequiredDuringSchedulingIgnoredDuringExecution = &corev1.NodeSelector{NodeSelectorTerms: each(required.NodeSelectorTerms, nodeTerm)}
	}
	return out
}

func nodeTerm(c common.NodeSelectorTerm) corev1.NodeSelectorTerm {
	requirement := func(r common.SelectorRequirement) corev1.NodeSelectorRequirement {
		return corev1.NodeSelectorRequirement{Key: r.Key, Operator: corev1.NodeSelectorOperator(r.Operator), Values: r.Values}
	}
	return corev1.NodeSelectorTerm{MatchExpressions: each(c.MatchExpressions, requirement), MatchFields: each(c.MatchFields, requirement)}
}

func podAffinity(c *common.KubernetesPodAffinity) *corev1.PodAffinity {
	if c == nil {
		return nil
	}
	preferred := func(t common.WeightedPodAffinityTerm) corev1.WeightedPodAffinityTerm {
		return corev1.WeightedPodAffinityTerm{Weight: t.Weight, PodAffinityTerm: podTerm(t.PodAffinityTerm)}
	}
	return &corev1.PodAffinity{
		RequiredDuringSchedulingIgnoredDuringExecution:  each(c.RequiredDuringSchedulingIgnoredDuringExecution, podTerm),
		PreferredDuringSchedulingIgnoredDuringExecution: each(c.PreferredDuringSchedulingIgnoredDuringExecution, preferred),
	}
}

func podTerm(c common.PodAffinityTerm) corev1.PodAffinityTerm {
	return corev1.PodAffinityTerm{
		TopologyKey: c.TopologyKey, Namespaces: c.Namespaces,
		LabelSelector: labelSelector(c.LabelSelector), NamespaceSelector: labelSelector(c.NamespaceSelector),
		MatchLabelKeys: c.MatchLabelKeys, MismatchLabelKeys: c.MismatchLabelKeys,
	}
}

func labelSelector(c *common.LabelSelector) *metav1.LabelSelector {
	if c == nil {
		return nil
	}
	requirement := func(r common.SelectorRequirement) metav1.LabelSelectorRequirement {
		return metav1.LabelSelectorRequirement{Key: r.Key, Operator: metav1.LabelSelectorOperator(r.Operator), Values: r.Values}
	}
	return &metav1.LabelSelector{MatchLabels: c.MatchLabels, MatchExpressions: each(c.MatchExpressions, requirement)}
}

// throughScheduler turns a nodeName, which only a patch can set, into an affinity for that node. A pod
// that names its node fails when the node is full; one that the scheduler places waits, or preempts.
func throughScheduler(pod *corev1.PodSpec) {
	if pod.NodeName == "" {
		return
	}
	onNode := corev1.NodeSelectorRequirement{Key: metav1.ObjectNameField, Operator: corev1.NodeSelectorOpIn, Values: []string{pod.NodeName}}
	pod.NodeName = ""

	required := allocated(&allocated(&allocated(&pod.Affinity).NodeAffinity).RequiredDuringSchedulingIgnoredDuringExecution)
	if len(required.NodeSelectorTerms) == 0 {
		required.NodeSelectorTerms = make([]corev1.NodeSelectorTerm, 1)
	}
	for i := range required.NodeSelectorTerms {
		term := &required.NodeSelectorTerms[i]
		term.MatchFields = append(term.MatchFields, onNode)
	}
}

// allocated returns what field points to, after giving it a zero value if it was nil.
func allocated[T any](field **T) *T {
	if *field == nil {
		*field = new(T)
	}
	return *field
}
