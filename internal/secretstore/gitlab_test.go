package secretstore

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/util/cert"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

const baoHost = "bao.gitlab.example"

func gitlabEntry(login string) string {
	return `{"gitlab_secrets_manager": {"engine": {"name": "kv-v2", "path": "group_1/secrets/kv"}, "path": "explicit/$DB", "field": "value",
		"server": {"url": "https://` + baoHost + `", "inline_auth": {"jwt": "the-id-token", "role": "pipelines", ` + login + `}}}}`
}

func startOpenBao(t *testing.T) *standIn {
	return newStandIn(t, map[string]http.HandlerFunc{baoHost: func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, "GET /v1/group_1/secrets/kv/data/explicit/$DB", r.Method+" "+r.URL.Path)
		for key, value := range map[string]string{"jwt": idToken, "role": "pipelines"} {
			parameter, err := base64.RawURLEncoding.DecodeString(r.Header.Get("X-Vault-Inline-Auth-Parameter-" + key))
			assert.NoError(t, err)
			assert.JSONEq(t, fmt.Sprintf(`{"key": %q, "value": %q}`, key, value), string(parameter))
		}
		fmt.Fprintf(w, `{"data": {"data": {"value": "by %s with %d certificates"}}}`, r.Header.Get("X-Vault-Inline-Auth-Path"), len(r.TLS.PeerCertificates))
	}})
}

func TestGitLabsReadCarriesItsLogin(t *testing.T) {
	for name, tc := range map[string]struct{ login, want string }{
		"by path":                   {`"path": "group_1/auth/jwt/cel/login", "auth_mount": "old"`, "by group_1/auth/jwt/cel/login"},
		"by an older GitLab's name": {`"auth_mount": "old"`, "by auth/old/login"},
	} {
		t.Run(name, func(t *testing.T) {
			s := startOpenBao(t)
			value, err := s.read(gitlabEntry(tc.login), "DB=not-expanded")
			require.NoError(t, err)
			assert.Contains(t, value, tc.want)
			assert.Len(t, s.hosts, 1)
			assert.NotContains(t, s.headers, managers)
		})
	}
}

func TestOnlyTheOperatorsServerSeesTheManagersCertificate(t *testing.T) {
	certificate, key, err := cert.GenerateSelfSignedCertKey("manager", nil, nil)
	require.NoError(t, err)
	for name, tc := range map[string]struct{ address, want string }{
		"the operator names none":        {"", "with 0 certificates"},
		"the operator names another":     {"https://vault.example", "with 0 certificates"},
		"the operator names this server": {"https://" + baoHost + "/", "with 2 certificates"},
	} {
		t.Run(name, func(t *testing.T) {
			s := startOpenBao(t)
			t.Setenv("VAULT_CLIENT_CERT_BYTES", string(certificate))
			t.Setenv("VAULT_CLIENT_KEY_BYTES", string(key))
			t.Setenv("VAULT_ADDR", tc.address)
			value, err := s.read(gitlabEntry(`"path": "login"`))
			require.NoError(t, err)
			assert.Contains(t, value, tc.want)
		})
	}
}

func TestGitLabSendsNothingWhereItsSecretsManagerIsOff(t *testing.T) {
	_, err := parse(t, new(common.RunnerConfig), `{"gitlab_secrets_manager": {}}`)
	assert.ErrorContains(t, err, "check that it is turned on")
}

func TestGitLabFailures(t *testing.T) {
	testFailures(t, startOpenBao, baoHost, gitlabEntry(`"path": "login"`), nil, map[string]failure{
		"denied":         {host: baoHost, handler: answer(403, `{"errors": ["permission denied"]}`), reason: spec.ConfigurationError, says: "403: permission denied"},
		"no such secret": {host: baoHost, handler: answer(404, `{"errors": []}`), reason: spec.ConfigurationError, says: "has nothing at explicit/$DB"},
		"not text":       {host: baoHost, handler: answer(200, `{"data": {"data": {"value": 1}}}`), reason: spec.ConfigurationError, says: "no text in the field"},
	})
}
