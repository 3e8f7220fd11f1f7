package shells

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

// send leaves a script in the shared folder, as the driver does.
func (p *pod) send(name, text string) {
	require.NoError(p, os.WriteFile(filepath.Join(p.mkdir("shared"), name), []byte(text), 0o644))
}

func (p *pod) sendStage(name string, stage Stage) {
	text, err := p.generate(stage)
	require.NoError(p, err)
	p.send(name, text)
}

// terminal runs a TerminalCommand with the pod's shell as its only one, and returns what followed the greeting.
func (p *pod) terminal(input string, command ...string) (string, int) {
	p.install("only-shell", "exec "+words(p.shell...)+` "$@"`)
	argv := TerminalCommand(p.mkdir("shared"), command)
	argv[2] = strings.Replace(argv[2], "/usr/local/bin/bash", "only-shell", 1)
	argv = slices.Concat(p.shell, argv[1:])
	cmd := exec.CommandContext(p.Context(), argv[0], argv[1:]...)
	cmd.Env, cmd.Dir, cmd.Stdin = p.env, p.root, strings.NewReader(input)
	output, code := finish(p.T, cmd)
	output, greeted := strings.CutPrefix(output, TerminalGreeting)
	require.True(p, greeted, output)
	return output, code
}

func TestATerminalHasTheJobsEnvironmentAndLeavesTheJobAlone(t *testing.T) {
	inEveryShell(t, func(p *pod) {
		p.set("CI_DEBUG_TRACE=true", "ALIAS=--file=$KEY")
		p.add(spec.Variable{Key: "SECRET", Value: "it's a secret", Masked: true}, spec.Variable{Key: "KEY", Value: "original", File: true})
		p.runner.PreBuildScript = "echo hook >>ran"
		p.withoutGit()
		p.step(`echo step >>ran; printf changed >"$KEY"; echo LEFT=behind >>"$GITLAB_ENV"`)
		p.sendStage("3.sh", Step("script"))

		output, code := p.terminal("false\n" + `echo "$PWD|$SECRET|$LEFT|$(cat "$KEY")|$ALIAS"; false | true; exit $((7 + $?))`)
		assert.Equal(p, p.job().ProjectDir+"|it's a secret|behind|changed|--file="+p.job().FilePath("KEY")+"\n", output)
		assert.Equal(p, 7, code)
		assert.Equal(p, "hook\nstep\n", p.read("ran"))

		output, _ = p.terminal("", "printf", "%s|", "two words", "$SECRET")
		assert.Equal(p, "two words|$SECRET|", output)

		p.run(CleanupFileVariables)
		output, code = p.terminal(`cat "$KEY" "${ALIAS#--file=}"`)
		assert.Equal(p, "originaloriginal", output)
		assert.Zero(p, code)
		assert.NoFileExists(p, p.job().FilePath("KEY"), "no secret returns to a volume that may outlive the pod")

		require.NoError(p, os.RemoveAll(p.job().ProjectDir))
		output, _ = p.terminal(`echo "$SECRET"`)
		assert.Equal(p, "The project's folder has been removed.\nit's a secret\n", output)
	})
}

func TestATerminalTakesTheLatestScriptOrSaysWhatItLacks(t *testing.T) {
	inEveryShell(t, func(p *pod) {
		p.set("CI_JOB_STATUS=running")
		p.payload.Steps = []spec.Step{{Name: "script", Script: []string{"true"}}, {Name: "after_script", Script: []string{"true"}}}
		p.env = append(p.env, "CI_PROJECT_DIR="+p.job().ProjectDir)
		output, _ := p.terminal("pwd")
		assert.Regexp(p, "lacks .* has not reached the pod yet.*\nThe project's folder is not there yet", output)

		p.withoutGit()
		p.send("1.sh", "echo the job runs again\n")
		output, _ = p.terminal("pwd")
		assert.Equal(p, "This shell lacks the job's secret and file variables, since an earlier release of the runner wrote the job's script.\n"+
			p.job().ProjectDir+"\n", output)

		p.sendStage("9.sh", Step("script"))
		p.input.Status = "failed"
		p.sendStage("10.sh", AfterScript)
		output, _ = p.terminal("echo $CI_JOB_STATUS")
		assert.Equal(p, "failed\n", output)
	})
}
