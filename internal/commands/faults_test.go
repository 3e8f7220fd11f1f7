package commands

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestRegisterSavesAValueThatUpstreamPassesOver(t *testing.T) {
	c := newCLI(t)
	template := filepath.Join(t.TempDir(), "template.toml")
	require.NoError(t, os.WriteFile(template, []byte("[[runners]]\n[runners.cache]\nType = 'empty_dir'\n"), 0o600))
	t.Setenv("KUBERNETES_DNS_POLICY", "near")

	output := c.run(0, "register", "-n", "-u", c.url, "-t", "glrt-a", "--template-config", template)
	assert.Regexp(t, `ERROR: .*template.toml: line 3: cache.Type: "empty_dir" is not .*\. The cache store is off`, output)
	assert.Regexp(t, `ERROR: .*kubernetes.dns_policy: "near" is not .*\. This setting is ignored`, output)
	assert.Regexp(t, `(?s)cache.Type: "empty_dir".*dns_policy: "near".*2 errors`, c.run(1, "lint"))
}

func TestCommandsGoOnBesideARefusedEntry(t *testing.T) {
	const refused = `line 6: runners\[0\].kubernetes.cpu_limit: `
	const cacheOff = `line 13: runners\[1\].cache.Type: .*The cache store is off`
	for name, tc := range map[string]struct {
		args   []string
		status int
		want   []string
	}{
		"lint":                    {[]string{"lint"}, 1, []string{`2 errors`}},
		"list":                    {[]string{"list"}, 0, []string{`refused +Executor`, `sound +Executor`, refused, cacheOff}},
		"verify":                  {[]string{"verify"}, 0, []string{`is valid.*runner_name=refused`, `is valid.*runner_name=sound`}},
		"reset-token":             {[]string{"reset-token", "-n", "refused"}, 0, []string{`succeeded`}},
		"unregister":              {[]string{"unregister", "-n", "refused"}, 0, []string{`succeeded`}},
		"render":                  {[]string{"render"}, 1, []string{refused, `kind: Pod`}},
		"render of the sound one": {[]string{"render", "-n", "sound"}, 0, []string{cacheOff, `kind: Pod`}},
		"pool":                    {[]string{"pool", "--offline"}, 1, []string{refused, `sound`}},
		"reap":                    {[]string{"reap", "--dry-run"}, 1, []string{refused, `"refused" was not swept`, `runner "sound": `}},
		"doctor": {[]string{"doctor"}, 1, []string{
			`Runner refused\n +fault +config +` + refused + `.*\nRunner sound\n +warning +config +` + cacheOff + `.*\n +ok +token`,
		}},
		"run-single of the refused one": {[]string{"run-single", "-r", "refused"}, 1, []string{refused}},
		"run-single of the sound one":   {[]string{"run-single", "-r", "sound", "--wait-timeout", "1"}, 0, []string{cacheOff, `Polling`}},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCLI(t)
			cluster := httptest.NewServer(http.NotFoundHandler())
			defer cluster.Close()
			c.configure(fmt.Sprintf(`[[runners]]
name = "refused"
url = %[1]q
token = "glrt-a"
executor = "kubernetes"
kubernetes = {host = %[2]q, cpu_limit = "lots"}
[[runners]]
name = "sound"
url = %[1]q
token = "glrt-b"
executor = "kubernetes"
kubernetes = {host = %[2]q, image = "alpine"}
cache.Type = "empty_dir"
`, c.url, cluster.URL))

			output := c.run(tc.status, tc.args...)
			for _, want := range tc.want {
				assert.Regexp(t, want, output)
			}
		})
	}
}

func TestAFileWithEveryEntryRefusedDoesNotChangeTheLog(t *testing.T) {
	c := newCLI(t)
	c.configure("log_level = 'panic'", "glrt-with a space")
	assert.Contains(t, c.run(1, "run"), "runners[0].token: holds a space")
}
