package tools

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/host"
)

// A PackageSet is what to install on an empty Debian system.
type PackageSet struct {
	// Architecture is as dpkg has it, and need not be this machine's.
	Architecture string
	Install      []string
	// Without names dependencies to leave out, with all that only they need.
	Without []string
	// Sources is a file of apt sources. Default: this machine's.
	Sources string
}

// ErrNoApt says that this machine cannot fetch Debian's packages.
var ErrNoApt = errors.New("this needs apt-get and dpkg-deb; run it on Debian, or in a container of it")

// GetPackages downloads the newest packages of the set and their dependencies, and returns their paths.
func GetPackages(ctx context.Context, set PackageSet) ([]string, error) {
	if firstOnPath("apt-get") == "" || firstOnPath("dpkg-deb") == "" {
		return nil, ErrNoApt
	}
	dir := filepath.Join(CacheDir(), "packages", folderName(set.Architecture+set.Sources))
	if err := os.MkdirAll(filepath.Join(dir, "empty"), 0o755); err != nil {
		return nil, err
	}
	lock, err := host.Lock(filepath.Join(dir, ".lock"))
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	if err := os.WriteFile(filepath.Join(dir, "status"), set.status(), 0o644); err != nil {
		return nil, err
	}
	config, err := updateLists(ctx, dir, set.settings(dir)...)
	if err != nil {
		return nil, err
	}
	install := func(options ...string) (string, error) {
		args := append([]string{"-c", config, "-q", "--yes", "install", "--no-install-recommends"}, options...)
		return host.Output(exec.CommandContext(ctx, "apt-get", append(args, set.Install...)...))
	}
	// apt lists only the files that it lacks, so it is shown an empty folder.
	listing, err := install("--print-uris", "-o", "Dir::Cache::Archives="+filepath.Join(dir, "empty"))
	if err != nil {
		return nil, fmt.Errorf("choosing packages for %s: %w", set.Architecture, err)
	}
	var files []string
	for line := range strings.Lines(listing) {
		if fields := strings.Fields(line); len(fields) > 2 && strings.HasPrefix(line, "'") {
			files = append(files, filepath.Join(dir, "cache", "archives", fields[1]))
		}
	}
	_, err = install("--download-only")
	return files, err
}

// status is a dpkg database in which only the unwanted packages are installed, at a version that
// satisfies everything.
func (s PackageSet) status() []byte {
	var text []byte
	for _, name := range s.Without {
		text = fmt.Appendf(text, "Package: %s\nStatus: install ok installed\nArchitecture: all\nMulti-Arch: allowed\nVersion: 99:0\n\n", name)
	}
	return text
}

func (s PackageSet) settings(dir string) []string {
	settings := []string{
		fmt.Sprintf("APT::Architecture %q;", s.Architecture),
		"#clear APT::Architectures;",
		fmt.Sprintf("APT::Architectures {%q;};", s.Architecture),
		fmt.Sprintf("Dir::State::Status %q;", filepath.Join(dir, "status")),
		fmt.Sprintf("Dir::State::Extended_States %q;", filepath.Join(dir, "extended_states")),
		"#clear Acquire::IndexTargets::deb::DEP-11;",
	}
	if s.Sources != "" {
		settings = append(settings,
			fmt.Sprintf("Dir::Etc::SourceList %q;", s.Sources), fmt.Sprintf("Dir::Etc::SourceParts %q;", filepath.Join(dir, "empty")))
	}
	return settings
}
