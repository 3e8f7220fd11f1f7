package prepull

import (
	"context"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/cluster"
	"github.com/gitlabrunner/gitlab-runner/internal/kube"
)

// DryRun submits SamplePod without storing it. It answers as if the default priority class existed, since the
// runner creates that when it starts.
func (p *Plan) DryRun(ctx context.Context, client *cluster.Client) (*corev1.Pod, error) {
	pod := p.SamplePod()
	pods, options := client.Core.Pods(pod.Namespace), metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}
	pod.Name, pod.GenerateName = "", pod.Name+"-"
	admitted, err := create(ctx, pods, pod, options)
	if err != nil && kube.KindOf(err) == kube.BadSetup && pod.Spec.PriorityClassName == common.DefaultPausePodPriorityClassName {
		pod.Spec.PriorityClassName = ""
		return create(ctx, pods, pod, options)
	}
	return admitted, err
}

// create asks for no room. If a LimitRange has a minimum, the pod takes that range's defaults instead.
func create(ctx context.Context, pods corev1client.PodInterface, pod *corev1.Pod, options metav1.CreateOptions) (*corev1.Pod, error) {
	ctx, cancel := context.WithTimeout(ctx, kube.CallTimeout)
	defer cancel()
	created, err := pods.Create(ctx, pod, options) // RBAC: create pods
	// A LimitRange's refusal has no cause to go by. No image's name holds these words.
	if apierrors.IsForbidden(err) && (strings.Contains(err.Error(), " usage per ") || strings.Contains(err.Error(), " ratio per ")) {
		pod.Spec.Containers[0].Resources = corev1.ResourceRequirements{}
		return pods.Create(ctx, pod, options)
	}
	return created, err
}
