package pod

import (
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
)

func TestMayTolerateDisruption(t *testing.T) {
	for name, tc := range map[string]struct {
		tolerations []corev1.Toleration
		want        bool
	}{
		"no toleration":      {},
		"the default ones":   {tolerations: []corev1.Toleration{{Key: corev1.TaintNodeNotReady}, {Key: corev1.TaintNodeUnreachable}}},
		"Karpenter's taint":  {tolerations: []corev1.Toleration{{Key: "ci"}, {Key: "karpenter.sh/disrupted"}}, want: true},
		"every taint at all": {tolerations: []corev1.Toleration{{Operator: corev1.TolerationOpExists}}, want: true},
	} {
		t.Run(name, func(t *testing.T) {
			assert.Equal(t, tc.want, mayTolerateDisruption(&corev1.Pod{Spec: corev1.PodSpec{Tolerations: tc.tolerations}}))
		})
	}
}
