package doctor

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gitlabrunner/gitlab-runner/common"
)

func TestCheckCache(t *testing.T) {
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	t.Setenv("AWS_CONFIG_FILE", os.DevNull)
	t.Setenv("AWS_PROFILE", "")
	for name, tc := range map[string]struct {
		status int
		code   string
		want   Status
		says   string
	}{
		"a miss":                   {http.StatusNotFound, "NoSuchKey", OK, "have not been tried"},
		"no bucket":                {http.StatusNotFound, "NoSuchBucket", Fault, "NoSuchBucket"},
		"a wrong key":              {http.StatusForbidden, "SignatureDoesNotMatch", Fault, "SignatureDoesNotMatch"},
		"an outage":                {http.StatusServiceUnavailable, "SlowDown", Fault, "503"},
		"no right to list":         {http.StatusForbidden, "AccessDenied", Warning, "cannot tell"},
		"some web server":          {http.StatusNotFound, "", Warning, "cannot tell"},
		"a server that has it all": {http.StatusOK, "", Warning, "cannot tell"},
	} {
		t.Run(name, func(t *testing.T) {
			store := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				assert.Equal(t, http.MethodGet, r.Method)
				w.WriteHeader(tc.status)
				fmt.Fprintf(w, "<Error><Code>%s</Code></Error>", tc.code)
			}))
			defer store.Close()

			checks := checkCache(t.Context(), &common.RunnerConfig{Cache: common.CacheConfig{Type: "s3", S3: common.CacheS3Config{
				ServerAddress: strings.TrimPrefix(store.URL, "http://"), Insecure: true, BucketName: "cache", BucketLocation: "here",
				AccessKey: "the-access-key", SecretKey: "the-secret-key",
			}}})

			require.Len(t, checks, 1)
			assert.Equal(t, tc.want, checks[0].Status)
			assert.Contains(t, checks[0].Message, tc.says)
			assert.NotRegexp(t, "the-access-key|X-Amz", checks[0].Message)
		})
	}
}
