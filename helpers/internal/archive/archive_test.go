package archive

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gitlabrunner/gitlab-runner/helpers/internal/console"
)

var quiet = console.Console{Writer: io.Discard}

var past = time.Date(2024, 5, 6, 7, 8, 9, 0, time.UTC)

// member is an entry of a made-up archive. A link's body is its target.
type member struct {
	name string
	mode fs.FileMode
	body string
}

func file(name, body string) member   { return member{name, 0o644, body} }
func link(name, target string) member { return member{name, fs.ModeSymlink | 0o777, target} }
func folder(name string) member       { return member{name + "/", fs.ModeDir | 0o755, ""} }

var builders = map[string]func(...member) ([]byte, error){"zip": zipOf, "tar": tarOf}

func zipOf(members ...member) ([]byte, error) {
	var buffer bytes.Buffer
	writer := zip.NewWriter(&buffer)
	for _, m := range members {
		header := &zip.FileHeader{Name: m.name, Modified: past, Method: zip.Deflate}
		header.SetMode(m.mode)
		body, err := writer.CreateHeader(header)
		if err == nil {
			_, err = io.WriteString(body, m.body)
		}
		if err != nil {
			return nil, err
		}
	}
	err := writer.Close()
	return buffer.Bytes(), err
}

func tarOf(members ...member) ([]byte, error) {
	var buffer bytes.Buffer
	writer := tar.NewWriter(&buffer)
	for _, m := range members {
		header := &tar.Header{Name: m.name, Mode: int64(m.mode.Perm()), ModTime: past, Uid: os.Getuid(), Gid: os.Getgid(), Linkname: m.body}
		switch m.mode.Type() {
		case fs.ModeDir:
			header.Typeflag = tar.TypeDir
		case fs.ModeSymlink:
			header.Typeflag = tar.TypeSymlink
		case fs.ModeIrregular:
			header.Typeflag = tar.TypeLink
		default:
			header.Typeflag, header.Size, header.Linkname = tar.TypeReg, int64(len(m.body)), ""
		}
		if err := writer.WriteHeader(header); err != nil {
			return nil, err
		}
		if _, err := io.WriteString(writer, m.body[:header.Size]); err != nil {
			return nil, err
		}
	}
	if err := writer.Close(); err != nil {
		return nil, err
	}
	encoder, err := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithEncoderLevel(zstd.SpeedFastest))
	return encoder.EncodeAll(buffer.Bytes(), nil), err
}

func unpackBytes(archive []byte, dir string, limits Limits) error {
	return unpack(context.Background(), io.NewSectionReader(bytes.NewReader(archive), 0, int64(len(archive))), dir, limits, quiet)
}

func walk(t testing.TB, dir string) map[string]fs.FileInfo {
	t.Helper()
	files := map[string]fs.FileInfo{}
	require.NoError(t, filepath.Walk(dir, func(name string, info fs.FileInfo, err error) error {
		if name != dir {
			files[strings.TrimPrefix(name, dir+"/")] = info
		}
		return err
	}))
	return files
}

// snapshot describes all that is below dir, but for times.
func snapshot(t testing.TB, dir string) map[string]string {
	t.Helper()
	described := map[string]string{}
	for name, info := range walk(t, dir) {
		content, _ := os.Readlink(filepath.Join(dir, name))
		if info.Mode().IsRegular() {
			data, err := os.ReadFile(filepath.Join(dir, name))
			require.NoError(t, err)
			content = string(data)
		}
		described[name] = fmt.Sprint(info.Mode(), " ", content)
	}
	return described
}

// projectBeside returns a project directory, and its neighbour that nothing may touch.
func projectBeside(t testing.TB) (project, outside string) {
	t.Helper()
	project = filepath.Join(t.TempDir(), "project")
	outside = filepath.Join(filepath.Dir(project), "outside")
	require.NoError(t, os.Mkdir(project, 0o755))
	require.NoError(t, os.Mkdir(outside, 0o700))
	require.NoError(t, os.WriteFile(filepath.Join(outside, "kept"), []byte("kept"), 0o600))
	require.NoError(t, os.Symlink(outside, filepath.Join(project, "checked-out")))
	return project, outside
}

func assertUntouched(t testing.TB, outside string) {
	t.Helper()
	assert.Equal(t, map[string]string{"kept": "-rw------- kept"}, snapshot(t, outside))
	neighbours, err := os.ReadDir(filepath.Dir(outside))
	require.NoError(t, err)
	assert.Len(t, neighbours, 2)
	info, err := os.Stat(outside)
	require.NoError(t, err)
	assert.Equal(t, fs.ModeDir|0o700, info.Mode())
}

