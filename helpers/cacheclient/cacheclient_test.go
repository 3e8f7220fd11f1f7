package cacheclient

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gitlabrunner/gitlab-runner/helpers/internal/fileset"
	"github.com/gitlabrunner/gitlab-runner/helpers/internal/web"
)

// store keeps objects by path. Calls that fault takes on do not reach it.
type store struct {
	*httptest.Server

	mu      sync.Mutex
	objects map[string]stored
	calls   []string
	fault   func(call int, w http.ResponseWriter) bool
}

type stored struct {
	content  []byte
	header   http.Header
	modified time.Time
}

func serve(t *testing.T) *store {
	s := &store{objects: map[string]stored{}}
	s.Server = httptest.NewServer(s)
	t.Cleanup(s.Close)
	return s
}

func (s *store) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	content, _ := io.ReadAll(r.Body)
	s.mu.Lock()
	s.calls = append(s.calls, r.Method)
	faulted := s.fault != nil && s.fault(len(s.calls), w)
	if r.Method == http.MethodPut && !faulted {
		s.objects[r.URL.Path] = stored{content, r.Header, time.Now().Add(time.Duration(len(s.calls)+1) * time.Second)}
	}
	object, found := s.objects[r.URL.Path]
	s.mu.Unlock()

	switch {
	case faulted, r.Method == http.MethodPut:
	case !found:
		http.Error(w, "<Error><Code>NoSuchKey</Code></Error>", http.StatusNotFound)
	default:
		w.Header().Set("ETag", fmt.Sprintf(`"%d"`, object.modified.UnixNano()))
		w.Header().Set("X-Amz-Meta-Cachekey", object.header.Get("X-Amz-Meta-Cachekey"))
		http.ServeContent(w, r, "", object.modified, bytes.NewReader(object.content))
	}
}

func (s *store) remote(name string) Remote {
	address := s.URL + "/" + name + "?X-Amz-Signature=signature"
	return Remote{URL: address, HeadURL: address}
}

// pod moves into an empty project directory, with a cache folder of its own.
func pod(t *testing.T, remote Remote) Transfer {
	t.Chdir(t.TempDir())
	return Transfer{File: filepath.Join(t.TempDir(), "key", "cache.zip"), Remote: remote, Retry: web.Retry{Retries: 2}}
}

func saving(transfer Transfer) Save {
	return Save{Transfer: transfer, Rules: fileset.Rules{Paths: []string{"lib"}}, Headers: []string{"x-amz-meta-cachekey: a:b"}}
}

func fill(t *testing.T, remote Remote, content string) {
	t.Helper()
	save := saving(pod(t, remote))
	require.NoError(t, os.WriteFile("lib", []byte(content), 0o644))
	require.NoError(t, save.Run(t.Context(), io.Discard))
}

func read(t *testing.T, name string) string {
	t.Helper()
	content, err := os.ReadFile(name)
	require.NoError(t, err)
	return string(content)
}

func TestOnlyWhatTheStoreLacksIsUploaded(t *testing.T) {
	for _, format := range []string{"", "zipzstd", "TarZstd", "rar"} {
		t.Run("format "+format, func(t *testing.T) {
			s := serve(t)
			transfer := pod(t, s.remote("key"))
			save := saving(transfer)
			save.Format = format
			var log strings.Builder
			require.NoError(t, save.Run(t.Context(), &log))
			assert.Contains(t, log.String(), "No files to cache")
			require.NoError(t, os.WriteFile("lib", []byte("warm"), 0o644))
			require.NoError(t, save.Run(t.Context(), &log))

			save.Transfer = pod(t, s.remote("key"))
			require.NoError(t, Restore{Transfer: save.Transfer}.Run(t.Context(), &log))
			assert.Equal(t, "warm", read(t, "lib"))
			assert.JSONEq(t, `{"cachekey": "a:b"}`, read(t, filepath.Join(filepath.Dir(save.File), "metadata.json")))
			require.NoError(t, save.Run(t.Context(), &log))
			assert.Equal(t, []string{"PUT", "GET", "HEAD"}, s.calls, "unchanged")

			delete(s.objects, "/key")
			require.NoError(t, save.Run(t.Context(), &log))
			require.NoError(t, os.Chtimes("lib", time.Time{}, time.Now().Add(time.Hour)))
			require.NoError(t, save.Run(t.Context(), &log))
			assert.Equal(t, []string{"HEAD", "PUT", "PUT"}, s.calls[3:], "gone from the store, then changed")
			assert.Equal(t, format == "TarZstd", !bytes.HasPrefix(s.objects["/key"].content, []byte("PK")))
			assert.NotContains(t, log.String(), "signature")
		})
	}
}

