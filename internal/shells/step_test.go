package shells

import (
	"bufio"
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

func TestEntriesAreShownThenRun(t *testing.T) {
	inEveryShell(t, func(p *pod) {
		p.withoutGit()
		output, _ := p.tryStep(`  printf '%s\n' 'a\tb'  `, "", "cat <<END\n  kept\nEND\n")
		assert.Equal(p, green+`$ printf '%s\n' 'a\tb'`+reset+"\n"+`a\tb`+"\n\n"+
			green+"$ cat <<END # collapsed multi-line command"+reset+"\n  kept\n", output)
	})
}

func TestEntriesShareOneShell(t *testing.T) {
	inEveryShell(t, func(p *pod) {
		p.withoutGit()
		assert.Equal(p, []string{p.file("."), "inside", p.file("sub") + " 1", "0 arguments"},
			p.step("pwd", "mkdir sub && cd sub; A=1", "if true; then", "echo inside", "fi", `echo "$PWD $A"`, `echo "$# arguments"`))
	})
}

func TestExitCodes(t *testing.T) {
	inEveryShell(t, func(p *pod) {
		p.withoutGit()
		for name, test := range map[string]struct {
			entries []string
			want    int
		}{
			"the first failure ends the step":     {[]string{"sh -c 'exit 42'", "exit 1"}, 42},
			"also within a multi-line entry":      {[]string{"sh -c 'exit 3'\ntrue"}, 3},
			"a failed condition goes on":          {[]string{"false && true", "true"}, 0},
			"unless it is the last entry":         {[]string{"false && true"}, 1},
			"exit 0 passes":                       {[]string{"exit 0", "false"}, 0},
			"a job may turn errexit off":          {[]string{"set +e", "false", "true"}, 0},
			"a syntax error fails":                {[]string{"echo ("}, 2},
			"a file may be overwritten":           {[]string{"echo >f", "echo >f"}, 0},
			"the job's own exit trap has its say": {[]string{"trap 'exit 7' EXIT"}, 7},
		} {
			p.subtest(name, func(p *pod) {
				output, code := p.tryStep(test.entries...)
				assert.Equal(p, test.want, code, output)
			})
		}

		p.set("FF_ENABLE_BASH_EXIT_CODE_CHECK=true")
		_, code := p.tryStep("sh -c 'exit 5' && true", "true")
		assert.Equal(p, 5, code)
	})
}

func TestPipefailInBash(t *testing.T) {
	p := newPod(t, "bash")
	p.withoutGit()
	_, code := p.tryStep("sh -c 'exit 4' | cat")
	assert.Equal(t, 4, code)
}

func TestSIGTERMEndsAStageWithExitCode1(t *testing.T) {
	inEveryShell(t, func(p *pod) {
		p.withoutGit()
		p.payload.Steps = []spec.Step{{Name: "script", Script: []string{"while :; do sleep 0.05; done"}}}
		text, err := p.generate(Step("script"))
		require.NoError(p, err)
		command := p.command(text)
		output, err := command.StdoutPipe()
		require.NoError(p, err)
		require.NoError(p, command.Start())
		require.True(p, bufio.NewScanner(output).Scan())

		require.NoError(p, command.Process.Signal(syscall.SIGTERM))
		assert.EqualError(p, command.Wait(), "exit status 1")
	})
}

func TestBuildScriptsWrapStepsButNotAfterScript(t *testing.T) {
	inEveryShell(t, func(p *pod) {
		p.withoutGit()
		p.set("TAG=v1")
		p.runner.PreBuildScript, p.runner.PostBuildScript = "A=pre", `echo "post $A"`
		p.payload.Steps = []spec.Step{
			{Name: "release", Script: []string{`echo '$TAG' "$$A"`}},
			{Name: "after_script", Script: []string{`echo "[$A] $CI_JOB_STATUS"`}},
		}
		assert.Equal(p, []string{"v1 pre", "post pre"}, printed(p.run(Step("release"))))
		assert.Equal(p, `echo '$TAG' "$$A"`, p.payload.Steps[0].Script[0], "the payload must not change")

		p.input.Status = "canceled"
		assert.Equal(p, []string{"[] canceled"}, printed(p.run(AfterScript)))
	})
}

func TestScriptSections(t *testing.T) {
	inEveryShell(t, func(p *pod) {
		p.withoutGit()
		p.set("FF_SCRIPT_SECTIONS=true")
		output, _ := p.tryStep("echo a\necho b")
		assert.NotContains(p, output, "section_start", "this GitLab does not know sections")

		p.payload.Features.TraceSections = true
		output, _ = p.tryStep("true", "echo a\necho '%s\\n'")
		assert.Regexp(p, `section_start:\d{10}:section_script_step_1\[hide_duration=true,collapsed=true]\r\x1b\[0K`+
			`\x1b\[32;1m\$ echo a\necho '%s\\n'\x1b\[0;m\nsection_end:\d{10}:section_script_step_1\r\x1b\[0K\na\n`, output)
	})
}

func TestStagesWithNothingToDo(t *testing.T) {
	p := newPod(t, "bash")
	p.payload.Steps = []spec.Step{{Name: "after_script"}}
	p.payload.Caches = []spec.Cache{{Key: "no paths"}}
	p.payload.Artifacts = []spec.Artifact{{Exclude: []string{"x"}, When: "always"}}
	p.payload.Dependencies = []spec.Dependency{{ID: 1}}
	for _, stage := range []Stage{
		Step("script"), AfterScript, RestoreCache, ArchiveCache, ArchiveCacheOnFailure, DownloadArtifacts, UploadOnSuccess, UploadOnFailure,
	} {
		text, err := p.generate(stage)
		require.NoError(t, err)
		assert.Empty(t, text, stage)
	}
	_, err := p.generate("nonsense")
	assert.ErrorContains(t, err, `"nonsense"`)
}

func TestRunsUserCode(t *testing.T) {
	p := newPod(t, "bash")
	for stage, want := range map[Stage]bool{Step("script"): true, AfterScript: true, GetSources: false, RestoreCache: false} {
		t.Run(string(stage), func(t *testing.T) {
			assert.Equal(t, want, RunsUserCode(stage, p.job()))
		})
	}
	p.runner.PostGetSourcesScript = "true"
	assert.True(t, RunsUserCode(GetSources, p.job()))
	p.set("GIT_STRATEGY=none")
	assert.False(t, RunsUserCode(GetSources, p.job()), "hooks are skipped without a repository")
}

// BenchmarkScript shows that the cost grows no faster than the job.
func BenchmarkScript(b *testing.B) {
	for _, size := range []int{100, 1000, 10_000} {
		payload := &spec.Payload{Steps: []spec.Step{{Name: "script"}}}
		for i := range size {
			payload.Variables = append(payload.Variables, spec.Variable{Key: fmt.Sprint("V", i), Value: "it's a value"})
			payload.Steps[0].Script = append(payload.Steps[0].Script, "echo '"+strings.Repeat("x", 90)+"'")
		}
		job, err := spec.NewJob(spec.Assignment{Payload: payload}, &common.RunnerConfig{})
		require.NoError(b, err)
		b.Run(fmt.Sprint(size, " variables and entries"), func(b *testing.B) {
			for b.Loop() {
				_, err := Script(b.Context(), Step("script"), Input{Job: job})
				require.NoError(b, err)
			}
		})
	}
}
