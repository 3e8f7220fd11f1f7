package archive

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"slices"
	"sync"
	"syscall"

	"github.com/gitlabrunner/gitlab-runner/helpers/internal/console"
)

// ErrVanished means that a listed file has gone, or that something of another type has taken its name.
var ErrVanished = errors.New("it vanished after it was listed")

// maxWarnings keeps a large folder that vanishes from filling the job's log.
const maxWarnings = 20

// Open opens a regular file, and returns what it is now. It follows no link in the file's place, and
// does not wait for a pipe there.
func Open(name string) (*os.File, fs.FileInfo, error) {
	file, err := os.OpenFile(name, os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, nil, asVanished(err)
	}
	info, err := file.Stat()
	if err == nil && !info.Mode().IsRegular() {
		err = ErrVanished
	}
	if err != nil {
		_ = file.Close()
		return nil, nil, asVanished(err)
	}
	return file, info, nil
}

// asVanished recognises what the system says of a name that is missing, or is now of another type.
func asVanished(err error) error {
	for _, code := range []syscall.Errno{syscall.ENOENT, syscall.ESTALE, syscall.ENOTDIR, syscall.ELOOP, syscall.ENXIO, syscall.EINVAL} {
		if errors.Is(err, code) {
			return ErrVanished
		}
	}
	return err
}

// source reads listed files as they are when their turn comes. Programs that the job has left running may
// change them at any time.
type source struct {
	files map[string]fs.FileInfo
	out   console.Console

	mu       sync.Mutex
	warnings int
}

// item is a file, a folder or a link that is about to be packed.
type item struct {
	fs.FileInfo

	name   string
	target string   // of a link
	file   *os.File // of a regular file
	source *source
}

// each hands pack the files that are still there, in the order of their names. It is for pack to close them.
func (s *source) each(ctx context.Context, pack func(*item) error) error {
	result := ErrNoFiles
	for _, name := range slices.Sorted(maps.Keys(s.files)) {
		if err := ctx.Err(); err != nil {
			return err
		}
		it, err := s.open(name)
		if errors.Is(err, ErrVanished) {
			s.warnf("%s: left out, as %v", name, err)
			continue
		}
		if err == nil {
			err = pack(it)
		}
		if err != nil {
			return err
		}
		result = nil
	}
	return result
}

func (s *source) open(name string) (*item, error) {
	it := &item{name: name, source: s}
	listed := s.files[name]
	var err error
	if listed.Mode().IsRegular() {
		it.file, it.FileInfo, err = Open(name)
		return it, err
	}
	it.FileInfo, err = os.Lstat(name)
	if err != nil {
		return nil, asVanished(err)
	}
	if it.Mode().Type() != listed.Mode().Type() {
		return nil, ErrVanished
	}
	if !it.IsDir() {
		it.target, err = os.Readlink(name)
	}
	return it, asVanished(err)
}

func (s *source) warnf(format string, args ...any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.warnings++
	if s.warnings <= maxWarnings {
		s.out.Warnf(format, args...)
	}
}

// reportRest counts the warnings that were not shown.
func (s *source) reportRest() {
	if s.warnings > maxWarnings {
		s.out.Warnf("%d more files vanished or changed while they were packed", s.warnings-maxWarnings)
	}
}

func (it *item) close() {
	if it.file != nil {
		_ = it.file.Close()
	}
}

// entryName is the item's name in a zip or a tar.
func (it *item) entryName() string {
	if it.IsDir() {
		return it.name + "/"
	}
	return it.name
}

// copyTo writes a regular file's content, and returns its length. It stops at the size that the file had
// when it was opened, so a log that keeps growing cannot hold it up.
func (it *item) copyTo(w io.Writer, buffer []byte) (int64, error) {
	// Hiding ReadFrom makes the copy use our buffer.
	n, err := io.CopyBuffer(struct{ io.Writer }{w}, io.NewSectionReader(it.file, 0, it.Size()), buffer)
	if errors.Is(err, syscall.ESTALE) { // On NFS, another client has deleted it.
		err = nil
	}
	if err != nil {
		return n, fmt.Errorf("packing %q: %w", it.name, err)
	}
	return n, nil
}

// checkSize warns if the length that was packed is not the one that was listed, or not the file's present one.
func (it *item) checkSize(packed int64) {
	now, err := it.file.Stat()
	if packed != it.Size() || packed != it.source.files[it.name].Size() || err == nil && packed != now.Size() {
		it.source.warnf("%s: it changed while it was packed, and may be incomplete", it.name)
	}
}
