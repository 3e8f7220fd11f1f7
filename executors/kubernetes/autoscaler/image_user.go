package autoscaler

import (
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/gitlabrunner/gitlab-runner/common"
)

// pauseUser is the user of the standard pause image.
const pauseUser = 65535

var standardImage = new(common.KubernetesAutoscalerConfig).GetPausePodImage()

// nameUserIfNeeded gives the desired pool a user ID once a kubelet has refused a custom image for want of
// one. That refusal also shows that the cluster assigns no ID, which OpenShift would have done.
func (r *reconciler) nameUserIfNeeded(ctx context.Context, pools classification) {
	if r.desired == nil {
		return
	}
	pod := &r.desired.Spec.Template.Spec
	image := pod.Containers[0].Image
	if pod.SecurityContext.RunAsUser != nil || image == standardImage {
		return
	}
	own := countPods(pools[owned]...)
	if r.ns.rootImage != image && own.ready < own.existing && r.podsLackUser(ctx) {
		r.ns.rootImage = image
		r.log.WithField("image", image).Infof("Pause pods will run as user %d, because their image has no numeric user but root", pauseUser)
	}
	if r.ns.rootImage == image {
		pod.SecurityContext.RunAsUser = new(int64(pauseUser))
	}
}

func (r *reconciler) podsLackUser(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, inspectionTimeout)
	defer cancel()
	// Pods that wait for a node may be many, and no kubelet has seen them.
	pods, err := r.inspector.listPods(ctx, r.deployments.client, "status.phase=Pending,spec.nodeName!=")
	if err != nil {
		r.log.WithError(err).Debug("Cannot see whether pause pods need a user ID")
	}
	return slices.ContainsFunc(pods, lacksUser)
}

// lacksUser reports whether a kubelet refuses to start a pod, because it cannot tell that the user is not root.
func lacksUser(pod corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.ContainerStatuses, func(c corev1.ContainerStatus) bool {
		waiting := c.State.Waiting
		return waiting != nil && waiting.Reason == "CreateContainerConfigError" && strings.Contains(waiting.Message, "has runAsNonRoot and image")
	})
}
