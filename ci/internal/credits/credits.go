// Package credits finds the modules that are linked into the binary, and their licences.
package credits

import (
	"context"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/host"
)

//go:generate go test -run TestCreditsAreCurrent -update

type module struct {
	path, version string
	// files holds the text of its licences and notices, by their path in the module.
	files map[string]string
}

var legalFile = regexp.MustCompile(`(?i)^(licen[sc]e|copying|notice|patents)([.-](md|txt|mit|apache.*|libyaml))?$`)

// Licences returns this project's licence, followed by those of every module in the binary.
func Licences(ctx context.Context) (string, error) {
	modules, err := linked(ctx)
	if err != nil {
		return "", err
	}
	var text strings.Builder
	for _, m := range modules {
		for _, name := range slices.Sorted(maps.Keys(m.files)) {
			fmt.Fprintf(&text, "==== %s: %s\n\n%s\n\n", strings.TrimSpace(m.path+" "+m.version), name, strings.TrimSpace(m.files[name]))
		}
	}
	return text.String(), nil
}

// linked returns this project's module, then Go's own library, then the others by path.
func linked(ctx context.Context) ([]module, error) {
	root, err := host.ProjectRoot()
	if err != nil {
		return nil, err
	}
	const format = "{{with .Module}}{{.Path}}\t{{.Version}}\t{{.Dir}}{{else}}std\t\t{{.Root}}{{end}}\t{{.Dir}}"
	list := exec.CommandContext(ctx, "go", "list", "-deps", "-f", format, ".")
	list.Dir, list.Env = root, append(os.Environ(), "GOOS=linux", "CGO_ENABLED=0")
	packages, err := host.Output(list)
	if err != nil {
		return nil, err
	}
	byPath, own := map[string]module{}, ""
	for line := range strings.SplitSeq(packages, "\n") {
		fields := strings.Split(line, "\t")
		path, version, moduleDir, packageDir := fields[0], fields[1], fields[2], fields[3]
		if _, seen := byPath[path]; !seen {
			byPath[path] = module{path: path, version: version, files: map[string]string{}}
		}
		if err := byPath[path].collect(moduleDir, packageDir); err != nil {
			return nil, err
		}
		own = path // the main package comes last
	}
	modules := []module{byPath[own], byPath["std"]}
	for _, path := range slices.Sorted(maps.Keys(byPath)) {
		if path != own && path != "std" {
			modules = append(modules, byPath[path])
		}
	}
	return modules, nil
}

// collect reads from a package's folder up to the module's, since code that a module has taken in
// keeps its own licence.
func (m module) collect(moduleDir, packageDir string) error {
	for dir := packageDir; strings.HasPrefix(dir, moduleDir); dir = filepath.Dir(dir) {
		entries, err := os.ReadDir(dir)
		if err != nil {
			return err
		}
		for _, entry := range entries {
			if entry.IsDir() || !legalFile.MatchString(entry.Name()) {
				continue
			}
			path := filepath.Join(dir, entry.Name())
			text, err := os.ReadFile(path)
			if err != nil {
				return err
			}
			m.files[strings.TrimPrefix(path, moduleDir+"/")] = string(text)
		}
	}
	return nil
}
