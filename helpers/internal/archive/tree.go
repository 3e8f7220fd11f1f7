package archive

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"time"
)

// entry is one member of an archive.
type entry struct {
	attributes

	name     string
	content  io.Reader
	target   string // of a link
	hardLink bool
}

type attributes struct {
	mode     fs.FileMode
	modified time.Time
	uid, gid int
}

// tree writes entries below a directory. Every operation goes through os.Root, which follows no link
// out of it, whether the archive or the checkout put the link there.
type tree struct {
	root   *os.Root
	buffer []byte

	// The last entry's directory stays open: its neighbours usually come next.
	parent     *os.Root
	parentName string

	// dirs get their attributes last, when nothing more is written into them.
	dirs []directory
}

type directory struct {
	attributes

	name string
}

func openTree(dir string) (*tree, error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	return &tree{root: root, buffer: make([]byte, bufferSize)}, nil
}

func (t *tree) close() {
	t.leaveParent()
	_ = t.root.Close()
}

func (t *tree) leaveParent() {
	if t.parent != nil {
		_ = t.parent.Close()
		t.parent = nil
	}
}

func (t *tree) enterParent(name string) error {
	if t.parent != nil && name == t.parentName {
		return nil
	}
	t.leaveParent()
	parent, err := t.root.OpenRoot(name)
	if errors.Is(err, fs.ErrNotExist) {
		if err = t.root.MkdirAll(name, fs.ModePerm); err == nil {
			parent, err = t.root.OpenRoot(name)
		}
	}
	if err != nil {
		return fmt.Errorf("%s is not a directory inside the project directory: %w", name, err)
	}
	t.parent, t.parentName = parent, name
	return nil
}

func (t *tree) add(e entry) error {
	name := path.Clean(e.name)
	if !filepath.IsLocal(name) {
		return errors.New("it would land outside the project directory")
	}
	if name == "." {
		return nil
	}
	if err := t.enterParent(path.Dir(name)); err != nil {
		return err
	}

	base := path.Base(name)
	switch {
	case e.hardLink:
		return t.replace(base, func() error { return t.root.Link(path.Clean(e.target), name) })
	case e.mode.IsDir():
		t.dirs = append(t.dirs, directory{e.attributes, name})
		return t.addDirectory(name)
	case e.mode.IsRegular():
		return t.replace(base, func() error { return t.writeFile(base, e) })
	case e.mode.Type() == fs.ModeSymlink:
		return t.replace(base, func() error { return t.writeSymlink(base, e) })
	}
	return nil // Devices, pipes and sockets are left out.
}

// replace runs create, and again after removing what is in its way. Nothing is ever written through an
// existing name, which may be a link.
func (t *tree) replace(base string, create func() error) error {
	err := create()
	if !errors.Is(err, fs.ErrExist) {
		return err
	}
	if err := t.parent.Remove(base); err != nil {
		return err
	}
	return create()
}

func (t *tree) addDirectory(name string) error {
	base := path.Base(name)
	return t.replace(base, func() error {
		err := t.parent.Mkdir(base, fs.ModePerm)
		if !errors.Is(err, fs.ErrExist) {
			return err
		}
		if info, statErr := t.root.Stat(name); statErr == nil && info.IsDir() {
			// An earlier archive may have made it read-only, as Go's module cache is. If it is not ours
			// to change, the first write into it says so.
			_ = t.root.Chmod(name, info.Mode()|0o700)
			return nil
		}
		return err
	})
}

func (t *tree) writeFile(base string, e entry) error {
	file, err := t.parent.OpenFile(base, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	// Hiding ReadFrom makes the copy use our buffer.
	if _, err = io.CopyBuffer(struct{ io.Writer }{file}, e.content, t.buffer); err == nil {
		_ = file.Chown(e.uid, e.gid) // Only root may; the build's user then owns what it had owned.
		err = unlessForbidden(file.Chmod(e.mode))
	}
	if err = errors.Join(err, file.Close()); err != nil {
		_ = t.parent.Remove(base) // Half a file would pass for a whole one.
		return err
	}
	return unlessForbidden(t.parent.Chtimes(base, time.Time{}, e.modified))
}

func (t *tree) writeSymlink(base string, e entry) error {
	if err := t.parent.Symlink(e.target, base); err != nil {
		return err
	}
	_ = t.parent.Lchown(base, e.uid, e.gid)
	return setLinkTime(t.parent, base, e.modified)
}

// finish sets the attributes of directories, the deepest first: a parent's may shut us out.
func (t *tree) finish() error {
	for _, dir := range slices.Backward(t.dirs) {
		if info, err := t.root.Lstat(dir.name); err != nil || !info.IsDir() {
			continue // A later entry took its place, or it is the checkout's link to a directory.
		}
		_ = t.root.Lchown(dir.name, dir.uid, dir.gid)
		err := errors.Join(
			unlessForbidden(t.root.Chtimes(dir.name, time.Time{}, dir.modified)),
			unlessForbidden(t.root.Chmod(dir.name, dir.mode)))
		if err != nil {
			return fmt.Errorf("unpacking %q: %w", dir.name, err)
		}
	}
	return nil
}

// unlessForbidden excuses a refusal to set attributes: a directory may belong to the build's user, and
// some volumes have none.
func unlessForbidden(err error) error {
	if errors.Is(err, fs.ErrPermission) || errors.Is(err, errors.ErrUnsupported) {
		return nil
	}
	return err
}
