package podspec

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/gitlabrunner/gitlab-runner/internal/registryauth"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

func payloadLogins(p *spec.Payload) {
	p.Credentials = []spec.Credential{
		{Type: "registry", URL: "docker.io", Username: "payload", Password: "p"},
		{Type: "other", URL: "other.example.com", Username: "payload", Password: "p"},
	}
}

func TestLogins(t *testing.T) {
	const fromPayload = `{"docker.io": {"username": "payload", "password": "p"}}`
	for name, tc := range map[string]struct{ variable, manager, want, warning string }{
		"the payload's": {want: fromPayload},
		"the variable beats all, however the registry is spelt": {
			variable: `{"auths": {"https://Index.Docker.io/v1/": {"auth": "am9iOnA6cQ=="}}}`,
			manager:  `{"auths": {"docker.io/": {"username": "manager", "password": "p"}}}`,
			want:     `{"https://Index.Docker.io/v1/": {"username": "job", "password": "p:q"}}`,
		},
		"the manager's .dockercfg beats the payload": {
			manager: "\ufeff" + `{"docker.io": {"username": "manager", "password": "p"}}` + "\r\n",
			want:    `{"docker.io": {"username": "manager", "password": "p"}}`,
		},
		"a path is a registry of its own": {
			variable: `{"auths": {"docker.io/team": {"auth": "am9iOnA"}}}`,
			want:     `{"docker.io/team": {"username": "job", "password": "p"}, "docker.io": {"username": "payload", "password": "p"}}`,
		},
		"not JSON":              {variable: `{"auths": s3cret`, want: fromPayload, warning: "Ignoring DOCKER_AUTH_CONFIG: it is not JSON"},
		"not base64":            {variable: `{"auths": {"a": {"auth": "user:s3cret"}}}`, want: fromPayload, warning: "base64"},
		"no helper is run here": {variable: `{"auths": {"docker.io": {}}, "credsStore": "ecr-login"}`, want: fromPayload},
	} {
		t.Run(name, func(t *testing.T) {
			job := testJob(t, "kubernetes.image_pull_secrets = ['mirror']", payloadLogins, public("DOCKER_AUTH_CONFIG="+tc.variable))
			plan, err := ForJob(job, Options{Suffix: testSuffix, DockerConfig: []byte(tc.manager)})
			require.NoError(t, err)

			assert.JSONEq(t, tc.want, string(plan.Secret.Data[".dockercfg"]))
			assert.Equal(t, corev1.SecretTypeDockercfg, plan.Secret.Type)
			assert.Equal(t, []corev1.LocalObjectReference{{Name: "mirror"}, {Name: plan.Secret.Name}}, plan.Pod.Spec.ImagePullSecrets)
			assert.NotContains(t, asYAML(t, plan.Pod), "auths")
			assert.NotContains(t, asYAML(t, plan.Warnings), "s3cret")
			if tc.warning == "" {
				assert.Empty(t, plan.Warnings)
			} else {
				require.Len(t, plan.Warnings, 1)
				assert.Contains(t, plan.Warnings[0], tc.warning)
			}
		})
	}
}

func TestTheServiceAccountsPullSecretsNeedAnEmptyList(t *testing.T) {
	plan := planFor(t, "image_pull_secrets = ['mirror']\nuse_service_account_image_pull_secrets = true", payloadLogins)

	assert.Empty(t, plan.Pod.Spec.ImagePullSecrets)
	assert.Nil(t, plan.Secret)
}

func TestLoginsThatArePassedInReachOnlyThePullSecret(t *testing.T) {
	job := testJob(t, "", public(`DOCKER_AUTH_CONFIG={"credsStore": "ecr-login"}`))
	plan, err := ForJob(job, Options{Suffix: testSuffix, Logins: map[string]registryauth.Login{"ecr.example": {Username: "AWS", Password: "s3cret"}}})
	require.NoError(t, err)

	assert.JSONEq(t, `{"ecr.example": {"username": "AWS", "password": "s3cret"}}`, string(plan.Secret.Data[".dockercfg"]))
	assert.Equal(t, []corev1.LocalObjectReference{{Name: plan.Secret.Name}}, plan.Pod.Spec.ImagePullSecrets)
	plan.Secret = nil
	assert.NotContains(t, asYAML(t, plan), "s3cret")
}

func TestAHelperThatIsNamedByAPathFailsTheJob(t *testing.T) {
	_, err := ForJob(testJob(t, "", public(`DOCKER_AUTH_CONFIG={"credsStore": "../tool"}`)), Options{Suffix: testSuffix})
	require.ErrorContains(t, err, "by a path")
	assert.Equal(t, spec.ConfigurationError, spec.AsFailure(err).Reason)
}
