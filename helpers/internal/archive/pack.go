// Package archive packs files of the current directory in GitLab's formats, and unpacks archives without
// ever writing outside the directory that it is given.
package archive

import (
	"archive/zip"
	"bufio"
	"context"
	"fmt"
	"io"
	"io/fs"
	"os"
	"runtime"

	"github.com/klauspost/compress/zstd"
	"github.com/saracen/fastzip"
	upstream "gitlab.com/gitlab-org/gitlab-runner/commands/helpers/archive"
	"gitlab.com/gitlab-org/gitlab-runner/commands/helpers/archive/gziplegacy"
	"gitlab.com/gitlab-org/gitlab-runner/commands/helpers/archive/raw"
	"gitlab.com/gitlab-org/gitlab-runner/commands/helpers/archive/tarzstd"
)

// Format is the kind of an archive, by GitLab's name for it.
type Format string

// The formats. Gzip and Raw are for reports, which only GitLab unpacks.
const (
	Zip     Format = "zip"
	ZipZstd Format = "zipzstd"
	TarZstd Format = "tarzstd"
	Gzip    Format = "gzip"
	Raw     Format = "raw"
)

// Extension returns the end of a file name for the format, and whether the format is known.
func (f Format) Extension() (string, bool) {
	extension, known := map[Format]string{Zip: ".zip", ZipZstd: ".zip", TarZstd: ".tar.zst", Gzip: ".gz", Raw: ""}[f]
	return extension, known
}

// Level trades speed against size. The zero value is the default.
type Level = upstream.CompressionLevel

// ParseLevel returns the default level with an error for a name that it does not know.
func ParseLevel(name string) (Level, error) {
	level, ok := map[string]Level{
		"fastest": upstream.FastestCompression, "fast": upstream.FastCompression,
		"default": upstream.DefaultCompression, "": upstream.DefaultCompression,
		"slow": upstream.SlowCompression, "slowest": upstream.SlowestCompression,
	}[name]
	if !ok {
		return upstream.DefaultCompression, fmt.Errorf("compression level %q is none of fastest, fast, default, slow and slowest", name)
	}
	return level, nil
}

const (
	bufferSize = 256 << 10

	// maxZipWorkers keeps memory flat on a large node: each worker has buffers of its own.
	maxZipWorkers = 4
)

// Packer says how to make an archive.
type Packer struct {
	Format Format
	Level  Level

	// StageDir lets several files of a zip be compressed at once, spilling there. Their order then varies.
	// Without it the same files always give the same bytes.
	StageDir string
}

// Pack streams an archive of the files, whose names are relative to the current directory.
func (p Packer) Pack(ctx context.Context, w io.Writer, files map[string]fs.FileInfo) error {
	dir, err := os.Getwd()
	if err != nil {
		return fmt.Errorf("finding the project directory: %w", err)
	}
	buffered := bufio.NewWriterSize(w, bufferSize)
	archiver, err := p.archiver(buffered, dir)
	if err == nil {
		err = archiver.Archive(ctx, files)
	}
	if err != nil {
		return fmt.Errorf("making a %s archive: %w", p.Format, err)
	}
	return buffered.Flush()
}

func (p Packer) archiver(w io.Writer, dir string) (upstream.Archiver, error) {
	switch p.Format {
	case Zip, ZipZstd:
		return p.zipArchiver(w, dir)
	case TarZstd:
		return tarzstd.NewArchiver(w, dir, p.Level)
	case Gzip:
		return gziplegacy.NewArchiver(w, dir, p.Level)
	case Raw:
		return raw.NewArchiver(w, dir, p.Level)
	}
	return nil, fmt.Errorf("the format %q is not known", p.Format)
}

// zipArchiver sets fastzip up itself, because upstream's wrapper always needs a writable /tmp.
func (p Packer) zipArchiver(w io.Writer, dir string) (upstream.Archiver, error) {
	workers := 1
	if p.StageDir != "" {
		workers = min(runtime.GOMAXPROCS(0), maxZipWorkers)
	}
	method, compressor := p.zipCompression()
	archiver, err := fastzip.NewArchiver(w, dir,
		fastzip.WithArchiverMethod(method), fastzip.WithArchiverConcurrency(workers), fastzip.WithStageDirectory(p.StageDir))
	if err != nil {
		return nil, err
	}
	if compressor != nil {
		archiver.RegisterCompressor(method, compressor)
	}
	return closingArchiver{archiver}, nil
}

func (p Packer) zipCompression() (uint16, func(io.Writer) (io.WriteCloser, error)) {
	flateLevel, zstdLevel := 5, zstd.SpeedDefault
	switch p.Level {
	case upstream.FastestCompression:
		return zip.Store, nil
	case upstream.FastCompression:
		flateLevel, zstdLevel = 1, zstd.SpeedFastest
	case upstream.SlowCompression:
		flateLevel, zstdLevel = 7, zstd.SpeedBetterCompression
	case upstream.SlowestCompression:
		flateLevel, zstdLevel = 9, zstd.SpeedBestCompression
	case upstream.DefaultCompression:
	}
	if p.Format == ZipZstd {
		return zstd.ZipMethodWinZip, fastzip.ZstdCompressor(int(zstdLevel))
	}
	return zip.Deflate, fastzip.FlateCompressor(flateLevel)
}

type closingArchiver struct{ zip *fastzip.Archiver }

func (c closingArchiver) Archive(ctx context.Context, files map[string]fs.FileInfo) error {
	if err := c.zip.Archive(ctx, files); err != nil {
		return err
	}
	return c.zip.Close()
}
