package shells

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
)

const clonesAfresh = "cloning afresh"

func TestAMovedSubmoduleIsClonedAfresh(t *testing.T) {
	inEveryShell(t, func(p *pod) {
		g := p.withGitLab()
		library := g.commit("group/library", "file", "library\n")
		outer := g.addSubmodule(project, "vendor", "../library.git", library)
		g.git(project, "rm", "-q", "--cached", "vendor")
		g.git(project, "config", "-f", ".gitmodules", "--remove-section", "submodule.vendor")
		inner := g.addSubmodule(project, "vendor/library", "../library.git", library)
		p.set("GIT_SUBMODULE_STRATEGY=recursive", "GIT_LFS_SKIP_SMUDGE=true")

		var output string
		for _, job := range []struct{ sha, folder string }{{outer, "vendor"}, {inner, "vendor/library"}, {outer, "vendor"}} {
			p.nextJob(g, job.sha)
			output += p.getSources()
			assert.Equal(p, []string{"library"}, p.step("cat "+job.folder+"/file", "git status --short"))
			p.run(CleanupFileVariables)
		}
		assert.Contains(p, output, clonesAfresh)
	})
}

func TestABrokenCheckoutIsClonedAfresh(t *testing.T) {
	t.Parallel()
	for name, damage := range map[string]string{
		"a corrupt index":         "echo junk >.git/index",
		"a corrupt HEAD":          "echo junk >.git/HEAD",
		"empty objects":           `find .git/objects -type f -exec sh -c 'for f; do rm -f "$f"; : >"$f"; done' - {} +`,
		"a missing file's object": `rm .git/objects/$(git rev-parse HEAD:.gitmodules | sed 's|..|&/|') .gitmodules`,
		"corrupt packed refs":     "echo junk >.git/packed-refs",
		"a corrupt shallow file":  "echo junk >.git/shallow",
		"a ref in the way":        "git update-ref -d refs/remotes/origin/main; git update-ref refs/remotes/origin/main/old HEAD",
		"a lock that stays":       "mkdir .git/index.lock",
		".git is a stale file":    "rm -rf .git; echo 'gitdir: /nowhere' >.git",
		"a corrupt submodule":     "echo junk >.git/modules/lib/index",
		"a submodule's .git":      "rm -rf .git/modules",
	} {
		t.Run(name, func(t *testing.T) {
			p, g := gitPod(t)
			p.use(g, g.addSubmodule(project, "lib", "../lib.git", g.commit("group/lib", "file", "lib\n")))
			p.set("GIT_SUBMODULE_STRATEGY=normal", "GIT_LFS_SKIP_SMUDGE=true")
			p.getSources()
			p.step(damage)
			p.run(CleanupFileVariables)

			p.nextJob(g, g.commit(project, "README", "two\n"))
			assert.Contains(t, p.getSources(), clonesAfresh)
			assert.Equal(t, []string{"two", "lib"}, p.step("cat README lib/file", "git status --short", "git fetch -q"))
		})
	}
}

func TestHooksRunOnceAroundAKeptCheckout(t *testing.T) {
	inEveryShell(t, func(p *pod) {
		p.withGitLab()
		p.getSources()
		p.set("CI_DEBUG_TRACE=true")
		p.runner.PreGetSourcesScript = `echo pre >>"$HOME/hooks"; shared=variable; cd "$CI_PROJECT_DIR/.git"`
		p.runner.PostGetSourcesScript = `echo "post $shared $(cat README)" >>"$HOME/hooks"`
		assert.NotContains(p, p.getSources(), clonesAfresh)
		p.step("echo junk >.git/index")
		assert.Contains(p, p.getSources(), "index file smaller than expected")

		p.set("CI_DEBUG_TRACE=false")
		assert.Equal(p, []string{"pre", "post variable one", "pre", "post variable one"}, p.step(`cat "$HOME/hooks"`))
	})
}