func TestALocalCacheNeedsNoStore(t *testing.T) {
	save := saving(pod(t, Remote{}))
	assert.ErrorIs(t, Restore{Transfer: save.Transfer}.Run(t.Context(), io.Discard), ErrMiss)
	require.NoError(t, os.WriteFile("lib", []byte("warm"), 0o644))
	require.NoError(t, save.Run(t.Context(), io.Discard))

	save.AlternateFile, save.File = save.File, filepath.Join(t.TempDir(), "hashed", "cache.zip")
	require.NoError(t, save.Run(t.Context(), io.Discard))
	assert.NoFileExists(t, save.AlternateFile)

	t.Chdir(t.TempDir())
	require.NoError(t, Restore{Transfer: save.Transfer}.Run(t.Context(), io.Discard))
	assert.Equal(t, "warm", read(t, "lib"))
}

func TestAFreshLocalArchiveIsNotFetchedAgain(t *testing.T) {
	s := serve(t)
	fill(t, s.remote("key"), "warm")
	restore := Restore{Transfer: pod(t, s.remote("key"))}
	var log strings.Builder
	require.NoError(t, restore.Run(t.Context(), io.Discard))
	require.NoError(t, restore.Run(t.Context(), &log))
	assert.Equal(t, "cache.zip is up to date\n", log.String())
}

func TestTheNewerOfTwoObjectsIsUsed(t *testing.T) {
	s := serve(t)
	fill(t, s.remote("old"), "old")
	fill(t, s.remote("new"), "new")
	for name, tc := range map[string]struct{ primary, alternate, want string }{
		"the alternate is newer": {primary: "old", alternate: "new", want: "new"},
		"the primary is newer":   {primary: "new", alternate: "old", want: "new"},
		"there is no primary":    {primary: "none", alternate: "old", want: "old"},
		"there is no alternate":  {primary: "old", alternate: "none", want: "old"},
	} {
		t.Run(name, func(t *testing.T) {
			require.NoError(t, Restore{Transfer: pod(t, s.remote(tc.primary)), Alternate: s.remote(tc.alternate)}.Run(t.Context(), io.Discard))
			assert.Equal(t, tc.want, read(t, "lib"))
		})
	}
	assert.ErrorIs(t, Restore{Transfer: pod(t, s.remote("none")), Alternate: s.remote("nor")}.Run(t.Context(), io.Discard), ErrMiss)
}

func TestALargeArchiveStaysLocal(t *testing.T) {
	s := serve(t)
	save := saving(pod(t, s.remote("key")))
	save.MaxSize = 10
	require.NoError(t, os.WriteFile("lib", nil, 0o644))
	var log strings.Builder
	require.NoError(t, save.Run(t.Context(), &log))
	assert.Contains(t, log.String(), "MaxUploadedArchiveSize")
	assert.Empty(t, s.calls)
}

func TestParallelDownloadStartsOverWhenTheObjectChanges(t *testing.T) {
	noise := func(size int) string {
		content := make([]byte, size)
		_, _ = rand.Read(content)
		return string(content)
	}
	for _, after := range []string{noise(30_000), noise(10)} {
		s := serve(t)
		fill(t, s.remote("key"), noise(20_000))
		fill(t, s.remote("next"), after)
		s.fault = func(call int, _ http.ResponseWriter) bool {
			if call == 5 {
				s.objects["/key"] = s.objects["/next"]
			}
			return false
		}

		restore := Restore{Transfer: pod(t, s.remote("key"))}
		restore.Parallel, restore.ChunkSize = true, 3000
		var log strings.Builder
		require.NoError(t, restore.Run(t.Context(), &log))
		assert.Equal(t, after, read(t, "lib"))
		assert.Contains(t, log.String(), errReplaced.Error())
	}
}

func TestStoreFaults(t *testing.T) {
	refuse := func(times, code int, body string) func(int, http.ResponseWriter) bool {
		return func(call int, w http.ResponseWriter) bool {
			if call > times {
				return false
			}
			w.Header().Set("Location", "/elsewhere")
			http.Error(w, body, code)
			return true
		}
	}
	tests := map[string]struct {
		fault         func(int, http.ResponseWriter) bool
		save, restore string
	}{
		"busy twice": {fault: refuse(2, 503, "")},
		"down":       {refuse(9, 503, ""), "503", "503"},
		"no bucket":  {refuse(1, 404, "<Error><Code>NoSuchBucket</Code></Error>"), "NoSuchBucket", "NoSuchBucket"},
		"denied":     {refuse(1, 403, "<Error><Code>AccessDenied</Code></Error>"), "AccessDenied", "s3:ListBucket"},
		"moved":      {refuse(1, 302, ""), "302 Found", "no such cache"},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			s := serve(t)
			fill(t, s.remote("key"), "warm")
			check := func(err error, want string) {
				t.Helper()
				s.calls = nil
				if want == "" {
					assert.NoError(t, err)
				} else {
					assert.ErrorContains(t, err, want)
				}
			}
			s.calls, s.fault = nil, test.fault
			check(saving(Transfer{File: filepath.Join(t.TempDir(), "c"), Remote: s.remote("key"), Retry: web.Retry{Retries: 2}}).Run(t.Context(), io.Discard), test.save)
			check(Restore{Transfer: pod(t, s.remote("key"))}.Run(t.Context(), io.Discard), test.restore)
		})
	}
}

