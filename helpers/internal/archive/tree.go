package archive

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"time"

	"github.com/gitlabrunner/gitlab-runner/helpers/internal/console"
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

// tree writes entries below a directory, in place of whatever has their names. Every change goes through
// os.Root, which follows no link out of it, whether the archive or the checkout put the link there.
type tree struct {
	root    *os.Root
	folders *folders
	buffer  []byte

	// The last entry's directory stays open: its neighbours usually come next. parentName is its name
	// in the archive, and parentPath the same with links resolved.
	parent                 *os.Root
	parentName, parentPath string
}

func openTree(dir string, out console.Console) (*tree, error) {
	absolute, err := filepath.Abs(dir)
	if err == nil {
		absolute, err = filepath.EvalSymlinks(absolute)
	}
	if err != nil {
		return nil, err
	}
	root, err := os.OpenRoot(absolute)
	if err != nil {
		return nil, err
	}
	return &tree{root: root, folders: &folders{root: root, out: out, final: map[string]attributes{}}, buffer: make([]byte, bufferSize)}, nil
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

func (t *tree) enterParent(name string, links linkPolicy) error {
	if t.parent != nil && name == t.parentName {
		return nil
	}
	t.leaveParent()
	resolved, err := t.folders.makeAll(name, t.parentPath, links)
	if err != nil {
		return err
	}
	t.parent, err = t.root.OpenRoot(resolved)
	t.parentName, t.parentPath = name, resolved
	return err
}

func (t *tree) add(e entry, links linkPolicy) error {
	name := path.Clean(e.name)
	if !filepath.IsLocal(name) {
		return errors.New("it would land outside the project directory")
	}
	if name == "." {
		return nil
	}
	if err := t.enterParent(path.Dir(name), links); err != nil {
		return err
	}

	base := path.Base(name)
	resolved := path.Join(t.parentPath, base)
	switch {
	case e.hardLink:
		return t.replace(base, func() error { return t.root.Link(path.Clean(e.target), resolved) })
	case e.mode.IsDir():
		t.folders.final[resolved] = e.attributes
		return t.addDirectory(base)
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
	// A mount point gives another error than a full folder, and so keeps its content.
	err = t.parent.Remove(base)
	if errors.Is(err, fs.ErrExist) {
		err = removeFolder(t.parent, base)
	}
	if err != nil {
		return err
	}
	return create()
}

func (t *tree) addDirectory(base string) error {
	return t.replace(base, func() error {
		err := t.parent.Mkdir(base, fs.ModePerm)
		if !errors.Is(err, fs.ErrExist) {
			return err
		}
		if info, statErr := t.parent.Lstat(base); statErr == nil && info.IsDir() {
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
	_, err = io.CopyBuffer(struct{ io.Writer }{file}, e.content, t.buffer)
	if err == nil {
		_ = file.Chown(e.uid, e.gid) // Only root may; the build's user then owns what it had owned.
		err = unlessForbidden(file.Chmod(e.mode))
	}
	err = errors.Join(err, file.Close())
	if err != nil {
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

// unlessForbidden excuses a refusal to set attributes: a directory may belong to the build's user, and
// some volumes have none.
func unlessForbidden(err error) error {
	if errors.Is(err, fs.ErrPermission) || errors.Is(err, errors.ErrUnsupported) {
		return nil
	}
	return err
}