func TestAFreshCloneThatFailsIsNotRepeated(t *testing.T) {
	inEveryShell(t, func(p *pod) {
		p.withGitLab()
		p.set("GIT_FETCH_EXTRA_FLAGS=--no-such-flag")
		p.run(PrepareScript)
		for _, clones := range []int{0, 1} { // The first attempt leaves a repository behind.
			output, code := p.try(GetSources)
			assert.Equal(p, 129, code)
			assert.Equal(p, clones, strings.Count(output, clonesAfresh))
		}
	})
}

// A fault answers a request in GitLab's place, or returns false.
type fault func(http.ResponseWriter, *http.Request) bool

func refuse(path string, code int) fault {
	return func(w http.ResponseWriter, r *http.Request) bool {
		if !strings.Contains(r.URL.Path, path) {
			return false
		}
		w.WriteHeader(code)
		return true
	}
}

func cutThePack(g *gitLab) fault {
	return func(w http.ResponseWriter, r *http.Request) bool {
		answer := httptest.NewRecorder()
		g.ServeHTTP(answer, r)
		for name, values := range answer.Header() {
			w.Header()[name] = values
		}
		w.WriteHeader(answer.Code)
		before, _, isPack := strings.Cut(answer.Body.String(), "PACK")
		_, _ = io.WriteString(w, before)
		if isPack {
			_ = http.NewResponseController(w).Flush()
			panic(http.ErrAbortHandler)
		}
		return true
	}
}

func TestAFaultOfTheRemoteKeepsTheCheckout(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		shell string
		fault func(*pod, *gitLab) fault
	}{
		"GitLab is down":       {"busybox", func(_ *pod, g *gitLab) fault { g.Close(); return nil }},
		"GitLab is overloaded": {"dash", func(*pod, *gitLab) fault { return refuse("/", http.StatusServiceUnavailable) }},
		"only fetching fails":  {"bash", func(*pod, *gitLab) fault { return refuse("git-upload-pack", http.StatusBadGateway) }},
		"the token is refused": {"bash", func(*pod, *gitLab) fault { return refuse("/", http.StatusUnauthorized) }},
		"access is denied":     {"bash", func(*pod, *gitLab) fault { return refuse("/", http.StatusForbidden) }},
		"the pack is cut off":  {"bash", func(_ *pod, g *gitLab) fault { return cutThePack(g) }},
		"a hidden submodule":   {"bash", func(*pod, *gitLab) fault { return refuse("/lib.git/", http.StatusNotFound) }},
		"the LFS store is down": {"bash", func(p *pod, g *gitLab) fault {
			p.use(g, g.commitLFS(project, "a.bin", "large"))
			return refuse("/lfs/", http.StatusForbidden)
		}},
		"the ref has been deleted": {"bash", func(p *pod, _ *gitLab) fault {
			p.payload.Git.Refspecs = []string{"+refs/pipelines/1:refs/pipelines/1"}
			return nil
		}},
		"the commit has gone": {"bash", func(p *pod, g *gitLab) fault {
			p.use(g, strings.Repeat("1", 40))
			return nil
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p, g := newPod(t, test.shell), newGitLab(t)
			var active atomic.Pointer[fault]
			g.Config.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if f := active.Load(); f == nil || *f == nil || !(*f)(w, r) {
					g.ServeHTTP(w, r)
				}
			})
			g.Start()
			p.use(g, g.commit(project, "README", "one\n"))
			p.getSources()
			p.step("touch .git/kept")

			p.set("GIT_SUBMODULE_STRATEGY=normal")
			p.nextJob(g, g.addSubmodule(project, "lib", "../lib.git", g.commit("group/lib", "file", "lib\n")))
			active.Store(new(test.fault(p, g)))
			output, code := p.try(GetSources)
			assert.NotZero(t, code)
			assert.NotContains(t, output, clonesAfresh)
			assert.FileExists(t, p.file(".git/kept"))
		})
	}
}
