package gitlab

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/http/cgi"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"time"
)

// DefaultProject has the ID 42, and a README.md with the line "hello from the repository".
const DefaultProject = "group/project"

// A Project is a real git repository, which the token of any running job may read. Its methods panic
// when git fails, as that is a fault in the test.
type Project struct {
	ID   int
	Path string
	// Dir is the repository's work tree, on the branch main.
	Dir string

	server *Server
	create sync.Once
	head   string
	lfs    sync.Map // contents by object ID
}

// Project returns the project at path, and creates it with one commit if it is new.
func (s *Server) Project(path string) *Project {
	p := locked(s, func() *Project {
		if s.projects[path] == nil {
			id := 43 + len(s.projects)
			if path == DefaultProject {
				id = 42
			}
			s.projects[path] = &Project{ID: id, Path: path, Dir: filepath.Join(s.dir, path), server: s}
		}
		return s.projects[path]
	})
	p.create.Do(func() {
		must(os.MkdirAll(p.Dir, 0o755))
		p.Git("init", "--quiet", "--initial-branch=main", "--template=")
		p.Commit(map[string]string{"README.md": "hello from the repository\n"})
	})
	return p
}

// URL returns the address to clone from, without credentials.
func (p *Project) URL() string { return p.server.URL + "/" + p.Path + ".git" }

// Head returns the commit that the last Commit made.
func (p *Project) Head() string { return locked(p.server, func() string { return p.head }) }

// Git runs git in the project's work tree and returns its output.
func (p *Project) Git(args ...string) string {
	cmd := exec.Command(p.server.git, append([]string{"-c", "user.name=Test", "-c", "user.email=test@example.com"}, args...)...)
	cmd.Dir, cmd.Env = p.Dir, p.server.gitEnvironment()
	output, err := cmd.CombinedOutput()
	if err != nil {
		panic(fmt.Sprintf("git %s: %v\n%s", strings.Join(args, " "), err, output))
	}
	return strings.TrimSpace(string(output))
}

// gitEnvironment shuts out the user's own git settings, and lets clients fetch any commit by its ID.
func (s *Server) gitEnvironment() []string {
	return []string{
		"PATH=" + os.Getenv("PATH"), "LD_LIBRARY_PATH=" + os.Getenv("LD_LIBRARY_PATH"), "GIT_EXEC_PATH=" + s.gitCore,
		"GIT_CONFIG_NOSYSTEM=1", "GIT_CONFIG_COUNT=2",
		"GIT_CONFIG_KEY_0=uploadpack.allowAnySHA1InWant", "GIT_CONFIG_VALUE_0=true",
		"GIT_CONFIG_KEY_1=uploadpack.allowFilter", "GIT_CONFIG_VALUE_1=true",
	}
}

// Commit writes files, commits them with whatever else is staged, and returns the commit's ID.
func (p *Project) Commit(files map[string]string) string {
	add := []string{"add", "--force", "--"}
	for name, content := range files {
		path := filepath.Join(p.Dir, name)
		must(os.MkdirAll(filepath.Dir(path), 0o755))
		must(os.WriteFile(path, []byte(content), 0o644))
		add = append(add, name)
	}
	p.Git(add...)
	p.Git("commit", "--quiet", "--allow-empty", "--message", "Change files")
	head := p.Git("rev-parse", "HEAD")
	p.server.mu.Lock()
	defer p.server.mu.Unlock()
	p.head = head
	return head
}

// AddSubmodule commits the head of module at path. url goes into .gitmodules as it is, so that it
// may be relative.
func (p *Project) AddSubmodule(path, url string, module *Project) {
	p.Git("config", "--file", ".gitmodules", "submodule."+path+".path", path)
	p.Git("config", "--file", ".gitmodules", "submodule."+path+".url", url)
	p.Git("add", ".gitmodules")
	p.Git("update-index", "--add", "--cacheinfo", "160000,"+module.Head()+","+path)
	p.Commit(nil)
}

// StoreLFS keeps content as a Git LFS object, and returns the pointer to commit in its place.
func (p *Project) StoreLFS(content string) string {
	id := fmt.Sprintf("%x", sha256.Sum256([]byte(content)))
	p.lfs.Store(id, content)
	return fmt.Sprintf("version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize %d\n", id, len(content))
}

func must(err error) {
	if err != nil {
		panic(err)
	}
}

func (s *Server) serveGit(w http.ResponseWriter, r *http.Request) {
	project, rest := s.projectAt(r.URL.Path)
	user, token, _ := r.BasicAuth()
	switch {
	case project == nil:
		refuse(w, http.StatusNotFound)
	case user != "gitlab-ci-token" || locked(s, func() *Job { return s.findLiveJob(token) }) == nil:
		w.Header().Set("Www-Authenticate", `Basic realm="GitLab"`)
		http.Error(w, "HTTP Basic: Access denied", http.StatusUnauthorized)
	case strings.HasPrefix(rest, "/info/lfs/objects/"):
		project.serveLFS(w, r, strings.TrimPrefix(rest, "/info/lfs/objects/"))
	default:
		project.serveBackend(w, r, rest)
	}
}

// projectAt splits a URL's path, in which the project's ".git" is optional.
func (s *Server) projectAt(path string) (project *Project, rest string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for name, project := range s.projects {
		if rest, found := strings.CutPrefix(path, "/"+name); found {
			rest = strings.TrimPrefix(rest, ".git")
			if strings.HasPrefix(rest, "/info/") || strings.HasPrefix(rest, "/git-") {
				return project, rest
			}
		}
	}
	return nil, ""
}

func (p *Project) serveBackend(w http.ResponseWriter, r *http.Request, rest string) {
	// CGI needs the body's length, which git leaves out of a large request.
	body, err := io.ReadAll(r.Body)
	if err != nil {
		refuse(w, http.StatusBadRequest)
		return
	}
	r = r.Clone(r.Context())
	r.Body, r.ContentLength, r.TransferEncoding = io.NopCloser(bytes.NewReader(body)), int64(len(body)), nil
	r.URL.Path = "/.git" + rest
	backend := cgi.Handler{
		Path: p.server.git, Args: []string{"http-backend"}, Stderr: io.Discard,
		Env: append(p.server.gitEnvironment(), "GIT_PROJECT_ROOT="+p.Dir, "GIT_HTTP_EXPORT_ALL=1"),
	}
	backend.ServeHTTP(w, r)
}

func (p *Project) serveLFS(w http.ResponseWriter, r *http.Request, id string) {
	if content, stored := p.lfs.Load(id); stored {
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader(content.(string)))
		return
	}
	if id != "batch" {
		refuse(w, http.StatusNotFound)
		return
	}
	var batch struct {
		Objects []M `json:"objects"`
	}
	if !decode(w, r, &batch) {
		return
	}
	for _, object := range batch.Objects {
		object["actions"] = M{"download": M{
			"href":   fmt.Sprintf("%s/info/lfs/objects/%s", p.URL(), object["oid"]),
			"header": M{"Authorization": r.Header.Get("Authorization")},
		}}
	}
	reply(w, http.StatusOK, batch)
}
