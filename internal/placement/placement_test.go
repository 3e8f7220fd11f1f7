package placement

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

func podOf(t *testing.T, text string) *corev1.PodSpec {
	t.Helper()
	var pod corev1.PodSpec
	require.NoError(t, yaml.UnmarshalStrict([]byte(text), &pod))
	return &pod
}

func requiring(terms string) string {
	return "affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [" + terms + "]}}}\n"
}

const (
	selectAMD = "nodeSelector: {kubernetes.io/arch: amd64}\n"
	onARM     = "{key: kubernetes.io/arch, operator: In, values: [arm64]}"
	onFleet   = "{key: fleet, operator: In, values: [ci]}"
)

func TestContradiction(t *testing.T) {
	for name, tc := range map[string]struct{ pod, want string }{
		"no constraint":                {},
		"different labels":             {pod: selectAMD + requiring("{matchExpressions: ["+onFleet+"]}")},
		"one term of two can be met":   {pod: selectAMD + requiring("{matchExpressions: ["+onARM+"]}, {matchExpressions: ["+onFleet+"]}")},
		"a number":                     {pod: "nodeSelector: {cores: '8'}\n" + requiring("{matchExpressions: [{key: cores, operator: Gt, values: ['4']}]}")},
		"a selector against a term":    {selectAMD + requiring("{matchExpressions: ["+onARM+"]}"), "kubernetes.io/arch"},
		"the older label":              {"nodeSelector: {beta.kubernetes.io/arch: amd64}\n" + requiring("{matchExpressions: ["+onARM+"]}"), "beta.kubernetes.io/arch"},
		"within a term":                {requiring("{matchExpressions: [" + onFleet + ", {key: fleet, operator: NotIn, values: [ci]}]}"), "fleet"},
		"a label that must not be set": {"nodeSelector: {fleet: ci}\n" + requiring("{matchExpressions: [{key: fleet, operator: DoesNotExist}]}"), "fleet"},
	} {
		t.Run(name, func(t *testing.T) {
			label, found := Contradiction(podOf(t, tc.pod))
			assert.Equal(t, tc.want, label)
			assert.Equal(t, tc.want != "", found)
		})
	}
}

func TestExtraConstraints(t *testing.T) {
	const tolerant = "tolerations: [{key: arm, operator: Exists}]\n"
	fleet := requiring("{matchExpressions: [" + onFleet + "]}")
	for name, tc := range map[string]struct {
		pod, other string
		want       []string
	}{
		"the same":               {pod: selectAMD + fleet + tolerant, other: selectAMD + fleet + tolerant},
		"the other has more":     {pod: tolerant, other: selectAMD + fleet},
		"a node's condition":     {other: "tolerations: [{key: node.kubernetes.io/not-ready, operator: Exists}]"},
		"a selector":             {selectAMD + fleet, fleet, []string{"selects nodes with kubernetes.io/arch=amd64"}},
		"an affinity":            {fleet, "", []string{"requires another node affinity"}},
		"a toleration is lacked": {"", tolerant, []string{`does not tolerate the taint "arm"`}},
	} {
		t.Run(name, func(t *testing.T) {
			assert.Equal(t, tc.want, ExtraConstraints(podOf(t, tc.pod), podOf(t, tc.other)))
		})
	}
}
