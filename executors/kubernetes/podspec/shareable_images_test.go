package podspec

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gitlabrunner/gitlab-runner/internal/prepull/shareable"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

func TestShareableImages(t *testing.T) {
	const build, service = "registry.example.com/team/app:release-2026", "postgres:17"
	login := func(address string) change {
		return public(`DOCKER_AUTH_CONFIG={"auths": {"` + address + `": {"username": "u", "password": "p"}}}`)
	}
	for name, c := range map[string]struct {
		config string
		job    change
		want   []string
	}{
		"the job's image and then its service": {job: public(), want: []string{build, service}},
		"a masked value in a name":             {job: with(spec.Variable{Key: "TAG", Value: "release-2026", Masked: true}), want: []string{service}},
		"a login for the image's registry":     {job: login("registry.example.com"), want: []string{service}},
		"a login for a part of that registry":  {job: login("registry.example.com/team"), want: []string{service}},
		"a login with a wildcard":              {job: login("*.example.com"), want: []string{service}},
		"a login for Docker Hub":               {job: login("https://index.docker.io/v1/"), want: []string{build}},
		"a login for another registry":         {job: login("registry.example.com:5000"), want: []string{build, service}},
		"the runner's pull secret":             {config: `image_pull_secrets = ["mirror"]`, job: public(), want: []string{build, service}},
		"a service account from a patch":       {config: patchEntry("merge", "serviceAccountName: ci"), job: public(), want: []string{build, service}},
		"the job's own service account":        {config: `service_account_overwrite_allowed = ".*"`, job: public("KUBERNETES_SERVICE_ACCOUNT_OVERWRITE=team")},
		"the job's own namespace":              {config: `namespace_overwrite_allowed = ".*"`, job: public("KUBERNETES_NAMESPACE_OVERWRITE=team")},
	} {
		t.Run(name, func(t *testing.T) {
			job := testJob(t, "[kubernetes]\n"+c.config, image(spec.Image{Name: build}), beside(spec.Image{Name: service}), c.job)
			plan, err := ForJob(job, Options{Suffix: testSuffix})
			require.NoError(t, err)
			typical, err := Typical(job.Runner)
			require.NoError(t, err)
			assert.Equal(t, c.want, shareable.Images(job, plan.Pod, typical, plan.Secret, plan.ServiceContainers))
		})
	}
}
