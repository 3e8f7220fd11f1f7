package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/gitlab"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/harness"
)

// serveAWS stands in for STS and Secrets Manager. A secret's value names the access key that has read it.
func serveAWS(t *testing.T, idToken string) (address string, reads *atomic.Int32) {
	reads = new(atomic.Int32)
	server := httptest.NewServer(http.HandlerFunc(func(out http.ResponseWriter, in *http.Request) {
		if in.Header.Get("X-Amz-Target") == "" {
			assert.Equal(t, idToken, in.FormValue("WebIdentityToken"))
			fmt.Fprint(out, `<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult><Credentials>
				<AccessKeyId>role</AccessKeyId><SecretAccessKey>s</SecretAccessKey><SessionToken>t</SessionToken><Expiration>2999-01-01T00:00:00Z</Expiration>
				</Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>`)
			return
		}
		reads.Add(1)
		var key string
		_, err := fmt.Sscanf(in.Header.Get("Authorization"), "AWS4-HMAC-SHA256 Credential=%4s", &key)
		assert.NoError(t, err)
		fmt.Fprintf(out, `{"SecretString": "{\"password\": \"pa$$word-read-by-%s\"}"}`, key)
	}))
	t.Cleanup(server.Close)
	return server.URL, reads
}

func TestAWSSecretsReachAJobAndSurviveATakeover(t *testing.T) {
	t.Parallel()
	const idToken = "the-jobs-id-token"
	w := harness.New(t)
	address, reads := serveAWS(t, idToken)
	runner := w.NewRunner()
	runner.Env = map[string]string{
		"AWS_ENDPOINT_URL": address, "AWS_ACCESS_KEY_ID": "self", "AWS_SECRET_ACCESS_KEY": "s", "AWS_EC2_METADATA_DISABLED": "true",
	}
	runner.Configure(harness.Config{})
	runner.Start()
	submit := func(role, jwt string, spec gitlab.JobSpec) *gitlab.Job {
		spec.Variables = []gitlab.Variable{{Key: "AWS_ID_TOKEN", Value: jwt, Masked: true}}
		spec.Payload = gitlab.M{"secrets": gitlab.M{"DB": gitlab.M{"token": "$AWS_ID_TOKEN", "aws_secrets_manager": gitlab.M{
			"secret_id": "prod/db", "field": "password", "server": gitlab.M{"region": "eu-west-1", "role_arn": role, "jwt": "$AWS_ID_TOKEN"},
		}}}}
		return w.Submit(spec)
	}
	show := []string{`echo "shown $(cat "$DB")"`, `tr a-z A-Z < "$DB"; echo`}

	refused := submit("", "", gitlab.JobSpec{Script: show})
	assert.Equal(t, "runner_configuration_error", w.Finish(refused, gitlab.Failed).FailureReason)
	assert.Contains(t, refused.Log(), "allow_manager_identity_for_secrets")

	job := submit("arn:aws:iam::123456789012:role/deploy", idToken, gitlab.JobSpec{Script: []string{`rm "$DB"`, "@on"}, Hold: []string{"on"}, After: show})
	assert.NotContains(t, w.Reach(job, "on").String(), "read-by")
	runner.Kill()
	runner.Configure(harness.Config{Runner: "allow_manager_identity_for_secrets = true"})
	runner.Start()
	job.Release("on")
	w.Finish(job, gitlab.Success)
	assert.Subset(t, job.Lines(), []string{"shown [MASKED]", "PA$$WORD-READ-BY-ROLE"})
	assert.EqualValues(t, 1, reads.Load())

	allowed := submit("", "", gitlab.JobSpec{Script: show})
	w.Finish(allowed, gitlab.Success)
	assert.Subset(t, allowed.Lines(), []string{"shown [MASKED]", "PA$$WORD-READ-BY-SELF"})
	assert.NotContains(t, runner.Log(), "read-by")
}

func TestCredentialHelpersLogInForAPull(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	first, second := startPrivateRegistry(t, w), startPrivateRegistry(t, w)
	runner := w.NewRunner()
	for name, script := range map[string]string{
		"works":  fmt.Sprintf(`echo "$(cat)" >> asked; echo '{"Username": %q, "Secret": %q}'`, registryUser, registryPassword),
		"broken": "echo it has no identity >&2; exit 3",
	} {
		require.NoError(t, os.Chmod(runner.WriteFile("bin/docker-credential-"+name, "#!/bin/sh\n"+script), 0o700))
	}
	runner.Env["PATH"] = filepath.Join(runner.Dir, "bin") + ":" + os.Getenv("PATH")
	runner.WriteFile(".docker/config.json", fmt.Sprintf(`{"credHelpers": {%q: "works", "unused.example": "works"}}`, second.address))
	runner.Configure(harness.Config{})
	runner.Start()

	image := first.push(t, w, "build")
	job := w.Submit(gitlab.JobSpec{
		Image: image, Services: []gitlab.M{{"name": second.push(t, w, "service")}},
		Script: []string{"cat /origin", "env", "@up"}, Hold: []string{"up"},
		Variables: []gitlab.Variable{{Key: "DOCKER_AUTH_CONFIG", Value: fmt.Sprintf(`{"credHelpers": {%q: "works", %q: "broken"}}`, first.address, second.address)}},
	})
	pod := w.Reach(job, "up")
	runner.Kill()
	runner.Start()
	job.Release("up")
	w.Finish(job, gitlab.Success)

	assert.Contains(t, job.Lines(), image)
	assert.Contains(t, job.Log(), `The credential helper "broken" gave no login for `+second.address+": exit status 3")
	assert.NotContains(t, job.Log(), "it has no identity")
	assert.Contains(t, runner.Log(), "it has no identity")
	assert.NotContains(t, pod.String()+job.Log()+runner.Log(), registryPassword)
	asked, err := os.ReadFile(filepath.Join(runner.Dir, "asked"))
	require.NoError(t, err)
	assert.Equal(t, first.address+"\n"+second.address+"\n", string(asked), "the successor, or an unused registry, has cost a call")
	w.AwaitNoLeftovers()
}
