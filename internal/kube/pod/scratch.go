package pod

import (
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/gitlabrunner/gitlab-runner/internal/driver"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

// IsScratch implements job.Pod.
func (p *Pod) IsScratch(folder string) bool { return isScratch(p.monitor.tracker.pod(), folder) }

// isScratch reports whether all that the helper sees in the folder is on emptyDir volumes. An init container may have
// filled one of those.
func isScratch(pod *corev1.Pod, folder string) bool {
	isEmptyDir := func(name string) bool {
		return slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == name && v.EmptyDir != nil })
	}
	covered := false
	for _, mount := range containerOf(pod, driver.Helper).VolumeMounts {
		at := path.Join("/", mount.MountPath)
		covers := spec.IsWithin(folder, at)
		if (covers || spec.IsWithin(at, folder)) && !isEmptyDir(mount.Name) {
			return false
		}
		covered = covered || covers
	}
	return covered && len(pod.Spec.InitContainers) == 0
}
