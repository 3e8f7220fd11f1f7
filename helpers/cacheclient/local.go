package cacheclient

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

func (s *session) makeFolder() error {
	if err := os.MkdirAll(filepath.Dir(s.File), 0o700); err != nil {
		return fmt.Errorf("the runner's cache_dir must be writable: %w", err)
	}
	return nil
}

// replaceArchive has write make the new archive beside the old one, which jobs that share the folder go
// on seeing until the new one is whole.
func (s *session) replaceArchive(metadata map[string]string, write func(*os.File) error) error {
	dir := filepath.Dir(s.File)
	if err := s.makeFolder(); err != nil {
		return err
	}
	file, err := os.CreateTemp(dir, "archive_")
	if err != nil {
		return err
	}
	err = errors.Join(write(file), file.Close())
	if err == nil {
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
