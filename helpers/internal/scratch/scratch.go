// Package scratch makes the helper's temporary files.
package scratch

import (
	"fmt"
	"os"
)

// Create returns an empty file with no name, whose space is freed when it is closed or the helper is
// killed. It is in dir, or else the system's temporary folder, or else, since a pod's root may be
// read-only, the job's.
func Create(dir string) (*os.File, error) {
	file, err := os.CreateTemp(dir, "transfer")
	if jobDir := os.Getenv("RUNNER_TEMP_PROJECT_DIR"); err != nil && dir == "" && jobDir != "" {
		file, err = os.CreateTemp(jobDir, "transfer")
	}
	if err != nil {
		return nil, fmt.Errorf("making a temporary file: %w", err)
	}
	_ = os.Remove(file.Name()) // At worst it stays until the pod goes.
	return file, nil
}
