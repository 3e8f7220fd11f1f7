package archive

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"strings"
	"unicode/utf8"

	"github.com/klauspost/pgzip"
)

// writeGzip writes one gzip member for each file.
func writeGzip(ctx context.Context, w io.Writer, from *source) error {
	buffer := make([]byte, bufferSize)
	return from.each(ctx, func(it *item) error {
		member := pgzip.NewWriter(w)
		member.Name, member.Comment, member.ModTime = gzipText(path.Base(it.name)), gzipText(it.name), it.ModTime()
		return errors.Join(writeReport(member, it, buffer), member.Close())
	})
}

// gzipText escapes a name that a gzip header cannot hold, and marks it as upstream's helper does.
func gzipText(name string) string {
	if strings.IndexFunc(name, func(r rune) bool { return r >= utf8.RuneSelf }) >= 0 || strings.Contains(name, "%") {
		return "e:" + url.PathEscape(name)
	}
	return name
}

func writeRaw(ctx context.Context, w io.Writer, from *source) error {
	if len(from.files) > 1 {
		return errors.New("this format holds only one file")
	}
	// A report may be a link to the real file, since the format has no way to store a link.
	for name, listed := range from.files {
		if listed.Mode().Type() == fs.ModeSymlink {
			from.files = linkedFile(name, from.files)
		}
	}
	return from.each(ctx, func(it *item) error { return writeReport(w, it, make([]byte, bufferSize)) })
}

// linkedFile lists the file that the link name leads to, or returns fallback if there is none.
func linkedFile(name string, fallback map[string]fs.FileInfo) map[string]fs.FileInfo {
	target, err := filepath.EvalSymlinks(name)
	if err != nil {
		return fallback
	}
	info, err := os.Lstat(target)
	if err != nil || !info.Mode().IsRegular() {
		return fallback
	}
	return map[string]fs.FileInfo{target: info}
}

func writeReport(w io.Writer, it *item, buffer []byte) error {
	defer it.close()
	if it.file == nil {
		return fmt.Errorf("%q is not a regular file", it.name)
	}
	packed, err := it.copyTo(w, buffer)
	if err == nil {
		it.checkSize(packed)
	}
	return err
}
