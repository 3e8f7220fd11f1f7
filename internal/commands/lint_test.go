package commands

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestLint(t *testing.T) {
	const template = "[[runners]]\n[runners.kubernetes]\n"
	for name, tc := range map[string]struct {
		text   string
		status int
		want   string
	}{
		"a template":       {template, 0, `:1: warning: runners\[0\]: has no token.*\n0 errors, 1 warning\n$`},
		"no runner":        {"", 0, `no \[\[runners\]\] entry`},
		"a likely mistake": {template + `pod_annotations = {"karpenter.sh/do-not-evict" = "true"}`, 0, `:3: warning: .*do-not-disrupt`},
		"an unknown key":   {template + "imgae = 'a'", 1, `:3: error: .*did you mean image\?\n1 error, `},
		"faults":           {template + "cpu_limit = 'x'\nnamespce = 'a'\ndns_policy = 'y'", 1, `\n3 errors, `},
		"bad syntax":       {"concurrent = ", 1, `:1: error: not valid TOML`},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCLI(t)
			c.configure(tc.text)
			assert.Regexp(t, tc.want, c.run(tc.status, "lint"))
			files, err := os.ReadDir(filepath.Dir(c.path))
			require.NoError(t, err)
			assert.Len(t, files, 1, "lint wrote a file")
		})
	}
}

func TestLintTakesAFile(t *testing.T) {
	c := newCLI(t)
	c.configure("", "glrt-a")
	other := filepath.Join(t.TempDir(), "other.toml")
	require.NoError(t, os.WriteFile(other, []byte("concurrent = "), 0o600))

	assert.Contains(t, c.run(1, "lint", other), other+":1: error", "FILE beats CONFIG_FILE")
	assert.Contains(t, c.run(1, "lint", "--config", other), other+":1: error")
	assert.Contains(t, c.run(1, "lint", "--config", other, c.path), "give only one")
	assert.Contains(t, c.run(1, "lint", c.path, other), "at most 1 arg")
	assert.Contains(t, c.run(1, "lint", other+".absent"), other+".absent: error: ")
}

func TestStrictLint(t *testing.T) {
	for name, tc := range map[string]struct {
		keys   string
		status int
		want   string
	}{
		"a template":                {"", 0, `0 errors, 1 warning\n$`},
		"a token that is not there": {"url = 'https://gitlab.example.com'\nexecutor = 'kubernetes'\ntoken = '$CI_SERVER_TOKEN'", 0, `0 errors, 1 warning\n$`},
		"a likely mistake": {
			`kubernetes.pod_annotations = {"karpenter.sh/do-not-evict" = "true"}`, 1, `:2: error: .*do-not-disrupt.*\n1 error, 1 warning\n$`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCLI(t)
			c.configure("[[runners]]\n" + tc.keys)
			assert.Regexp(t, tc.want, c.run(tc.status, "lint", "--strict"))
			c.run(0, "lint")
		})
	}
}

func TestLintPrintsJSON(t *testing.T) {
	c := newCLI(t)
	assert.Regexp(t, `(?s)^\{\s+"ok": false,.*"severity": "error".*\}\n$`, c.run(1, "lint", "--json"), "a file that is not there")

	c.configure("", "glrt-a")
	assert.JSONEq(t, fmt.Sprintf(`{"ok": true, "file": %q, "problems": []}`, c.path), c.run(0, "lint", "--json"))

	c.configure("\ncolour = 1", "glrt-a")
	assert.JSONEq(t, fmt.Sprintf(`{"ok": false, "file": %q, "problems": [
		{"severity": "error", "line": 2, "key": "colour", "message": "unknown key, ignored"}
	]}`, c.path), c.run(1, "lint", "--json"))
}
