// Package shareable decides which of a job's images the pool may pull for other jobs.
package shareable

import (
	"encoding/json"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/gitlabrunner/gitlab-runner/internal/driver"
	"github.com/gitlabrunner/gitlab-runner/internal/registryauth"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

// Images returns the images of a job's build container and services, in that order, that may be named
// and pulled outside the job. It leaves out any whose name holds a masked value, and any that the job may have
// pulled with credentials of its own. secret is the pod's, or nil. typical is the pod of a job that asks for
// nothing, whose service account the pull pods have.
func Images(job *spec.Job, pod, typical *corev1.Pod, secret *corev1.Secret, serviceContainers []string) []string {
	// Another service account or namespace has other pull secrets.
	if pod.Spec.ServiceAccountName != typical.Spec.ServiceAccountName || pod.Namespace != job.Runner.Kubernetes.GetNamespace() {
		return nil
	}
	var logins map[string]registryauth.Login
	if secret != nil && secret.Type == corev1.SecretTypeDockercfg {
		err := json.Unmarshal(secret.Data[corev1.DockerConfigKey], &logins)
		if err != nil {
			return nil
		}
	}
	hidden := job.HiddenValues()
	var build, services []string
	for _, c := range pod.Spec.Containers {
		switch {
		case slices.ContainsFunc(hidden, func(value string) bool { return strings.Contains(c.Image, value) }), registryauth.HasLoginFor(logins, c.Image):
		case c.Name == driver.Build:
			build = append(build, c.Image)
		case slices.Contains(serviceContainers, c.Name):
			services = append(services, c.Image)
		}
	}
	return append(build, services...)
}
