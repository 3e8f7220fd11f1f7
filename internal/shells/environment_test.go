package shells

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

func TestVariablesAndFilesArriveUnchanged(t *testing.T) {
	inEveryShell(t, func(p *pod) {
		random := rand.New(rand.NewPCG(5, 6))
		var want, entries []string
		for i := range 2000 {
			variable := spec.Variable{Key: fmt.Sprint("V", i), Value: awkwardText(random), Raw: true, File: i%100 == 0}
			p.add(variable)
			want = append(want, variable.Value)
			if variable.File {
				entries = append(entries, `cat "$`+variable.Key+`" >>seen; printf '\0' >>seen`)
			} else {
				entries = append(entries, `printf '%s\0' "$`+variable.Key+`" >>seen`)
			}
		}
		p.withoutGit()
		p.step(entries...)
		assert.Equal(p, append(want, ""), strings.Split(p.read("seen"), "\x00"))
	})
}

func TestFileVariables(t *testing.T) {
	inEveryShell(t, func(p *pod) {
		large := strings.Repeat("0123456789", 100_000)
		p.add(spec.Variable{Key: "KEY", Value: "a\x001", File: true}, spec.Variable{Key: "LARGE", Value: large, File: true})
		p.withoutGit()
		p.step(`cp "$KEY" first; cp "$LARGE" large`, `echo mine >target; ln -sf "$PWD/target" "$KEY"; chmod 400 "$LARGE"`)
		p.step(`cp "$KEY" second`)
		assert.Equal(p, []string{"a\x001", "a\x001", "mine\n"}, []string{p.read("first"), p.read("second"), p.read("target")})
		assert.Equal(p, large, p.read("large"))

		p.run(CleanupFileVariables)
		left, err := os.ReadDir(p.job().TempDir())
		require.NoError(p, err)
		assert.Empty(p, left)
	})
}

func TestNamesThatAShellRefusesDoNotBreakTheJob(t *testing.T) {
	inEveryShell(t, func(p *pod) {
		p.set("my-var=1", "1st=1", "a;touch pwned=1", "UID=7", "OPTIND=x", "SHELLOPTS=x", "LAST=here", "GIT_STRATEGY=none")
		p.add(spec.Variable{Key: "../escape", Value: "x", File: true})
		p.run(PrepareScript, GetSources)
		assert.Len(p, Warnings(p.job()), 4)
		assert.Contains(p, Warnings(p.job())[0], `The variable "my-var" is not exported`)
		assert.Contains(p, p.step(`echo "$LAST"`), "here")
		assert.NoFileExists(p, filepath.Join(p.job().TempDir(), "../escape"))
	})
}

func TestGitLabEnv(t *testing.T) {
	inEveryShell(t, func(p *pod) {
		p.set("A=job")
		p.withoutGit()
		p.step(`printf '%s\n' 'A=from the file' '' '# note' 'no name=1' 'bare' 'B=$(false) "q" \n=' >>"$GITLAB_ENV"`,
			`printf 'C=no newline' >>"$GITLAB_ENV"`)
		const show = `printf '%s\n' "$A" "$B" "$C"`
		assert.Equal(p, []string{"from the file", `$(false) "q" \n=`, "no newline"}, p.step(show))

		p.run(PrepareScript)
		assert.Equal(p, []string{"job", "", ""}, p.step(show), "the next job on this volume starts afresh")
	})
}

func TestAnotherUIDCanWriteWhatTheHelperMade(t *testing.T) {
	inEveryShell(t, func(p *pod) {
		p.buildAsOtherUser()
		p.add(spec.Variable{Key: "FILE", Value: "content\n", File: true})
		p.withoutGit()
		assert.Equal(p, []string{"54321", "content"}, p.step("id -u", `cat "$FILE"`, `echo A=1 >>"$GITLAB_ENV"`, "touch new"))
	})
}

func TestScratchFoldersAreCleanedOnlyInAPodThatMayBeKept(t *testing.T) {
	p := newPod(t, "bash")
	p.input.Scratch = true
	hasWork := func(stage Stage) bool {
		in := p.input
		in.Job = p.job()
		text, err := Script(t.Context(), stage, in)
		require.NoError(t, err)
		return text != ""
	}
	assert.False(t, hasWork(PrepareScript))
	assert.False(t, hasWork(CleanupFileVariables))

	p.runner.Kubernetes.KeepFailedPodsFor = time.Hour
	p.set(spec.KeepVariable + "=true")
	assert.True(t, hasWork(CleanupFileVariables))
}

func TestDebugTrace(t *testing.T) {
	inEveryShell(t, func(p *pod) {
		p.set("CI_DEBUG_TRACE=true", "PLAIN=visible", "USES=x $SECRET")
		p.add(spec.Variable{Key: "SECRET", Value: "hunter2'hunter2", Masked: true},
			spec.Variable{Key: "FILE", Value: "private key", File: true})
		p.withoutGit()
		output, _ := p.tryStep("true traced")
		assert.Regexp(p, `\+ export '?PLAIN=visible`, output)
		assert.Contains(p, output, "+ true traced\n")
		assert.Contains(p, output, "+ export SECRET=[MASKED]\n")
		assert.NotContains(p, output, "hunter2")
		assert.NotContains(p, output, "private key")

		p.runner.DebugTraceDisabled = true
		assert.Empty(p, p.step("true"))
	})
}
