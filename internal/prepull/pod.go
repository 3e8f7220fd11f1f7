package prepull

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/podspec"
)

const (
	// labelPool marks a pull pod, and names its pool. The pod has none of the labels of pause pods and job
	// pods, so nothing takes it for one of those.
	labelPool = "runner.gitlab.com/prepull"
	// annotationImage has the image as the runner spells it, since a webhook may rewrite the container's.
	annotationImage = "runner.gitlab.com/prepull-image"
	// annotationSafeToEvict lets cluster-autoscaler remove a node with a pod that nothing would replace.
	annotationSafeToEvict = "cluster-autoscaler.kubernetes.io/safe-to-evict"

	containerName = "pull"
	// noProgram is the container's command. Whatever an image holds, its root is a directory, which cannot be
	// executed. An image's author could supply any path that is merely missing.
	noProgram = "/"
)

// podDeadline ends a pull pod that no manager is left to delete.
const podDeadline = timeLimit + time.Minute

// podName is the same for all pools, so the API server admits only one pull pod for a node in a namespace.
func podName(node string) string { return "runner-prepull-" + shortHash(node) }

func shortHash(text string) string {
	sum := sha256.Sum256([]byte(text))
	return fmt.Sprintf("%x", sum[:8])
}

// poolID is the value of labelPool. The Deployment's name may be too long for a label.
func (p *Plan) poolID() string { return shortHash(p.pool.Name) }

// SamplePod returns the pod that would pull the last of Images to a node named "node". It has no owner.
func (p *Plan) SamplePod() *corev1.Pod {
	sample := p.image(p.Images[len(p.Images)-1])
	return p.pod("node", sample.name, sample.policy)
}

// pod returns a pod that has node pull image. It is a pause pod in its metadata, placement, priority and
// security, but holds no room and does not pass the scheduler.
func (p *Plan) pod(node, image string, policy corev1.PullPolicy) *corev1.Pod {
	pause := p.pool.Spec.Template.DeepCopy()
	maps.DeleteFunc(pause.Labels, func(key, _ string) bool { return podspec.IsReserved(key) })
	// An explicit zero satisfies a quota that demands the figure, and keeps a LimitRange's default out.
	nothing := corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("0"), corev1.ResourceMemory: resource.MustParse("0")}

	spec := pause.Spec
	spec.Containers = []corev1.Container{{
		Name: containerName, Image: image, ImagePullPolicy: policy, Command: []string{noProgram},
		Resources:       corev1.ResourceRequirements{Requests: nothing, Limits: nothing.DeepCopy()},
		SecurityContext: pause.Spec.Containers[0].SecurityContext,
	}}
	spec.NodeName, spec.TopologySpreadConstraints = node, nil
	// Jobs do not get pause_pod_image_pull_secrets, so those must not bring them an image.
	spec.ImagePullSecrets = p.pullSecrets
	spec.RestartPolicy, spec.EnableServiceLinks = corev1.RestartPolicyNever, new(false)
	spec.ActiveDeadlineSeconds = new(int64(podDeadline / time.Second))
	// A kubelet finishes a pull although its pod is deleted. With a grace period, the pod stays until then.
	spec.TerminationGracePeriodSeconds = new(int64(1))

	return &corev1.Pod{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"},
		ObjectMeta: metav1.ObjectMeta{
			Name: podName(node), Namespace: p.pool.Namespace,
			Labels:      labels.Merge(pause.Labels, labels.Set{labelPool: p.poolID()}),
			Annotations: labels.Merge(pause.Annotations, labels.Set{annotationImage: image, annotationSafeToEvict: "true"}),
		},
		Spec: spec,
	}
}

// ownedBy makes a pull pod go with a pause pod on its node, and so with the pool. The owner is its controller,
// because `kubectl drain` stops at a pod that has none.
func ownedBy(name string, uid types.UID) []metav1.OwnerReference {
	return []metav1.OwnerReference{{APIVersion: "v1", Kind: "Pod", Name: name, UID: uid, Controller: new(true)}}
}
