package config

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/gitlabrunner/gitlab-runner/internal/textfile"
)

// variablesDir names a folder with a file for each variable, such as a mounted Secret. Unlike the
// environment, a file can give a running manager a new token.
const variablesDir = "CONFIG_VARIABLES_DIR"

// fileVariables returns the variables in the folder, or none if there is no such setting.
func fileVariables() (map[string]string, error) {
	dir, variables := os.Getenv(variablesDir), map[string]string{}
	if dir == "" {
		return variables, nil
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", variablesDir, err)
	}
	for _, entry := range entries {
		// The kubelet keeps a Secret's versions in hidden folders.
		if strings.HasPrefix(entry.Name(), ".") {
			continue
		}
		text, err := textfile.Read(filepath.Join(dir, entry.Name()))
		if err != nil {
			return nil, fmt.Errorf("%s: %w", variablesDir, err)
		}
		variables[entry.Name()] = strings.TrimSpace(string(text))
	}
	return variables, nil
}

// expand resolves the two settings that may name variables. A file beats the environment.
func expand(text string) string {
	return strings.TrimSpace(os.Expand(text, func(name string) string {
		files, _ := fileVariables() // Loading a config reports the error.
		if value, ok := files[name]; ok {
			return value
		}
		return os.Getenv(name)
	}))
}
