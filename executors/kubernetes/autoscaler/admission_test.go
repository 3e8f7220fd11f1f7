package autoscaler

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
)

func requireNodes(key, value string) *corev1.NodeSelector {
	return &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
		MatchExpressions: []corev1.NodeSelectorRequirement{{Key: key, Operator: corev1.NodeSelectorOpIn, Values: []string{value}}},
	}}}
}

func TestFindings(t *testing.T) {
	arm := map[string]string{"arch": "arm64"}
	tolerant := []corev1.Toleration{{Key: "arm", Operator: corev1.TolerationOpExists}}
	tests := map[string]struct {
		admit func(job, pause *corev1.Pod)
		kind  Kind
		text  string
	}{
		"pods that are bound alike":      {admit: func(job, pause *corev1.Pod) { job.Spec.NodeSelector, pause.Spec.NodeSelector = arm, arm }},
		"a pause pod with fewer choices": {admit: func(job, pause *corev1.Pod) { job.Spec.Tolerations, pause.Spec.NodeSelector = tolerant, arm }},
		"a webhook moves the job": {
			admit: func(job, _ *corev1.Pod) {
				job.Spec.NodeSelector = arm
				job.Annotations = map[string]string{"arm/include": "true", "job.runner.gitlab.com/id": "1"}
			},
			kind: KindMisplaced, text: "nodes with arch=arm64. If a webhook places pods by their metadata, " +
				"give pause pods the same in pause_pod_annotations or pause_pod_labels (they differ in arm/include)",
		},
		"a webhook moves the pause pod": {
			admit: func(_, pause *corev1.Pod) { pause.Spec.Tolerations = tolerant },
			kind:  KindMisplaced, text: `only pause pods tolerate the taint "arm"`,
		},
		"a webhook adds an affinity": {
			admit: func(job, _ *corev1.Pod) {
				nodes := &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: requireNodes("arch", "arm64")}
				job.Spec.Affinity = &corev1.Affinity{NodeAffinity: nodes}
			},
			kind: KindMisplaced, text: "another node affinity",
		},
		"a sidecar enlarges the job": {
			admit: func(job, _ *corev1.Pod) {
				job.Spec.Containers = []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: quantities("cpu", "100m")}}}
			},
			kind: KindTooSmall, text: "requests 100m of cpu and a pause pod 0",
		},
		"equal priorities": {
			admit: func(_, pause *corev1.Pod) { pause.Spec.Priority = new(int32(0)) },
			kind:  KindNoPreemption, text: "their priority, 0, is not above the pool's, 0",
		},
		"a class that never preempts": {
			admit: func(job, _ *corev1.Pod) { job.Spec.PreemptionPolicy = new(corev1.PreemptNever) },
			kind:  KindNoPreemption, text: "preemptionPolicy Never",
		},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			a := &Admission{Job: &corev1.Pod{}, Pause: &corev1.Pod{Spec: corev1.PodSpec{Priority: new(int32(-1))}}}
			tt.admit(a.Job, a.Pause)
			findings := a.Findings()
			if tt.kind == "" {
				assert.Empty(t, findings)
				return
			}
			require.Len(t, findings, 1)
			assert.Equal(t, tt.kind, findings[0].Kind)
			assert.Contains(t, findings[0].Message, tt.text)
		})
	}
}

func TestWhyPending(t *testing.T) {
	pods := []corev1.Pod{
		{Status: corev1.PodStatus{Conditions: []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Message: "no room"}}}},
		{Status: corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{
			{State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "ContainerCreating"}}},
			{State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "ErrImagePull", Message: "not found"}}},
		}}},
	}
	assert.Equal(t, []Finding{
		{kindUnschedulable, "Pause pods are waiting for a node: no room"},
		{kindNotStarting, "Pause pods do not start: ErrImagePull: not found"},
	}, whyPending(pods))
}
