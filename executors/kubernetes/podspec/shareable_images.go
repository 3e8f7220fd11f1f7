package podspec

import (
	"encoding/json"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/gitlabrunner/gitlab-runner/internal/driver"
	"github.com/gitlabrunner/gitlab-runner/internal/registryauth"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

// ShareableImages returns the images of a job's build container and services, in that order, that may be named
// and pulled outside the job. It leaves out any whose name holds a masked value, and any that the job may have
// pulled with credentials of its own.
func ShareableImages(job *spec.Job, plan *Plan) []string {
	// Another service account or namespace has other pull secrets.
	if k := &job.Runner.Kubernetes; plan.Pod.Spec.ServiceAccountName != k.ServiceAccount || plan.Pod.Namespace != k.GetNamespace() {
		return nil
	}
	var logins map[string]registryauth.Login
	if plan.Secret != nil && plan.Secret.Type == corev1.SecretTypeDockercfg {
		err := json.Unmarshal(plan.Secret.Data[corev1.DockerConfigKey], &logins)
		if err != nil {
			return nil
		}
	}
	masks := newVariables(job).masks
	var build, services []string
	for _, c := range plan.Pod.Spec.Containers {
		switch {
		case masks.foundIn(c.Image), registryauth.HasLoginFor(logins, c.Image):
		case c.Name == driver.Build:
			build = append(build, c.Image)
		case slices.Contains(plan.ServiceContainers, c.Name):
			services = append(services, c.Image)
		}
	}
	return append(build, services...)
}
