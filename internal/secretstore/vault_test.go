package secretstore

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

func TestAJobCannotLogInToVaultWithTheManagersCertificate(t *testing.T) {
	const host = "vault.example"
	const entry = `{"vault": {"engine": {"name": "kv-v1", "path": "kv"}, "path": "db", "field": "password",
		"server": {"url": "https://` + host + `", "auth": {"name": "jwt", "path": "$MOUNT", "data": {"jwt": "$ID_TOKEN"}}}}}`
	vault := http.NewServeMux()
	vault.Handle("/v1/auth/jwt/login", answer(200, `{"auth": {"client_token": "of-the-job", "metadata": {"role": "ci"}}}`))
	vault.Handle("/v1/auth/machines/login", answer(200,
		`{"auth": {"client_token": "`+managers+`", "metadata": {"cert_name": "runner", "common_name": "manager", "authority_key_id": ""}}}`))
	vault.Handle("/v1/kv/db", answer(200, `{"data": {"password": "value"}}`))
	s := newStandIn(t, map[string]http.HandlerFunc{host: vault.ServeHTTP})

	value, err := s.read(entry, "MOUNT=jwt")
	require.NoError(t, err)
	assert.Equal(t, "value", value)

	_, err = s.read(entry, "MOUNT=machines")
	require.ErrorContains(t, err, "auth/machines/login logs in with the manager's client certificate")
	assert.Equal(t, spec.ConfigurationError, FailureReason(err))
	assert.NotContains(t, s.headers, managers)
}
