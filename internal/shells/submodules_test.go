package shells

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

// withSubmodules gives the project two submodules, of which the first has one of its own. Their
// names are those of files that cleaning a repository removes.
func (p *pod) withSubmodules(g *gitLab) {
	g.commit("group/first", "file", "old\n")
	g.commit("group/first", "file", "first\n")
	first := g.addSubmodule("group/first", "config", "../../other/nested.git", g.commit("other/nested", "file", "nested\n"))
	g.addSubmodule(project, "hooks", "../first.git", first)
	p.use(g, g.addSubmodule(project, "deps/second", g.URL+"/group/second.git", g.commit("group/second", "file", "second\n")))
}

const showSubmodules = "cat hooks/file hooks/config/file deps/second/file 2>/dev/null || true"

func TestSubmoduleSettings(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct{ variables, command, want string }{
		"none by default": {"", showSubmodules, ""},
		"normal":          {"GIT_SUBMODULE_STRATEGY=normal", showSubmodules, "first second"},
		"paths":           {"GIT_SUBMODULE_STRATEGY=recursive GIT_SUBMODULE_PATHS=:(exclude)deps/second", showSubmodules, "first nested"},
		"depth":           {"GIT_SUBMODULE_STRATEGY=normal GIT_SUBMODULE_DEPTH=2", "git -C hooks rev-list --count HEAD", "2"},
	} {
		t.Run(name, func(t *testing.T) {
			p, g := gitPod(t)
			p.withSubmodules(g)
			p.set(strings.Fields(test.variables)...)
			p.getSources()
			assert.Equal(t, test.want, strings.Join(p.step(test.command), " "))
		})
	}
}

func TestSubmodulesAreReusedByTheNextJob(t *testing.T) {
	inEveryShell(t, func(p *pod) {
		g := p.withGitLab()
		p.withSubmodules(g)
		p.set("GIT_SUBMODULE_STRATEGY=recursive", "GIT_LFS_SKIP_SMUDGE=true")
		p.getSources()
		assert.Equal(p, []string{"first", "nested", "second"}, p.step(showSubmodules, "git -C hooks/config fetch -q",
			"echo dirty >hooks/config/file; touch hooks/untracked .git/modules/hooks/modules/config/index.lock",
			"git -C hooks/config config my.key left"))
		p.run(CleanupFileVariables)

		p.nextJob(g, g.addSubmodule(project, "deps/second", "../second.git", g.commit("group/second", "file", "newer\n")))
		assert.NotContains(p, p.getSources(), "Retrying")
		assert.Equal(p, []string{"first", "nested", "newer", "unset"},
			p.step(showSubmodules, "git status --short", "git -C hooks/config fetch -q", "git -C hooks/config config my.key || echo unset"))
	})
}

func TestSubmodulesFollowARemoteBranch(t *testing.T) {
	p, g := gitPod(t)
	g.addSubmodule(project, "lib", "../lib.git", g.commit("group/lib", "file", "main\n"))
	g.git("group/lib", "checkout", "-qb", "dev")
	g.commit("group/lib", "file", "dev\n")
	g.git("group/lib", "checkout", "-q", "main")
	g.git(project, "config", "-f", ".gitmodules", "submodule.lib.branch", "dev")
	g.git(project, "add", ".gitmodules")
	p.use(g, g.commit(project))
	p.set("GIT_SUBMODULE_STRATEGY=normal", "GIT_SUBMODULE_UPDATE_FLAGS=--remote")
	p.getSources()
	assert.Equal(t, "dev\n", p.read("lib/file"))
}

func TestSubmoduleWithAnSSHAddressAndLFS(t *testing.T) {
	p, g := gitPod(t)
	p.use(g, g.addSubmodule(project, "lib", "ssh://git@ssh.invalid:2222/group/lib.git", g.commitLFS("group/lib", "a.bin", "large")))
	p.set("GIT_SUBMODULE_STRATEGY=normal", "GIT_SUBMODULE_FORCE_HTTPS=true",
		"CI_SERVER_SHELL_SSH_HOST=ssh.invalid", "CI_SERVER_SHELL_SSH_PORT=2222")
	p.getSources()
	assert.Equal(t, "large", p.read("lib/a.bin"))
}

func TestAMissingSubmoduleFailsTheStage(t *testing.T) {
	p, g := gitPod(t)
	p.use(g, g.addSubmodule(project, "lib", "../gone.git", p.payload.Git.SHA))
	p.set("GIT_SUBMODULE_STRATEGY=normal")
	output, code := p.try(GetSources)
	assert.NotZero(t, code)
	assert.Contains(t, output, "Updating submodules failed. Retrying...")
}

func TestBadSubmoduleSettings(t *testing.T) {
	p := newPod(t, "bash")
	p.set("GIT_SUBMODULE_STRATEGY=all")
	_, err := p.generate(GetSources)
	requireFailure(t, err, spec.ConfigurationError, `GIT_SUBMODULE_STRATEGY "all"`)

	p.set("GIT_SUBMODULE_STRATEGY=normal", "GIT_SUBMODULE_PATHS=:(exclude) lib")
	_, err = p.generate(GetSources)
	requireFailure(t, err, spec.ConfigurationError, "GIT_SUBMODULE_PATHS")
}
