package secretstore

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

const (
	entraHost  = "login.microsoftonline.com"
	azureHost  = "acme.vault.azure.net"
	authority  = "https://" + entraHost + "/acme-tenant"
	azureEntry = `{"token": "$ID_TOKEN", "azure_key_vault": {"name": "db", "version": "$VERSION",
		"server": {"url": "$URL", "tenant_id": "$TENANT", "client_id": "deployer", "jwt": "$ID_TOKEN"}}}`
)

var azureVariables = []string{"URL=https://" + azureHost + "/", "TENANT=acme-tenant"}

func challenge(authorization, resource string) http.HandlerFunc {
	return answer(401, "", "WWW-Authenticate", fmt.Sprintf("Bearer authorization=%q, resource=%q", authorization, resource))
}

// entra answers discovery itself, and leaves requests for a token to login.
func entra(login http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, "/token") {
			login(w, r)
			return
		}
		fmt.Fprintf(w, `{"token_endpoint": "%[1]s/oauth2/v2.0/token", "authorization_endpoint": "%[1]s/oauth2/v2.0/authorize",
			"issuer": "%[1]s/v2.0", "tenant_discovery_endpoint": "%[1]s/v2.0/.well-known/openid-configuration"}`, authority)
	}
}

func startAzure(t *testing.T) *standIn {
	logins := 0
	return newStandIn(t, map[string]http.HandlerFunc{
		entraHost: entra(func(w http.ResponseWriter, r *http.Request) {
			logins++
			assert.Equal(t, 1, logins)
			assert.Equal(t, []string{"/acme-tenant/oauth2/v2.0/token", "deployer", idToken, ""},
				[]string{r.URL.Path, r.FormValue("client_id"), r.FormValue("client_assertion"), r.FormValue("client_secret")})
			assert.Contains(t, r.FormValue("scope"), "https://vault.azure.net/.default")
			fmt.Fprint(w, `{"access_token": "federated", "token_type": "Bearer", "expires_in": 3600}`)
		}),
		azureHost: func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("Authorization") != "Bearer federated" {
				challenge(authority, "https://vault.azure.net")(w, r)
				return
			}
			fmt.Fprintf(w, `{"value": "at %s"}`, strings.TrimSuffix(r.URL.Path, "/"))
		},
	})
}

func TestAzureReadsAsTheJobsClient(t *testing.T) {
	s := startAzure(t)
	for name, tc := range map[string]struct{ version, want string }{
		"the latest version": {version: "", want: "at /secrets/db"},
		"a named version":    {version: "0a1b", want: "at /secrets/db/0a1b"},
	} {
		t.Run(name, func(t *testing.T) {
			value, err := s.read(azureEntry, append(azureVariables, "VERSION="+tc.version)...)
			require.NoError(t, err)
			assert.Equal(t, tc.want, value)
		})
	}
	assert.NotRegexp(t, managers+"|"+idToken, s.headers)
}

func TestAzureFailures(t *testing.T) {
	testFailures(t, startAzure, azureHost, azureEntry, azureVariables, map[string]failure{
		"no ID token":            {variable: "ID_TOKEN=", reason: spec.ConfigurationError, says: "id_tokens"},
		"an address without TLS": {variable: "URL=http://" + azureHost, reason: spec.ConfigurationError, says: "AZURE_KEY_VAULT_SERVER_URL"},
		"no tenant":              {variable: "TENANT=", reason: spec.ConfigurationError, says: "AZURE_TENANT_ID"},
		"a tenant with a path":   {variable: "TENANT=a/b", reason: spec.ConfigurationError, says: "invalid tenantID"},
		"the token is refused": {
			host: entraHost, handler: entra(answer(401, `{"error": "invalid_client", "error_description": "AADSTS700213: no match\r\nTrace ID: 1"}`)),
			reason: spec.ConfigurationError, says: "logging in to Azure: status code 401: invalid_client: AADSTS700213",
		},
		"Entra ID is out of order": {host: entraHost, handler: answer(200, ""), reason: spec.DependencyFailure, says: "logging in to Azure"},
		"no such secret": {
			host: azureHost, handler: answer(404, `{"error": {"code": "SecretNotFound", "message": "why"}}`),
			reason: spec.ConfigurationError, says: "404: SecretNotFound: why",
		},
		"a challenge for another service": {
			host: azureHost, handler: challenge(authority, "https://management.azure.com"), reason: spec.ConfigurationError, says: "challenge resource",
		},
		"a challenge for another tenant": {
			host: azureHost, handler: challenge("https://elsewhere.example/other", "https://vault.azure.net"), reason: spec.ConfigurationError, says: `tenant "other"`,
		},
		"a challenge without a tenant": {
			host: azureHost, handler: challenge("https://"+entraHost, "https://vault.azure.net"), reason: spec.ConfigurationError, says: "not one that a Key Vault gives",
		},
		"no value":   {host: azureHost, handler: answer(200, `{}`), reason: spec.ConfigurationError, says: "sent no value"},
		"a redirect": redirectFrom(azureHost),
	})
}
