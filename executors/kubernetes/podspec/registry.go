package podspec

import (
	"encoding/json"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/gitlabrunner/gitlab-runner/internal/registryauth"
)

func (b *builder) imagePullSecrets() []corev1.LocalObjectReference {
	// Admission adds the service account's secrets only to a pod that names none.
	if b.k.UseServiceAccountImagePullSecrets {
		return nil
	}
	names := slices.DeleteFunc(slices.Clone(b.k.ImagePullSecrets), func(name string) bool { return name == "" })
	if logins := b.logins(); len(logins) > 0 {
		data, err := json.Marshal(logins)
		if err != nil {
			b.refuse("writing the registry logins: %v", err)
		}
		b.secretData[corev1.DockerConfigKey] = data
		names = append(names, b.secretName())
	}
	return each(names, func(name string) corev1.LocalObjectReference { return corev1.LocalObjectReference{Name: name} })
}

// logins returns those that the caller has passed in, or else those that need no credential helper.
func (b *builder) logins() map[string]registryauth.Login {
	sources, warnings, err := registryauth.Read(b.job, b.opts.DockerConfig)
	if err != nil {
		b.refuse("%v", err)
	}
	for _, warning := range warnings {
		b.warn("%s", warning)
	}
	if b.opts.Logins != nil {
		return b.opts.Logins
	}
	return sources.Logins(nil, nil)
}
