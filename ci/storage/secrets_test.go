package storage

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"github.com/aws/aws-sdk-go-v2/service/secretsmanager"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/tools"
	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/helpers/secrets"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

// TestAWSSecretsManager keeps the secrets in the role's account, where the manager's keys do not find them.
// Moto checks neither ID tokens nor signatures.
func TestAWSSecretsManager(t *testing.T) {
	needEmulators(t)
	const role = "arn:aws:iam::111122223333:role/deploy"
	address, port := freePort(t)
	for name, value := range map[string]string{
		"AWS_ENDPOINT_URL": "http://" + address, "AWS_ACCESS_KEY_ID": "manager", "AWS_SECRET_ACCESS_KEY": "manager", "AWS_EC2_METADATA_DISABLED": "true",
	} {
		t.Setenv(name, value)
	}
	config := aws.Config{Region: "eu-west-1", BaseEndpoint: new("http://" + address), Credentials: credentials.NewStaticCredentialsProvider("admin", "admin", "")}
	config.Credentials = stscreds.NewAssumeRoleProvider(sts.NewFromConfig(config), role)
	admin := secretsmanager.NewFromConfig(config)
	var first *secretsmanager.CreateSecretOutput
	serve(t, exec.Command(program(t, tools.Moto), "--host", "127.0.0.1", "--port", port), func() (err error) {
		first, err = admin.CreateSecret(t.Context(), &secretsmanager.CreateSecretInput{Name: new("prod/db"), SecretString: new(`{"password": "old"}`)})
		return err
	})
	_, err := admin.PutSecretValue(t.Context(), &secretsmanager.PutSecretValueInput{SecretId: first.ARN, SecretString: new(`{"password": "new"}`)})
	require.NoError(t, err)
	_, err = admin.CreateSecret(t.Context(), &secretsmanager.CreateSecretInput{Name: new("key"), SecretBinary: []byte{0, 255}})
	require.NoError(t, err)

	asRole := fmt.Sprintf(`"server": {"region": "eu-west-1", "role_arn": %q, "jwt": "the-id-token"}`, role)
	for name, tc := range map[string]struct{ settings, want, says string }{
		"the whole value":       {settings: `"secret_id": "prod/db", ` + asRole, want: `{"password": "new"}`},
		"a field, by ARN":       {settings: `"secret_id": "` + *first.ARN + `", "field": "password", ` + asRole, want: "new"},
		"a stage":               {settings: `"secret_id": "prod/db", "field": "password", "version_stage": "AWSPREVIOUS", ` + asRole, want: "old"},
		"a version":             {settings: `"secret_id": "prod/db", "field": "password", "version_id": "` + *first.VersionId + `", ` + asRole, want: "old"},
		"a binary secret":       {settings: `"secret_id": "key", ` + asRole, want: "AP8="},
		"another region":        {settings: `"secret_id": "key", "region": "us-east-2", ` + asRole, says: "ResourceNotFoundException"},
		"the manager's account": {settings: `"secret_id": "key", "region": "eu-west-1"`, says: "ResourceNotFoundException"},
	} {
		t.Run(name, func(t *testing.T) {
			payload := &spec.Payload{Git: spec.Git{RepoURL: "https://gitlab.example/g/p.git"}}
			require.NoError(t, json.Unmarshal([]byte(`{"DB": {"aws_secrets_manager": {`+tc.settings+`}}}`), &payload.Secrets))
			job, err := spec.NewJob(spec.Assignment{Payload: payload}, &common.RunnerConfig{AllowManagerIdentityForSecrets: true})
			require.NoError(t, err)

			variables, err := secrets.Resolve(t.Context(), job)
			if tc.says != "" {
				require.ErrorContains(t, err, tc.says)
				assert.Equal(t, spec.ConfigurationError, spec.AsFailure(err).Reason)
				return
			}
			require.NoError(t, err)
			assert.Equal(t, spec.Variables{{Key: "DB", Value: tc.want, File: true, Masked: true, Raw: true}}, variables)
		})
	}
}
