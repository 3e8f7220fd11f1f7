package secrets

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

func secret(engine, path, field, more string) string {
	return fmt.Sprintf(`{"vault": {"server": {"url": "$VAULT", "namespace": "team", "auth": {"name": "jwt", "path": "ci", "data": {"jwt": "${ID_TOKEN}", "role": "deploy"}}},
		"engine": {"name": %q, "path": "mount"}, "path": %q, "field": %q}%s}`, engine, path, field, more)
}

func jobWith(t testing.TB, secrets string, environment ...string) (*spec.Job, error) {
	t.Helper()
	payload := &spec.Payload{Git: spec.Git{RepoURL: "https://gitlab.example/g/p.git"}, Variables: spec.ParseEnvironment(append([]string{"ID_TOKEN=the-jwt"}, environment...))}
	if err := json.Unmarshal([]byte(secrets), &payload.Secrets); err != nil {
		return nil, err
	}
	return spec.NewJob(spec.Assignment{Payload: payload}, &common.RunnerConfig{})
}

func resolveWith(ctx context.Context, t *testing.T, secrets string, environment ...string) (spec.Variables, error) {
	t.Helper()
	job, err := jobWith(t, secrets, environment...)
	require.NoError(t, err)
	return Resolve(ctx, job)
}

// serveVault returns the variable that leads to a Vault, which logs jobs in and leaves the rest to read.
func serveVault(t *testing.T, read http.HandlerFunc) (variable string, logins *atomic.Int32) {
	logins = new(atomic.Int32)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, "team", r.Header.Get("X-Vault-Namespace"))
		if r.URL.Path != "/v1/auth/ci/login" {
			assert.Equal(t, "session", r.Header.Get("X-Vault-Token"))
			read(w, r)
			return
		}
		logins.Add(1)
		body, _ := io.ReadAll(r.Body)
		assert.JSONEq(t, `{"jwt": "the-jwt", "role": "deploy"}`, string(body))
		assert.Empty(t, r.Header.Get("X-Vault-Token"))
		fmt.Fprint(w, `{"auth": {"client_token": "session"}}`)
	}))
	t.Cleanup(server.Close)
	return "VAULT=" + server.URL, logins
}

func TestFieldsOfOneSecretBelongTogether(t *testing.T) {
	t.Setenv("VAULT_TOKEN", "the-managers-own")
	var leases atomic.Int32
	vault, logins := serveVault(t, func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, "/v1/mount/creds/prod", r.URL.Path)
		fmt.Fprintf(w, `{"data": {"user": "user-%[1]d", "pin": 1234567890123456789%[1]d}}`, leases.Add(1))
	})
	variables, err := resolveWith(t.Context(), t,
		`{"USER": `+secret("generic", "creds/$STAGE", "user", `, "file": false, "token": "$ID_TOKEN"`)+`, "PIN": `+secret("generic", "creds/prod", "pin", `, "file": null, "aws_secrets_manager": null`)+`}`,
		vault, "STAGE=prod")
	require.NoError(t, err)
	assert.Equal(t, spec.Variables{
		{Key: "PIN", Value: "12345678901234567891", File: true, Masked: true, Raw: true},
		{Key: "USER", Value: "user-1", Masked: true, Raw: true},
	}, variables)
	assert.EqualValues(t, 1, logins.Load())
}

