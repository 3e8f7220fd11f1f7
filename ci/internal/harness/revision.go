package harness

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/host"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/images"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/tools"
)

// BuildCommit returns the static binary of an earlier commit, and a helper image around it. The binary is
// kept in the cache folder under the commit's ID. In a clone that lacks the commit the test is skipped,
// except with CI=true.
func (w *World) BuildCommit(id string) (binary, helperImage string) {
	w.t.Helper()
	binary = filepath.Join(tools.CacheDir(), "commits", id, "gitlab-runner")
	if _, err := os.Stat(binary); err != nil {
		source, err := host.ProjectRoot()
		w.must(err)
		export, lock, err := exportRevision(w.Ctx, source, id)
		w.mustOrLeaveOut(err)
		defer lock.Close()
		w.must(buildOnce(w.Ctx, export, w.Dir, binary))
	}
	return binary, w.Image("helper-"+id, images.Helper(binary))
}

// buildOnce leaves a binary alone that another test has built meanwhile, and may be running.
func buildOnce(ctx context.Context, source, scratch, binary string) error {
	if _, err := os.Stat(binary); err == nil {
		return nil
	}
	if err := build(ctx, source, scratch, "0", "-o", binary+".new"); err != nil {
		return err
	}
	return os.Rename(binary+".new", binary)
}

// exportRevision puts a revision's files into a folder, which is the caller's until it closes the lock.
// Go's build cache goes by path, so every export uses the same folder.
func exportRevision(ctx context.Context, source, revision string) (folder string, lock io.Closer, err error) {
	folder = filepath.Join(tools.CacheDir(), "export")
	if err := os.MkdirAll(tools.CacheDir(), 0o755); err != nil {
		return "", nil, err
	}
	lock, err = host.Lock(folder + ".lock")
	if err != nil {
		return "", nil, err
	}
	const script = `set -e; rm -rf "$3"; mkdir "$3"; git -C "$1" archive "$2" | tar -x -C "$3"`
	if _, err := host.Output(exec.CommandContext(ctx, "sh", "-c", script, "export", source, revision, folder)); err != nil {
		lock.Close()
		return "", nil, fmt.Errorf("exporting revision %s: %w", revision, err)
	}
	return folder, lock, nil
}