func TestModesLinksTimesAndOddNamesSurvive(t *testing.T) {
	source := t.TempDir()
	t.Chdir(source)
	require.NoError(t, os.MkdirAll("deep/empty", 0o750))
	for name, mode := range map[string]fs.FileMode{
		"deep/a b.txt": 0o644, "run.sh": 0o755, "key": 0o400, "setgid": fs.ModeSetgid | 0o755, "new\nline": 0o600, "-rf": 0o644,
		"naïve 日本語": 0o644, "latin1-\xe9": 0o644, `back\slash`: 0o644, "*?[x]$HOME": 0o644, "..dots": 0o644, strings.Repeat("n", 255): 0o644,
	} {
		require.NoError(t, os.WriteFile(name, []byte(strings.Repeat(name, 50)), 0o600))
		require.NoError(t, os.Chmod(name, mode))
		require.NoError(t, os.Chtimes(name, past, past))
	}
	require.NoError(t, os.WriteFile("nothing", nil, 0o644))
	for name, target := range map[string]string{"relative": "deep/a b.txt", "absolute": "/usr/bin/python3", "dangling": "../nowhere", "to-dir": "deep"} {
		require.NoError(t, os.Symlink(target, name))
	}
	files := walk(t, source)

	for _, packer := range []Packer{{Format: Zip}, {Format: Zip, StageDir: t.TempDir()}, {Format: ZipZstd}, {Format: TarZstd}} {
		for _, name := range []string{"fastest", "default"} {
			t.Run(fmt.Sprint(packer.Format, "/", name), func(t *testing.T) {
				packer.Level, _ = ParseLevel(name)
				var archive bytes.Buffer
				require.NoError(t, packer.Pack(t.Context(), &archive, files, quiet))

				target := t.TempDir()
				for range 2 { // The second time everything is in the way.
					require.NoError(t, unpackBytes(archive.Bytes(), target, Limits{}))
					assert.Equal(t, snapshot(t, source), snapshot(t, target))
				}
				for name, info := range walk(t, target) {
					assert.WithinDuration(t, files[name].ModTime(), info.ModTime(), time.Second, name)
				}
			})
		}
	}
}

func TestRootRestoresOwners(t *testing.T) {
	if os.Getuid() != 0 {
		t.Skip("only root can give a file away")
	}
	t.Chdir(t.TempDir())
	require.NoError(t, os.Mkdir("dir", 0o755))
	require.NoError(t, os.WriteFile("dir/file", nil, 0o644))
	require.NoError(t, os.Chown("dir", 1000, 2000))
	require.NoError(t, os.Chown("dir/file", 1000, 2000))
	for _, format := range []Format{Zip, TarZstd} {
		var archive bytes.Buffer
		require.NoError(t, Packer{Format: format}.Pack(t.Context(), &archive, walk(t, "."), quiet))
		target := t.TempDir()
		require.NoError(t, unpackBytes(archive.Bytes(), target, Limits{}))
		for name, info := range walk(t, target) {
			header, err := tar.FileInfoHeader(info, "")
			require.NoError(t, err)
			assert.Equal(t, []int{1000, 2000}, []int{header.Uid, header.Gid}, "%s in %s", name, format)
		}
	}
}

func TestReports(t *testing.T) {
	t.Chdir(t.TempDir())
	require.NoError(t, os.WriteFile("b.xml", []byte("<b/>"), 0o644))
	one := walk(t, ".")
	require.NoError(t, os.WriteFile("a.xml", []byte("<a/>"), 0o644))
	two := walk(t, ".")

	var archive bytes.Buffer
	require.NoError(t, Packer{Format: Gzip}.Pack(t.Context(), &archive, two, quiet))
	members, err := gzip.NewReader(&archive)
	require.NoError(t, err)
	assert.Equal(t, "a.xml", members.Name)
	content, err := io.ReadAll(members)
	require.NoError(t, err)
	assert.Equal(t, "<a/><b/>", string(content))

	require.NoError(t, Packer{Format: Raw}.Pack(t.Context(), &archive, one, quiet))
	assert.Equal(t, "<b/>", archive.String())
	assert.ErrorContains(t, Packer{Format: Raw}.Pack(t.Context(), io.Discard, two, quiet), "only one file")
}

