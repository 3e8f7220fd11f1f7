package archive

import (
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gitlabrunner/gitlab-runner/helpers/internal/console"
)

// withoutRoot makes modes count for the rest of the test, as they do for a helper that is not root.
func withoutRoot(t *testing.T) {
	if os.Geteuid() == 0 {
		require.NoError(t, syscall.Seteuid(65534))
		t.Cleanup(func() { require.NoError(t, syscall.Seteuid(0)) })
	}
}

// emptyFolder removes all that dir holds, read-only or not.
func emptyFolder(t *testing.T, dir string) {
	root, err := os.OpenRoot(dir)
	require.NoError(t, err)
	defer root.Close()
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	for _, entry := range entries {
		require.NoError(t, removeFolder(root, entry.Name()))
	}
}

// plant makes members in the current directory. Folders get their modes last.
func plant(t *testing.T, members ...member) {
	for _, m := range members {
		require.NoError(t, os.MkdirAll(path.Dir(m.name), 0o755))
		switch m.mode.Type() {
		case fs.ModeSymlink:
			require.NoError(t, os.Symlink(m.body, m.name))
		case 0:
			require.NoError(t, os.WriteFile(m.name, []byte(m.body), m.mode))
		}
	}
	for _, m := range slices.Backward(members) {
		if m.mode.IsDir() {
			require.NoError(t, os.Chmod(m.name, m.mode))
		}
	}
}

func readOnly(name string) member { return member{name + "/", fs.ModeDir | 0o555, ""} }

func TestAnEntryTakesThePlaceOfWhatIsThere(t *testing.T) {
	const dir, text, alias = "drwxr-xr-x ", "-rw-r--r-- ", "Lrwxrwxrwx "
	defer syscall.Umask(syscall.Umask(0o022))
	tests := map[string]struct {
		checkout, archive []member
		want              map[string]string
		warns             bool
	}{
		"an absolute link is followed": {
			archive: []member{link("current", "PROJECT/v1"), file("current/tool", "x"), folder("v1")},
			want:    map[string]string{"current": alias + "PROJECT/v1", "v1": dir, "v1/tool": text + "x"},
		},
		"a link's missing target is made": {
			checkout: []member{link("latest", "out/v1")}, archive: []member{file("latest/tool", "x")},
			want: map[string]string{"latest": alias + "out/v1", "out": dir, "out/v1": dir, "out/v1/tool": text + "x"},
		},
		"a link leads through later links": {
			archive: []member{link("a", "z/l"), file("a/f", "x"), link("z", "real"), link("z/l", "../end")},
			want: map[string]string{
				"a": alias + "z/l", "z": alias + "real", "real": dir, "real/l": alias + "../end", "end": dir, "end/f": text + "x",
			},
		},
		"a link to another job's folder gives way": {
			archive: []member{link("current", "PROJECT/../outside"), file("current/tool", "x")},
			want:    map[string]string{"current": dir, "current/tool": text + "x"}, warns: true,
		},
		"a loop gives way": {
			checkout: []member{link("a", "a")}, archive: []member{file("a/f", "x")},
			want: map[string]string{"a": dir, "a/f": text + "x"}, warns: true,
		},
		"a link to a file gives way, and the file stays": {
			checkout: []member{link("a", "b"), file("b", "y")}, archive: []member{file("a/f", "x")},
			want: map[string]string{"a": dir, "a/f": text + "x", "b": text + "y"}, warns: true,
		},
		"a link replaces a read-only folder, and follows no link in it": {
			checkout: []member{readOnly("a"), readOnly("a/b"), link("a/b/out", "../../../outside")}, archive: []member{link("a", "c")},
			want: map[string]string{"a": alias + "c"},
		},
		"a file replaces a folder": {
			checkout: []member{file("a/f", "y")}, archive: []member{file("a", "x")}, want: map[string]string{"a": text + "x"},
		},
		"a folder replaces a link to a folder": {
			checkout: []member{link("a", "b"), file("b/f", "y")}, archive: []member{folder("a"), file("a/f", "x")},
			want: map[string]string{"a": dir, "a/f": text + "x", "b": dir, "b/f": text + "y"},
		},
		"a folder that is not listed replaces a file": {
			checkout: []member{file("a", "y")}, archive: []member{file("a/f", "x")}, want: map[string]string{"a": dir, "a/f": text + "x"},
		},
		"a read-only folder that is not listed keeps its mode": {
			checkout: []member{readOnly("a")}, archive: []member{file("a/f", "x")}, want: map[string]string{"a": "dr-xr-xr-x ", "a/f": text + "x"},
		},
	}
	for name, test := range tests {
		for format, build := range builders {
			t.Run(name+"/"+format, func(t *testing.T) {
				withoutRoot(t)
				project, outside := projectBeside(t)
				t.Cleanup(func() { emptyFolder(t, project) })
				t.Chdir(project)
				require.NoError(t, os.Remove("checked-out"))
				plant(t, test.checkout...)
				members, want := slices.Clone(test.archive), maps.Clone(test.want)
				for i, m := range members {
					members[i].body = strings.Replace(m.body, "PROJECT", project, 1)
				}
				for name, described := range want {
					want[name] = strings.Replace(described, "PROJECT", project, 1)
				}
				archive, err := build(members...)
				require.NoError(t, err)

				var log strings.Builder
				reader := io.NewSectionReader(bytes.NewReader(archive), 0, int64(len(archive)))
				require.NoError(t, unpack(t.Context(), reader, ".", Limits{}, console.Console{Writer: &log}))
				assert.Equal(t, want, snapshot(t, project))
				assert.Equal(t, test.warns, strings.Contains(log.String(), "a folder takes the place of this link"), log.String())
				assertUntouched(t, outside)
			})
		}
	}
}

