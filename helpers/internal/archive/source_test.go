package archive

import (
	"bytes"
	"compress/gzip"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gitlabrunner/gitlab-runner/helpers/internal/console"
)

func everyPacker(t *testing.T) map[string]Packer {
	return map[string]Packer{
		"zip": {Format: Zip}, "staged zip": {Format: Zip, StageDir: t.TempDir()}, "zipzstd": {Format: ZipZstd},
		"tarzstd": {Format: TarZstd}, "gzip": {Format: Gzip}, "raw": {Format: Raw},
	}
}

// contents returns the bytes of an archive's files, one after another in the order of names.
func contents(t *testing.T, format Format, archive []byte, names ...string) string {
	t.Helper()
	if format == Raw {
		return string(archive)
	}
	if format == Gzip {
		members, err := gzip.NewReader(bytes.NewReader(archive))
		require.NoError(t, err)
		content, err := io.ReadAll(members)
		require.NoError(t, err)
		return string(content)
	}
	dir := t.TempDir()
	require.NoError(t, unpackBytes(archive, dir, Limits{}))
	var all []byte
	for _, name := range names {
		content, _ := os.ReadFile(dir + "/" + name)
		all = append(all, content...)
	}
	return string(all)
}

func TestAFileThatChangesAfterTheListingIsAWarning(t *testing.T) {
	const name = "dir/file"
	replace := func(name string, create func() error) func() error {
		return func() error { return errors.Join(os.RemoveAll(name), create()) }
	}
	long := strings.Repeat("long ", 100)
	tests := map[string]struct {
		change func() error
		want   string
	}{
		"it goes":                   {change: func() error { return os.Remove(name) }},
		"its folder goes":           {change: func() error { return os.RemoveAll("dir") }},
		"its folder becomes a file": {change: replace("dir", func() error { return os.WriteFile("dir", nil, 0o644) })},
		"it becomes a folder":       {change: replace(name, func() error { return os.Mkdir(name, 0o755) })},
		"it becomes a link":         {change: replace(name, func() error { return os.Symlink("../stays", name) })},
		"it becomes a pipe":         {change: replace(name, func() error { return syscall.Mkfifo(name, 0o644) })},
		"it becomes a socket":       {change: replace(name, func() error { return syscall.Mknod(name, syscall.S_IFSOCK|0o644, 0) })},
		"it shrinks":                {func() error { return os.Truncate(name, 300) }, long[:300]},
		"it grows":                  {func() error { return os.WriteFile(name, []byte(long+long), 0o644) }, long + long},
	}
	for change, test := range tests {
		for format, packer := range everyPacker(t) {
			t.Run(change+"/"+format, func(t *testing.T) {
				t.Chdir(t.TempDir())
				plant(t, file(name, long), file("stays", "stays"))
				files, want := walk(t, "."), test.want+"stays"
				if packer.Format == Gzip || packer.Format == Raw {
					delete(files, "dir")
				}
				if packer.Format == Raw {
					delete(files, "stays")
					want = test.want
				}
				require.NoError(t, test.change())

				var archive bytes.Buffer
				var log strings.Builder
				err := packer.Pack(t.Context(), &archive, files, console.Console{Writer: &log})
				if want == "" {
					require.ErrorIs(t, err, ErrNoFiles)
				} else {
					require.NoError(t, err)
				}
				assert.Equal(t, want, contents(t, packer.Format, archive.Bytes(), name, "stays"))
				assert.Contains(t, log.String(), "WARNING: "+name+": ")
				assert.NotContains(t, log.String(), "stays")
			})
		}
	}
}

func TestALinkThatChangesAfterTheListingIsAWarning(t *testing.T) {
	t.Chdir(t.TempDir())
	plant(t, link("goes", "x"), link("becomes-a-file", "x"), file("stays", "x"))
	files := walk(t, ".")
	require.NoError(t, errors.Join(os.Remove("goes"), os.Rename("stays", "becomes-a-file"), os.WriteFile("stays", []byte("x"), 0o600)))
	for _, format := range []Format{Zip, TarZstd} {
		var archive bytes.Buffer
		var log strings.Builder
		require.NoError(t, Packer{Format: format}.Pack(t.Context(), &archive, files, console.Console{Writer: &log}))
		dir := t.TempDir()
		require.NoError(t, unpackBytes(archive.Bytes(), dir, Limits{}))
		assert.Equal(t, map[string]string{"stays": "-rw------- x"}, snapshot(t, dir))
		assert.Equal(t, 2, strings.Count(log.String(), "left out"))
	}
}

