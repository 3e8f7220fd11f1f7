package shells

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

// gitPod is a pod for a test of Git's behaviour, in the shell that the helper uses.
func gitPod(t *testing.T) (*pod, *gitLab) {
	t.Parallel()
	p := newPod(t, "bash")
	return p, p.withGitLab()
}

func (p *pod) getSources() string {
	p.Helper()
	return p.run(PrepareScript, GetSources)
}

// watchGit has git note each process that it is, or starts, and returns a reader of the notes.
func (p *pod) watchGit() func() string {
	file := filepath.Join(p.root, "trace")
	p.env = append(p.env, "GIT_TRACE="+file)
	return func() string {
		content, err := os.ReadFile(file)
		require.NoError(p, err)
		return string(content)
	}
}

func TestChecksOutTheJobsCommit(t *testing.T) {
	inEveryShell(t, func(p *pod) {
		g := p.withGitLab()
		g.commit(project, "README", "later\n")
		p.assignment.CorrelationID = "01ABC"
		output := p.getSources()
		assert.Contains(p, output, "Created fresh repository.")
		assert.Contains(p, output, "Checking out "+p.payload.Git.SHA[:8]+" as detached HEAD (ref is main)...")
		assert.Equal(p, "01ABC", g.lastHeader("X-Gitaly-Correlation-ID"))
		assert.Contains(p, g.lastHeader("User-Agent"), "gitlab-runner ")
		assert.Equal(p, []string{"one", "HEAD", "later", g.URL + "/group/project.git"}, p.step(
			"cat README", "git rev-parse --abbrev-ref HEAD", "git status --short", "git show origin/main:README", "git config remote.origin.url"))
	})
}

func TestAFreshCheckoutRunsFourGitCommands(t *testing.T) {
	p, _ := gitPod(t)
	git, err := exec.LookPath("git")
	require.NoError(t, err)
	p.install("git", `echo "$*" >>"$HOME/calls"; exec `+quote(git)+` "$@"`)
	p.run(PrepareScript, GetSources, CleanupFileVariables)
	calls, err := os.ReadFile(filepath.Join(p.root, "home/calls"))
	require.NoError(t, err)
	assert.Regexp(t, `^.* init .*\n.* fetch .*\n.* checkout .*\nls-files .*\n$`, string(calls))
}

func TestFetchReusesTheFolder(t *testing.T) {
	inEveryShell(t, func(p *pod) {
		g := p.withGitLab()
		p.getSources()
		p.step("echo dirty >README; touch untracked .git/kept", "git config core.sshCommand false",
			`mkdir .git/hooks; printf '#!/bin/sh\nexit 1' >.git/hooks/reference-transaction; chmod +x .git/hooks/*`,
			"touch .git/index.lock .git/shallow.lock .git/config.lock .git/refs/remotes/origin/main.lock")

		p.nextJob(g, g.commit(project, "README", "two\n"))
		assert.NotContains(p, p.getSources(), "Created fresh repository.")
		assert.Equal(p, []string{"two", "README", "unset"},
			p.step("cat README", "ls", "test -f .git/kept", "git config core.sshCommand || echo unset", "git fetch -q"))
	})
}

func TestCleanGitConfigOffKeepsTheConfig(t *testing.T) {
	p, g := gitPod(t)
	p.runner.CleanGitConfig = new(false)
	p.getSources()
	p.step("git config my.key kept; git config --add include.path /dev/null; git remote set-url origin /nowhere")
	p.run(CleanupFileVariables)

	p.nextJob(g, g.commit(project, "README", "two\n"))
	p.getSources()
	assert.Equal(t, []string{"two", "kept", gitConfigFile(p.job()), "/dev/null"},
		p.step("cat README", "git config my.key", "git config --local --get-all include.path"))
}