// randomTree draws from so few names that two trees clash in most of them.
func randomTree(random *rand.Rand, project, below string) (members []member) {
	somewhere := func() string {
		return path.Join([]string{"a", "b", "c"}[random.IntN(3)], []string{"", "", "a", "b", "c"}[random.IntN(5)])
	}
	depth := strings.Count(below, "/")
	for _, base := range []string{"a", "b", "c"} {
		name, up := below+base, strings.Repeat("../", depth)
		switch kind := random.IntN(10); {
		case kind < 4 && depth < 3:
			members = append(members, member{name + "/", fs.ModeDir | []fs.FileMode{0o755, 0o555, 0o500}[random.IntN(3)], ""})
			members = append(members, randomTree(random, project, name+"/")...)
		case kind < 6:
			members = append(members, member{name, []fs.FileMode{0o644, 0o400}[random.IntN(2)], strings.Repeat(fmt.Sprint(random.Int()), random.IntN(9))})
		case kind < 9:
			targets := []string{
				somewhere(), up + somewhere(), project + "/" + somewhere(), up + "../project/" + somewhere(), ".", project,
				up + "../outside", up + "../outside/new", path.Dir(project) + "/outside",
			}
			members = append(members, link(name, targets[random.IntN(len(targets))]))
		}
	}
	return members
}

// describe says what is found under each name, by way of any links among its folders.
func describe(names []string) map[string]string {
	described := map[string]string{}
	for _, name := range names {
		if info, err := os.Lstat(name); err == nil {
			content, _ := os.Readlink(name)
			if info.Mode().IsRegular() {
				data, _ := os.ReadFile(name)
				content = string(data)
			}
			described[name] = fmt.Sprint(info.Mode(), " ", content)
		}
	}
	return described
}

// listRandomly lists most of the current directory, and some names that lead through its links. Of these it
// returns those as certain whose place no checkout can change: every folder and link on their way is listed.
func listRandomly(t *testing.T, random *rand.Rand, project string) (files map[string]fs.FileInfo, certain []string) {
	files = map[string]fs.FileInfo{}
	all, partial := walk(t, project), random.IntN(3) == 0
	for _, name := range slices.Sorted(maps.Keys(all)) {
		// A plain file may be left to be reached through a link only.
		if random.IntN(4) > 0 || !partial && !all[name].Mode().IsRegular() {
			files[name] = all[name]
		}
		for _, rest := range []string{"a", "b", "c", "a/a", "b/c", "c/b", "kept"} {
			through := name + "/" + rest
			if info, err := os.Lstat(through); err == nil && all[name].Mode().Type() == fs.ModeSymlink && random.IntN(2) == 0 {
				files[through] = info
			}
		}
	}
	if partial {
		return files, nil
	}
	for name := range files {
		// A link that leads out of the project gives way to a folder, if the archive has something below it.
		target, _ := filepath.EvalSymlinks(filepath.Join(project, name))
		if target != filepath.Dir(project)+"/outside" {
			certain = append(certain, name)
		}
	}
	return files, certain
}

func TestEveryArchiveUnpacksOverEveryCheckout(t *testing.T) {
	withoutRoot(t)
	project, outside := projectBeside(t)
	t.Cleanup(func() { emptyFolder(t, project) })
	t.Chdir(project)
	packers := []Packer{{Format: Zip}, {Format: Zip, StageDir: t.TempDir()}, {Format: ZipZstd}, {Format: TarZstd}}

	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		emptyFolder(t, project)
		plant(t, randomTree(random, project, "")...)
		files, certain := listRandomly(t, random, project)
		if len(files) == 0 {
			continue
		}
		want := describe(certain)
		var archive bytes.Buffer
		require.NoError(t, packers[random.IntN(len(packers))].Pack(t.Context(), &archive, files, quiet), "seed %d", seed)

		emptyFolder(t, project)
		plant(t, randomTree(random, project, "")...)
		for range 2 { // The second time, the archive's own links and read-only folders are in its way.
			require.NoError(t, unpackBytes(archive.Bytes(), project, Limits{}), "seed %d", seed)
			require.Equal(t, want, describe(certain), "seed %d", seed)
			assertUntouched(t, outside)
			require.False(t, t.Failed(), "seed %d", seed)
		}
	}
}
