package network

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/internal/gitlabhttp"
)

const (
	runnerToken = "glrt-abcdefghi0123456789"
	jobToken    = "glcbt-jobtoken0123456789"
	systemID    = "s_0123456789ab"
)

// canned is one answer of the server. Its header is a list of names and values.
type canned struct {
	status int
	body   string
	header []string
}

type received struct {
	line   string
	header http.Header
	body   string
}

// json returns the body without "info", which one test checks.
func (r received) json(t *testing.T) string {
	t.Helper()
	var body map[string]any
	require.NoError(t, json.Unmarshal([]byte(r.body), &body))
	delete(body, "info")
	text, err := json.Marshal(body)
	require.NoError(t, err)
	return string(text)
}

// gitlab gives its answers in order, and then repeats the last.
type gitlab struct {
	mu      sync.Mutex
	answers []canned
	seen    []received
}

func (g *gitlab) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	g.mu.Lock()
	defer g.mu.Unlock()
	answer := g.answers[min(len(g.seen), len(g.answers)-1)]
	g.seen = append(g.seen, received{line: r.Method + " " + r.URL.RequestURI(), header: r.Header, body: string(body)})
	for i := 0; i < len(answer.header); i += 2 {
		w.Header().Set(answer.header[i], answer.header[i+1])
	}
	w.WriteHeader(answer.status)
	_, _ = io.WriteString(w, answer.body)
}

func (g *gitlab) calls() []received {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.seen
}

// hurry ends each of the client's waits at once, and notes it.
func hurry(client *Client) *[]time.Duration {
	var waits []time.Duration
	client.sleep = func(ctx context.Context, d time.Duration) error {
		waits = append(waits, d)
		return ctx.Err()
	}
	return &waits
}

func clientOf(t *testing.T, handler http.Handler, opts Options) *Client {
	t.Helper()
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	client, err := New(&common.RunnerConfig{URL: server.URL, Token: runnerToken, ID: 7}, systemID, opts)
	require.NoError(t, err)
	return client
}

func serve(t *testing.T, answers ...canned) (*Client, *gitlab) {
	t.Helper()
	server := &gitlab{answers: answers}
	client := clientOf(t, server, Options{})
	hurry(client)
	return client, server
}

func TestAPIURL(t *testing.T) {
	for name, tc := range map[string]struct{ configured, want string }{
		"a host":             {configured: "https://gitlab.example.com", want: "https://gitlab.example.com/api/v4/"},
		"slashes at the end": {configured: "https://gitlab.example.com//", want: "https://gitlab.example.com/api/v4/"},
		"white space and the old ci path": {
			configured: " https://gitlab.example.com/ci/\n", want: "https://gitlab.example.com/api/v4/",
		},
		"a port and a path": {
			configured: "http://example.com:8080/gitlab", want: "http://example.com:8080/gitlab/api/v4/",
		},
		"a host named ci": {configured: "http://ci", want: "http://ci/api/v4/"},
		"no scheme":       {configured: "gitlab.example.com", want: ""},
		"another scheme":  {configured: "ftp://user:secret@gitlab.example.com", want: ""},
		"empty":           {configured: "", want: ""},
	} {
		t.Run(name, func(t *testing.T) {
			got, err := apiURL(tc.configured)
			if tc.want == "" {
				require.ErrorContains(t, err, "url:")
				assert.NotContains(t, err.Error(), "secret")
				return
			}
			require.NoError(t, err)
			assert.Equal(t, tc.want, got.String())
		})
	}
}

func TestRetries(t *testing.T) {
	ok := canned{status: 200, body: "200"}
	const date = "Mon, 02 Mar 2026 10:00:00 GMT"
	for name, tc := range map[string]struct {
		answers []canned
		waits   []time.Duration
		jitter  float64
		err     string
	}{
		"follows Retry-After": {answers: []canned{{429, "", []string{"Retry-After", "7"}}, ok}, waits: []time.Duration{7 * time.Second}},
		"prefers the reset time, on the server's clock": {
			answers: []canned{{429, "", []string{"Date", date, "RateLimit-ResetTime", "Mon, 02 Mar 2026 10:00:42 GMT", "Retry-After", "7"}}, ok},
			waits:   []time.Duration{42 * time.Second},
		},
		"passes over a reset time that is past": {
			answers: []canned{{503, "", []string{"RateLimit-ResetTime", "Mon, 02 Jan 2006 10:00:00 GMT", "Retry-After", "2"}}, ok},
			waits:   []time.Duration{2 * time.Second},
		},
		"caps an absurd wait": {answers: []canned{{429, "", []string{"Retry-After", "9223372036854775807"}}, ok}, waits: []time.Duration{gitlabhttp.MaxWait}},
		"doubles its wait, and gives up": {
			answers: []canned{{status: 502, body: "<html>"}},
			waits:   []time.Duration{100 * time.Millisecond, 200 * time.Millisecond, 400 * time.Millisecond, 800 * time.Millisecond},
			jitter:  0.201,
			err:     "GitLab answered 502 Bad Gateway",
		},
		"does not repeat a refusal": {answers: []canned{{status: 403, body: `{"message":"403 Forbidden"}`}}, err: "GitLab answered 403 Forbidden"},
	} {
		t.Run(name, func(t *testing.T) {
			client := clientOf(t, &gitlab{answers: tc.answers}, Options{})
			waits := hurry(client)
			_, err := client.Verify(t.Context())
			if tc.err == "" {
				require.NoError(t, err)
			} else {
				require.EqualError(t, err, tc.err)
			}
			require.Len(t, *waits, len(tc.waits))
			for i, want := range tc.waits {
				assert.InEpsilon(t, want, (*waits)[i], tc.jitter)
			}
		})
	}
}

