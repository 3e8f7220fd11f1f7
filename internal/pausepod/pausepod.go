// Package pausepod holds what the pool and doctor must agree on about the priority and the metadata of
// pause pods. It makes no API call.
package pausepod

import (
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/podspec"
)

// DefaultPriority is below that of a pod with no class, and above -10, where cluster-autoscaler stops adding nodes.
const DefaultPriority = -1

// DefaultPriorityClass returns the class that the runner creates for a pool whose config names none.
func DefaultPriorityClass(pool *appsv1.Deployment) *schedulingv1.PriorityClass {
	return &schedulingv1.PriorityClass{
		ObjectMeta:  metav1.ObjectMeta{Name: common.DefaultPausePodPriorityClassName, Labels: ConfiguredLabels(pool)},
		Value:       DefaultPriority,
		Description: "Pods that hold room for GitLab CI jobs and yield it to any other pod.",
	}
}

// ConfiguredLabels returns the pause_pod_labels that pool was built with.
func ConfiguredLabels(pool *appsv1.Deployment) map[string]string {
	configured := maps.Clone(pool.Spec.Template.Labels)
	maps.DeleteFunc(configured, func(key, _ string) bool { return podspec.IsReserved(key) })
	return configured
}

// MetadataHint names the likely cause of a difference between two admitted pods: metadata that a webhook acts on.
func MetadataHint(job, pause *corev1.Pod) string {
	keys := append(differingKeys(job.Annotations, pause.Annotations), differingKeys(job.Labels, pause.Labels)...)
	hint := "If a webhook places pods by their metadata, " +
		"give pause pods the same in pause_pod_annotations or pause_pod_labels"
	if len(keys) > 0 {
		hint += " (they differ in " + strings.Join(keys, ", ") + ")"
	}
	return hint
}

func differingKeys(a, b map[string]string) []string {
	return slices.DeleteFunc(sets.List(sets.KeySet(a).Union(sets.KeySet(b))), func(key string) bool {
		return a[key] == b[key] || key == "pod" || podspec.IsReserved(key)
	})
}
