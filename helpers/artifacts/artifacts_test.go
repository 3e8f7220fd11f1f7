package artifacts

import (
	"archive/zip"
	"bytes"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gitlabrunner/gitlab-runner/helpers/internal/console"
	"github.com/gitlabrunner/gitlab-runner/helpers/internal/fileset"
	"github.com/gitlabrunner/gitlab-runner/helpers/internal/web"
)

const token = "glcbt-the-job-token"

// server keeps one artifact. Its first calls go to the faults, one each.
type server struct {
	*httptest.Server

	mu       sync.Mutex
	faults   []http.HandlerFunc
	requests []*http.Request
	name     string
	content  []byte
}

func serve(t *testing.T, faults ...http.HandlerFunc) *server {
	s := &server{faults: faults}
	s.Server = httptest.NewServer(s)
	t.Cleanup(s.Close)
	return s
}

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests = append(s.requests, r)
	switch call := len(s.requests) - 1; {
	case call < len(s.faults):
		s.faults[call](w, r)
	case r.Method == http.MethodGet:
		_, _ = w.Write(s.content)
	default:
		file, header, err := r.FormFile("file")
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		s.name = header.Filename
		s.content, _ = io.ReadAll(file)
		w.WriteHeader(http.StatusCreated)
	}
}

func (s *server) job() Job { return Job{URL: s.URL + "/gitlab/ci/", Token: token, ID: 7} }

func (s *server) upload() Upload {
	return Upload{Job: s.job(), Rules: fileset.Rules{Paths: []string{"out"}}, Retry: web.Retry{Retries: 2}, Name: "artifacts"}
}

func answer(code int, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		http.Error(w, body, code)
	}
}

func redirect(code int, location string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		http.Redirect(w, r, location, code)
	}
}

func cut(w http.ResponseWriter, _ *http.Request) {
	_, _ = w.Write(make([]byte, 64<<10))
	panic(http.ErrAbortHandler)
}

func project(t *testing.T) {
	t.Chdir(t.TempDir())
	require.NoError(t, os.Mkdir("out", 0o755))
	require.NoError(t, os.WriteFile("out/app", []byte("built"), 0o755))
}

func packed(t *testing.T) []byte {
	project(t)
	gitlab := serve(t)
	require.NoError(t, gitlab.upload().Run(t.Context(), io.Discard))
	t.Chdir(t.TempDir())
	return gitlab.content
}

func TestUploadNamesAndDescribesTheFile(t *testing.T) {
	project(t)
	t.Setenv("REF", "feature/x")
	for name, test := range map[string]struct{ name, format, want string }{
		"a variable with a slash": {name: "$REF", format: "zip", want: "x.zip"},
		"quotes and an umlaut":    {name: `a "b" ü`, format: "zipzstd", want: `a "b" ü.zip`},
		"no name":                 {format: "tarzstd", want: "default.tar.zst"},
		"a packed report":         {name: "junit.xml", format: "gzip", want: "junit.xml.gz"},
		"a raw report":            {name: "sast.json", format: "raw", want: "sast.json"},
		"a line feed":             {name: "a\nb", format: "zip", want: "a%0Ab.zip"},
	} {
		t.Run(name, func(t *testing.T) {
			gitlab := serve(t)
			u := gitlab.upload()
			u.Paths, u.Name, u.Format, u.Type, u.ExpireIn = []string{"out/app"}, test.name, test.format, "kind", "1 day & more"
			var log strings.Builder
			require.NoError(t, u.Run(t.Context(), &log))

			assert.Equal(t, test.want, gitlab.name)
			assert.Equal(t, "/gitlab/api/v4/jobs/7/artifacts?artifact_format="+test.format+"&artifact_type=kind&expire_in=1+day+%26+more", gitlab.requests[0].RequestURI)
			assert.Equal(t, token, gitlab.requests[0].Header.Get("Job-Token"))
			assert.Contains(t, log.String(), `Uploading artifacts as "kind" to coordinator... 201 Created`)
		})
	}
}