func TestErrorsExplainAndHoldNoToken(t *testing.T) {
	for name, tc := range map[string]struct{ body, want string }{
		"a message with the token": {
			body: `{"message":"400 Bad Request - bad\ntoken ` + runnerToken + `"}`, want: ": bad token [MASKED]",
		},
		"messages by field": {
			body: `{"message":{"tags":["is long","is odd"],"base":["is gone"]}}`,
			want: ": base is gone; tags is long, is odd",
		},
		"an error": {body: `{"error":"token is missing"}`, want: ": token is missing"},
		"a page":   {body: `<html>` + runnerToken, want: ""},
		"a token where the message is cut": {
			body: `{"message":"` + strings.Repeat("x", maxMessage-6) + runnerToken + `"}`,
			want: ": " + strings.Repeat("x", maxMessage-6) + "[MASKE...",
		},
	} {
		t.Run(name, func(t *testing.T) {
			client, _ := serve(t, canned{status: 400, body: tc.body})
			assert.EqualError(t, client.Unregister(t.Context()), "GitLab answered 400 Bad Request"+tc.want)
		})
	}
}

func TestRedirects(t *testing.T) {
	t.Run("to another server sends it nothing", func(t *testing.T) {
		other := &gitlab{answers: []canned{{status: 200}}}
		elsewhere := httptest.NewServer(other)
		defer elsewhere.Close()
		client, _ := serve(t, canned{307, "", []string{"Location", elsewhere.URL + "/?token=" + jobToken}})
		_, err := client.UpdateJob(t.Context(), 1, jobToken, Update{State: Running})
		require.ErrorContains(t, err, "not following a redirect to "+elsewhere.URL)
		assert.NotContains(t, err.Error(), jobToken)
		assert.Empty(t, other.calls())
	})
	t.Run("within the server keeps the body", func(t *testing.T) {
		client, server := serve(t, canned{308, "", []string{"Location", "/moved"}}, canned{status: 204})
		require.NoError(t, client.Unregister(t.Context()))
		assert.Equal(t, "DELETE /moved", server.calls()[1].line)
		assert.Equal(t, server.calls()[0].body, server.calls()[1].body)
	})
	t.Run("to a login page is not success", func(t *testing.T) {
		client, _ := serve(t, canned{302, "", []string{"Location", "/users/sign_in"}}, canned{status: 200})
		_, err := client.UpdateJob(t.Context(), 1, jobToken, Update{State: Success})
		assert.ErrorContains(t, err, "not following a redirect")
	})
}

func TestMetrics(t *testing.T) {
	registry := prometheus.NewPedanticRegistry()
	client := clientOf(t, &gitlab{answers: []canned{{status: 202}}}, Options{Metrics: NewMetrics(registry)})
	_, err := client.PatchTrace(t.Context(), 812, jobToken, 0, []byte("x"), false)
	require.NoError(t, err)
	assert.NoError(t, testutil.GatherAndCompare(registry, strings.NewReader(`
# HELP gitlab_runner_api_request_retries_total Attempts at calls to GitLab, first ones included.
# TYPE gitlab_runner_api_request_retries_total counter
gitlab_runner_api_request_retries_total{method="patch",path="/api/v4/jobs/{id}/trace"} 1
# HELP gitlab_runner_api_request_statuses_total Answers from GitLab, by endpoint and HTTP status.
# TYPE gitlab_runner_api_request_statuses_total counter
gitlab_runner_api_request_statuses_total{endpoint="patch_trace",method="patch",runner="abcdefghi",status="202",system_id="s_0123456789ab"} 1
`), "gitlab_runner_api_request_retries_total", "gitlab_runner_api_request_statuses_total"))
}
