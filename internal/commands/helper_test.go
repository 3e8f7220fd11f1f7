package commands

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestHelperTakesTheOfficialFlags(t *testing.T) {
	const (
		job      = " url token id tls-ca-file tls-cert-file tls-key-file transfer-meter-frequency"
		files    = " path exclude untracked verbose compression-level"
		transfer = " file url gocloud-url timeout env-file redact-url retry retry-time transfer-buffer-size chunk-size concurrency transfer-meter-frequency"
	)
	c := newCLI(t)
	for command, flags := range map[string]string{
		"artifacts-uploader": "name expire-in artifact-format artifact-type timeout response-header-timeout ci-debug-trace generate-artifacts-metadata " +
			"runner-id repo-url repo-digest job-name executor-name runner-name started-at ended-at schema-version metadata-parameter" + job + files,
		"artifacts-downloader": "direct-download archiver-staging-dir retry retry-time" + job,
		"cache-archiver":       "alternate-file header check-url max-uploaded-archive-size metadata compression-format" + transfer + files,
		"cache-extractor":      "head-url alternate-url alternate-head-url alternate-gocloud-url" + transfer,
		"health-check":         "port",
	} {
		help := c.run(0, command, "--help")
		for flag := range strings.FieldsSeq(flags) {
			assert.Contains(t, help, "--"+flag+" ", command)
		}
	}
}

func TestHelperWorksAmongAJobsVariables(t *testing.T) {
	c := newCLI(t)
	uploads := make(chan string, 1)
	gitlab := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		uploads <- r.URL.Path + " " + r.Header.Get("Job-Token") + " " + string(body)
		w.WriteHeader(http.StatusCreated)
	}))
	defer gitlab.Close()
	for key, value := range map[string]string{
		"CI_SERVER_URL": gitlab.URL, "CI_JOB_TOKEN": "job-token", "CI_JOB_ID": "7", "CI_DEBUG_TRACE": "yes", "LOG_LEVEL": "chatty",
		"ARTIFACT_COMPRESSION_LEVEL": "fastest", "TRANSFER_METER_FREQUENCY": "1s",
	} {
		t.Setenv(key, value)
	}
	t.Chdir(t.TempDir())
	require.NoError(t, os.WriteFile("-a,b", []byte("stored as it is"), 0o644))

	assert.Contains(t, c.run(0, "artifacts-uploader", "--path", "-a,b"), "Uploading artifacts ")
	assert.Regexp(t, `(?s)^/api/v4/jobs/7/artifacts job-token .*stored as it is`, <-uploads)
	assert.NotContains(t, c.run(0, "artifacts-uploader", "--help"), "job-token")

	archive := filepath.Join(t.TempDir(), "cache.zip")
	assert.NotContains(t, c.run(1, "cache-extractor", "--file", archive), "ERROR", "a miss is no error")
	c.run(0, "cache-archiver", "--file", archive, "--path", "*")
	t.Setenv("ARCHIVE_MAX_UNPACKED_SIZE", "3")
	assert.Contains(t, c.run(1, "cache-extractor", "--file", archive), "more than 3 bytes")
}
