package commands

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gitlabrunner/gitlab-runner/common"
)

func TestRegisterAsTheHelmChartDoes(t *testing.T) {
	c := newCLI(t)
	c.configure("# From the chart.\nconcurrent = 10\nlog_level = 'error'")
	template := filepath.Join(t.TempDir(), "template.toml")
	require.NoError(t, os.WriteFile(template, []byte(`[[runners]]
name = "from-template"
[runners.kubernetes]
namespace = "from-template"
image = "alpine"
not_yet_known = 1
[runners.kubernetes.autoscaler.pause_pod_annotations]
"arm/include" = "true"`), 0o600))
	for name, value := range map[string]string{
		"CI_SERVER_URL": c.url, "CI_SERVER_TOKEN": "glrt-secret-of-the-chart", "REGISTRATION_TOKEN": "", "RUNNER_EXECUTOR": "kubernetes",
		"REGISTER_LOCKED": "", "RUNNER_TAG_LIST": "", "KUBERNETES_NAMESPACE": "ci", "KUBERNETES_PRIVILEGED": "",
		"KUBERNETES_POLL_TIMEOUT": "", "CACHE_S3_ACCESS_KEY": "key",
	} {
		t.Setenv(name, value)
	}

	output := c.run(0, "register", "--non-interactive", "--template-config", template, "--kubernetes-pause-pod-labels", "team:platform-ci")
	assert.Contains(t, output, "kubernetes.not_yet_known: unknown key")
	assert.NotContains(t, output, "secret-of-the-chart")
	assert.Equal(t, []string{"POST runners/verify glrt-secret-of-the-chart"}, c.calls)

	saved := c.runners()[0]
	assert.WithinDuration(t, time.Now(), saved.TokenObtainedAt, time.Hour)
	assert.Equal(t, &common.RunnerConfig{
		Name: "from-template", URL: c.url, Token: "glrt-secret-of-the-chart", ID: 42, Executor: "kubernetes",
		TokenObtainedAt: saved.TokenObtainedAt, TokenExpiresAt: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC),
		Cache: common.CacheConfig{S3: common.CacheS3Config{AccessKey: "key"}},
		Kubernetes: common.KubernetesConfig{Namespace: "ci", Image: "alpine", Autoscaler: &common.KubernetesAutoscalerConfig{
			PausePodLabels:      map[string]string{"team": "platform-ci"},
			PausePodAnnotations: map[string]string{"arm/include": "true"},
		}},
	}, saved)

	text, err := os.ReadFile(c.path)
	require.NoError(t, err)
	assert.Contains(t, string(text), "# From the chart.\nconcurrent = 10\n")
	assert.Contains(t, string(text), "not_yet_known = 1")
	systemID, err := os.ReadFile(filepath.Join(filepath.Dir(c.path), ".runner_system_id"))
	require.NoError(t, err)
	assert.Equal(t, string(systemID), c.bodies[0]["system_id"])

	assert.Contains(t, c.run(0, "verify", "--url="), "is valid")
	c.run(0, "unregister", "--all-runners")
	assert.Empty(t, c.runners())
}

func TestRegisterByKindOfToken(t *testing.T) {
	for name, tc := range map[string]struct {
		args              []string
		call, token, says string
		id                int64
	}{
		"an authentication token as registration token": {
			[]string{"-r", "glrt-a", "--token=", "--tag-list", "x"}, "POST runners/verify glrt-a", "glrt-a", "Ignoring --tag-list", 42,
		},
		"an old runner's token":    {[]string{"-t", "old", "--paused"}, "POST runners/verify old", "old", "Ignoring --paused", 0},
		"a registration token":     {[]string{"-r", "GR1348941x"}, "POST runners GR1348941x", "glrtr-issued-by-gitlab", "succeeded", 42},
		"the default of an option": {[]string{"-t", "glrt-a", "--locked=true"}, "POST runners/verify glrt-a", "glrt-a", "is valid", 42},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCLI(t)
			assert.Contains(t, c.run(0, append([]string{"register", "-n", "-u", c.url}, tc.args...)...), tc.says)
			assert.Equal(t, []string{tc.call}, c.calls)
			assert.Equal(t, []string{tc.token}, c.tokens())
			assert.Equal(t, tc.id, c.runners()[0].ID)
		})
	}
}

func TestRegisterSendsTheServersOptions(t *testing.T) {
	c := newCLI(t)
	t.Setenv("REGISTER_LOCKED", "false")
	c.run(0, "register", "-n", "-u", c.url, "-r", "legacy", "--name", "one", "--access-level", "ref_protected", "--maximum-timeout", "600")
	delete(c.bodies[0], "info")
	assert.Equal(t, map[string]any{
		"token": "legacy", "description": "one", "locked": false, "paused": false, "run_untagged": true,
		"access_level": "ref_protected", "maximum_timeout": 600.0,
	}, c.bodies[0])
}

func TestRegisterKeepsAVariableInPlaceOfTheToken(t *testing.T) {
	c := newCLI(t)
	t.Setenv("MY_TOKEN", "glrt-in-a-secret")
	c.run(0, "register", "-n", "-u", c.url, "-t", "$MY_TOKEN")
	text, err := os.ReadFile(c.path)
	require.NoError(t, err)
	assert.Contains(t, string(text), `token = "$MY_TOKEN"`)
	assert.Equal(t, []string{"POST runners/verify glrt-in-a-secret"}, c.calls)
}

