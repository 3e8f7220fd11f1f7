package archive

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/gitlabrunner/gitlab-runner/helpers/internal/console"
)

// linkPolicy says what happens when there is a link among the folders of an entry's name.
type linkPolicy int

const (
	stopAtLinks linkPolicy = iota // The result is errBehindLink.
	followLinks
)

var errBehindLink = errors.New("the entry is behind a link")

const (
	ownerAccess fs.FileMode = 0o700

	// maxLinkHops is the most links that Linux follows in one path.
	maxLinkHops = 40
)

// folders makes the folders that entries go into, and keeps them writable until finish.
type folders struct {
	root *os.Root // its name is absolute, and has no link in it
	out  console.Console

	// final has the attributes that folders get last, when nothing more is written into them.
	final map[string]attributes
}

// makeAll makes name a writable folder, and returns its path with links resolved. ready is the result of
// the last call, whose folders need no second look.
func (f *folders) makeAll(name, ready string, links linkPolicy) (string, error) {
	at := "."
	for part := range strings.SplitSeq(name, "/") {
		at = path.Join(at, part)
		if strings.HasPrefix(ready+"/", at+"/") {
			continue
		}
		var err error
		at, err = f.make(at, links)
		if err != nil {
			return "", err
		}
	}
	return at, nil
}

// make is makeAll for a name whose parent is ready.
func (f *folders) make(name string, links linkPolicy) (string, error) {
	info, err := f.root.Lstat(name)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return name, f.root.Mkdir(name, fs.ModePerm)
	case err != nil:
		return "", err
	case info.IsDir():
		f.unlock(name, info.Mode())
		return name, nil
	case info.Mode().Type() != fs.ModeSymlink:
	case links == stopAtLinks:
		return "", errBehindLink
	default:
		if target, ok := folderBehind(f.root.Name(), name); ok {
			return f.makeAll(target, "", stopAtLinks)
		}
		f.out.Warnf("%s: a folder takes the place of this link, which leads to no folder inside the project directory", name)
	}
	if err := f.root.Remove(name); err != nil {
		return "", err
	}
	return name, f.root.Mkdir(name, fs.ModePerm)
}

// unlock opens up a folder that is read-only, as those of Go's module cache are. If it is not ours to
// change, the first write into it says so.
func (f *folders) unlock(name string, mode fs.FileMode) {
	if mode&ownerAccess == ownerAccess {
		return
	}
	if _, listed := f.final[name]; !listed {
		f.final[name] = attributes{mode: mode, uid: -1, gid: -1}
	}
	_ = f.root.Chmod(name, mode|ownerAccess)
}

// finish sets the folders' attributes, the deepest first: a parent's may shut us out.
func (f *folders) finish() error {
	for _, name := range slices.Backward(slices.Sorted(maps.Keys(f.final))) {
		if info, err := f.root.Lstat(name); err != nil || !info.IsDir() {
			continue // A later entry took its place.
		}
		final := f.final[name]
		_ = f.root.Lchown(name, final.uid, final.gid)
		err := errors.Join(
			unlessForbidden(f.root.Chtimes(name, time.Time{}, final.modified)),
			unlessForbidden(f.root.Chmod(name, final.mode)))
		if err != nil {
			return fmt.Errorf("unpacking %q: %w", name, err)
		}
	}
	return nil
}

// folderBehind returns the path below top that a link there leads to, if that is a folder or could be made
// one. Unlike os.Root it takes absolute links, and unlike filepath.EvalSymlinks it takes dangling ones.
func folderBehind(top, link string) (string, bool) {
	at, rest, hops := top, strings.Split(link, "/"), 0
	for len(rest) > 0 {
		next := path.Join(at, rest[0])
		rest = rest[1:]
		info, err := os.Lstat(next)
		switch {
		case errors.Is(err, fs.ErrNotExist) && !slices.Contains(rest, ".."):
			at, rest = path.Join(next, path.Join(rest...)), nil
		case err == nil && info.IsDir():
			at = next
		default:
			target, err := os.Readlink(next)
			hops++
			if err != nil || hops > maxLinkHops {
				return "", false
			}
			if path.IsAbs(target) {
				at = "/"
			}
			rest = append(strings.Split(target, "/"), rest...)
		}
	}
	below, err := filepath.Rel(top, at)
	return below, err == nil && filepath.IsLocal(below)
}

// removeFolder removes a folder with all that it holds, read-only folders included. It follows no link.
func removeFolder(parent *os.Root, base string) error {
	err := parent.RemoveAll(base)
	if !errors.Is(err, fs.ErrPermission) {
		return err
	}
	unlockAll(parent, base)
	return parent.RemoveAll(base)
}

// unlockAll reports no error, because the removal that follows says what is still in its way.
func unlockAll(parent *os.Root, base string) {
	_ = parent.Chmod(base, ownerAccess)
	folder, err := parent.OpenRoot(base)
	if err != nil {
		return
	}
	defer folder.Close()
	entries, _ := fs.ReadDir(folder.FS(), ".")
	for _, entry := range entries {
		if entry.IsDir() {
			unlockAll(folder, entry.Name())
		}
	}
}
