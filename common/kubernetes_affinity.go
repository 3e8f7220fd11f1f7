package common

// KubernetesAffinity mirrors a pod's affinity, with the keys in snake case.
type KubernetesAffinity struct {
	NodeAffinity    *KubernetesNodeAffinity `toml:"node_affinity"`
	PodAffinity     *KubernetesPodAffinity  `toml:"pod_affinity"`
	PodAntiAffinity *KubernetesPodAffinity  `toml:"pod_anti_affinity"`
}

// KubernetesNodeAffinity says on which nodes a pod must, or would rather, run.
type KubernetesNodeAffinity struct {
	RequiredDuringSchedulingIgnoredDuringExecution  *NodeSelector             `toml:"required_during_scheduling_ignored_during_execution"`
	PreferredDuringSchedulingIgnoredDuringExecution []PreferredSchedulingTerm `toml:"preferred_during_scheduling_ignored_during_execution"`
}

// KubernetesPodAffinity says beside, or away from, which pods a pod runs.
type KubernetesPodAffinity struct {
	RequiredDuringSchedulingIgnoredDuringExecution  []PodAffinityTerm         `toml:"required_during_scheduling_ignored_during_execution"`
	PreferredDuringSchedulingIgnoredDuringExecution []WeightedPodAffinityTerm `toml:"preferred_during_scheduling_ignored_during_execution"`
}

// NodeSelector matches the nodes that pass any of its terms.
type NodeSelector struct {
	NodeSelectorTerms []NodeSelectorTerm `toml:"node_selector_terms"`
}

// NodeSelectorTerm matches the nodes that pass all of its requirements.
type NodeSelectorTerm struct {
	MatchExpressions []SelectorRequirement `toml:"match_expressions"`
	MatchFields      []SelectorRequirement `toml:"match_fields"`
}

// PreferredSchedulingTerm is a wish about nodes.
type PreferredSchedulingTerm struct {
	Weight     int32            `toml:"weight" help:"Weight of this wish, from 1 to 100."`
	Preference NodeSelectorTerm `toml:"preference"`
}

// WeightedPodAffinityTerm is a wish about other pods.
type WeightedPodAffinityTerm struct {
	Weight          int32           `toml:"weight" help:"Weight of this wish, from 1 to 100."`
	PodAffinityTerm PodAffinityTerm `toml:"pod_affinity_term"`
}

// PodAffinityTerm picks other pods, and says what counts as being beside them.
type PodAffinityTerm struct {
	TopologyKey       string         `toml:"topology_key" help:"Node label whose value makes two nodes the same place."`
	Namespaces        []string       `toml:"namespaces" help:"Namespaces of the other pods."`
	MatchLabelKeys    []string       `toml:"match_label_keys" help:"Labels in which the other pods equal this one."`
	MismatchLabelKeys []string       `toml:"mismatch_label_keys" help:"Labels in which the other pods differ from this one."`
	LabelSelector     *LabelSelector `toml:"label_selector"`
	NamespaceSelector *LabelSelector `toml:"namespace_selector"`
}

// LabelSelector matches objects by their labels.
type LabelSelector struct {
	MatchLabels      map[string]string     `toml:"match_labels" help:"Labels that must have these values."`
	MatchExpressions []SelectorRequirement `toml:"match_expressions"`
}

// SelectorRequirement is one condition on a label or a field.
type SelectorRequirement struct {
	Key      string   `toml:"key" help:"Label or field that is tested."`
	Operator string   `toml:"operator" oneof:"In NotIn Exists DoesNotExist Gt Lt" help:"How it is tested."`
	Values   []string `toml:"values" help:"Values that it is compared with."`
}
