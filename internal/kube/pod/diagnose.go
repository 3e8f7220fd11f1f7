package pod

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/gitlabrunner/gitlab-runner/internal/driver"
	"github.com/gitlabrunner/gitlab-runner/internal/jobpod"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

// deletionSlack is how long past its grace period a pod may linger before its node is presumed dead.
const deletionSlack = 15 * time.Second

// lost is a fault that a new pod could escape.
func lost(cause spec.Cause, format string, args ...any) *jobpod.Fault {
	failure := spec.Fail(spec.SystemFailure, format, args...)
	failure.Cause = cause
	return &jobpod.Fault{Failure: failure, Remedy: jobpod.NewPod}
}

// broken is a fault that a new pod would meet again.
func broken(reason spec.FailureReason, format string, args ...any) *jobpod.Fault {
	return &jobpod.Fault{Failure: spec.Fail(reason, format, args...)}
}

// diagnose returns why a pod can run nothing more, or nil. A pod that has been sent user code is
// committed: it is used for as long as its helper lives, even while it terminates. terminating is how
// long we have seen it do that.
func diagnose(pod snapshot, committed bool, terminating time.Duration) *jobpod.Fault {
	removal, build, helper := removalOf(pod.Pod), containerFault(pod.Pod, driver.Build), containerFault(pod.Pod, driver.Helper)
	ended := pod.Status.Phase == corev1.PodFailed || pod.Status.Phase == corev1.PodSucceeded
	switch {
	case pod.Status.Phase == corev1.PodFailed && pod.Status.Reason != "":
		return kubeletFault(pod.Pod)
	case pod.gone:
		return lost(removalCause(pod.Pod), "pod %s %s", pod.Name, cmp.Or(removal, "was deleted"))
	case removal != "" && (!committed || ended || build != nil || helper != nil):
		return lost(removalCause(pod.Pod), "pod %s %s", pod.Name, removal)
	case pod.DeletionGracePeriodSeconds != nil && terminating > time.Duration(*pod.DeletionGracePeriodSeconds)*time.Second+deletionSlack:
		return lost(spec.CauseNodeLost, "pod %s %s, and node %s does not answer", pod.Name, removal, pod.Spec.NodeName)
	case helper != nil, build != nil && !committed:
		return cmp.Or(build, helper)
	}
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		// Once the job runs, what waits is a sidecar between two restarts.
		if f := startFault(pod.Pod, status); f != nil && !committed {
			return f
		}
	}
	if !ended {
		return nil
	}
	for _, status := range pod.Status.InitContainerStatuses {
		if end := status.State.Terminated; end != nil && end.ExitCode != 0 {
			return exitFault(pod.Pod, status)
		}
	}
	return lost(spec.CauseSystem, "pod %s has ended in phase %s", pod.Name, pod.Status.Phase)
}

// removalOf says who is taking the pod away, or "" if no one is.
func removalOf(pod *corev1.Pod) string {
	if c := condition(pod, corev1.DisruptionTarget); c.Status == corev1.ConditionTrue {
		verbs := map[spec.Cause]string{spec.CausePreempted: "was preempted", spec.CauseNodeLost: "was lost with its node", spec.CauseEvicted: "was evicted"}
		return fmt.Sprintf("%s (%s)", verbs[removalCause(pod)], detail(c.Reason, c.Message))
	}
	if pod.DeletionTimestamp != nil {
		return "was deleted"
	}
	return ""
}

// removalCause is for a pod that is being taken away.
func removalCause(pod *corev1.Pod) spec.Cause {
	switch c := condition(pod, corev1.DisruptionTarget); {
	case c.Status != corev1.ConditionTrue:
		return spec.CausePodDeleted
	case c.Reason == corev1.PodReasonPreemptionByScheduler:
		return spec.CausePreempted
	case c.Reason == "DeletionByPodGC", c.Reason == corev1.PodReasonTerminationByKubelet && strings.Contains(c.Message, "node shutdown"):
		return spec.CauseNodeLost
	}
	return spec.CauseEvicted
}

// kubeletFault explains a pod that its node has refused or thrown out.
func kubeletFault(pod *corev1.Pod) *jobpod.Fault {
	f := lost(spec.CauseSystem, "pod %s was stopped by node %s (%s)", pod.Name, pod.Spec.NodeName, detail(pod.Status.Reason, pod.Status.Message))
	switch pod.Status.Reason {
	case "Evicted":
		f = lost(spec.CauseEvicted, "pod %s was evicted by node %s: %s", pod.Name, pod.Spec.NodeName, strings.TrimSpace(pod.Status.Message))
	case "Preempting":
		f.Failure.Cause = spec.CausePreempted
	case "Terminated", "NodeShutdown", "Shutdown", "NodeLost":
		f.Failure.Cause = spec.CauseNodeLost
	case "DeadlineExceeded":
		f.Failure.Reason, f.Failure.Cause = spec.ExecutionTimeout, spec.CauseTimeout
	}
	// A pod that passed its own limits would do so again.
	if f.Failure.Reason != spec.SystemFailure || containsAny(pod.Status.Message, "exceeds the limit", "exceeds the total limit", "exceeded its local") {
		f.Remedy = jobpod.NoRemedy
	}
	return f
}

