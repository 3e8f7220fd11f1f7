// Package cacheclient moves a cache between the current directory, its local archive and the object that
// the manager has signed for. It runs in the job's helper container.
package cacheclient

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/joho/godotenv"
	"golang.org/x/sync/errgroup"

	"github.com/gitlabrunner/gitlab-runner/helpers/internal/console"
	"github.com/gitlabrunner/gitlab-runner/helpers/internal/web"
)

// What applies where Transfer has a zero.
const (
	DefaultTimeoutMinutes = 10
	DefaultChunkSize      = 16 << 20
	DefaultConcurrency    = 16
	DefaultBufferSize     = 256 << 10
)

const (
	headerTimeout = 2 * time.Minute
	maxRedirects  = 10
	redacted      = "[REDACTED]"
)

// Transfer holds what saving and restoring have in common.
type Transfer struct {
	web.Retry

	File    string // the local archive
	Remote  Remote
	EnvFile string // holds the credentials for a GoCloudURL

	TimeoutMinutes int // for each request
	RedactURL      bool
	MeterEvery     time.Duration
	BufferSize     int
	ChunkSize      int64
	Concurrency    int
	Parallel       bool // move Concurrency chunks at once
}

// Remote leads to a cache's object, by presigned URLs or by a GoCloudURL. The zero value is no object.
type Remote struct {
	URL        string
	HeadURL    string
	GoCloudURL string
}

// session is a Transfer under way.
type session struct {
	Transfer

	out    console.Console
	client *http.Client
	env    map[string]string
	hidden []string // host names that the log must not show
}

func (t Transfer) run(log io.Writer, work func(*session) error) error {
	if t.File == "" {
		return errors.New("the local archive's name is missing: give --file")
	}
	if t.BufferSize < 0 || t.ChunkSize < 0 || t.Concurrency < 0 {
		return errors.New("CACHE_TRANSFER_BUFFER_SIZE, CACHE_CHUNK_SIZE and CACHE_CONCURRENCY must not be negative")
	}
	t.BufferSize = cmp.Or(t.BufferSize, DefaultBufferSize)
	t.ChunkSize = cmp.Or(t.ChunkSize, DefaultChunkSize)
	t.Concurrency = cmp.Or(t.Concurrency, DefaultConcurrency)
	if !t.Parallel {
		t.Concurrency = 1
	}

	s := &session{Transfer: t}
	s.out = console.Console{Writer: redactingWriter{log, s}}
	var err error
	timeout := time.Duration(cmp.Or(max(t.TimeoutMinutes, 0), DefaultTimeoutMinutes)) * time.Minute
	s.client, err = web.NewClient(web.TLSFiles{}, timeout, headerTimeout)
	if err != nil {
		return err
	}
	s.client.CheckRedirect = keepMethod
	s.env, err = readEnv(t.EnvFile)
	if err != nil {
		return err
	}

	err = work(s)
	if err != nil && len(s.hidden) > 0 {
		return errors.New(s.redact(err.Error()))
	}
	return err
}

// keepMethod stops at a redirect that would turn a PUT into a GET, whose success would pass for the PUT's.
func keepMethod(next *http.Request, via []*http.Request) error {
	if next.Method != via[0].Method || len(via) > maxRedirects {
		return http.ErrUseLastResponse
	}
	next.Header.Del("Referer") // It would hold the signature.
	return nil
}

func readEnv(name string) (map[string]string, error) {
	if name == "" {
		return map[string]string{}, nil
	}
	content, err := os.ReadFile(name)
	if err != nil {
		return nil, fmt.Errorf("--env-file: %w", err)
	}
	env, err := godotenv.UnmarshalBytes(content)
	if err != nil { // Its text would quote the credentials.
		return nil, fmt.Errorf("--env-file: %s does not consist of KEY=value lines", name)
	}
	return env, nil
}

func (s *session) getenv(key string) string {
	if value, ok := s.env[key]; ok {
		return value
	}
	return os.Getenv(key)
}

func (s *session) redact(text string) string {
	for _, host := range s.hidden {
		text = strings.ReplaceAll(text, host, redacted)
	}
	return text
}

// redactingWriter keeps the store's name out of lines that quote a network error. It is given whole lines.
type redactingWriter struct {
	log     io.Writer
	session *session
}

func (r redactingWriter) Write(line []byte) (int, error) {
	_, err := io.WriteString(r.log, r.session.redact(string(line)))
	return len(line), err
}

// chunk is a stretch of an archive.
type chunk struct {
	index          int
	offset, length int64
}

func chunksOf(size, chunkSize int64) []chunk {
	var chunks []chunk
	for offset := int64(0); offset < size; offset += chunkSize {
		chunks = append(chunks, chunk{len(chunks), offset, min(chunkSize, size-offset)})
	}
	return chunks
}

// eachChunk moves the chunks, as many at once as the session allows, until one fails.
func (s *session) eachChunk(ctx context.Context, chunks []chunk, move func(context.Context, chunk) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(s.Concurrency)
	for _, c := range chunks {
		group.Go(func() error {
			if ctx.Err() != nil {
				return ctx.Err()
			}
			return move(ctx, c)
		})
	}
	return group.Wait()
}
