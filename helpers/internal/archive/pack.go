// Package archive packs files of the current directory in GitLab's formats, and unpacks archives without
// ever writing outside the directory that it is given.
package archive

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"github.com/klauspost/compress/zstd"
	upstream "gitlab.com/gitlab-org/gitlab-runner/commands/helpers/archive"

	"github.com/gitlabrunner/gitlab-runner/helpers/internal/console"
)

// ErrNoFiles means that every file vanished before it could be packed. Nothing has been written.
var ErrNoFiles = errors.New("no file is left to pack")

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

// zstdLevel returns the encoder's level that stands for level.
func zstdLevel(level Level) zstd.EncoderLevel {
	switch level {
	case upstream.FastestCompression, upstream.FastCompression:
		return zstd.SpeedFastest
	case upstream.SlowCompression:
		return zstd.SpeedBetterCompression
	case upstream.SlowestCompression:
		return zstd.SpeedBestCompression
	case upstream.DefaultCompression:
	}
	return zstd.SpeedDefault
}

const bufferSize = 256 << 10

// Packer says how to make an archive.
type Packer struct {
	Format Format
	Level  Level

	// StageDir lets several files of a zip be compressed at once, spilling there. Their order then varies.
	// Without it the same files always give the same bytes.
	StageDir string
}

// Pack streams an archive of the files, whose names are clean and relative to the current directory. A file
// that vanishes or changes meanwhile is a warning.
func (p Packer) Pack(ctx context.Context, w io.Writer, files map[string]fs.FileInfo, out console.Console) error {
	from := &source{files: files, out: out}
	defer from.reportRest()
	buffered := bufio.NewWriterSize(w, bufferSize)
	if err := p.write(ctx, buffered, from); err != nil {
		return fmt.Errorf("making a %s archive: %w", p.Format, err)
	}
	return buffered.Flush()
}

func (p Packer) write(ctx context.Context, w io.Writer, from *source) error {
	switch p.Format {
	case Zip, ZipZstd:
		return p.writeZip(ctx, w, from)
	case TarZstd:
		return writeTarZstd(ctx, w, from, p.Level)
	case Gzip:
		return writeGzip(ctx, w, from)
	case Raw:
		return writeRaw(ctx, w, from)
	}
	return fmt.Errorf("the format %q is not known", p.Format)
}
