package cacheclient

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gitlabrunner/gitlab-runner/helpers/internal/archive"
	"github.com/gitlabrunner/gitlab-runner/helpers/internal/web"
)

// ErrMiss means that there is no such cache, and that the log already says so.
var ErrMiss = errors.New("no such cache")

var errReplaced = errors.New("another job replaced the cache during its download")

// Restore is a cache to read.
type Restore struct {
	Transfer
	archive.Limits

	// Alternate is the same cache under the other setting of FF_HASH_CACHE_KEYS. The newer one is used.
	Alternate Remote
}

// Run unpacks the cache over the current directory, after fetching it if the local archive is older.
func (c Restore) Run(ctx context.Context, log io.Writer) error {
	missed := false
	err := c.run(log, func(s *session) error {
		err := c.restore(ctx, s)
		missed = errors.Is(err, ErrMiss)
		if missed {
			s.out.Warnf("Cache file does not exist")
		}
		return err
	})
	if missed {
		return ErrMiss
	}
	return err
}

func (c Restore) restore(ctx context.Context, s *session) error {
	if c.Remote == (Remote{}) {
		s.out.Infof("No URL provided, cache will not be downloaded from shared cache server. Instead a local version of cache will be extracted.")
	} else if err := c.fetch(ctx, s); err != nil {
		return err
	}

	file, err := os.Open(s.File)
	if errors.Is(err, fs.ErrNotExist) {
		return ErrMiss
	}
	if err != nil {
		return err
	}
	defer file.Close()

	err = archive.Unpack(ctx, file, ".", c.Limits, s.out)
	if err != nil && c.Remote != (Remote{}) {
		_ = os.Remove(s.File) // Left here, it could pass for up to date when the job saves its cache.
	}
	return err
}

func (c Restore) fetch(ctx context.Context, s *session) error {
	o, err := c.newest(ctx, s)
	if err != nil {
		return err
	}
	err = s.Retry.Run(ctx, s.out, "Downloading cache", func(int) error { return s.download(ctx, o) })
	switch code := web.StatusCode(err); {
	case err == nil:
		return nil
	case code == http.StatusNotFound && !lacksBucket(err):
		return ErrMiss
	case code == http.StatusForbidden && strings.Contains(err.Error(), "AccessDenied"):
		err = fmt.Errorf("%w; without s3:ListBucket this is also how S3 says that the cache does not exist yet", err)
	}
	return fmt.Errorf("downloading the cache: %w", err)
}

// lacksBucket tells the operator's fault from a cache that nobody has saved yet.
func lacksBucket(err error) bool {
	return strings.Contains(err.Error(), "NoSuchBucket") || strings.Contains(err.Error(), "ContainerNotFound")
}

func (c Restore) newest(ctx context.Context, s *session) (*object, error) {
	primary, err := s.open(ctx, c.Remote)
	if err != nil || c.Alternate == (Remote{}) {
		return primary, err
	}
	alternate, err := s.open(ctx, c.Alternate)
	if err != nil {
		return nil, err
	}
	alternateTime, exists := s.stat(ctx, alternate)
	if !exists {
		return primary, nil
	}
	if primaryTime, exists := s.stat(ctx, primary); exists && !alternateTime.After(primaryTime) {
		return primary, nil
	}
	return alternate, nil
}

// download dates the local archive as the store does, so that later it can be compared with both the
// store's and the job's files.
func (s *session) download(ctx context.Context, o *object) error {
	response, err := s.do(ctx, http.MethodGet, o.getURL, nil)
	if err != nil {
		return err
	}
	defer response.Body.Close()

	modified := lastModified(response)
	if local, err := os.Stat(s.File); err == nil && !modified.IsZero() && !modified.After(local.ModTime()) {
		s.out.Infof("%s is up to date", filepath.Base(s.File))
		return nil
	}
	s.out.Infof("Downloading cache from %s", o.label)
	return s.replaceArchive(metadataOf(response.Header), func(file *os.File) error {
		if err := s.receive(ctx, o, response, file); err != nil {
			return err
		}
		return os.Chtimes(file.Name(), time.Time{}, modified)
	})
}

// receive writes the object whose download has begun with first. In parallel, that serves the first chunk.
func (s *session) receive(ctx context.Context, o *object, first *http.Response, file *os.File) error {
	progress := s.progress("Downloading cache", first.ContentLength)
	defer progress.Close()
	write := func(offset int64, content io.Reader) (int64, error) {
		return io.CopyBuffer(io.MultiWriter(io.NewOffsetWriter(file, offset), progress), content, make([]byte, s.BufferSize))
	}

	version := first.Header.Get("ETag")
	if s.Concurrency == 1 || first.ContentLength <= s.ChunkSize || version == "" || first.Header.Get("Accept-Ranges") != "bytes" {
		_, err := write(0, first.Body)
		return err
	}
	return s.eachChunk(ctx, chunksOf(first.ContentLength, s.ChunkSize), func(ctx context.Context, c chunk) (err error) {
		content := first.Body
		if c.index > 0 {
			content, err = s.getChunk(ctx, o, version, c)
			if err != nil {
				return err
			}
		}
		defer content.Close()
		n, err := write(c.offset, io.LimitReader(content, c.length))
		if err == nil && n < c.length {
			return io.ErrUnexpectedEOF
		}
		return err
	})
}

func (s *session) getChunk(ctx context.Context, o *object, version string, c chunk) (io.ReadCloser, error) {
	response, err := s.do(ctx, http.MethodGet, o.getURL, http.Header{"Range": {fmt.Sprintf("bytes=%d-%d", c.offset, c.offset+c.length-1)}})
	if web.StatusCode(err) == http.StatusRequestedRangeNotSatisfiable {
		return nil, errReplaced
	}
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusPartialContent || response.Header.Get("ETag") != version {
		_ = response.Body.Close()
		return nil, errReplaced
	}
	return response.Body, nil
}

// metadataOf collects the x-amz-meta-, x-goog-meta- and x-ms-meta- headers.
func metadataOf(header http.Header) map[string]string {
	metadata := map[string]string{}
	for name := range header {
		if _, key, ok := strings.Cut(name, "-Meta-"); ok && strings.HasPrefix(name, "X-") {
			metadata[key] = header.Get(name)
		}
	}
	return metadata
}
