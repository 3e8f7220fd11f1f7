package secretstore

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

const (
	awsSTSHost = "sts.eu-west-1.amazonaws.com"
	awsHost    = "secretsmanager.eu-west-1.amazonaws.com"
	awsRole    = "arn:aws:iam::123456789012:role/deploy"
)

var awsVariables = []string{"REGION=eu-west-1", "ROLE=" + awsRole, "CI_JOB_ID=7", "CI_PROJECT_ID=42", "CI_SERVER_HOST=gitlab.example"}

func awsEntry(more string) string {
	return `{"token": "$ID_TOKEN", "aws_secrets_manager": {"secret_id": "prod/db", ` + more + `
		"server": {"region": "$REGION", "role_arn": "$ROLE", "role_session_name": null, "jwt": "$ID_TOKEN"}}}`
}

func startAWS(t *testing.T) *standIn {
	return newStandIn(t, map[string]http.HandlerFunc{
		awsSTSHost: func(w http.ResponseWriter, r *http.Request) {
			assert.Equal(t, []string{"AssumeRoleWithWebIdentity", awsRole, "7-42-gitlab.example", idToken},
				[]string{r.FormValue("Action"), r.FormValue("RoleArn"), r.FormValue("RoleSessionName"), r.FormValue("WebIdentityToken")})
			fmt.Fprint(w, `<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult><Credentials>
				<AccessKeyId>key-of-the-role</AccessKeyId><SecretAccessKey>s</SecretAccessKey><SessionToken>t</SessionToken>
				<Expiration>2999-01-01T00:00:00Z</Expiration>
				</Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>`)
		},
		awsHost: answer(200, `{"SecretString": "the-value"}`),
	})
}

func TestAWSReadsAsTheJobsRole(t *testing.T) {
	s := startAWS(t)
	s.runner.AllowManagerIdentityForSecrets = true
	var asked []string
	s.handlers[awsHost] = func(w http.ResponseWriter, r *http.Request) {
		assert.Contains(t, r.Header.Get("Authorization"), "Credential=key-of-the-role/")
		body, _ := io.ReadAll(r.Body)
		asked = append(asked, string(body))
		fmt.Fprint(w, `{"SecretString": "the-value"}`)
	}
	for _, more := range []string{"", `"version_stage": "$STAGE", "version_id": "v1",`} {
		value, err := s.read(awsEntry(more), append(awsVariables, "STAGE=AWSPREVIOUS")...)
		require.NoError(t, err)
		assert.Equal(t, "the-value", value)
	}
	assert.Equal(t, []string{awsSTSHost, awsHost, awsHost}, s.hosts)
	assert.JSONEq(t, `{"SecretId": "prod/db"}`, asked[0])
	assert.JSONEq(t, `{"SecretId": "prod/db", "VersionId": "v1", "VersionStage": "AWSPREVIOUS"}`, asked[1])
	assert.NotContains(t, s.headers, managers)
}

func TestAWSSettingsOfTheSecretBeatTheServers(t *testing.T) {
	long := strings.Repeat("n", 70)
	secret, err := parse(t, new(common.RunnerConfig), awsEntry(`"region": "us-gov-west-1", "role_arn": "other", "role_session_name": "`+long+`",`), awsVariables...)
	require.NoError(t, err)
	assert.Equal(t, awsServer{Region: "us-gov-west-1", RoleARN: "other", SessionName: long[:64], JWT: idToken}, secret.(*awsSecret).Server)
}

func TestAWSLendsTheManagersIdentityOnlyIfAllowed(t *testing.T) {
	s := startAWS(t)
	_, err := s.read(awsEntry(""), "ID_TOKEN=", "REGION=eu-west-1")
	require.ErrorContains(t, err, "allow_manager_identity_for_secrets")

	s.runner.AllowManagerIdentityForSecrets = true
	for _, region := range []string{"s3", "s3-us-west-2", "s3-website-us-east-1", "eu-west-1.example", "example.com/", "eu-west-1\n"} {
		_, err = s.read(awsEntry(""), "ID_TOKEN=", "REGION="+region)
		require.ErrorContains(t, err, "is not an AWS region", region)
	}
	assert.Empty(t, s.hosts)

	t.Setenv("AWS_REGION", "eu-west-1")
	value, err := s.read(awsEntry(""), "ID_TOKEN=")
	require.NoError(t, err)
	assert.Equal(t, "the-value", value)
	assert.Equal(t, []string{awsHost}, s.hosts)
	assert.Contains(t, s.headers, "Credential=key-"+managers)
}

