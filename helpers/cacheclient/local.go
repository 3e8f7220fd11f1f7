package cacheclient

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// prepareFolder makes the local archive's folder. Where that cannot be written, as under a read-only root,
// an archive that is only on its way to or from a store goes to the job's temporary folder.
func (s *session) prepareFolder() error {
	err := makeWritable(filepath.Dir(s.File))
	jobDir := os.Getenv("RUNNER_TEMP_PROJECT_DIR")
	if err != nil && jobDir != "" && s.Remote != (Remote{}) {
		s.File = filepath.Join(jobDir, "cache", filepath.Join("/", s.File))
		err = makeWritable(filepath.Dir(s.File))
	}
	if err != nil {
		return fmt.Errorf("the runner's cache_dir must be writable: %w", err)
	}
	return nil
}

func makeWritable(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	if err := unix.Access(dir, unix.W_OK); err != nil {
		return fmt.Errorf("%s: %w", dir, err)
	}
	return nil
}

// replaceArchive has write make the new archive beside the old one, which jobs that share the folder go
// on seeing until the new one is whole.
func (s *session) replaceArchive(metadata map[string]string, write func(*os.File) error) error {
	dir := filepath.Dir(s.File)
	file, err := os.CreateTemp(dir, "archive_")
	if err != nil {
		return err
	}
	if err = errors.Join(write(file), file.Close()); err == nil {
		err = os.Rename(file.Name(), s.File)
	}
	if err != nil {
		_ = os.Remove(file.Name())
		return err
	}

	lowered := map[string]string{}
	for name, value := range metadata {
		lowered[strings.ToLower(name)] = value
	}
	content, err := json.Marshal(lowered)
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, "metadata.json"), content, 0o600)
}
