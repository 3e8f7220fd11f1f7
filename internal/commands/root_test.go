package commands

import (
	"io"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestVersionHasUpstreamsSixLines(t *testing.T) {
	assert.Regexp(t, `^Version: +\S+\nGit revision: \S+\nGit branch: +\S+\nGO version: +go.+\nBuilt: +\S+\nOS/Arch: +\w+/\w+\n$`,
		newCLI(t).run(0, "--version"))
}

func TestEveryCommandHasHelpWithAnExample(t *testing.T) {
	c := newCLI(t)
	manual, err := os.ReadFile("../../docs/reference/commands.md")
	require.NoError(t, err)
	for _, cmd := range commands(newApp(io.Discard)) {
		assert.NotEmpty(t, cmd.Short, cmd.Name())
		assert.Regexp(t, `(?s)Examples:\n.*`+cmd.Name(), c.run(0, cmd.Name(), "--help"))
		assert.True(t, strings.Contains(string(manual), "`"+cmd.Name()+"`"), "docs/reference/commands.md lacks %s", cmd.Name())
	}
}

func TestCobrasCommandsHaveExamples(t *testing.T) {
	for _, path := range []string{"help", "completion", "completion bash", "completion zsh", "completion fish", "completion powershell"} {
		t.Run(path, func(t *testing.T) {
			assert.Regexp(t, `Examples:\n.*gitlab-runner `+path, newCLI(t).run(0, append(strings.Fields(path), "--help")...))
		})
	}
}

func TestCompletion(t *testing.T) {
	c := newCLI(t)
	assert.Contains(t, c.run(0, "completion", "bash"), "gitlab-runner")
	assert.Contains(t, c.run(0, "__complete", "register", "--kubernetes-pause-pod-l"), "--kubernetes-pause-pod-labels")
}

func TestMistakesOnTheCommandLine(t *testing.T) {
	c := newCLI(t)
	assert.Contains(t, c.run(1, "verfy"), "verify")
	assert.Contains(t, c.run(1, "list", "--nope"), "see `gitlab-runner list --help`")
	assert.Contains(t, c.run(1, "--log-level", "loud", "list"), "--log-level")
	assert.Contains(t, c.run(1, "--log-format", "xml", "list"), "--log-format")
	assert.Contains(t, c.run(1, "list"), "create it with `gitlab-runner register`")
}

func TestLogSettings(t *testing.T) {
	const runner, text, json = `^Listing configured runners +ConfigFile=`, `^time=\S+ level=info msg="Listing`, `^\{"ConfigFile":.*"level":"info"`
	for name, tc := range map[string]struct {
		file, variable, value string
		flags                 []string
		want                  string
	}{
		"the default":                {want: runner},
		"the file":                   {file: "log_format = 'json'", want: json},
		"a variable beats the file":  {file: "log_format = 'json'", variable: "LOG_FORMAT", value: "text", want: text},
		"a flag beats a variable":    {variable: "LOG_FORMAT", value: "text", flags: []string{"--log-format", "json"}, want: json},
		"a level":                    {flags: []string{"-l", "warn"}, want: "^$"},
		"debug beats a level":        {variable: "LOG_LEVEL", value: "error", flags: []string{"--debug"}, want: runner},
		"a job's own idea of levels": {variable: "LOG_LEVEL", value: "verbose", want: runner},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCLI(t)
			c.configure(tc.file)
			if tc.variable != "" {
				t.Setenv(tc.variable, tc.value)
			}
			assert.Regexp(t, tc.want, c.run(0, append(tc.flags, "list")...))
		})
	}
}

func TestAReloadFollowsTheFileAndRepeatsNoWarning(t *testing.T) {
	c := newCLI(t)
	var log strings.Builder
	app := newApp(&log)
	for _, top := range []string{"colour = 1", "log_level = 'debug'\ncolour = 1"} {
		c.configure(top)
		_, err := app.loadConfig(c.path)
		require.NoError(t, err)
	}
	app.log.Debug("now shown")
	assert.Equal(t, "WARNING: "+c.path+": line 1: colour: unknown key, ignored\nnow shown\n", log.String())
}

func TestListShowsNoSecret(t *testing.T) {
	c := newCLI(t)
	c.url = "https://user:password@gitlab.example.com"
	c.configure("", "glrt-t1_abcdefghijklmnop")
	assert.Regexp(t, `\nr0 +Executor=kubernetes Token=abcdefghi URL=https://user:xxxxx@gitlab.example.com\n$`, c.run(0, "list"))
}