func TestAWSDoesNotQuoteTheManagersCredentialProcess(t *testing.T) {
	s := startAWS(t)
	s.runner.AllowManagerIdentityForSecrets = true
	config := filepath.Join(t.TempDir(), "config")
	require.NoError(t, os.WriteFile(config, []byte("[default]\ncredential_process = echo key-"+managers+"\n"), 0o600))
	t.Setenv("AWS_CONFIG_FILE", config)
	t.Setenv("AWS_ACCESS_KEY_ID", "")

	_, err := s.read(awsEntry(""), "ID_TOKEN=", "REGION=eu-west-1")
	require.ErrorContains(t, err, "credential_process")
	assert.NotContains(t, err.Error(), managers)
}

func TestAWSValues(t *testing.T) {
	const object = `{"SecretString": "{\"text\": \"a\\nb\", \"pin\": 12345678901234567890, \"on\": true, \"list\": [\"private\"], \"none\": null}"}`
	for name, tc := range map[string]struct{ answer, field, want, says string }{
		"binary becomes base64":     {answer: `{"SecretBinary": "AP8="}`, want: "AP8="},
		"a text field":              {answer: object, field: "text", want: "a\nb"},
		"a number keeps its digits": {answer: object, field: "pin", want: "12345678901234567890"},
		"a boolean":                 {answer: object, field: "on", want: "true"},
		"a list":                    {answer: object, field: "list", says: "not a string, number or boolean"},
		"null":                      {answer: object, field: "none", says: "not a string, number or boolean"},
		"no such field":             {answer: object, field: "typo", says: `has no field "typo"`},
		"a field of plain text":     {answer: `{"SecretString": "private"}`, field: "text", says: "not a JSON object"},
		"no value":                  {answer: `{}`, says: "sent no value"},
		"a NUL byte":                {answer: `{"SecretString": "private\u0000"}`, says: "NUL"},
	} {
		t.Run(name, func(t *testing.T) {
			s := startAWS(t)
			s.handlers[awsHost] = answer(200, tc.answer)
			value, err := s.read(awsEntry(`"field": "`+tc.field+`",`), awsVariables...)
			assert.Equal(t, tc.want, value)
			if tc.says == "" {
				require.NoError(t, err)
				return
			}
			require.ErrorContains(t, err, tc.says)
			assert.NotContains(t, err.Error(), "private")
		})
	}
}

func TestAWSFailures(t *testing.T) {
	stsFault := func(status int, code string) http.HandlerFunc {
		return answer(status, "<ErrorResponse><Error><Code>"+code+"</Code><Message>why</Message></Error></ErrorResponse>")
	}
	fault := func(code string) http.HandlerFunc { return answer(400, `{"__type": "`+code+`", "Message": "why"}`) }
	testFailures(t, startAWS, awsHost, awsEntry(""), awsVariables, map[string]failure{
		"a role without a token":  {variable: "ID_TOKEN=", reason: spec.ConfigurationError, says: "id_tokens"},
		"a token without a role":  {variable: "ROLE=", reason: spec.ConfigurationError, says: "AWS_ROLE_ARN"},
		"no region":               {variable: "REGION=", reason: spec.ConfigurationError, says: "AWS_REGION"},
		"the role is refused":     {host: awsSTSHost, handler: stsFault(403, "AccessDenied"), reason: spec.ConfigurationError, says: "logging in to AWS: status code 403: AccessDenied: why"},
		"STS cannot reach GitLab": {host: awsSTSHost, handler: stsFault(400, "IDPCommunicationError"), reason: spec.DependencyFailure, says: "IDPCommunicationError"},
		"no such secret":          {host: awsHost, handler: fault("ResourceNotFoundException"), reason: spec.ConfigurationError, says: "ResourceNotFoundException: why"},
		"throttled":               {host: awsHost, handler: fault("ThrottlingException"), reason: spec.DependencyFailure, says: "ThrottlingException"},
		"a redirect":              redirectFrom(awsHost),
		"a redirect of the login": redirectFrom(awsSTSHost),
	})
}