func TestWhatASecondJobFinds(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		variables []string
		want      string // of README, made/file and .git/mark
		says      string
	}{
		"fetch cleans":             {want: "one mark"},
		"clone starts over":        {variables: []string{"GIT_STRATEGY=clone"}, want: "one"},
		"so does a native clone":   {variables: []string{"GIT_STRATEGY=clone", "FF_USE_GIT_NATIVE_CLONE=true"}, want: "one"},
		"none touches nothing":     {variables: []string{"GIT_STRATEGY=none"}, want: "dirty made mark"},
		"no checkout":              {variables: []string{"GIT_CHECKOUT=false"}, want: "dirty made mark", says: "Skipping Git checkout"},
		"no clean":                 {variables: []string{"GIT_CLEAN_FLAGS=none"}, want: "one made mark"},
		"a clean with exceptions":  {variables: []string{"GIT_CLEAN_FLAGS=-ffdx -e mad*/"}, want: "one made mark"},
		"a bad strategy warns":     {variables: []string{"GIT_STRATEGY=pull"}, want: "one mark", says: `got "pull"; using fetch`},
		"a bad boolean warns, too": {variables: []string{"GIT_CHECKOUT=nope"}, want: "one mark", says: "GIT_CHECKOUT: expected true or false"},
	} {
		t.Run(name, func(t *testing.T) {
			p, _ := gitPod(t)
			p.getSources()
			p.step("echo dirty >README; mkdir made; echo made >made/file; echo mark >.git/mark")
			p.run(CleanupFileVariables)
			p.set(test.variables...)
			assert.Contains(t, p.getSources(), test.says)
			assert.Equal(t, test.want, strings.Join(p.step("cat README made/file .git/mark 2>/dev/null || true"), " "))
		})
	}
}

func TestEmptyStrategyEmptiesTheFolderAndSkipsHooks(t *testing.T) {
	inEveryShell(t, func(p *pod) {
		p.set("GIT_STRATEGY=empty")
		p.runner.PreGetSourcesScript = "false"
		p.getSources()
		p.step("mkdir -p locked/in; chmod 500 locked")
		p.getSources()
		assert.Empty(p, p.step("ls -A"))
	})
}

func TestDepth(t *testing.T) {
	p, g := gitPod(t)
	g.commit(project, "README", "two\n")
	p.use(g, g.commit(project, "README", "three\n"))
	p.payload.Git.Depth = 2
	assert.Contains(t, p.getSources(), "git depth set to 2")
	assert.Equal(t, []string{"2"}, p.step("git rev-list --count HEAD"))

	p.payload.Git.Depth = 0
	p.getSources()
	assert.Equal(t, []string{"3"}, p.step("git rev-list --count HEAD"))
}

func TestMergeRequestRefsAndExtraFlags(t *testing.T) {
	p, g := gitPod(t)
	g.git(project, "checkout", "-q", "--detach")
	sha := g.commit(project, "README", "merged\n")
	g.git(project, "update-ref", "refs/merge-requests/7/merge", sha)
	g.git(project, "commit", "-q", "--allow-empty", "-m", "aside")
	g.git(project, "tag", "aside")
	p.use(g, sha)
	p.payload.Git.Ref = "refs/merge-requests/7/merge"
	p.payload.Git.Refspecs = []string{"+refs/merge-requests/7/merge:refs/remotes/origin/merge-requests/7/merge"}
	p.set("GIT_FETCH_EXTRA_FLAGS=--tags  --quiet")
	p.getSources()
	assert.Equal(t, []string{"merged", "aside"}, p.step("cat README", "git tag"))
}

func TestNativeCloneFetchesACommitThatTheBranchHasLeft(t *testing.T) {
	inEveryShell(t, func(p *pod) {
		g := p.withGitLab()
		g.commit(project, "README", "later\n")
		git, err := exec.LookPath("git")
		require.NoError(p, err)
		p.install("git", `[ "$1" != version ] || exec echo git version 2.49.1; exec `+quote(git)+` "$@"`)
		p.payload.Git.Depth = 1
		p.set("GIT_STRATEGY=clone", "FF_USE_GIT_NATIVE_CLONE=true", "GIT_CLONE_EXTRA_FLAGS=--config my.key=given")
		assert.Contains(p, p.getSources(), "Cloning repository for main...")
		assert.Equal(p, []string{"one", "given"}, p.step("cat README", "git config my.key", "git fetch -q"))
	})
}

