package archive

import (
	"archive/tar"
	"archive/zip"
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"strings"

	"github.com/klauspost/compress/flate"
	"github.com/klauspost/compress/zstd"
	"github.com/saracen/zipextra"

	"github.com/gitlabrunner/gitlab-runner/helpers/internal/console"
)

// The limits that apply where Limits gives none.
const (
	DefaultMaxBytes   = 100 << 30
	DefaultMaxEntries = 2_000_000
)

const (
	// maxZstdWindow is the most memory that an archive can ask for. The zstd program has the same limit.
	maxZstdWindow = 128 << 20

	maxLinkTarget = 4096
	zstdMagic     = "\x28\xb5\x2f\xfd"
)

// Limits bound what an archive may unpack to.
type Limits struct {
	MaxBytes   int64
	MaxEntries int64
}

// budget counts entries against the limits, by the sizes that they declare. Both readers refuse content
// beyond those.
type budget struct {
	Limits

	bytes, entries int64
}

func (b *budget) spend(size int64) error {
	maxBytes, maxEntries := cmp.Or(b.MaxBytes, DefaultMaxBytes), cmp.Or(b.MaxEntries, DefaultMaxEntries)
	b.entries++
	if b.entries > maxEntries {
		return fmt.Errorf("the archive has more than %d entries, the limit that ARCHIVE_MAX_ENTRIES sets", maxEntries)
	}
	if size > maxBytes-b.bytes {
		return fmt.Errorf("the archive unpacks to more than %d bytes, the limit that ARCHIVE_MAX_UNPACKED_SIZE sets", maxBytes)
	}
	b.bytes += size
	return nil
}

// Unpack lays a zip or a tar with zstd over dir, telling them apart by content. It writes nothing outside
// dir: it stops at an entry whose name leads there, and puts a folder in place of a link that does.
func Unpack(ctx context.Context, file *os.File, dir string, limits Limits, out console.Console) error {
	info, err := file.Stat()
	if err != nil {
		return err
	}
	return unpack(ctx, io.NewSectionReader(file, 0, info.Size()), dir, limits, out)
}

func unpack(ctx context.Context, archive *io.SectionReader, dir string, limits Limits, out console.Console) error {
	tree, err := openTree(dir, out)
	if err != nil {
		return err
	}
	defer tree.close()

	read := readZip
	magic := make([]byte, len(zstdMagic))
	if _, err := archive.ReadAt(magic, 0); err == nil && bytes.Equal(magic, []byte(zstdMagic)) {
		read = readTarZstd
	}
	err = addEntries(tree, func(add func(index int, e entry) error) error {
		index := 0
		return read(io.NewSectionReader(archive, 0, archive.Size()), &budget{Limits: limits}, func(e entry) error {
			index++
			if err := cmp.Or(ctx.Err(), add(index, e)); err != nil {
				return fmt.Errorf("unpacking %q: %w", e.name, err)
			}
			return nil
		})
	})
	return errors.Join(err, tree.folders.finish())
}

// addEntries puts off the entries that are listed through a link, because a later entry may make or replace
// what the link leads to. Of those, links come first, for the same reason. Each call of scan reads the
// archive anew, and most archives need only one.
func addEntries(t *tree, scan func(add func(index int, e entry) error) error) error {
	links, others := map[int]bool{}, map[int]bool{}
	err := scan(func(index int, e entry) error {
		err := t.add(e, stopAtLinks)
		switch {
		case !errors.Is(err, errBehindLink):
			return err
		case e.mode.Type() == fs.ModeSymlink:
			links[index] = true
		default:
			others[index] = true
		}
		return nil
	})
	for _, due := range []map[int]bool{links, others} {
		if err != nil || len(due) == 0 {
			continue
		}
		err = scan(func(index int, e entry) error {
			if !due[index] {
				return nil
			}
			return t.add(e, followLinks)
		})
	}
	return err
}

func readZip(archive *io.SectionReader, b *budget, add func(entry) error) error {
	reader, err := zip.NewReader(archive, archive.Size())
	if err != nil {
		return fmt.Errorf("reading the archive: %w", err)
	}
	for _, file := range reader.File {
		if err := b.spend(int64(min(file.UncompressedSize64, math.MaxInt64))); err != nil {
			return err
		}
	}
	reader.RegisterDecompressor(zip.Deflate, reusedInflater())
	reader.RegisterDecompressor(zstd.ZipMethodWinZip, zstd.ZipDecompressor(zstd.WithDecoderMaxWindow(maxZstdWindow)))
	for _, file := range reader.File {
		if err := addZipEntry(file, add); err != nil {
			return err
		}
	}
	return nil
}

// reusedInflater serves one entry after another with the same buffers.
func reusedInflater() zip.Decompressor {
	buffer := bufio.NewReaderSize(nil, bufferSize)
	inflater := flate.NewReader(buffer)
	return func(compressed io.Reader) io.ReadCloser {
		buffer.Reset(compressed)
		if resetter, ok := inflater.(flate.Resetter); !ok || resetter.Reset(buffer, nil) != nil {
			inflater = flate.NewReader(buffer)
		}
		return inflater
	}
}

func addZipEntry(file *zip.File, add func(entry) error) error {
	content, err := file.Open()
	if err != nil {
		return fmt.Errorf("reading %q from the archive: %w", file.Name, err)
	}
	defer content.Close()

	e := entry{name: file.Name, content: content, attributes: attributes{mode: file.Mode(), modified: file.Modified}}
	e.uid, e.gid = zipOwner(file.Extra)
	if e.mode.Type() == fs.ModeSymlink {
		var target strings.Builder
		if _, err := io.Copy(&target, io.LimitReader(content, maxLinkTarget+1)); err != nil {
			return fmt.Errorf("reading %q from the archive: %w", file.Name, err)
		}
		e.target = target.String()
	}
	return add(e)
}

// zipOwner returns -1 for an entry that names no owner, which leaves a file with whoever made it.
func zipOwner(extra []byte) (uid, gid int) {
	fields, err := zipextra.Parse(extra)
	if field, ok := fields[zipextra.ExtraFieldUnixN]; ok && err == nil {
		if owner, err := field.InfoZIPNewUnix(); err == nil {
			return int(owner.Uid.Int64()), int(owner.Gid.Int64())
		}
	}
	return -1, -1
}

func readTarZstd(archive *io.SectionReader, b *budget, add func(entry) error) error {
	stream, err := zstd.NewReader(bufio.NewReaderSize(archive, bufferSize), zstd.WithDecoderMaxWindow(maxZstdWindow))
	if err != nil {
		return fmt.Errorf("reading the archive: %w", err)
	}
	defer stream.Close()

	reader := tar.NewReader(stream)
	for {
		header, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return checkRest(stream)
		}
		if err != nil {
			return fmt.Errorf("reading the archive: %w", err)
		}
		if err := b.spend(max(header.Size, 0)); err != nil {
			return err
		}
		if header.Typeflag == tar.TypeXGlobalHeader {
			continue
		}
		err = add(entry{
			name: header.Name, content: reader, target: header.Linkname, hardLink: header.Typeflag == tar.TypeLink,
			attributes: attributes{mode: header.FileInfo().Mode(), modified: header.ModTime, uid: header.Uid, gid: header.Gid},
		})
		if err != nil {
			return err
		}
	}
}

// checkRest reads the padding after a tar's last entry: zstd's checksum is behind it.
func checkRest(stream io.Reader) error {
	if _, err := io.Copy(io.Discard, io.LimitReader(stream, bufferSize)); err != nil {
		return fmt.Errorf("reading the archive: %w", err)
	}
	return nil
}