func TestRegisterRefusesBeforeItCallsGitLab(t *testing.T) {
	for name, tc := range map[string]struct {
		args []string
		want string
	}{
		"an option that GitLab keeps": {[]string{"-t", "glrt-a", "--locked=false"}, "--locked ($REGISTER_LOCKED) cannot be used with a glrt- token"},
		"a stray value":               {[]string{"-t", "glrt-a", "--locked", "false"}, "--flag=false"},
		"no token":                    {nil, "pass its token in --token"},
		"no address":                  {[]string{"-t", "glrt-a", "--url="}, "pass --url"},
		"an address with no scheme":   {[]string{"-t", "glrt-a", "--url", "gitlab.com"}, "url: is not an http or https address"},
		"another executor":            {[]string{"-t", "glrt-a", "--executor", "docker"}, `the executor "docker" is not supported`},
		"a limit that is too short":   {[]string{"-t", "glrt-a", "--kubernetes-reaper-busy-max-age", "1s"}, "kubernetes.reaper.busy_max_age"},
		"an unknown access level":     {[]string{"-r", "legacy", "--access-level", "all"}, "neither not_protected nor"},
		"a size in words":             {[]string{"-t", "glrt-a", "--kubernetes-cpu-limit", "lots"}, "not a quantity"},
		"a missing template":          {[]string{"-t", "glrt-a", "--template-config", "nowhere.toml"}, "reading the template"},
		"a config in no folder":       {[]string{"-t", "glrt-a", "--config", os.DevNull + "/config.toml"}, "not a directory"},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCLI(t)
			assert.Contains(t, c.run(1, append([]string{"register", "-n", "-u", c.url}, tc.args...)...), tc.want)
			assert.Empty(t, c.calls)
			assert.NoFileExists(t, c.path)
		})
	}
}

func TestRegisterSavesAWindowsRunnerAndSaysThatItWillNotRun(t *testing.T) {
	c := newCLI(t)
	output := c.run(0, "register", "-n", "-u", c.url, "-t", "glrt-a", "--kubernetes-node-selector", "kubernetes.io/os:windows")
	assert.Contains(t, output, "WARNING: kubernetes.node_selector: Windows pods are not supported")
	assert.Equal(t, []string{"glrt-a"}, c.tokens())
}

func TestRegisterExplainsARefusedToken(t *testing.T) {
	c := newCLI(t)
	assert.Contains(t, c.run(1, "register", "-n", "-u", c.url, "-t", "glrt-bad"), "wrong, expired or revoked")
	assert.NoFileExists(t, c.path)
}

func TestRegisterUndoesWhatItCannotSave(t *testing.T) {
	for name, tc := range map[string]struct{ args, calls []string }{
		"a new runner":      {[]string{"-r", "legacy"}, []string{"POST runners legacy", "DELETE runners glrtr-issued-by-gitlab"}},
		"a new manager":     {[]string{"-t", "glrt-a"}, []string{"POST runners/verify glrt-a", "DELETE runners/managers glrt-a"}},
		"not an old runner": {[]string{"-t", "old"}, []string{"POST runners/verify old"}},
		"not if told so":    {[]string{"-r", "legacy", "--leave-runner"}, []string{"POST runners legacy"}},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCLI(t)
			c.onCall = func() { _ = os.Mkdir(c.path, 0o700) }
			c.run(1, append([]string{"register", "-n", "-u", c.url}, tc.args...)...)
			assert.Equal(t, tc.calls, c.calls)
		})
	}
}

func TestRegisterAsks(t *testing.T) {
	c := newCLI(t)
	c.stdin = "\n" + c.url + "\r\n glrt-typed \nmine\n\n"
	assert.Contains(t, c.run(0, "register"), "Enter an executor [kubernetes]:")
	assert.Equal(t, []string{"glrt-typed"}, c.tokens())
	assert.Equal(t, "mine", c.runners()[0].Name)

	c.stdin = "\nlegacy\nsecond\na,b\nnote\nkubernetes\n"
	c.run(0, "register", "--url", c.url)
	assert.Subset(t, c.bodies[1], map[string]any{"tag_list": "a,b", "maintenance_note": "note", "run_untagged": false})
	assert.Len(t, c.runners(), 2)

	c.stdin = ""
	assert.Contains(t, c.run(1, "register"), "pass --non-interactive")
}

func TestRegisterTwice(t *testing.T) {
	c := newCLI(t)
	c.configure("", "glrt-a")
	assert.Contains(t, c.run(0, "register", "-n", "-u", c.url, "-t", "glrt-a"), "`run` skips the new one")
	host, err := os.Hostname()
	require.NoError(t, err)
	assert.Equal(t, host, c.runners()[1].Name)
}

func TestRegisterIgnoresOtherExecutorsFlags(t *testing.T) {
	c := newCLI(t)
	output := c.run(0, "register", "-n", "-u", c.url, "--docker-image", "alpine", "--docker-privileged", "-t", "glrt-a",
		"--ssh-password=hush", "--custom-run-args", "-x", "--custom_build_dir-enabled", "true")
	for _, executor := range []string{"docker", "ssh", "custom"} {
		assert.Contains(t, output, "Ignoring the --"+executor+"-* flags")
	}
	assert.NotContains(t, output, "hush")
	assert.Equal(t, []string{"glrt-a"}, c.tokens())
	assert.Equal(t, new(true), c.runners()[0].CustomBuildDir.Enabled)
	assert.Contains(t, c.run(1, "register", "--dokcer-image", "alpine"), "unknown flag")
}