func TestSHA256Repository(t *testing.T) {
	t.Parallel()
	p, g := newPod(t, "bash"), newGitLab(t)
	g.format = "sha256"
	g.Start()
	for _, content := range []string{"fresh", "reused"} {
		p.nextJob(g, g.commit(project, "README", content))
		p.run(PrepareScript, GetSources, CleanupFileVariables)
		assert.Equal(t, content, p.read("README"))
	}
}

func TestHooksRunAroundTheGitWork(t *testing.T) {
	inEveryShell(t, func(p *pod) {
		p.withGitLab()
		p.runner.PreGetSourcesScript = `order=1; test ! -e "$CI_PROJECT_DIR"`
		p.runner.PostGetSourcesScript = `echo "ORDER=$order 4" >>"$GITLAB_ENV"`
		p.payload.Hooks = []spec.Step{
			{Name: "post_get_sources_script", Script: []string{`order="$order $(cat README)"`, "git fetch -q"}},
			{Name: "pre_get_sources_script", Script: []string{`order="$order 2"`, "cd /"}},
		}
		p.getSources()
		assert.Equal(p, []string{"1 2 one 4"}, p.step(`echo "$ORDER"`))

		p.runner.PreGetSourcesScript = "exit 9"
		_, code := p.try(GetSources)
		assert.Equal(p, 9, code)
	})
}

func TestAJobsPathDoesNotHideGit(t *testing.T) {
	p, _ := gitPod(t)
	p.set("PATH=/opt/tool/bin")
	p.getSources()
	assert.Equal(t, []string{"/opt/tool/bin"}, p.step(`echo "$PATH"`))
}

func TestLFS(t *testing.T) {
	p, g := gitPod(t)
	p.use(g, g.commitLFS(project, "deep/large.bin", "the real content"))
	p.set("GIT_LFS_SKIP_SMUDGE=1")
	p.getSources()
	assert.Contains(t, p.read("deep/large.bin"), "oid sha256:")

	p.set("GIT_LFS_SKIP_SMUDGE=")
	p.getSources()
	assert.Equal(t, "the real content", p.read("deep/large.bin"))
}

func TestLFSFilesWithoutGitLFSAreReported(t *testing.T) {
	p, g := gitPod(t)
	p.use(g, g.commit(project, ".gitattributes", "README filter=lfs\n"))
	p.install("git-lfs", "exit 127")
	assert.Contains(t, p.getSources(), "The helper image has no git-lfs")
}

func TestClearWorktree(t *testing.T) {
	inEveryShell(t, func(p *pod) {
		p.withGitLab()
		p.run(PrepareScript, ClearWorktree, GetSources)
		p.step("touch untracked")
		p.run(ClearWorktree)
		assert.Equal(p, []string{".git"}, p.step("ls -A", "echo broken >.git/HEAD"))

		p.run(ClearWorktree, GetSources)
		assert.Equal(p, "one\n", p.read("README"))
	})
}

func TestJobCleanup(t *testing.T) {
	p, _ := gitPod(t)
	p.set("FF_ENABLE_JOB_CLEANUP=true")
	p.getSources()
	p.step("echo dirty >README; touch untracked")
	p.run(CleanupFileVariables)
	assert.Equal(t, "one\n", p.read("README"))
	assert.NoFileExists(t, p.file("untracked"))

	p.set("GIT_STRATEGY=clone")
	p.run(PrepareScript, GetSources, CleanupFileVariables)
	assert.NoDirExists(t, p.file("."))
}