// meddler calls meddle when the first bytes of an archive arrive.
type meddler struct {
	archive bytes.Buffer
	once    sync.Once
	meddle  func()
}

func (m *meddler) Write(data []byte) (int, error) {
	m.once.Do(m.meddle)
	return m.archive.Write(data)
}

func TestAFileThatChangesWhileItIsReadIsAWarning(t *testing.T) {
	const size = 12 << 20
	content := make([]byte, size)
	_, _ = rand.Read(content)
	for change, newSize := range map[string]int64{"it shrinks": size - 1000, "it grows": size + 1000} {
		for _, format := range []Format{Zip, TarZstd, Raw} {
			t.Run(fmt.Sprint(change, "/", format), func(t *testing.T) {
				t.Chdir(t.TempDir())
				require.NoError(t, os.WriteFile("log", content, 0o644))
				out := &meddler{meddle: func() { assert.NoError(t, os.Truncate("log", newSize)) }}
				var log strings.Builder
				require.NoError(t, Packer{Format: format}.Pack(t.Context(), out, walk(t, "."), console.Console{Writer: &log}))

				want := string(content[:min(size, newSize)])
				if format == TarZstd {
					want += string(make([]byte, size-len(want)))
				}
				assert.True(t, want == contents(t, format, out.archive.Bytes(), "log"), "the content differs") // A diff would be huge.
				assert.Contains(t, log.String(), "log: it changed while it was packed")
			})
		}
	}
}

func TestALargeFolderThatVanishesIsCounted(t *testing.T) {
	t.Chdir(t.TempDir())
	for i := range maxWarnings + 4 {
		plant(t, file(fmt.Sprint("dir/", i), ""))
	}
	files := walk(t, ".")
	require.NoError(t, os.RemoveAll("dir"))
	var log strings.Builder
	require.ErrorIs(t, Packer{Format: TarZstd}.Pack(t.Context(), io.Discard, files, console.Console{Writer: &log}), ErrNoFiles)
	assert.Equal(t, maxWarnings, strings.Count(log.String(), "left out"))
	assert.Contains(t, log.String(), "5 more files vanished")
}

func TestAFileThatMayNotBeReadIsAnError(t *testing.T) {
	withoutRoot(t)
	t.Chdir(t.TempDir())
	plant(t, member{"secret", 0, "x"})
	for format, packer := range everyPacker(t) {
		assert.ErrorIs(t, packer.Pack(t.Context(), io.Discard, walk(t, "."), quiet), os.ErrPermission, format)
	}
}

func TestARawReportMayBeALink(t *testing.T) {
	t.Chdir(t.TempDir())
	plant(t, link("report", "real"))
	files := walk(t, ".")
	plant(t, file("real", "content"))
	var archive bytes.Buffer
	require.NoError(t, Packer{Format: Raw}.Pack(t.Context(), &archive, files, quiet))
	assert.Equal(t, "content", archive.String())
}

func TestStagedFilesLargerThanTheSpoolsMemorySurvive(t *testing.T) {
	t.Chdir(t.TempDir())
	noise := make([]byte, spoolMemory*3/2)
	_, _ = rand.Read(noise)
	plant(t, file("a", hex.EncodeToString(noise)), file("b", string(noise)), file("c", hex.EncodeToString(noise[1000:])), file("d", "small"))
	packer := Packer{Format: Zip, StageDir: t.TempDir()}
	var archive bytes.Buffer
	require.NoError(t, packer.Pack(t.Context(), &archive, walk(t, "."), quiet))
	dir := t.TempDir()
	require.NoError(t, unpackBytes(archive.Bytes(), dir, Limits{}))
	assert.True(t, maps.Equal(snapshot(t, "."), snapshot(t, dir)))
	assert.Empty(t, walk(t, packer.StageDir))
}
