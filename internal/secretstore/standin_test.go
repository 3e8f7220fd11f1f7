package secretstore

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

const (
	idToken = "the-id-token"
	// managers is part of each credential in the manager's environment.
	managers = "of-the-manager"
)

// standIn answers on the loopback address for every host that a session calls.
type standIn struct {
	t       *testing.T
	session *Session
	runner  common.RunnerConfig

	mu       sync.Mutex
	handlers map[string]http.HandlerFunc // by host
	hosts    []string                    // of each request
	headers  string                      // of all requests
}

func newStandIn(t *testing.T, handlers map[string]http.HandlerFunc) *standIn {
	for _, entry := range os.Environ() {
		name, _, _ := strings.Cut(entry, "=")
		if prefix, _, _ := strings.Cut(name, "_"); prefix == "AWS" || prefix == "AZURE" || prefix == "VAULT" || prefix == "BAO" {
			t.Setenv(name, "")
			require.NoError(t, os.Unsetenv(name))
		}
	}
	for name, value := range map[string]string{
		"HOME": t.TempDir(), "AWS_EC2_METADATA_DISABLED": "true", "AWS_MAX_ATTEMPTS": "1",
		"AWS_ACCESS_KEY_ID": "key-" + managers, "AWS_SECRET_ACCESS_KEY": "secret-" + managers,
		"AZURE_CLIENT_SECRET": "secret-" + managers, "GOOGLE_APPLICATION_CREDENTIALS": "/no/file/" + managers,
		"VAULT_TOKEN": "token-" + managers, "VAULT_NAMESPACE": "namespace-" + managers,
	} {
		t.Setenv(name, value)
	}

	s := &standIn{t: t, session: NewSession(), handlers: handlers}
	server := httptest.NewUnstartedServer(s)
	server.TLS = &tls.Config{ClientAuth: tls.RequestClientCert}
	server.StartTLS()
	t.Cleanup(server.Close)
	t.Cleanup(s.session.Close)
	s.session.adjust = func(transport *http.Transport) {
		transport.Proxy = nil
		transport.DialContext = func(ctx context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, server.Listener.Addr().String())
		}
		if transport.TLSClientConfig == nil {
			transport.TLSClientConfig = new(tls.Config)
		}
		transport.TLSClientConfig.RootCAs = server.Client().Transport.(*http.Transport).TLSClientConfig.RootCAs
		transport.TLSClientConfig.ServerName = "example.com" // the name in httptest's certificate
	}
	return s
}

func (s *standIn) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.hosts, s.headers = append(s.hosts, r.Host), s.headers+fmt.Sprintln(r.Header)
	if handler := s.handlers[r.Host]; assert.NotNil(s.t, handler, "a request went to %s", r.Host) {
		handler(w, r)
	}
}

// read reads one entry of a payload's secrets, for a job with these variables and an ID token in $ID_TOKEN.
func (s *standIn) read(entry string, variables ...string) (string, error) {
	s.t.Helper()
	secret, err := parse(s.t, &s.runner, entry, variables...)
	if err != nil {
		return "", err
	}
	return s.session.Read(policy.WithRetryOptions(s.t.Context(), policy.RetryOptions{MaxRetries: -1}), secret)
}

func parse(t *testing.T, runner *common.RunnerConfig, entry string, variables ...string) (Secret, error) {
	t.Helper()
	payload := &spec.Payload{
		Git:       spec.Git{RepoURL: "https://gitlab.example/g/p.git"},
		Variables: spec.ParseEnvironment(append([]string{"ID_TOKEN=" + idToken}, variables...)),
	}
	job, err := spec.NewJob(spec.Assignment{Payload: payload}, runner)
	require.NoError(t, err)
	var secret spec.Secret
	require.NoError(t, json.Unmarshal([]byte(entry), &secret))
	return Parse(job, secret)
}

func answer(status int, body string, headers ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		for i := 0; i < len(headers); i += 2 {
			w.Header().Set(headers[i], headers[i+1])
		}
		w.WriteHeader(status)
		fmt.Fprint(w, body)
	}
}

func hangUp(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }

// failure is a case in which one host answers otherwise than it should, or the job has another variable.
type failure struct {
	host     string
	handler  http.HandlerFunc
	variable string
	reason   spec.FailureReason
	says     string
}

// testFailures adds to cases those that any store's host may bring.
func testFailures(t *testing.T, start func(*testing.T) *standIn, host, entry string, variables []string, cases map[string]failure) {
	cases["a server in trouble"] = failure{host: host, handler: answer(503, "private page"), reason: spec.DependencyFailure, says: "status code 503"}
	cases["too many requests"] = failure{host: host, handler: answer(429, "private page"), reason: spec.DependencyFailure, says: "status code 429"}
	cases["another kind of server"] = failure{host: host, handler: answer(400, "private page"), reason: spec.ConfigurationError, says: "status code 400"}
	cases["a cut connection"] = failure{host: host, handler: hangUp, reason: spec.DependencyFailure, says: "EOF"}
	cases["a huge answer"] = failure{
		host: host, handler: answer(200, `{"data": "`+strings.Repeat("x", maxAnswer)), reason: spec.ConfigurationError, says: "too large",
	}
	for name, tc := range cases {
		t.Run(name, func(t *testing.T) {
			s := start(t)
			s.handlers[tc.host] = tc.handler
			_, err := s.read(entry, append(variables, tc.variable)...)
			require.ErrorContains(t, err, tc.says)
			assert.Equal(t, tc.reason, FailureReason(err))
			assert.NotRegexp(t, idToken+"|private|\n", err.Error())
			assert.NotContains(t, s.headers, managers)
			if tc.handler == nil {
				assert.Empty(t, s.hosts)
			}
		})
	}
}

func redirectFrom(host string) failure {
	return failure{host: host, handler: answer(307, "", "Location", "https://elsewhere.example/"), reason: spec.ConfigurationError, says: "status code 307"}
}