func TestFailures(t *testing.T) {
	good := secret("kv-v2", "db", "password", "")
	tests := map[string]struct {
		secret, variable string
		status           int
		body             string
		reason           spec.FailureReason
		says             string
	}{
		"another provider": {secret: `{"akeyless": {}, "file": true, "token": "$ID_TOKEN"}`, reason: spec.ConfigurationError, says: `secret DB: the provider "akeyless" is not supported`},
		"another engine":   {secret: secret("transit", "db", "password", ""), reason: spec.ConfigurationError, says: `"transit"`},
		"no ID token":      {secret: good, variable: "ID_TOKEN=", reason: spec.ConfigurationError, says: "id_tokens"},
		"no address":       {secret: good, variable: "VAULT=vault.example", reason: spec.ConfigurationError, says: "VAULT_SERVER_URL"},
		"no such path":     {secret: good, status: 404, body: `{"errors": []}`, reason: spec.ConfigurationError, says: "secret not found: DB"},
		"no such field":    {secret: good, status: 200, body: `{"data": {"data": {}}}`, reason: spec.ConfigurationError, says: `no field "password" at mount/db`},
		"denied":           {secret: good, status: 403, body: `{"errors": ["1 error:\n\t* permission denied"]}`, reason: spec.ConfigurationError, says: "403: 1 error: * permission denied"},
		"sealed":           {secret: good, status: 503, body: `{"errors": ["Vault is sealed"]}`, reason: spec.DependencyFailure, says: "Vault is sealed"},
		"not a Vault":      {secret: good, status: 400, body: "private page", reason: spec.ConfigurationError, says: "status code 400"},
		"a huge answer":    {secret: good, status: 200, body: `{"data": "` + strings.Repeat("x", 4<<20), reason: spec.ConfigurationError, says: "too large"},
		"a cut connection": {secret: good, reason: spec.DependencyFailure, says: "EOF"},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			vault, _ := serveVault(t, func(w http.ResponseWriter, _ *http.Request) {
				if test.status == 0 {
					panic(http.ErrAbortHandler)
				}
				http.Error(w, test.body, test.status)
			})
			_, err := resolveWith(t.Context(), t, `{"DB": `+test.secret+`}`, vault, test.variable)
			require.ErrorContains(t, err, test.says)
			assert.Equal(t, test.reason, spec.AsFailure(err).Reason)
			assert.NotRegexp(t, "the-jwt|private page|\n", err.Error())
		})
	}
}

func TestAMissingSecretMayBeEmpty(t *testing.T) {
	vault, _ := serveVault(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNotFound) })
	variables, err := resolveWith(t.Context(), t, `{"DB": `+secret("kv-v2", "db", "password", "")+`}`, vault, "FF_SECRET_RESOLVING_FAILS_IF_MISSING=false")
	require.NoError(t, err)
	assert.Equal(t, spec.Variables{{Key: "DB", File: true, Masked: true, Raw: true}}, variables)
}

func TestAttempts(t *testing.T) {
	for name, tc := range map[string]struct {
		flag    string
		seconds []float64
	}{
		"the wait doubles":      {flag: "true", seconds: []float64{5, 10, 20, 40, 80, 160, 300, 300, 300}},
		"the flag keeps it low": {flag: "false", seconds: []float64{5, 5, 5, 5, 5, 5, 5, 5, 5}},
	} {
		t.Run(name, func(t *testing.T) {
			vault, logins := serveVault(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) })
			job, err := jobWith(t, `{"DB": `+secret("kv-v2", "db", "password", "")+`}`, vault,
				"SECRETS_RETRIEVAL_ATTEMPTS=99", "FF_USE_EXPONENTIAL_BACKOFF_STAGE_RETRY="+tc.flag)
			require.NoError(t, err)

			var waits []time.Duration
			_, err = resolve(t.Context(), job, func(_ context.Context, wait time.Duration) error {
				waits = append(waits, wait)
				return nil
			})
			assert.ErrorContains(t, err, "502")
			assert.EqualValues(t, 10, logins.Load())
			require.Len(t, waits, len(tc.seconds))
			const jitter = 0.201
			for i, want := range tc.seconds {
				assert.InEpsilon(t, want, waits[i].Seconds(), jitter)
			}
		})
	}
}

func TestAJobThatEndsStopsAsking(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	vault, _ := serveVault(t, func(_ http.ResponseWriter, r *http.Request) {
		cancel()
		<-r.Context().Done()
	})
	_, err := resolveWith(ctx, t, `{"DB": `+secret("kv-v2", "db", "password", "")+`}`, vault, "SECRETS_RETRIEVAL_ATTEMPTS=10")
	assert.ErrorContains(t, err, "context canceled")
}

func FuzzParse(f *testing.F) {
	f.Add(`{"A": ` + secret("kv-v2", "$B", "c", "") + `}`)
	f.Add(`{"A": null, "B": {"vault": 1}}`)
	f.Fuzz(func(t *testing.T, secrets string) {
		job, err := jobWith(t, secrets)
		if err != nil {
			t.Skip("not a payload")
		}
		if requests, err := parse(job); err == nil {
			assert.Len(t, requests, len(job.Secrets))
		} else {
			assert.Equal(t, spec.ConfigurationError, spec.AsFailure(err).Reason)
		}
	})
}
