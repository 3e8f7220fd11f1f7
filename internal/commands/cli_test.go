package commands

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/internal/config"
)

// A cli runs commands on a config file of its own, against a GitLab that knows the runner endpoints.
// That GitLab refuses every token with "bad" in it.
type cli struct {
	t         *testing.T
	path, url string
	stdin     string
	// onCall runs while GitLab handles a request.
	onCall func()

	mu     sync.Mutex
	calls  []string
	bodies []map[string]any
}

func newCLI(t *testing.T) *cli {
	t.Helper()
	c := &cli{t: t, path: filepath.Join(t.TempDir(), "config.toml"), onCall: func() {}}
	server := httptest.NewServer(c)
	t.Cleanup(server.Close)
	c.url = server.URL

	// The tests may themselves run in a CI job, among variables that the commands read.
	for _, variable := range os.Environ() {
		name, _, _ := strings.Cut(variable, "=")
		for _, prefix := range []string{"CI_", "RUNNER_", "REGIST", "KUBE", "CACHE_", "LOG_", "GOOGLE_"} {
			if strings.HasPrefix(name, prefix) {
				t.Setenv(name, "")
			}
		}
	}
	t.Setenv("CONFIG_FILE", c.path)
	return c
}

func (c *cli) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var body map[string]any
	_ = json.NewDecoder(r.Body).Decode(&body)
	token, _ := body["token"].(string)
	token += r.Header.Get("Private-Token")
	call := r.Method + " " + strings.TrimPrefix(r.URL.Path, "/api/v4/")
	c.calls, c.bodies = append(c.calls, call+" "+token), append(c.bodies, body)
	c.onCall()

	const identity = `{"id": 42, "token": %q, "token_expires_at": "2030-01-01T00:00:00Z"}`
	switch {
	case strings.Contains(token, "bad"):
		w.WriteHeader(http.StatusForbidden)
	case r.Method == http.MethodDelete:
		w.WriteHeader(http.StatusNoContent)
	case call == "POST runners/verify":
		fmt.Fprintf(w, identity, token)
	default:
		w.WriteHeader(http.StatusCreated)
		fmt.Fprintf(w, identity, "glrtr-issued-by-gitlab")
	}
}

// run returns what the command wrote to both streams.
func (c *cli) run(wantStatus int, args ...string) string {
	c.t.Helper()
	var output bytes.Buffer
	status := Main(c.t.Context(), args, strings.NewReader(c.stdin), &output, &output)
	require.Equal(c.t, wantStatus, status, output.String())
	return output.String()
}

// configure writes the top of a file, then a runner for each token, named for its position: r0, r1...
func (c *cli) configure(top string, tokens ...string) {
	c.t.Helper()
	for i, token := range tokens {
		top += fmt.Sprintf("\n[[runners]]\nname = 'r%d'\nid = %d\nurl = %q\ntoken = %q\nexecutor = 'kubernetes'\n", i, i+1, c.url, token)
	}
	require.NoError(c.t, os.WriteFile(c.path, []byte(top), 0o600))
}

func (c *cli) runners() []*common.RunnerConfig {
	c.t.Helper()
	loaded, err := config.Load(c.path)
	require.NoError(c.t, err)
	return loaded.All
}

func (c *cli) tokens() (tokens []string) {
	c.t.Helper()
	for _, runner := range c.runners() {
		tokens = append(tokens, runner.Token)
	}
	return tokens
}
