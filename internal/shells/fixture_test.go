package shells

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

const jobToken = "glcbt-64_exampleJobToken"

var shellCommands = map[string][]string{"bash": {"bash"}, "dash": {"dash"}, "busybox": {"busybox", "sh"}}

// A pod stands in for a job's pod: folders on this machine, and a real shell that runs the stages.
type pod struct {
	*testing.T

	root       string
	shell      []string
	env        []string
	runner     *common.RunnerConfig
	payload    *spec.Payload
	assignment spec.Assignment
	input      Input
	buildUser  *syscall.Credential // nil: the test's own
}

// inEveryShell runs test once in each shell, with a pod of its own.
func inEveryShell(t *testing.T, test func(p *pod)) {
	t.Parallel()
	for name := range shellCommands {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(newPod(t, name))
		})
	}
}

// subtest runs one case of a table in the same pod.
func (p *pod) subtest(name string, test func(p *pod)) {
	p.Run(name, func(t *testing.T) {
		same := *p
		same.T = t
		test(&same)
	})
}

func newPod(t *testing.T, shell string) *pod {
	need(t, shellCommands[shell][0])
	p := &pod{T: t, root: t.TempDir(), shell: shellCommands[shell]}
	p.env = []string{
		"PATH=" + p.mkdir("bin") + ":" + os.Getenv("PATH"), "HOME=" + p.mkdir("home"), "GIT_CONFIG_NOSYSTEM=1",
	}
	p.runner = &common.RunnerConfig{
		Name: "test runner", URL: "https://gitlab.example.com", Token: "glrt-exampleRunnerToken", Executor: "kubernetes",
		// Every path that a script touches has characters that need quoting.
		BuildsDir: p.mkdir(`it's "the" $builds`), CacheDir: filepath.Join(p.root, "the cache"),
	}
	p.payload = &spec.Payload{
		ID: 812, Token: jobToken, AllowGitFetch: true,
		Info:      spec.Info{Name: "test", ProjectID: 42},
		Git:       spec.Git{RepoURL: "https://gitlab-ci-token:" + jobToken + "@gitlab.example.com/group/project.git", Ref: "main"},
		Variables: spec.Variables{{Key: "CI_JOB_TOKEN", Value: jobToken, Masked: true}},
	}
	return p
}

func need(t testing.TB, program string) {
	if _, err := exec.LookPath(program); err != nil {
		t.Skipf("%s is not installed", program)
	}
}

func (p *pod) mkdir(name string) string {
	dir := filepath.Join(p.root, name)
	require.NoError(p, os.MkdirAll(dir, 0o755))
	return dir
}

// set adds variables, each given as KEY=value.
func (p *pod) set(entries ...string) {
	p.payload.Variables = append(p.payload.Variables, spec.ParseEnvironment(entries)...)
}

func (p *pod) add(variables ...spec.Variable) {
	p.payload.Variables = append(p.payload.Variables, variables...)
}

func (p *pod) job() *spec.Job {
	p.assignment.Payload = p.payload
	job, err := spec.NewJob(p.assignment, p.runner)
	require.NoError(p, err)
	return job
}

func (p *pod) generate(stage Stage) (string, error) {
	p.input.Job = p.job()
	return Script(p.Context(), stage, p.input)
}

// try runs a stage, and returns its output and exit code.
func (p *pod) try(stage Stage) (string, int) {
	p.Helper()
	text, err := p.generate(stage)
	require.NoError(p, err)
	require.NotEmpty(p, text, "the stage %s has nothing to do", stage)
	command := p.command(text)
	if InBuildContainer(stage) {
		command.SysProcAttr = &syscall.SysProcAttr{Credential: p.buildUser}
	}
	return finish(p.T, command)
}

func (p *pod) command(text string) *exec.Cmd {
	file := filepath.Join(p.root, "script")
	require.NoError(p, os.WriteFile(file, []byte(text), 0o644))
	command := exec.CommandContext(p.Context(), p.shell[0], append(p.shell[1:len(p.shell):len(p.shell)], file)...)
	command.Env, command.Dir = p.env, p.root
	return command
}

func finish(t *testing.T, command *exec.Cmd) (string, int) {
	output, err := command.CombinedOutput()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return string(output), exit.ExitCode()
	}
	require.NoError(t, err)
	return string(output), 0
}

// run runs stages that must pass, and returns their output.
func (p *pod) run(stages ...Stage) string {
	p.Helper()
	var all strings.Builder
	for _, stage := range stages {
		output, code := p.try(stage)
		require.Zero(p, code, "%s failed:\n%s", stage, output)
		all.WriteString(output)
	}
	return all.String()
}

// withoutGit readies the pod for a job that has no repository.
func (p *pod) withoutGit() {
	p.set("GIT_STRATEGY=none")
	p.run(PrepareScript, GetSources)
}

func (p *pod) tryStep(entries ...string) (string, int) {
	p.Helper()
	p.payload.Steps = []spec.Step{{Name: "script", Script: entries}}
	return p.try(Step("script"))
}

// step runs entries as the job's script, and returns the lines that the commands themselves printed.
func (p *pod) step(entries ...string) []string {
	p.Helper()
	output, code := p.tryStep(entries...)
	require.Zero(p, code, "the script failed:\n%s", output)
	return printed(output)
}

func printed(output string) []string {
	var lines []string
	for line := range strings.Lines(output) {
		if !strings.HasPrefix(line, green) {
			lines = append(lines, strings.TrimSuffix(line, "\n"))
		}
	}
	return lines
}

// file is the path of a file in the project's folder.
func (p *pod) file(name string) string { return filepath.Join(p.job().ProjectDir, name) }

func (p *pod) read(name string) string {
	p.Helper()
	content, err := os.ReadFile(p.file(name))
	require.NoError(p, err)
	return string(content)
}

// install puts a shell script on the pod's PATH. A child writes it: a file that this process had open
// while another test forked could not be executed.
func (p *pod) install(name, body string) {
	command := exec.CommandContext(p.Context(), "sh", "-c", `cat >"$0" && chmod +x "$0"`, filepath.Join(p.root, "bin", name))
	command.Stdin = strings.NewReader("#!/bin/sh\n" + body + "\n")
	require.NoError(p, command.Run())
}

// buildAsOtherUser has the build container run under a UID that owns nothing.
func (p *pod) buildAsOtherUser() {
	if os.Geteuid() != 0 {
		p.Skip("changing the UID needs root")
	}
	require.NoError(p, os.Chmod(filepath.Dir(p.root), 0o755))
	require.NoError(p, os.Chmod(p.root, 0o755))
	p.buildUser = &syscall.Credential{Uid: 54321, Gid: 54321}
}

func requireFailure(t testing.TB, err error, reason spec.FailureReason, text string) {
	t.Helper()
	require.ErrorContains(t, err, text)
	require.Equal(t, reason, spec.AsFailure(err).Reason)
}
