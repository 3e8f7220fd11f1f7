package doctor

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/cluster"
	"github.com/gitlabrunner/gitlab-runner/internal/registryauth"
)

const pullSecretCheck = "pull secret"

// pullSecret is a Secret that a pod names for its images, as it was read.
type pullSecret struct {
	name   string
	secret *corev1.Secret
	err    error
}

// readPullSecrets reads the pull Secrets of a pod, except the one that the runner makes for it. Admission takes
// a pod that names a missing one, and the kubelet then pulls with no login.
func readPullSecrets(ctx context.Context, client *cluster.Client, namespace string, pod *corev1.Pod, own *corev1.Secret) []pullSecret {
	var list []pullSecret
	for _, ref := range pod.Spec.ImagePullSecrets {
		if own == nil || ref.Name != own.Name {
			secret, err := client.Core.Secrets(namespace).Get(ctx, ref.Name, metav1.GetOptions{}) // RBAC: get secrets
			list = append(list, pullSecret{ref.Name, secret, err})
		}
	}
	return list
}

// logins returns what a kubelet would take from the Secret.
func (p pullSecret) logins() map[string]registryauth.Login {
	switch {
	case p.err != nil:
	case p.secret.Type == corev1.SecretTypeDockerConfigJson:
		return registryauth.LoginsIn(p.secret.Data[corev1.DockerConfigJsonKey])
	case p.secret.Type == corev1.SecretTypeDockercfg:
		return registryauth.LoginsIn(p.secret.Data[corev1.DockerConfigKey])
	}
	return nil
}

// check reports on a Secret that users name through the setting key, or through their service account.
func (p pullSecret) check(namespace, users, key string) Check {
	what := fmt.Sprintf("%s, for %s,", p.name, users)
	create := fmt.Sprintf("`kubectl create secret docker-registry %s --namespace %s ...`", p.name, namespace)
	switch {
	case apierrors.IsNotFound(p.err):
		return fault(pullSecretCheck, what+" does not exist in namespace "+namespace,
			"create it with "+create+", or correct "+key+" or the service account's imagePullSecrets")
	case p.err != nil:
		return cannotTell(pullSecretCheck, "whether "+what+" exists: "+p.err.Error(),
			fmt.Sprintf("make sure of it with `kubectl get secret %s --namespace %s`", p.name, namespace))
	case len(p.logins()) == 0:
		return fault(pullSecretCheck, fmt.Sprintf("%s holds no login that a kubelet reads; its type is %s", what, p.secret.Type),
			"create it again with "+create)
	}
	return passed(pullSecretCheck, "%s exists and holds a login", what)
}

// checkJobPullSecrets gives a line to each pull Secret of a job's pod.
func checkJobPullSecrets(secrets []pullSecret, namespace string, ownNamespace bool) []Check {
	var checks []Check
	for _, p := range secrets {
		if ownNamespace {
			checks = append(checks, cannotTell(pullSecretCheck,
				"whether "+p.name+", for jobs, will exist: under namespace_per_job each job's namespace starts empty",
				"have a controller copy it into each new namespace"))
			continue
		}
		checks = append(checks, p.check(namespace, "jobs", "image_pull_secrets"))
	}
	return checks
}
