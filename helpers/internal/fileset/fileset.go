// Package fileset picks the files of the current directory that go into an artifact or a cache.
package fileset

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
	"mvdan.cc/sh/v3/shell"

	"github.com/gitlabrunner/gitlab-runner/helpers/internal/console"
)

// Rules are a pipeline's paths, exclude and untracked. Patterns may hold variables.
type Rules struct {
	Paths     []string
	Exclude   []string
	Untracked bool
	Verbose   bool // name each file that is picked
}

// Files maps paths relative to the current directory to what Lstat says of them.
type Files = map[string]fs.FileInfo

// Expand replaces variables in text as a shell would in a here-document, but runs no command. Text that
// does not parse stays as it is.
func Expand(text string, out console.Console) string {
	expanded, err := shell.Expand(text, nil)
	if err != nil {
		out.Warnf("%s: taken as it stands: %v", text, err)
		return text
	}
	return expanded
}

// Select applies the rules. A pattern that is wrong or matches nothing is only a warning.
func (r Rules) Select(ctx context.Context, out console.Console) (Files, error) {
	dir, err := os.Getwd()
	if err != nil {
		return nil, fmt.Errorf("finding the project directory: %w", err)
	}
	s := &selection{dir: dir, out: out, verbose: r.Verbose, files: Files{}}
	for _, text := range r.Exclude {
		text = Expand(text, out)
		if pattern, ok := s.pattern(text); ok {
			s.exclusions = append(s.exclusions, &exclusion{text: text, pattern: pattern})
		}
	}
	for _, text := range r.Paths {
		s.addMatches(Expand(text, out))
	}
	if r.Untracked {
		s.addUntracked(ctx)
	}
	for _, e := range s.exclusions {
		if e.count > 0 {
			out.Infof("%s: excluded %d files", e.text, e.count)
		}
	}
	return s.files, nil
}

type selection struct {
	dir        string
	out        console.Console
	verbose    bool
	exclusions []*exclusion
	files      Files
}

type exclusion struct {
	text, pattern string
	count         int
}

func (s *selection) pattern(text string) (string, bool) {
	pattern, err := relativePattern(s.dir, text)
	if err != nil {
		s.out.Warnf("%q: %v", text, err)
	}
	return pattern, err == nil
}

func relativePattern(dir, text string) (string, error) {
	if text == "" {
		return "", errors.New("the path is empty")
	}
	if !path.IsAbs(text) {
		text = path.Join(dir, text)
	}
	pattern, err := filepath.Rel(dir, text)
	if err != nil || !filepath.IsLocal(pattern) {
		return "", errors.New("artifact path is not a subpath of project directory")
	}
	return pattern, nil
}

func (s *selection) addMatches(text string) {
	pattern, ok := s.pattern(text)
	if !ok {
		return
	}
	matches, err := doublestar.FilepathGlob(pattern, doublestar.WithNoFollow())
	if _, missing := os.Lstat(pattern); len(matches) == 0 && missing == nil {
		matches, err = []string{pattern}, nil // A name such as "pages/[id].js" only looks like a pattern.
	}
	if err != nil {
		s.out.Warnf("%s: %v", text, err)
		return
	}

	// "dir/**" matches each level of a tree, and the first walk has covered them all.
	found, walked := 0, map[string]bool{}
	for _, match := range matches {
		if !walked[match] && !walked[path.Dir(match)] {
			found += s.addTree(match, walked)
		}
	}
	if found == 0 {
		s.out.Warnf("%s: no matching files. Ensure that the artifact path is relative to the working directory (%s)", text, s.dir)
		return
	}
	s.out.Infof("%s: found %d matching artifact files and directories", text, found)
}

// addTree notes in walked the directories that it has been through, and returns how much it added.
func (s *selection) addTree(top string, walked map[string]bool) (found int) {
	_ = filepath.WalkDir(top, func(name string, entry fs.DirEntry, err error) error { // The function returns no error.
		if err != nil {
			s.out.Warnf("%v", err)
			return nil
		}
		if entry.IsDir() {
			walked[name] = true
		}
		if s.add(name) {
			found++
		}
		return nil
	})
	return found
}

func (s *selection) addUntracked(ctx context.Context) {
	git := exec.CommandContext(ctx, "git", "ls-files", "--others", "-z")
	git.Stderr = s.out
	names, err := git.Output()
	if err != nil {
		s.out.Warnf("untracked: git ls-files: %v", err)
		return
	}
	found := 0
	for name := range bytes.FieldsFuncSeq(names, func(r rune) bool { return r == 0 }) {
		if s.add(strings.TrimSuffix(string(name), "/")) {
			found++
		}
	}
	if found == 0 {
		s.out.Warnf("untracked: no files")
		return
	}
	s.out.Infof("untracked: found %d files", found)
}

func (s *selection) add(name string) bool {
	if !filepath.IsLocal(name) { // "{..,a}/b" hides its way out from relativePattern.
		s.out.Warnf("%s: not supported: outside build directory", name)
		return false
	}
	for _, e := range s.exclusions {
		if excluded, _ := doublestar.Match(e.pattern, name); excluded || e.pattern == name {
			e.count++
			return false
		}
	}
	stat, err := os.Lstat(name)
	switch {
	case err != nil:
		s.out.Warnf("%v", err)
		return false
	case stat.Mode().Type()&^(fs.ModeDir|fs.ModeSymlink) != 0:
		s.out.Warnf("%s: left out, as it is a socket, a pipe or a device", name)
		return false
	case s.verbose:
		s.out.Infof("%s", name)
	}
	s.files[name] = compact(name, stat)
	return true
}
