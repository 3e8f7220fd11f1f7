package tools

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/host"
)

// aptConfig keeps apt's state in a folder of ours, and drops the hooks through which an update would
// touch the system's caches or wake its services.
const aptConfig = `Dir::State::Lists "%[1]s/lists";
Dir::Cache "%[1]s/cache";
Dir::Cache::pkgcache "pkgcache.bin";
Acquire::Languages "none";
Acquire::Retries "3";
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
`

// listsMaxAge bounds the age of the package lists: mirrors drop a file once it is superseded.
const listsMaxAge = time.Hour

func debianSource(name string) source {
	return source{
		folder: filepath.Join("debian", name),
		what:   "Unpacking the Debian package " + name,
		client: firstOnPath("apt-get"),
		fill: func(ctx context.Context, dir string) error {
			config, err := updateLists(ctx, filepath.Join(filepath.Dir(dir), ".apt"))
			if err != nil {
				return err
			}
			return unpackWithLibraries(ctx, config, name, dir)
		},
	}
}

// updateLists returns an apt configuration file, with any more settings, whose package lists are fresh.
func updateLists(ctx context.Context, dir string, settings ...string) (string, error) {
	config, stamp := filepath.Join(dir, "apt.conf"), filepath.Join(dir, "updated")
	if info, err := os.Stat(stamp); err == nil && time.Since(info.ModTime()) < listsMaxAge {
		return config, nil
	}
	for _, folder := range []string{"lists/partial", "cache/archives/partial"} {
		if err := os.MkdirAll(filepath.Join(dir, folder), 0o755); err != nil {
			return "", err
		}
	}
	if err := os.WriteFile(config, fmt.Appendln(fmt.Appendf(nil, aptConfig, dir), strings.Join(settings, "\n")), 0o644); err != nil {
		return "", err
	}
	if _, err := host.Output(exec.CommandContext(ctx, "apt-get", "-c", config, "-q", "update")); err != nil {
		// One broken third-party source fails the update and still leaves the lists that we need.
		fmt.Fprintln(os.Stderr, "    going on with the package lists that arrived:", err)
		return config, ctx.Err()
	}
	return config, os.WriteFile(stamp, nil, 0o644)
}

// unpackWithLibraries unpacks a package into dir, with each library that it needs and the system lacks.
func unpackWithLibraries(ctx context.Context, config, name, dir string) error {
	for queue, i := []string{name}, 0; i < len(queue); i++ {
		depends, err := unpack(ctx, config, queue[i], dir)
		if err != nil {
			return err
		}
		for _, library := range missingLibraries(depends, func(name string) bool { return isInstalled(ctx, name) }) {
			if !slices.Contains(queue, library) {
				queue = append(queue, library)
			}
		}
	}
	return nil
}

// unpack returns the package's Depends field.
func unpack(ctx context.Context, config, name, dir string) (string, error) {
	downloads := filepath.Join(dir, ".download")
	if err := os.MkdirAll(downloads, 0o755); err != nil {
		return "", err
	}
	defer os.RemoveAll(downloads)
	download := exec.CommandContext(ctx, "apt-get", "-c", config, "-q", "download", name)
	download.Dir = downloads
	if _, err := host.Output(download); err != nil {
		return "", err
	}
	files, _ := filepath.Glob(filepath.Join(downloads, "*.deb"))
	if len(files) != 1 {
		return "", fmt.Errorf("apt-get download %s gave %d packages", name, len(files))
	}
	if _, err := host.Output(exec.CommandContext(ctx, "dpkg-deb", "--extract", files[0], dir)); err != nil {
		return "", err
	}
	return host.Output(exec.CommandContext(ctx, "dpkg-deb", "--field", files[0], "Depends"))
}

// missingLibraries picks from a Depends field the libraries of which no alternative is installed.
func missingLibraries(depends string, installed func(string) bool) []string {
	var missing []string
	for clause := range strings.SplitSeq(depends, ",") {
		var names []string
		for alternative := range strings.SplitSeq(clause, "|") {
			if words := strings.FieldsFunc(alternative, func(r rune) bool { return strings.ContainsRune(" \n(:", r) }); len(words) > 0 {
				names = append(names, words[0])
			}
		}
		if len(names) > 0 && strings.Contains(names[0], "lib") && !slices.ContainsFunc(names, installed) {
			missing = append(missing, names[0])
		}
	}
	return missing
}

func isInstalled(ctx context.Context, name string) bool {
	status, err := host.Output(exec.CommandContext(ctx, "dpkg-query", "--show", "--showformat=${db:Status-Status} ", name))
	return err == nil && slices.Contains(strings.Fields(status), "installed")
}

var libraryPathMutex sync.Mutex

// addLibraries lets child processes find the libraries unpacked in dir. Those are only ones that the
// system lacks, so no other program is disturbed.
func addLibraries(dir string) error {
	libraryPathMutex.Lock()
	defer libraryPathMutex.Unlock()
	path := filepath.SplitList(os.Getenv("LD_LIBRARY_PATH"))
	for _, pattern := range []string{"lib/*-linux-gnu", "usr/lib/*-linux-gnu"} {
		folders, _ := filepath.Glob(filepath.Join(dir, pattern))
		for _, folder := range folders {
			if !slices.Contains(path, folder) {
				path = append(path, folder)
			}
		}
	}
	return os.Setenv("LD_LIBRARY_PATH", strings.Join(path, string(filepath.ListSeparator)))
}