func TestAnUnreachableStoreShowsNoSignature(t *testing.T) {
	s := serve(t)
	s.fault = func(_ int, w http.ResponseWriter) bool {
		connection, _, _ := http.NewResponseController(w).Hijack()
		_, _ = io.WriteString(connection, "127.0.0.1 speaks no HTTP\r\n\r\n")
		return connection.Close() == nil
	}
	for _, redact := range []bool{false, true} {
		save := saving(pod(t, s.remote("key")))
		save.RedactURL = redact
		require.NoError(t, os.WriteFile("lib", nil, 0o644))
		var log strings.Builder
		fmt.Fprintln(&log, save.Run(t.Context(), &log), Restore{Transfer: save.Transfer}.Run(t.Context(), &log))
		assert.Contains(t, log.String(), "malformed HTTP")
		assert.NotContains(t, log.String(), "signature")
		assert.Equal(t, !redact, strings.Contains(log.String(), "127.0.0.1"), log.String())
	}
}

func TestAnUnwritableCacheFolderIsNamed(t *testing.T) {
	s := serve(t)
	fill(t, s.remote("key"), "warm")
	restore := Restore{Transfer: pod(t, s.remote("key"))}
	restore.File = filepath.Join(os.DevNull, "cache.zip")
	assert.ErrorContains(t, restore.Run(t.Context(), io.Discard), "cache_dir")
}

func TestCredentialsComeFromTheEnvFileFirst(t *testing.T) {
	s := serve(t)
	t.Setenv("AWS_ACCESS_KEY_ID", "the-jobs-own")
	save := saving(pod(t, Remote{GoCloudURL: "s3://bucket/a%20key?use_path_style=true&dualstack=true&ssetype=AES256&endpoint=" + s.URL}))
	save.EnvFile, save.Metadata = "env", `{"cachekey": "a key"}`
	require.NoError(t, os.WriteFile("lib", nil, 0o644))

	require.NoError(t, os.WriteFile("env", []byte("AWS_SECRET_ACCESS_KEY=\"hush"), 0o600))
	err := save.Run(t.Context(), io.Discard)
	require.ErrorContains(t, err, "--env-file")
	assert.NotContains(t, err.Error(), "hush")

	require.NoError(t, os.WriteFile("env", []byte("AWS_ACCESS_KEY_ID=\"temporary\"\nAWS_SECRET_ACCESS_KEY=\"hush\"\n"), 0o600))
	require.NoError(t, save.Run(t.Context(), io.Discard))
	header := s.objects["/bucket/a key"].header
	assert.Contains(t, header.Get("Authorization"), "Credential=temporary/")
	assert.Equal(t, "a key", header.Get("X-Amz-Meta-Cachekey"))
	assert.Equal(t, "AES256", header.Get("X-Amz-Server-Side-Encryption"))
}

// tidyingLog removes a file as soon as the log says that it has been found.
type tidyingLog struct {
	text strings.Builder
	file string
}

func (l *tidyingLog) Write(line []byte) (int, error) {
	if bytes.HasPrefix(line, []byte(l.file+": found")) {
		_ = os.Remove(l.file)
	}
	return l.text.Write(line)
}

func TestACacheWhoseFilesVanishReplacesNothing(t *testing.T) {
	s := serve(t)
	fill(t, s.remote("key"), "earlier")
	save := saving(pod(t, s.remote("key")))
	require.NoError(t, os.WriteFile("lib", []byte("later"), 0o644))
	log := &tidyingLog{file: "lib"}
	require.NoError(t, save.Run(t.Context(), log))
	assert.Contains(t, log.text.String(), "lib: left out")
	assert.Contains(t, log.text.String(), "No files to cache.")

	require.NoError(t, Restore{Transfer: save.Transfer}.Run(t.Context(), io.Discard))
	assert.Equal(t, "earlier", read(t, "lib"))
}
