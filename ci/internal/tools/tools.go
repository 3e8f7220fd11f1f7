// Package tools gets the programs that this machine lacks into a cache folder. It installs nothing
// system-wide, runs no package's scripts and starts no service.
package tools

import (
	"context"
	"debug/elf"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/host"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/progress"
)

// CacheVariable moves the cache folder.
const CacheVariable = "E2E_CACHE"

// completeMark is written last, so that an interrupted fetch is done again.
const completeMark = ".complete"

// A source fills a folder with files, one of which is the program.
type source struct {
	folder string // below the cache folder
	what   string
	client string // the command that it needs; empty when this machine has none
	fill   func(ctx context.Context, dir string) error
}

// CacheDir returns the folder that holds all that was fetched. It may be deleted at any time
// between runs.
func CacheDir() string {
	if dir := os.Getenv(CacheVariable); dir != "" {
		if absolute, err := filepath.Abs(dir); err == nil {
			return absolute
		}
	}
	dir, err := os.UserCacheDir()
	if err != nil {
		dir = os.TempDir()
	}
	return filepath.Join(dir, "gitlab-runner-dev")
}

// Get returns the program's path, and fetches it first if need be. Shared libraries that came with
// it are added to this process's LD_LIBRARY_PATH. It is safe to call from several processes at once.
func Get(ctx context.Context, p Program) (string, error) {
	if path, err := exec.LookPath(p.Name); err == nil && !p.Pinned && (!p.Static || isStatic(path)) {
		return path, nil
	}
	all := sources(p)
	for _, s := range all {
		if dir := filepath.Join(CacheDir(), s.folder); exists(filepath.Join(dir, completeMark)) {
			return use(p, dir)
		}
	}
	var faults []error
	for _, s := range all {
		if s.client == "" {
			continue
		}
		dir, err := fetch(ctx, s)
		if err == nil {
			return use(p, dir)
		}
		faults = append(faults, err)
		if ctx.Err() != nil {
			break
		}
	}
	if len(faults) == 0 {
		return "", fmt.Errorf("%s is missing and this machine has no client that can fetch it (apt-get or a conda client): put it on PATH", p.Name)
	}
	return "", errors.Join(faults...)
}

func sources(p Program) []source {
	var all []source
	if p.Conda != "" {
		all = append(all, condaSource(p.Conda))
	}
	if p.Debian != "" {
		all = append(all, debianSource(p.Debian))
	}
	if p.Go != "" {
		all = append(all, goSource(p))
	}
	return all
}

func fetch(ctx context.Context, s source) (string, error) {
	dir := filepath.Join(CacheDir(), s.folder)
	if err := os.MkdirAll(filepath.Dir(dir), 0o755); err != nil {
		return "", err
	}
	// One lock for each kind of source, whose client keeps one index.
	lock, err := host.Lock(filepath.Join(filepath.Dir(dir), ".lock"))
	if err != nil {
		return "", err
	}
	defer lock.Close()
	if exists(filepath.Join(dir, completeMark)) {
		return dir, nil
	}
	return dir, progress.Step(s.what+" into "+CacheDir(), func() error {
		if err := os.RemoveAll(dir); err != nil {
			return err
		}
		if err := s.fill(ctx, dir); err != nil {
			return err
		}
		return os.WriteFile(filepath.Join(dir, completeMark), nil, 0o644)
	})
}

// use finds the program among the files in dir.
func use(p Program, dir string) (string, error) {
	if err := addLibraries(dir); err != nil {
		return "", err
	}
	for _, pattern := range []string{"bin", "sbin", "usr/bin", "usr/sbin", "usr/lib/*", "usr/libexec/*"} {
		matches, _ := filepath.Glob(filepath.Join(dir, pattern, p.Name))
		for _, path := range matches {
			if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
				return path, nil
			}
		}
	}
	return "", fmt.Errorf("there is no %s in %s: %w", p.Name, dir, fs.ErrNotExist)
}

func condaSource(specs string) source {
	client := firstOnPath("micromamba", "mamba", "conda")
	return source{
		folder: filepath.Join("conda", folderName(specs)),
		what:   "Fetching " + specs + " from conda-forge",
		client: client,
		fill: func(ctx context.Context, dir string) error {
			args := []string{"create", "--yes", "--quiet", "--prefix", dir, "--override-channels", "--channel", "conda-forge"}
			cmd := exec.CommandContext(ctx, client, append(args, strings.Fields(specs)...)...)
			cmd.Env = append(os.Environ(), "CONDA_PKGS_DIRS="+filepath.Join(filepath.Dir(dir), ".packages"),
				"CONDA_REGISTER_ENVS=false")
			_, err := host.Output(cmd)
			return err
		},
	}
}

func goSource(p Program) source {
	return source{
		folder: filepath.Join("go", folderName(filepath.Base(p.Go))),
		what:   "Building " + p.Go + ", which can take many minutes,",
		client: firstOnPath("go"),
		fill: func(ctx context.Context, dir string) error {
			root, err := host.ProjectRoot()
			if err != nil {
				return err
			}
			// A build that is interrupted leaves its work files, which the next try then removes.
			if err := os.MkdirAll(dir, 0o755); err != nil {
				return err
			}
			cmd := exec.CommandContext(ctx, "go", "install", "-ldflags=-s -w "+p.GoLinkerFlags, p.Go)
			cmd.Dir = filepath.Join(root, p.GoModule)
			cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOBIN="+filepath.Join(dir, "bin"), "GOTMPDIR="+dir)
			_, err = host.Output(cmd)
			return err
		},
	}
}

var unsafeInName = regexp.MustCompile(`[^A-Za-z0-9.]+`)

func folderName(text string) string { return unsafeInName.ReplaceAllString(text, "-") }

func firstOnPath(names ...string) string {
	for _, name := range names {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	return ""
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func isStatic(path string) bool {
	file, err := elf.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	return !slices.ContainsFunc(file.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP })
}

// GetGit returns the path of git and the folder of its subcommands.
func GetGit(ctx context.Context) (path, core string, err error) {
	path, err = Get(ctx, Git)
	if err != nil {
		return "", "", err
	}
	if strings.HasPrefix(path, CacheDir()) {
		return path, filepath.Join(filepath.Dir(path), "..", "lib", "git-core"), nil
	}
	core, err = host.Output(exec.CommandContext(ctx, path, "--exec-path"))
	return path, core, err
}