// containerFault says why a container has ended, or is nil if it has not.
func containerFault(pod *corev1.Pod, name string) *jobpod.Fault {
	if status := statusOf(pod, name); status.State.Terminated != nil {
		return exitFault(pod, status)
	}
	return nil
}

func exitFault(pod *corev1.Pod, status corev1.ContainerStatus) *jobpod.Fault {
	end := status.State.Terminated
	// A container that has run can write its own message, so only the runtime's is read for a cause.
	neverRan := end.StartedAt.Unix() <= 0 || end.Reason == "StartError"
	var f *jobpod.Fault
	switch {
	case end.Reason == "ContainerStatusUnknown", end.Reason == "Unknown":
		return lost(spec.CauseNodeLost, "node %s has lost container %q, as after a restart", pod.Spec.NodeName, status.Name)
	case neverRan && lacksProgram(end.Message):
		return shellFault(pod, status.Name, end.Message)
	case end.Reason == "OOMKilled":
		f = broken(spec.SystemFailure, "%s", outOfMemory(pod, status.Name))
		f.Failure.Cause = spec.CauseOutOfMemory
	default:
		f = broken(spec.SystemFailure, "container %q (%s) has exited with code %d (%s)",
			status.Name, containerOf(pod, status.Name).Image, end.ExitCode, detail(end.Reason, end.Message))
	}
	f.Failure.ExitCode = int(uint8(end.ExitCode))
	return f
}

// startFault explains a container that will not start, however long we wait. Failed pulls are handled in pull.go.
func startFault(pod *corev1.Pod, status corev1.ContainerStatus) *jobpod.Fault {
	waiting, image := status.State.Waiting, containerOf(pod, status.Name).Image
	if waiting == nil {
		return nil
	}
	switch waiting.Reason {
	case "CreateContainerConfigError":
		if containsAny(waiting.Message, "failed to sync", "timed out") {
			return nil
		}
	case "CreateContainerError":
		if lacksProgram(waiting.Message) {
			return shellFault(pod, status.Name, waiting.Message)
		}
		return nil
	case "InvalidImageName", "CrashLoopBackOff":
	default:
		return nil
	}
	return broken(spec.ConfigurationError, "container %q (%s) cannot start (%s)", status.Name, image, detail(waiting.Reason, waiting.Message))
}

func lacksProgram(message string) bool {
	return containsAny(message, "executable file", "no such file or directory")
}

func shellFault(pod *corev1.Pod, container, message string) *jobpod.Fault {
	need := "its command"
	switch container {
	case driver.Build:
		need = "a shell: a job's image needs sh on its PATH"
	case driver.Helper:
		need = "a shell: a helper image needs bash"
	}
	return broken(spec.ConfigurationError, "image %q of container %q does not have %s (%s)", containerOf(pod, container).Image, container, need, strings.TrimSpace(message))
}

// outOfMemory names the container, and the limit that it ran into.
func outOfMemory(pod *corev1.Pod, container string) string {
	limit := "it has no memory limit, so the node itself ran short"
	if pod.Spec.Resources != nil && !pod.Spec.Resources.Limits.Memory().IsZero() {
		limit = "the pod's memory limit is " + pod.Spec.Resources.Limits.Memory().String()
	}
	if limits := containerOf(pod, container).Resources.Limits; !limits.Memory().IsZero() {
		limit = "its memory limit is " + limits.Memory().String()
	}
	return fmt.Sprintf("container %q ran out of memory (OOMKilled); %s", container, limit)
}

func condition(pod *corev1.Pod, kind corev1.PodConditionType) corev1.PodCondition {
	return find(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == kind })
}

func statusOf(pod *corev1.Pod, name string) corev1.ContainerStatus {
	return find(pod.Status.ContainerStatuses, func(s corev1.ContainerStatus) bool { return s.Name == name })
}

func containerOf(pod *corev1.Pod, name string) corev1.Container {
	return find(slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers), func(c corev1.Container) bool { return c.Name == name })
}

// find returns the first match, or the zero value.
func find[T any](list []T, matches func(T) bool) (found T) {
	if i := slices.IndexFunc(list, matches); i >= 0 {
		return list[i]
	}
	return found
}

func detail(reason, message string) string {
	return strings.Trim(reason+": "+strings.TrimSpace(message), ": ")
}

func containsAny(text string, parts ...string) bool {
	return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(text, part) })
}
