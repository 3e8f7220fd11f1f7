package cacheclient

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"gitlab.com/gitlab-org/gitlab-runner/commands/helpers/meter"

	"github.com/gitlabrunner/gitlab-runner/helpers/internal/gocloud"
	"github.com/gitlabrunner/gitlab-runner/helpers/internal/web"
)

// object is a cache's place in a store. Every store is read by plain HTTP; they differ in how they are written.
type object struct {
	label   string // for the log
	getURL  string
	headURL string // empty if the object cannot be looked at
	put     func(context.Context, upload) error
}

// upload is an archive on its way to an object.
type upload struct {
	content  io.ReaderAt
	size     int64
	headers  http.Header       // for a presigned URL, which has the metadata among them
	metadata map[string]string // for the others
}

func (u upload) part(c chunk) *io.SectionReader {
	return io.NewSectionReader(u.content, c.offset, c.length)
}

func (u upload) whole() *io.SectionReader { return u.part(chunk{length: u.size}) }

func (s *session) open(ctx context.Context, remote Remote) (*object, error) {
	o, err := s.objectAt(ctx, remote)
	if err != nil {
		return nil, err
	}
	o.label = web.Printable(cmp.Or(remote.GoCloudURL, remote.URL))
	if address, err := url.Parse(o.getURL); s.RedactURL && err == nil && address.Host != "" {
		s.hidden = append(s.hidden, address.Hostname())
	}
	if s.RedactURL {
		o.label = redacted
	}
	return o, nil
}

func (s *session) objectAt(ctx context.Context, remote Remote) (*object, error) {
	if remote.GoCloudURL == "" {
		return &object{getURL: remote.URL, headURL: remote.HeadURL, put: func(ctx context.Context, u upload) error {
			return s.putPresigned(ctx, remote.URL, u)
		}}, nil
	}
	address, err := url.Parse(remote.GoCloudURL)
	if err != nil {
		return nil, fmt.Errorf("--gocloud-url: %w", web.WithoutURL(err))
	}
	key := strings.TrimLeft(address.Path, "/")
	switch {
	case key == "" || address.Host == "":
		return nil, errors.New("--gocloud-url: it names no bucket and object")
	case address.Scheme == gocloud.S3Scheme:
		return s.s3Object(ctx, address, key)
	case address.Scheme == gocloud.AzureScheme:
		return s.azureObject(address, key)
	}
	return nil, fmt.Errorf("--gocloud-url: the scheme %q is neither s3 nor azblob", address.Scheme)
}

func (s *session) do(ctx context.Context, method, address string, header http.Header) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, address, nil)
	if err != nil {
		return nil, web.Final(web.WithoutURL(err))
	}
	if header != nil {
		request.Header = header
	}
	return web.Do(s.client, request)
}

// stat returns when the object was written, and false if it cannot be seen.
func (s *session) stat(ctx context.Context, o *object) (time.Time, bool) {
	if o.headURL == "" {
		return time.Time{}, false
	}
	response, err := s.do(ctx, http.MethodHead, o.headURL, nil)
	if err != nil {
		return time.Time{}, false
	}
	_ = response.Body.Close()
	return lastModified(response), true
}

// lastModified is zero if the store does not say.
func lastModified(response *http.Response) time.Time {
	modified, _ := http.ParseTime(response.Header.Get("Last-Modified"))
	return modified
}

func (s *session) putPresigned(ctx context.Context, address string, u upload) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPut, address, u.whole())
	if err != nil {
		return web.Final(web.WithoutURL(err))
	}
	request.Header, request.ContentLength = u.headers.Clone(), u.size
	request.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(u.whole()), nil }
	response, err := web.Do(s.client, request)
	if err != nil {
		return err
	}
	return response.Body.Close()
}

// progress shows the rate of the bytes written to it, if the job asked for that, until it is closed.
func (s *session) progress(label string, size int64) io.WriteCloser {
	return meter.NewWriter(discard{}, s.MeterEvery, meter.LabelledRateFormat(s.out, label, max(size, meter.UnknownTotalSize)))
}

type discard struct{}

func (discard) Write(p []byte) (int, error) { return len(p), nil }
func (discard) Close() error                { return nil }

// teeReaderAt shows progress what is read.
type teeReaderAt struct {
	content  io.ReaderAt
	progress io.Writer
}

func (t teeReaderAt) ReadAt(p []byte, offset int64) (int, error) {
	n, err := t.content.ReadAt(p, offset)
	_, _ = t.progress.Write(p[:n])
	return n, err
}
