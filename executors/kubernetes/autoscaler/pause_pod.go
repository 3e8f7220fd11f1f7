package autoscaler

import (
	"maps"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/podspec"
)

// pausePodSpec copies the placement and the requests of job. The result aliases the maps and slices of job.
func pausePodSpec(config *common.KubernetesAutoscalerConfig, job *corev1.PodSpec, selector map[string]string) corev1.PodSpec {
	spec := corev1.PodSpec{
		Containers: []corev1.Container{{
			Name:      "pause",
			Image:     config.GetPausePodImage(),
			Resources: pauseResources(podspec.Requests(job)),
			SecurityContext: &corev1.SecurityContext{
				AllowPrivilegeEscalation: new(false),
				ReadOnlyRootFilesystem:   new(true),
				Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
			},
		}},
		SecurityContext:               pauseSecurityContext(job.SecurityContext),
		PriorityClassName:             config.GetPausePodPriorityClassName(),
		TerminationGracePeriodSeconds: new(int64(0)),
		ServiceAccountName:            job.ServiceAccountName,
		AutomountServiceAccountToken:  new(false),

		NodeSelector:              job.NodeSelector,
		Tolerations:               job.Tolerations,
		TopologySpreadConstraints: job.TopologySpreadConstraints,
		SchedulerName:             job.SchedulerName,
		RuntimeClassName:          job.RuntimeClassName,
	}
	spreadAmong(selector, spec.TopologySpreadConstraints)
	// Pod affinity is left out because it would keep pause pods pending while no job runs. Anti-affinity
	// is left out because it works both ways, and would keep jobs off the pool's nodes.
	if job.Affinity != nil && job.Affinity.NodeAffinity != nil {
		spec.Affinity = &corev1.Affinity{NodeAffinity: job.Affinity.NodeAffinity}
	}
	for _, name := range config.PausePodImagePullSecrets {
		if name != "" {
			spec.ImagePullSecrets = append(spec.ImagePullSecrets, corev1.LocalObjectReference{Name: name})
		}
	}
	return spec
}

// pauseResources adds the limits that a quota may demand. They equal the requests, but are never
// so low that the container runtime fails to start the pod.
func pauseResources(requests corev1.ResourceList) corev1.ResourceRequirements {
	if len(requests) == 0 {
		return corev1.ResourceRequirements{}
	}
	limits := requests.DeepCopy()
	for name, floor := range (corev1.ResourceList{
		corev1.ResourceCPU:    resource.MustParse("50m"),
		corev1.ResourceMemory: resource.MustParse("16Mi"),
	}) {
		if limit, ok := limits[name]; ok && limit.Cmp(floor) < 0 {
			limits[name] = floor
		}
	}
	return corev1.ResourceRequirements{Requests: requests, Limits: limits}
}

// pauseSecurityContext meets the restricted Pod Security Standard. It names no user but the jobs',
// because a cluster that allots user IDs, as OpenShift does, refuses any other. See also image_user.go.
func pauseSecurityContext(job *corev1.PodSecurityContext) *corev1.PodSecurityContext {
	var user *int64
	if job != nil && job.RunAsUser != nil && *job.RunAsUser != 0 {
		user = job.RunAsUser
	}
	return &corev1.PodSecurityContext{
		RunAsNonRoot:   new(true),
		RunAsUser:      user,
		SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
	}
}

// spreadAmong makes constraints count pause pods. If they counted job pods, they would send the whole
// pool to whichever domain has the fewest jobs.
func spreadAmong(selector map[string]string, constraints []corev1.TopologySpreadConstraint) {
	for i := range constraints {
		constraints[i].LabelSelector = &metav1.LabelSelector{MatchLabels: maps.Clone(selector)}
		constraints[i].MatchLabelKeys = nil
	}
}
