package cacheclient

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"

	"github.com/gitlabrunner/gitlab-runner/helpers/internal/archive"
	"github.com/gitlabrunner/gitlab-runner/helpers/internal/fileset"
)

// Save is a cache to write.
type Save struct {
	Transfer
	fileset.Rules

	AlternateFile    string   // the local archive's name under the other setting of FF_HASH_CACHE_KEYS
	Headers          []string // "Name: value", as the URL was signed
	Metadata         string   // a JSON object of strings
	Format           string
	CompressionLevel string
	MaxSize          int64 // of an archive that is uploaded; 0 is no limit
}

// Run packs the files unless the local archive is as new as all of them, and uploads what the store lacks.
func (c Save) Run(ctx context.Context, log io.Writer) error {
	return c.run(log, func(s *session) error { return c.save(ctx, s) })
}

func (c Save) save(ctx context.Context, s *session) error {
	u, err := c.describe()
	if err != nil {
		return err
	}
	files, err := c.Select(ctx, s.out)
	if err != nil {
		return err
	}
	if len(files) == 0 {
		s.out.Warnf("No files to cache.")
		return nil
	}
	if _, err := os.Stat(s.File); errors.Is(err, fs.ErrNotExist) && c.AlternateFile != "" && s.makeFolder() == nil {
		_ = os.Rename(c.AlternateFile, s.File) // If there is none, a new archive is made.
	}

	changed := anyNewer(files, s.File)
	if changed {
		packer := c.packer(s)
		err := s.replaceArchive(u.metadata, func(file *os.File) error { return packer.Pack(ctx, file, files, s.out) })
		if errors.Is(err, archive.ErrNoFiles) {
			s.out.Warnf("No files to cache.")
			return nil
		}
		if err != nil {
			return err
		}
	} else {
		s.out.Infof("Archive is up to date!")
	}
	return c.publish(ctx, s, u, changed)
}

// describe returns the upload, but for its content.
func (c Save) describe() (upload, error) {
	u := upload{headers: http.Header{"Content-Type": {"application/octet-stream"}}}
	for _, header := range c.Headers {
		name, value, ok := strings.Cut(header, ":")
		if !ok {
			return u, errors.New(`--header: not of the form "Name: value"`)
		}
		u.headers.Set(strings.TrimSpace(name), strings.TrimSpace(value))
	}
	if err := json.Unmarshal([]byte(cmp.Or(c.Metadata, "{}")), &u.metadata); err != nil {
		return u, fmt.Errorf("CACHE_METADATA is not a JSON object of strings: %w", err)
	}
	return u, nil
}

func (c Save) packer(s *session) archive.Packer {
	packer := archive.Packer{Format: archive.Format(strings.ToLower(cmp.Or(c.Format, "zip"))), StageDir: filepath.Dir(s.File)}
	if packer.Format != archive.Zip && packer.Format != archive.ZipZstd && packer.Format != archive.TarZstd {
		s.out.Warnf("compression format %q is none of zip, zipzstd and tarzstd", c.Format)
		packer.Format = archive.Zip
	}
	var err error
	packer.Level, err = archive.ParseLevel(c.CompressionLevel)
	if err != nil {
		s.out.Warnf("%v", err)
	}
	return packer
}

func anyNewer(files fileset.Files, archiveName string) bool {
	packed, err := os.Stat(archiveName)
	if err != nil {
		return true
	}
	for _, info := range files {
		if info.ModTime().After(packed.ModTime()) {
			return true
		}
	}
	return false
}

func (c Save) publish(ctx context.Context, s *session, u upload, changed bool) error {
	if c.Remote == (Remote{}) {
		s.out.Infof("No URL provided, cache will not be uploaded to shared cache server. Cache will be stored only locally.")
		return nil
	}
	o, err := s.open(ctx, c.Remote)
	if err != nil {
		return err
	}
	if !changed {
		if _, exists := s.stat(ctx, o); exists {
			return nil
		}
	}

	file, err := os.Open(s.File)
	if err != nil {
		return err
	}
	defer file.Close()
	u.size, err = file.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	if c.MaxSize > 0 && u.size > c.MaxSize {
		s.out.Warnf("The cache's %d bytes exceed the runner's MaxUploadedArchiveSize of %d. Cache will be stored only locally.", u.size, c.MaxSize)
		return nil
	}

	s.out.Infof("Uploading %s to %s", filepath.Base(s.File), o.label)
	err = s.Retry.Run(ctx, s.out, "Uploading cache", func(int) error {
		progress := s.progress("Uploading cache", u.size)
		defer progress.Close()
		u.content = teeReaderAt{file, progress}
		return o.put(ctx, u)
	})
	if err != nil {
		return fmt.Errorf("uploading the cache: %w", err)
	}
	return nil
}
