package prepull

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/podspec"
)

// runnerPod is what is kept of a pause pod or a job's pod, of any runner in the namespace.
type runnerPod struct {
	name, node string
	uid        types.UID
	// pauseLabels is nil unless this is a pause pod that runs. One that does not may be pulling its own image.
	pauseLabels labels.Set
	// startingSince is zero unless the pod's containers have yet to start, so that it may have images to pull.
	startingSince time.Time
}

func readRunnerPod(pod *corev1.Pod) runnerPod {
	// A job that preempts a pause pod is about to arrive on the nominated node.
	facts := runnerPod{name: pod.Name, uid: pod.UID, node: cmp.Or(pod.Spec.NodeName, pod.Status.NominatedNodeName)}
	switch pause := pod.Labels[podspec.LabelPausePod] == "true"; {
	case pod.DeletionTimestamp != nil:
	case pause && pod.Status.Phase == corev1.PodRunning:
		facts.pauseLabels = pod.Labels
	case !pause && pod.Status.Phase == corev1.PodPending:
		facts.startingSince = cmp.Or(pod.Status.StartTime, &pod.CreationTimestamp).Time
	}
	return facts
}

// state is how far a pull pod has come.
type state string

const (
	pulling     state = "pulling"
	pulled      state = "pulled"
	failed      state = "failed"
	rejected    state = "rejected"  // The kubelet has refused or evicted the pod, which says nothing of the image.
	timedOut    state = "timed out" // It has been pulling for timeLimit. Only its observer can tell.
	terminating state = "terminating"
)

// pullPod is what is kept of a pull pod, of any pool in the namespace.
type pullPod struct {
	name, node, pool, image string
	uid                     types.UID
	state                   state
	// cause says why the pull has failed, or why the pod was rejected.
	cause string
}

func readPullPod(pod *corev1.Pod) pullPod {
	facts := pullPod{name: pod.Name, node: pod.Spec.NodeName, uid: pod.UID, pool: pod.Labels[labelPool], image: pod.Annotations[annotationImage]}
	facts.state, facts.cause = stateOf(pod)
	return facts
}

// The reasons for which a container waits once its image is on the node, and once the pull has failed. A kubelet
// gives CreateContainerConfigError for an image whose user is root.
var (
	pulledReasons = []string{"CreateContainerConfigError", "CreateContainerError", "RunContainerError", "PreCreateHookError", "PreStartHookError"}
	failedReasons = []string{
		"ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "ImageInspectError", "RegistryUnavailable", "SignatureValidationFailed",
	}
)

func stateOf(pod *corev1.Pod) (_ state, cause string) {
	var container corev1.ContainerStatus
	for _, status := range pod.Status.ContainerStatuses {
		if status.Name == containerName {
			container = status
		}
	}
	waiting := cmp.Or(container.State.Waiting, &corev1.ContainerStateWaiting{})
	switch {
	case pod.DeletionTimestamp != nil:
		return terminating, ""
	case container.ImageID != "", container.ContainerID != "", slices.Contains(pulledReasons, waiting.Reason):
		return pulled, ""
	case slices.Contains(failedReasons, waiting.Reason):
		return failed, oneLine(waiting.Reason + ": " + waiting.Message)
	case pod.Status.Phase == corev1.PodFailed && pod.Status.Reason == "DeadlineExceeded":
		return failed, overdue
	case pod.Status.Phase == corev1.PodFailed:
		return rejected, oneLine(pod.Status.Reason + ": " + pod.Status.Message)
	}
	return pulling, ""
}

// oneLine bounds a text that a registry or a webhook has written.
func oneLine(text string) string {
	return fmt.Sprintf("%.400s", strings.Join(strings.Fields(text), " "))
}
