package shells

import (
	"encoding/json"
	"io"
	"log"
	"net/http"
	"net/http/cgi"
	"net/http/httptest"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

const project = "group/project"

// gitLab serves real repositories and their LFS objects over HTTP, to the holder of the job's token.
type gitLab struct {
	*httptest.Server

	t      *testing.T
	root   string
	format string

	mu      sync.Mutex
	token   string
	headers []http.Header
}

func newGitLab(t *testing.T) *gitLab {
	need(t, "git")
	g := &gitLab{t: t, root: t.TempDir(), format: "sha1", token: jobToken}
	g.Server = httptest.NewUnstartedServer(g)
	g.Config.ErrorLog = log.New(io.Discard, "", 0) // refused handshakes are expected
	t.Cleanup(g.Close)
	return g
}

// withGitLab gives the pod's job a GitLab whose project has one commit.
func (p *pod) withGitLab() *gitLab {
	g := newGitLab(p.T)
	g.Start()
	p.use(g, g.commit(project, "README", "one\n"))
	return g
}

// use points the job at a commit of g's project.
func (p *pod) use(g *gitLab, sha string) {
	p.runner.URL = g.URL
	p.payload.Git = spec.Git{
		RepoURL: strings.Replace(g.URL, "://", "://gitlab-ci-token:"+p.payload.Token+"@", 1) + "/" + project + ".git",
		Ref:     "main", SHA: sha, Depth: 20, ObjectFormat: g.format,
		Refspecs: []string{sha, "+refs/heads/main:refs/remotes/origin/main"},
	}
}

// nextJob has the pod's folders go to another job, whose token alone is good.
func (p *pod) nextJob(g *gitLab, sha string) {
	g.mu.Lock()
	g.token += "x"
	p.payload.Token = g.token
	g.mu.Unlock()
	p.set("CI_JOB_TOKEN=" + p.payload.Token)
	p.use(g, sha)
}

func (g *gitLab) dir(name string) string { return filepath.Join(g.root, name+".git") }

func (g *gitLab) git(name string, arguments ...string) string {
	g.t.Helper()
	command := exec.CommandContext(g.t.Context(), "git", arguments...)
	command.Dir = g.dir(name)
	command.Env = []string{
		"PATH=" + os.Getenv("PATH"), "GIT_CONFIG_NOSYSTEM=1", "HOME=" + g.root,
		"GIT_AUTHOR_NAME=test", "GIT_AUTHOR_EMAIL=test@example.com", "GIT_COMMITTER_NAME=test", "GIT_COMMITTER_EMAIL=test@example.com",
	}
	output, code := finish(g.t, command)
	require.Zero(g.t, code, output)
	return strings.TrimSpace(output)
}

func (g *gitLab) create(name string) {
	if _, err := os.Stat(g.dir(name)); err != nil {
		require.NoError(g.t, os.MkdirAll(g.dir(name), 0o755))
		g.git(name, "init", "-qb", "main", "--object-format", g.format)
		g.git(name, "config", "uploadpack.allowAnySHA1InWant", "true")
	}
}

// commit adds files, given as name and content in turn, and returns the commit.
func (g *gitLab) commit(name string, files ...string) string {
	g.create(name)
	for pair := range slices.Chunk(files, 2) {
		file := filepath.Join(g.dir(name), pair[0])
		require.NoError(g.t, os.MkdirAll(filepath.Dir(file), 0o755))
		require.NoError(g.t, os.WriteFile(file, []byte(pair[1]), 0o644))
		g.git(name, "add", pair[0])
	}
	g.git(name, "commit", "-qm", "change")
	return g.git(name, "rev-parse", "HEAD")
}

// commitLFS commits one file to LFS.
func (g *gitLab) commitLFS(name, file, content string) string {
	need(g.t, "git-lfs")
	g.create(name)
	g.git(name, "lfs", "install", "--local")
	return g.commit(name, path.Join(path.Dir(file), ".gitattributes"), "*.bin filter=lfs -text\n", file, content)
}

// addSubmodule has parent refer to a commit of the repository at address.
func (g *gitLab) addSubmodule(parent, folder, address, sha string) string {
	g.create(parent)
	g.git(parent, "config", "-f", ".gitmodules", "submodule."+folder+".path", folder)
	g.git(parent, "config", "-f", ".gitmodules", "submodule."+folder+".url", address)
	g.git(parent, "update-index", "--add", "--cacheinfo", "160000,"+sha+","+folder)
	g.git(parent, "add", ".gitmodules")
	return g.commit(parent)
}

func (g *gitLab) lastHeader(name string) string {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.headers[len(g.headers)-1].Get(name)
}

func (g *gitLab) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	g.mu.Lock()
	token := g.token
	g.headers = append(g.headers, r.Header)
	g.mu.Unlock()
	if user, password, _ := r.BasicAuth(); user != "gitlab-ci-token" || password != token {
		w.Header().Set("WWW-Authenticate", `Basic realm="GitLab"`)
		w.WriteHeader(http.StatusUnauthorized)
		return
	}
	name, rest, _ := strings.Cut(r.URL.Path[1:], ".git/")
	switch oid, isObject := strings.CutPrefix(rest, "objects/lfs/"); {
	case isObject:
		http.ServeFile(w, r, filepath.Join(g.dir(name), ".git/lfs/objects", oid[:2], oid[2:4], oid))
	case rest == "info/lfs/objects/batch":
		g.serveLFSBatch(w, r, name)
	default:
		git, _ := exec.LookPath("git")
		r.URL.Path = "/.git/" + rest
		(&cgi.Handler{Path: git, Args: []string{"http-backend"}, Stderr: io.Discard, Env: []string{
			"GIT_PROJECT_ROOT=" + g.dir(name), "GIT_HTTP_EXPORT_ALL=1", "REMOTE_USER=job", "GIT_PROTOCOL=" + r.Header.Get("Git-Protocol"),
		}}).ServeHTTP(w, r)
	}
}

func (g *gitLab) serveLFSBatch(w http.ResponseWriter, r *http.Request, name string) {
	var batch struct {
		Objects []map[string]any `json:"objects"`
	}
	if err := json.NewDecoder(r.Body).Decode(&batch); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	for _, object := range batch.Objects {
		object["actions"] = map[string]any{"download": map[string]any{
			"href":   g.URL + "/" + name + ".git/objects/lfs/" + object["oid"].(string),
			"header": map[string]string{"Authorization": r.Header.Get("Authorization")},
		}}
	}
	w.Header().Set("Content-Type", "application/vnd.git-lfs+json")
	_ = json.NewEncoder(w).Encode(batch)
}
