package cache

import (
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

var now = time.Date(2019, 2, 1, 9, 0, 0, 0, time.UTC)

// TestMain keeps the SDKs from this machine's credentials, and from any server but the tests' own.
func TestMain(m *testing.M) {
	wall := httptest.NewServer(http.NotFoundHandler())
	defer wall.Close()
	os.Clearenv()
	for key, value := range map[string]string{
		"HOME": os.DevNull, "AWS_EC2_METADATA_DISABLED": "true", "HTTPS_PROXY": wall.URL, "HTTP_PROXY": wall.URL,
		"GCE_METADATA_HOST": wall.Listener.Addr().String(),
	} {
		if err := os.Setenv(key, value); err != nil {
			panic(err)
		}
	}
	m.Run()
}

func minio() common.CacheS3Config {
	return common.CacheS3Config{ServerAddress: "minio.example:9000", BucketName: "bucket", BucketLocation: "eu-west-1", AccessKey: "id", SecretKey: "long-lived"}
}

func signerFor(t testing.TB, config common.CacheConfig, timeout int) spec.CacheSigner {
	t.Helper()
	store, err := NewStore(&common.RunnerConfig{Token: "glrt-t1_abcdefghijklmnop", Cache: config}, nil)
	require.NoError(t, err)
	return store.ForJob(&spec.Job{Payload: &spec.Payload{Info: spec.Info{ProjectID: 42}, RunnerInfo: spec.RunnerInfo{Timeout: timeout}}})
}

func parse(t testing.TB, address string) *url.URL {
	t.Helper()
	parsed, err := url.Parse(address)
	require.NoError(t, err)
	return parsed
}

func TestObjectNamesAreUpstreams(t *testing.T) {
	for name, tc := range map[string]struct {
		want   string
		config common.CacheConfig
	}{
		"by default": {want: "/bucket/runner/abcdefghi/project/42/job/main", config: common.CacheConfig{}},
		"below a path": {
			want: "/bucket/ci/runner/abcdefghi/project/42/job/main", config: common.CacheConfig{Path: "ci"},
		},
		"shared": {want: "/bucket/project/42/job/main", config: common.CacheConfig{Shared: true}},
		"shared below a path with slashes": {
			want: "/bucket/a/b/project/42/job/main", config: common.CacheConfig{Shared: true, Path: "/a/b/"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			tc.config.Type, tc.config.S3 = "s3", minio()
			link, err := signerFor(t, tc.config, 600).Download(t.Context(), "job/main")
			require.NoError(t, err)
			assert.Equal(t, tc.want, parse(t, link.URL).Path)
			assert.Equal(t, tc.want, parse(t, link.HeadURL).Path)
		})
	}
}

func TestLinksLastAsLongAsTheJobAndS3Allow(t *testing.T) {
	for name, tc := range map[string]struct {
		timeout int
		want    string
	}{
		"the job's timeout": {timeout: 600, want: "600"},
		"S3's limit":        {timeout: 30 * 24 * 3600, want: "603900"},
	} {
		t.Run(name, func(t *testing.T) {
			link, err := signerFor(t, common.CacheConfig{Type: "s3", S3: minio()}, tc.timeout).Download(t.Context(), "key")
			require.NoError(t, err)
			assert.Equal(t, tc.want, parse(t, link.URL).Query().Get("X-Amz-Expires"))
		})
	}
}

func TestNoTypeIsNoStore(t *testing.T) {
	assert.True(t, signerFor(t, common.CacheConfig{S3: minio()}, 600) == nil)
}

func FuzzKeysStayInTheProject(f *testing.F) {
	for _, key := range []string{"main", "", ".", "../43/main", "a/../../421/x", "/etc", "..%2f43", "a?b#c", "line\nbreak\tand tab"} {
		f.Add(key)
	}
	signer := signerFor(f, common.CacheConfig{Type: "s3", Shared: true, S3: minio()}, 600)
	f.Fuzz(func(t *testing.T, key string) {
		link, err := signer.Upload(t.Context(), key, map[string]string{"cachekey": key})
		if err != nil {
			assert.ErrorContains(t, err, "nothing inside the project's cache")
			return
		}
		assert.Regexp(t, `(?s)^/bucket/project/42/.`, parse(t, link.URL).Path)
		assert.NotContains(t, parse(t, link.URL).Path+"/", "/../")
		assert.Regexp(t, `^[ -~]*$`, link.Headers["X-Amz-Meta-Cachekey"])
	})
}