func TestUploadFaults(t *testing.T) {
	project(t)
	busy, broken := answer(503, ""), answer(500, "")
	tests := map[string]struct {
		faults []http.HandlerFunc
		edit   func(*Upload)
		calls  int
		err    string
	}{
		"a restart is outlasted": {faults: []http.HandlerFunc{busy, answer(502, ""), answer(429, ""), busy, busy}, calls: 6},
		"a dropped connection":   {faults: []http.HandlerFunc{func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }}, calls: 2},
		"three tries":            {faults: []http.HandlerFunc{broken, broken, broken}, calls: 3, err: "500 Internal Server Error"},
		"too large":              {faults: []http.HandlerFunc{answer(413, "")}, calls: 1, err: "maximum artifacts size"},
		"GitLab's reason":        {faults: []http.HandlerFunc{answer(400, `{"message":"Invalid Format"}`)}, calls: 1, err: "400 Bad Request (Invalid Format)"},
		"a sign-in page":         {faults: []http.HandlerFunc{redirect(302, "/sign_in")}, calls: 1, err: "302 Found"},
		"nothing to send":        {edit: func(u *Upload) { u.Paths = []string{"none"} }},
		"no token":               {edit: func(u *Upload) { u.Token = "" }, err: "CI_JOB_TOKEN"},
		"an unknown format":      {edit: func(u *Upload) { u.Format = "rar" }, err: `"rar"`},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			gitlab := serve(t, test.faults...)
			u := gitlab.upload()
			if test.edit != nil {
				test.edit(&u)
			}
			var log strings.Builder
			if err := u.Run(t.Context(), &log); test.err == "" {
				assert.NoError(t, err)
			} else {
				assert.ErrorContains(t, err, test.err)
			}
			assert.Len(t, gitlab.requests, test.calls)
			assert.NotContains(t, log.String(), token)
		})
	}
}

func TestAFileThatCannotBePackedIsNotRetried(t *testing.T) {
	project(t)
	u := serve(t).upload()
	u.Format = "raw"
	var log strings.Builder
	assert.ErrorContains(t, u.Run(t.Context(), &log), "only one file")
	assert.NotContains(t, log.String(), "Retrying")
}

func TestARefusalEndsALargeUpload(t *testing.T) {
	project(t)
	large := make([]byte, 16<<20)
	_, _ = rand.Read(large)
	require.NoError(t, os.WriteFile("out/large", large, 0o644))
	tooLarge := func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusRequestEntityTooLarge) }
	assert.ErrorContains(t, serve(t, tooLarge, tooLarge, tooLarge).upload().Run(t.Context(), io.Discard), "413")
}

func TestUploadFollowsARedirect(t *testing.T) {
	project(t)
	primary := serve(t)
	u := serve(t, redirect(307, primary.URL+"/api/v4/jobs/7/artifacts")).upload()
	u.Type = "archive"
	require.NoError(t, u.Run(t.Context(), io.Discard))
	assert.Equal(t, "/api/v4/jobs/7/artifacts?artifact_type=archive", primary.requests[0].RequestURI)
	assert.Equal(t, "artifacts.zip", primary.name)

	_, err := redirected(&url.URL{Scheme: "https", Host: "gitlab.example"}, "http://gitlab.example/")
	assert.ErrorContains(t, err, "unencrypted")
}

func TestUploadWithOwnAuthorityAndClientCertificate(t *testing.T) {
	project(t)
	gitlab := &server{}
	gitlab.Server = httptest.NewUnstartedServer(gitlab)
	gitlab.TLS = &tls.Config{ClientAuth: tls.RequireAnyClientCert}
	gitlab.StartTLS()
	defer gitlab.Close()

	u := gitlab.upload()
	assert.ErrorContains(t, u.Run(t.Context(), io.Discard), "unknown authority")

	key, err := x509.MarshalPKCS8PrivateKey(gitlab.TLS.Certificates[0].PrivateKey)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile("cert", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: gitlab.Certificate().Raw}), 0o600))
	require.NoError(t, os.WriteFile("key", pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), 0o600))
	u.TLSFiles = web.TLSFiles{CAFile: "cert", CertFile: "cert", KeyFile: "key"}
	assert.NoError(t, u.Run(t.Context(), io.Discard))
}

func TestProvenance(t *testing.T) {
	project(t)
	gitlab := serve(t)
	u := gitlab.upload()
	u.Provenance = Provenance{
		Generate: true, RunnerID: 3, JobName: "build", RepoURL: "https://gitlab.example/g/p", Parameters: []string{"SECRET"},
		StartedAt: "2026-01-02T04:00:00+01:00", EndedAt: "2026-01-02T03:05:00Z",
	}
	require.NoError(t, u.Run(t.Context(), io.Discard))

	archive, err := zip.NewReader(bytes.NewReader(gitlab.content), int64(len(gitlab.content)))
	require.NoError(t, err)
	content, err := fs.ReadFile(archive, "artifacts-metadata.json")
	require.NoError(t, err)
	var statement struct {
		Subject   []subject
		Predicate map[string]map[string]json.RawMessage
	}
	require.NoError(t, json.Unmarshal(content, &statement))
	assert.Equal(t, []subject{{"out/app", map[string]string{"sha256": "586a866f990ab55e36decfffc2011f172e4452d5141c939a5436baffba11111d"}}}, statement.Subject)
	assert.JSONEq(t, `{"SECRET": "", "entryPoint": "build", "source": "https://gitlab.example/g/p"}`, string(statement.Predicate["buildDefinition"]["externalParameters"]))
	assert.JSONEq(t, `{"invocationId": "7", "startedOn": "2026-01-02T03:00:00Z", "finishedOn": "2026-01-02T03:05:00Z"}`, string(statement.Predicate["runDetails"]["metadata"]))
	assert.Contains(t, string(statement.Predicate["runDetails"]["builder"]), "https://gitlab.example/g/p/-/runners/3")
}

