package commands

import (
	"fmt"
	"net/http/httptest"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestVerify(t *testing.T) {
	c := newCLI(t)
	c.configure("", "glrt-good", "old", "glrt-bad")

	output := c.run(1, "verify")
	assert.Regexp(t, `is valid .*runner=good runner_name=r0\n.*is alive .*\nERROR: .*is removed.*runner_name=r2\n$`, output)
	c.run(0, "verify", "--name", "r1")
	c.run(0, "verify", "--token", "glrt-good", "--url", c.url+"/")
	assert.Contains(t, c.run(1, "verify", "--name", "nobody"), "no runner in the configuration matches")
	c.run(1, "verify", "--url", c.url)
	assert.Len(t, c.runners(), 3)

	c.run(0, "verify", "--delete")
	assert.Equal(t, []string{"glrt-good", "old"}, c.tokens())
}

func TestVerifyKeepsARunnerWhoseGitLabIsDown(t *testing.T) {
	c := newCLI(t)
	down := httptest.NewServer(nil)
	down.Close()
	c.url = down.URL
	c.configure("", "glrt-good")

	output := c.run(0, "verify", "--delete")
	assert.Contains(t, output, "failed")
	assert.NotRegexp(t, "is valid|is alive", output)
	assert.Len(t, c.runners(), 1)
}

func TestVerifyPassesDespiteAFaultySetting(t *testing.T) {
	c := newCLI(t)
	c.configure("concurrent = 'many'\nlog_level = 'error'", "glrt-good")
	assert.Contains(t, c.run(0, "verify"), "is valid")
}

func TestUnregister(t *testing.T) {
	c := newCLI(t)
	c.configure("", "glrt-a", "glrt-b", "old", "glrt-bad")

	assert.Contains(t, c.run(1, "unregister"), "--all-runners")
	c.run(1, "unregister", "--token", "glrt-a", "--url", "https://elsewhere.example.com")
	assert.Empty(t, c.calls)

	t.Setenv("CI_SERVER_TOKEN", "glrt-b")
	c.run(0, "unregister", "--name", "r0")
	c.run(0, "unregister")
	c.run(1, "unregister", "--name", "r3")
	c.run(0, "unregister", "--all-runners")
	assert.Equal(t, []string{
		"DELETE runners/managers glrt-a", "DELETE runners/managers glrt-b", "DELETE runners/managers glrt-bad",
		"DELETE runners old", "DELETE runners/managers glrt-bad",
	}, c.calls)
	assert.Equal(t, []string{"glrt-bad"}, c.tokens())
}

func TestUnregisterDoesNotGuessBetweenNamesakes(t *testing.T) {
	c := newCLI(t)
	c.configure("[[runners]]\nname = 'r0'\ntoken = 'glrt-a'", "glrt-b")
	assert.Contains(t, c.run(1, "unregister", "--name", "r0"), "2 runners match")
	assert.Empty(t, c.calls)
}

func TestResetToken(t *testing.T) {
	const issued = "glrtr-issued-by-gitlab"
	for name, tc := range map[string]struct {
		args          []string
		status        int
		calls, tokens []string
	}{
		"by name": {
			[]string{"--name", "r0"}, 0, []string{"POST runners/reset_authentication_token glrt-a"}, []string{issued, "glrt-bad", "glrt-env"},
		},
		"by ID, with a personal token": {
			[]string{"--id", "2", "--pat", "glpat-x"}, 0, []string{"POST runners/2/reset_authentication_token glpat-x"}, []string{"glrt-a", issued, "glrt-env"},
		},
		"all but one that could not be saved": {
			[]string{"--all-runners"}, 1,
			[]string{"POST runners/reset_authentication_token glrt-a", "POST runners/reset_authentication_token glrt-bad"},
			[]string{issued, "glrt-bad", "glrt-env"},
		},
		"none by default": {nil, 1, nil, []string{"glrt-a", "glrt-bad", "glrt-env"}},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCLI(t)
			t.Setenv("MY_TOKEN", "glrt-env")
			c.configure("", "glrt-a", "glrt-bad", "$MY_TOKEN")
			assert.NotContains(t, c.run(tc.status, append([]string{"reset-token"}, tc.args...)...), issued)
			assert.Equal(t, tc.calls, c.calls)
			assert.Equal(t, tc.tokens, c.tokens())
		})
	}
}

func TestResetTokenHandsOverATokenThatItCannotSave(t *testing.T) {
	c := newCLI(t)
	c.configure("", "glrt-a")
	c.onCall = func() { _ = os.Remove(c.path) }
	assert.Contains(t, c.run(1, "reset-token", "--all-runners"), "glrtr-issued-by-gitlab\n")
}

func TestUnregisterGoesOnWhenThePoolCannotBeRemoved(t *testing.T) {
	c := newCLI(t)
	down := httptest.NewServer(nil)
	down.Close()
	c.configure(fmt.Sprintf("[[runners]]\nurl = %q\ntoken = 'glrt-a'\nkubernetes = {host = %q, autoscaler.policy = [{idle_count = 1}]}", c.url, down.URL))
	assert.Contains(t, c.run(0, "unregister", "--all-runners"), "Cannot remove the runner's pause pods")
	assert.Empty(t, c.runners())
}
