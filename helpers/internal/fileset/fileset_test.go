package fileset

import (
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gitlabrunner/gitlab-runner/helpers/internal/console"
)

func TestSelect(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "[project]")
	for _, name := range []string{"../beside", "tracked", "ignored.log", ".gitignore", "out/a.txt", "out/deep/b.txt", "out/deep/c.tmp", "pages/[id].js"} {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte("*.log\n"), 0o644))
	}
	t.Chdir(dir)
	t.Setenv("OUT", "out")
	require.NoError(t, os.Symlink(".", "out/loop"))
	require.NoError(t, syscall.Mkfifo("pipe", 0o644))
	require.NoError(t, exec.Command("sh", "-c", "git init -q && git add tracked .gitignore out pages").Run())
	out := []string{"out", "out/a.txt", "out/deep", "out/deep/b.txt", "out/deep/c.tmp", "out/loop"}

	tests := map[string]struct {
		rules Rules
		want  []string
		says  string
	}{
		"a directory is taken whole": {Rules{Paths: []string{"out/"}}, out, "out/: found 6 matching"},
		"each file counts once":      {Rules{Paths: []string{"out/**"}}, out, "found 6 matching"},
		"globs follow no link":       {Rules{Paths: []string{"**/*.txt"}}, []string{"out/a.txt", "out/deep/b.txt"}, "found 2"},
		"variables":                  {Rules{Paths: []string{"$OUT/${NONE:-a}.txt"}}, []string{"out/a.txt"}, "out/a.txt: found 1"},
		"no command is run":          {Rules{Paths: []string{"$(echo out)"}}, nil, "taken as it stands"},
		"an absolute path":           {Rules{Paths: []string{dir + "/out/*.txt"}}, []string{"out/a.txt"}, "found 1"},
		"a name like a pattern":      {Rules{Paths: []string{"pages/[id].js"}}, []string{"pages/[id].js"}, "found 1"},
		"exclude tests each file": {
			Rules{Paths: []string{"out/deep"}, Exclude: []string{"$OUT/**/*.tmp", "out/deep"}}, []string{"out/deep/b.txt"}, "out/**/*.tmp: excluded 1 files",
		},
		"a bad exclude spoils no other": {
			Rules{Paths: []string{"out/deep/*"}, Exclude: []string{"../x", "[", "**/*.tmp"}}, []string{"out/deep/b.txt"}, "not a subpath",
		},
		"untracked has ignored files": {Rules{Untracked: true}, []string{"ignored.log"}, "untracked: found 1 files"},
		"outside the project":         {Rules{Paths: []string{"../beside", "out/../..", filepath.Dir(dir)}}, nil, "not a subpath of project directory"},
		"outside, behind braces":      {Rules{Paths: []string{"{..,x}/beside"}}, nil, "no matching files"},
		"an unset variable":           {Rules{Paths: []string{"$NONE"}}, nil, "the path is empty"},
		"a pipe":                      {Rules{Paths: []string{"pipe"}}, nil, "pipe: left out"},
		"verbose":                     {Rules{Paths: []string{"track*"}, Verbose: true}, []string{"tracked"}, "tracked\n"},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			var log strings.Builder
			files, err := test.rules.Select(t.Context(), console.Console{Writer: &log})
			require.NoError(t, err)
			assert.Equal(t, test.want, slices.Sorted(maps.Keys(files)))
			assert.Contains(t, log.String(), test.says)
			for name, info := range files {
				stat, err := os.Lstat(name)
				require.NoError(t, err)
				assert.Equal(t, fs.FormatFileInfo(stat), fs.FormatFileInfo(info))
			}
		})
	}
}

func FuzzRelativePattern(f *testing.F) {
	for _, seed := range []string{"a/**", "../project/a", "/builds/project.tmp/x", "a/../../b", "/", "."} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if pattern, err := relativePattern("/builds/project", text); err == nil {
			assert.True(t, strings.HasPrefix(filepath.Join("/builds/project", pattern)+"/", "/builds/project/"), pattern)
		}
	})
}

// tidyingLog removes a folder when the log names a file.
type tidyingLog struct {
	strings.Builder

	after, folder string
}

func (l *tidyingLog) Write(line []byte) (int, error) {
	if string(line) == l.after+"\n" {
		_ = os.RemoveAll(l.folder)
	}
	return l.Builder.Write(line)
}

func TestAFolderThatVanishesDuringTheWalkIsAWarning(t *testing.T) {
	for name, test := range map[string]struct {
		after string
		want  []string
	}{
		"before it is seen": {"out", []string{"out", "out/z"}},
		"before it is read": {"out/tmp", []string{"out", "out/tmp", "out/z"}},
		"while it is read":  {"out/tmp/a", []string{"out", "out/tmp", "out/tmp/a", "out/z"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Chdir(t.TempDir())
			require.NoError(t, os.CopyFS("out", fstest.MapFS{"tmp/a": {}, "tmp/b": {}, "z": {}}))
			log := &tidyingLog{after: test.after, folder: "out/tmp"}
			files, err := Rules{Paths: []string{"out"}, Verbose: true}.Select(t.Context(), console.Console{Writer: log})
			require.NoError(t, err)
			assert.Equal(t, test.want, slices.Sorted(maps.Keys(files)))
			assert.Equal(t, test.after != "out", strings.Contains(log.String(), "WARNING"), log.String())
		})
	}
}
