package pod

import (
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"

	"github.com/gitlabrunner/gitlab-runner/internal/driver"
)

func TestIsScratch(t *testing.T) {
	for name, c := range map[string]struct {
		mounts map[string]string // volumes by their path
		init   []corev1.Container
		want   bool
	}{
		"an emptyDir":                {mounts: map[string]string{"/builds": "empty"}, want: true},
		"an emptyDir above":          {mounts: map[string]string{"/": "empty"}, want: true},
		"a claim beside it":          {mounts: map[string]string{"/builds": "empty", "/builds-cache": "claim", "/build": "claim"}, want: true},
		"a claim":                    {mounts: map[string]string{"/builds/": "claim"}},
		"a claim at a relative path": {mounts: map[string]string{"/": "empty", "builds": "claim"}},
		"a claim below":              {mounts: map[string]string{"/builds": "empty", "/builds/group/project/.git": "claim"}},
		"only an emptyDir below":     {mounts: map[string]string{"/builds/group": "empty"}},
		"the image's own folder":     {},
		"an init container":          {mounts: map[string]string{"/builds": "empty"}, init: []corev1.Container{{Name: "seed"}}},
	} {
		helper := corev1.Container{Name: driver.Helper}
		for at, volume := range c.mounts {
			helper.VolumeMounts = append(helper.VolumeMounts, corev1.VolumeMount{Name: volume, MountPath: at})
		}
		pod := &corev1.Pod{Spec: corev1.PodSpec{InitContainers: c.init, Containers: []corev1.Container{helper}, Volumes: []corev1.Volume{
			{Name: "empty", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}},
			{Name: "claim", VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{}}},
		}}}
		assert.Equal(t, c.want, isScratch(pod, "/builds"), name)
	}
}
