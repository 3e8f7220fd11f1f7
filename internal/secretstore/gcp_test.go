package secretstore

import (
	"fmt"
	"io"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

const (
	gcpSTSHost = "sts.googleapis.com"
	gcpHost    = "secretmanager.googleapis.com"
	gcpEntry   = `{"token": "$ID_TOKEN", "gcp_secret_manager": {"name": "$NAME", "version": "$VERSION", "server": {"project_number": "1234",
		"workload_identity_federation_pool_id": "$POOL", "workload_identity_federation_provider_id": "gitlab", "jwt": "$ID_TOKEN"}}}`
	// gcpPayload holds "123456789", whose CRC32C is the check value of that algorithm.
	gcpPayload = `{"payload": {"data": "MTIzNDU2Nzg5", "dataCrc32c": "3808858755"}}`
)

var gcpVariables = []string{"NAME=db", "POOL=ci"}

func startGCP(t *testing.T) *standIn {
	return newStandIn(t, map[string]http.HandlerFunc{
		gcpSTSHost: func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			assert.JSONEq(t, `{
				"audience": "//iam.googleapis.com/projects/1234/locations/global/workloadIdentityPools/ci/providers/gitlab",
				"grantType": "urn:ietf:params:oauth:grant-type:token-exchange", "scope": "https://www.googleapis.com/auth/cloud-platform",
				"requestedTokenType": "urn:ietf:params:oauth:token-type:access_token",
				"subjectTokenType": "urn:ietf:params:oauth:token-type:id_token", "subjectToken": "the-id-token"}`, string(body))
			assert.Empty(t, r.Header.Get("Authorization"))
			fmt.Fprint(w, `{"access_token": "federated", "token_type": "Bearer", "expires_in": 3600}`)
		},
		gcpHost: answer(200, gcpPayload),
	})
}

func TestGCPReadsWithTheExchangedToken(t *testing.T) {
	s := startGCP(t)
	var paths []string
	s.handlers[gcpHost] = func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, "Bearer federated", r.Header.Get("Authorization"))
		paths = append(paths, r.URL.Path)
		fmt.Fprint(w, gcpPayload)
	}
	for _, variable := range []string{"VERSION=", "VERSION=2", "NAME=projects/other/secrets/key"} {
		value, err := s.read(gcpEntry, append(gcpVariables, variable)...)
		require.NoError(t, err)
		assert.Equal(t, "123456789", value)
	}
	assert.Equal(t, []string{gcpSTSHost, gcpHost, gcpHost, gcpHost}, s.hosts)
	assert.Equal(t, []string{
		"/v1/projects/1234/secrets/db/versions/latest:access", "/v1/projects/1234/secrets/db/versions/2:access",
		"/v1/projects/other/secrets/key/versions/latest:access",
	}, paths)
}

func TestGCPIsAskedAgainAfterABriefOutage(t *testing.T) {
	s := startGCP(t)
	s.handlers[gcpHost] = func(w http.ResponseWriter, _ *http.Request) {
		s.handlers[gcpHost] = answer(200, gcpPayload)
		w.WriteHeader(http.StatusServiceUnavailable)
	}
	value, err := s.read(gcpEntry, gcpVariables...)
	require.NoError(t, err)
	assert.Equal(t, "123456789", value)
}

func TestGCPFailures(t *testing.T) {
	testFailures(t, startGCP, gcpHost, gcpEntry, gcpVariables, map[string]failure{
		"no ID token":         {variable: "ID_TOKEN=", reason: spec.ConfigurationError, says: "id_tokens"},
		"no pool":             {variable: "POOL=", reason: spec.ConfigurationError, says: "GCP_WORKLOAD_IDENTITY_FEDERATION_POOL_ID"},
		"a name with a query": {variable: "NAME=db?alt=media", reason: spec.ConfigurationError, says: "is not the name of a secret"},
		"the token is refused": {
			host: gcpSTSHost, handler: answer(400, `{"error": "invalid_grant", "error_description": "wrong audience"}`),
			reason: spec.ConfigurationError, says: "logging in to GCP: status code 400: invalid_grant: wrong audience",
		},
		"denied": {
			host: gcpHost, handler: answer(403, `{"error": {"code": 403, "message": "Permission denied", "status": "PERMISSION_DENIED"}}`),
			reason: spec.ConfigurationError, says: "403: Permission denied",
		},
		"a wrong checksum": {
			host: gcpHost, handler: answer(200, `{"payload": {"data": "MTIzNDU2Nzg5", "dataCrc32c": "1"}}`), reason: spec.DependencyFailure, says: "checksum",
		},
		"no value":                {host: gcpHost, handler: answer(200, `{}`), reason: spec.ConfigurationError, says: "sent no value"},
		"a login that gives null": {host: gcpSTSHost, handler: answer(200, `null`), reason: spec.ConfigurationError, says: "no access token"},
		"a redirect":              redirectFrom(gcpHost),
		"a redirect of the login": redirectFrom(gcpSTSHost),
	})
}