func TestNothingLandsOutside(t *testing.T) {
	tests := map[string]struct {
		members []member
		refusal string
	}{
		"a name that climbs":               {[]member{file("../outside/kept", "x")}, "outside the project directory"},
		"a name that climbs later":         {[]member{file("a/../../outside/new", "x")}, "outside the project directory"},
		"an absolute name":                 {[]member{file("OUTSIDE/new", "x")}, "outside the project directory"},
		"through the archive's link":       {members: []member{link("out", "../outside"), file("out/new", "x")}},
		"through a chain of links":         {members: []member{link("a", "."), link("a/b", ".."), file("b/outside/new", "x")}},
		"through the checkout's link":      {members: []member{file("checked-out/sub/new", "x")}},
		"a file replaces a link":           {members: []member{link("out", "../outside/kept"), file("out", "x")}},
		"a directory replaces a link":      {members: []member{folder("checked-out"), file("checked-out/kept", "x")}},
		"a link replaces a directory":      {members: []member{folder("dir"), link("dir", "../outside")}},
		"a link that stays inside is used": {members: []member{folder("real"), link("alias", "real"), file("alias/new", "x")}},
	}
	for name, test := range tests {
		for format, build := range builders {
			t.Run(name+"/"+format, func(t *testing.T) {
				project, outside := projectBeside(t)
				var members []member
				for _, m := range test.members {
					members = append(members, member{strings.Replace(m.name, "OUTSIDE", outside, 1), m.mode, m.body})
				}
				archive, err := build(members...)
				require.NoError(t, err)

				if err := unpackBytes(archive, project, Limits{}); test.refusal == "" {
					assert.NoError(t, err)
				} else {
					assert.ErrorContains(t, err, test.refusal)
				}
				assertUntouched(t, outside)
			})
		}
	}
}

func TestHardLinksStayInside(t *testing.T) {
	project, outside := projectBeside(t)
	archive, err := tarOf(file("a", "shared"), member{"b", fs.ModeIrregular, "a"}, member{"c", fs.ModeIrregular, "../outside/kept"})
	require.NoError(t, err)

	assert.ErrorContains(t, unpackBytes(archive, project, Limits{}), `unpacking "c"`)
	assert.Equal(t, "-rw-r--r-- shared", snapshot(t, project)["b"])
	assertUntouched(t, outside)
}

func TestLimitsAreRefusedByName(t *testing.T) {
	for format, build := range builders {
		t.Run(format, func(t *testing.T) {
			archive, err := build(file("a", "12345"), file("b", "67890"))
			require.NoError(t, err)
			assert.NoError(t, unpackBytes(archive, t.TempDir(), Limits{MaxBytes: 10, MaxEntries: 2}))

			dir := t.TempDir()
			assert.ErrorContains(t, unpackBytes(archive, dir, Limits{MaxBytes: 9}), "more than 9 bytes, the limit that ARCHIVE_MAX_UNPACKED_SIZE sets")
			assert.ErrorContains(t, unpackBytes(archive, dir, Limits{MaxEntries: 1}), "ARCHIVE_MAX_ENTRIES")
			assert.NoFileExists(t, filepath.Join(dir, "b"))
		})
	}
}

func TestAZipCannotHoldMoreThanItDeclares(t *testing.T) {
	var archive bytes.Buffer
	writer := zip.NewWriter(&archive)
	body, err := writer.CreateRaw(&zip.FileHeader{Name: "liar", CompressedSize64: 1000, UncompressedSize64: 1})
	require.NoError(t, err)
	_, err = body.Write(make([]byte, 1000))
	require.NoError(t, err)
	require.NoError(t, writer.Close())

	dir := t.TempDir()
	assert.ErrorIs(t, unpackBytes(archive.Bytes(), dir, Limits{MaxBytes: 10}), zip.ErrFormat)
	assert.Empty(t, snapshot(t, dir))
}

func TestDamageIsNoticed(t *testing.T) {
	for format, build := range builders {
		t.Run(format, func(t *testing.T) {
			archive, err := build(file("a", strings.Repeat("content ", 1000)))
			require.NoError(t, err)
			assert.Error(t, unpackBytes(archive[:len(archive)-3], t.TempDir(), Limits{}))
		})
	}
	assert.ErrorContains(t, unpackBytes([]byte("<html>"), t.TempDir(), Limits{}), "not a valid zip file")
	assert.ErrorContains(t, unpackBytes(nil, t.TempDir(), Limits{}), "not a valid zip file")
}

// FuzzUnpack tries names and links, which the fuzzer would rarely get past a checksum, and then raw bytes.
func FuzzUnpack(f *testing.F) {
	for _, build := range builders {
		archive, err := build(folder("dir"), file("dir/file", "x"), link("link", "dir"))
		require.NoError(f, err)
		f.Add("out", "../outside", "out", "out/kept", archive)
		f.Add("a/b", "../..", "a", "checked-out/../x", archive)
	}
	f.Fuzz(func(t *testing.T, linkName, target, dirName, fileName string, raw []byte) {
		if strings.HasPrefix(linkName, "/") || strings.HasPrefix(dirName, "/") || strings.HasPrefix(fileName, "/") || strings.HasPrefix(target, "/") {
			t.Skip("a fault here would write beyond the test's own folder")
		}
		project, outside := projectBeside(t)
		limits := Limits{MaxBytes: 1 << 20, MaxEntries: 20}
		for _, build := range builders {
			if archive, err := build(link(linkName, target), folder(dirName), file(fileName, "x")); err == nil {
				_ = unpackBytes(archive, project, limits)
			}
		}
		_ = unpackBytes(raw, project, limits)
		assertUntouched(t, outside)
	})
}