func TestDownload(t *testing.T) {
	archive := packed(t)
	store, refusing := serve(t), serve(t, answer(403, ""))
	store.content = archive
	const signed = "/bucket/file?X-Amz-Signature=signature"
	const direct, plain = "direct_download=true", ""
	tests := map[string]struct {
		faults  []http.HandlerFunc
		queries []string
		err     string
	}{
		"from GitLab":           {queries: []string{direct}},
		"from its store":        {faults: []http.HandlerFunc{redirect(302, store.URL+signed)}, queries: []string{direct}},
		"its store refuses":     {faults: []http.HandlerFunc{redirect(302, refusing.URL+signed)}, queries: []string{direct, plain}},
		"cut off, then whole":   {faults: []http.HandlerFunc{cut}, queries: []string{direct, plain}},
		"expired":               {faults: []http.HandlerFunc{answer(404, ""), answer(404, "")}, queries: []string{direct, plain}, err: "job 7 have expired"},
		"a page and no archive": {faults: []http.HandlerFunc{answer(200, "<html>")}, queries: []string{direct}, err: "not a valid zip"},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			t.Chdir(t.TempDir())
			gitlab := serve(t, test.faults...)
			gitlab.content = archive
			staging := t.TempDir()

			var log strings.Builder
			err := Download{Job: gitlab.job(), Retry: web.Retry{Retries: 2}, Direct: true, StagingDir: staging}.Run(t.Context(), &log)
			if test.err == "" {
				assert.NoError(t, err)
				assert.FileExists(t, "out/app")
			} else {
				assert.ErrorContains(t, err, test.err)
			}
			var queries []string
			for _, request := range gitlab.requests {
				queries = append(queries, request.URL.RawQuery)
			}
			assert.Equal(t, test.queries, queries)
			assert.NotContains(t, log.String(), "signature")
			left, _ := os.ReadDir(staging)
			assert.Empty(t, left)
		})
	}
	assert.Empty(t, store.requests[0].Header.Get("Job-Token"), "the store saw the job's token")
}

func TestDownloadFromAnotherGitLabAddressKeepsTheToken(t *testing.T) {
	primary := serve(t)
	primary.content = packed(t)
	secondary := serve(t, redirect(307, primary.URL+"/api/v4/jobs/7/artifacts"))
	require.NoError(t, Download{Job: secondary.job()}.Run(t.Context(), io.Discard))
	assert.Equal(t, token, primary.requests[0].Header.Get("Job-Token"))
}

func TestFilesThatVanishBeforeARetryAreAWarning(t *testing.T) {
	for name, test := range map[string]struct {
		format, path, removed, says string
		uploaded                    bool
	}{
		"one of two":      {"zip", "out", "out/app", "out/app: left out", true},
		"the whole of it": {"tarzstd", "out", "out", "No files to upload", false},
		"a report":        {"gzip", "out/app", "out/app", "No files to upload", false},
	} {
		t.Run(name, func(t *testing.T) {
			project(t)
			gitlab := serve(t, func(w http.ResponseWriter, r *http.Request) {
				answer(http.StatusInternalServerError, "")(w, r)
				assert.NoError(t, os.RemoveAll(test.removed))
			})
			u := gitlab.upload()
			u.Format, u.Paths = test.format, []string{test.path}
			var log strings.Builder
			require.NoError(t, u.Run(t.Context(), &log))
			gitlab.Close()
			assert.Contains(t, log.String(), test.says)
			assert.Equal(t, test.uploaded, len(gitlab.content) > 0)
		})
	}
}

func TestAFileThatVanishesIsNoSubject(t *testing.T) {
	project(t)
	var log strings.Builder
	out := console.Console{Writer: &log}
	files, err := fileset.Rules{Paths: []string{"out"}}.Select(t.Context(), out)
	require.NoError(t, err)
	require.NoError(t, os.Remove("out/app"))

	list, err := subjects(files, out)
	require.NoError(t, err)
	assert.Empty(t, list)
	assert.NotContains(t, files, "out/app")
	assert.Contains(t, log.String(), "out/app: left out")
}
