package shells

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

// withoutUmask turns the flag on for a build container under another UID.
func (p *pod) withoutUmask() {
	p.buildAsOtherUser()
	p.set("FF_DISABLE_UMASK_FOR_KUBERNETES_EXECUTOR=true")
	owner := p.mkdir("owner")
	require.NoError(p, os.Chown(owner, int(p.buildUser.Uid), int(p.buildUser.Gid)))
	p.env = append(p.env, "RUNNER_BUILD_OWNER_FILE="+owner)
}

func TestFilesAreHandedToTheBuildUser(t *testing.T) {
	inEveryShell(t, func(p *pod) {
		p.withoutUmask()
		g := p.withGitLab()
		p.add(spec.Variable{Key: "FILE", File: true})
		p.install(helperProgram, `mkdir -p "$1"; ln -s "$HOME" "$1/link"`)
		p.payload.Caches = []spec.Cache{cacheOf("deps")}
		p.payload.Dependencies = []spec.Dependency{{File: spec.ArtifactFile{Filename: "a.zip"}}}
		p.run(PrepareScript, GetSources, RestoreCache, DownloadArtifacts)
		assert.Empty(p, p.step("ls cache-extractor artifacts-downloader >/dev/null", `test ! -O "$HOME"`,
			"find .. ! -user 54321 -o -type f -perm -0002"))

		p.nextJob(g, g.commit(project, "README", "two\n"))
		p.getSources()
		assert.Equal(p, []string{"two"}, p.step("cat README"), "the helper works in a folder that is no longer its own")
	})
}

func TestAHelperThatCannotHandOverOpensTheFiles(t *testing.T) {
	p, _ := gitPod(t)
	p.withoutUmask()
	p.install("chown", "exit 1")
	assert.Contains(t, p.getSources(), "makes them writable by anyone")
	p.step("echo changed >README")
	assert.Equal(t, "changed\n", p.read("README"))
}
