package podspec

import (
	"maps"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/gitlabrunner/gitlab-runner/internal/jobpod"
)

// companion is the metadata of an object that belongs to the pod.
func (b *builder) companion(name string) metav1.ObjectMeta {
	pod := b.plan.Pod
	return metav1.ObjectMeta{Name: name, Namespace: pod.Namespace, Labels: maps.Clone(pod.Labels)}
}

// selector picks the pod alone. Eviction fails outright for a pod that two budgets select.
func (b *builder) selector() map[string]string {
	return map[string]string{LabelPodName: b.plan.Pod.Labels[LabelPodName]}
}

func (b *builder) budget() *policyv1.PodDisruptionBudget {
	if !b.k.PodDisruptionBudget {
		return nil
	}
	return &policyv1.PodDisruptionBudget{
		TypeMeta:   metav1.TypeMeta{APIVersion: "policy/v1", Kind: "PodDisruptionBudget"},
		ObjectMeta: b.companion(b.name() + "-pdb"),
		Spec: policyv1.PodDisruptionBudgetSpec{
			MinAvailable: new(intstr.FromInt32(1)),
			Selector:     &metav1.LabelSelector{MatchLabels: b.selector()},
		},
	}
}

func (b *builder) secretName() string { return jobpod.CredentialsName(b.name()) }

// secret holds both the registry logins and the hidden variables, which saves the job an API call.
func (b *builder) secret() *corev1.Secret {
	if len(b.secretData) == 0 {
		return nil
	}
	size := 0
	for _, value := range b.secretData {
		size += len(value)
	}
	if size > corev1.MaxSecretSize {
		b.refuse("the job's registry logins and its services' secret variables pass the %d KiB that a Secret holds", corev1.MaxSecretSize>>10)
	}
	kind := corev1.SecretTypeOpaque
	if b.secretData[corev1.DockerConfigKey] != nil {
		kind = corev1.SecretTypeDockercfg
	}
	return &corev1.Secret{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"},
		ObjectMeta: b.companion(b.secretName()),
		Type:       kind,
		Data:       b.secretData,
	}
}
