package config

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// writeAtomically replaces a file, with mode 0600, so that a reader or a crash sees all of the old
// content or all of the new.
func writeAtomically(path string, data []byte) error { return writeAtomicallyAs(path, path, data) }

// writeAtomicallyAs gives the new file the owner of the file at model, if there is one.
func writeAtomicallyAs(path, model string, data []byte) error {
	temp, err := createBeside(path)
	if err != nil {
		return err
	}
	defer os.Remove(temp.Name())

	// Root may be editing the file of a service's user. Anyone else cannot give a file away, and need not.
	if info, err := os.Stat(model); err == nil {
		if owner, ok := info.Sys().(*syscall.Stat_t); ok {
			_ = temp.Chown(int(owner.Uid), int(owner.Gid))
		}
	}
	_, err = temp.Write(data)
	if err := errors.Join(err, temp.Sync(), temp.Close()); err != nil {
		return err
	}
	err = os.Rename(temp.Name(), path)
	if errors.Is(err, syscall.EBUSY) {
		// A file that is mounted on its own, as with `docker run -v`, cannot be replaced.
		return os.WriteFile(path, data, 0o600)
	}
	return err
}

func createBeside(path string) (*os.File, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	return os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+".*")
}

// checkWritable finds out whether a file could be saved, and leaves it alone.
func checkWritable(path string) error {
	if err := tryWriting(followLinks(path)); err != nil {
		return fmt.Errorf("%s cannot be saved: %w", path, err)
	}
	return nil
}

func tryWriting(path string) error {
	temp, err := createBeside(path)
	if err != nil {
		return err
	}
	if err := errors.Join(temp.Close(), os.Remove(temp.Name())); err != nil {
		return err
	}
	// The folder may be writable around a file that is mounted read-only.
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	switch {
	case err == nil:
		return file.Close()
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, fs.ErrPermission):
		return nil
	}
	return err
}

// followLinks returns the file behind any symbolic links, so that saving keeps the links.
func followLinks(path string) string {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		return target
	}
	return path
}

// lockFolder keeps other edits out, also those of other processes, until the result is closed.
// The folder is locked because the file itself gets replaced.
func lockFolder(dir string) (*os.File, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	folder, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	// Where the file system has no locks, as on some network mounts, an unguarded edit beats none.
	_ = syscall.Flock(int(folder.Fd()), syscall.LOCK_EX)
	return folder, nil
}
