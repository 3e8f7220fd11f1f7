package cache

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/helpers/internal/gocloud"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

const role = "arn:aws:iam::123456789012:role/cache"

var (
	reading = grant{object: "key", lifetime: 10 * time.Minute}
	writing = grant{object: "key", lifetime: 10 * time.Minute, upload: true, metadata: map[string]string{"cachekey": "key"}}
)

func s3With(t *testing.T, edit func(*common.CacheS3Config)) (*s3Provider, *clocktesting.FakePassiveClock) {
	t.Helper()
	config, clock := minio(), clocktesting.NewFakePassiveClock(now)
	edit(&config)
	provider := newS3(config, NewMetrics(nil), clock)
	return provider, clock
}

func linkOf(t *testing.T, p provider, g grant) spec.CacheLink {
	t.Helper()
	link, err := p.link(t.Context(), g)
	require.NoError(t, err)
	return link
}

func TestS3Addresses(t *testing.T) {
	type config = common.CacheS3Config
	for name, tc := range map[string]struct {
		want string
		c    config
	}{
		"a server with a port": {
			want: "https://minio.example:9000/bucket/key", c: config{ServerAddress: "minio.example:9000"},
		},
		"the default port without TLS": {
			want: "http://minio.example/bucket/key", c: config{ServerAddress: "minio.example:80", Insecure: true},
		},
		"a pasted URL": {want: "http://pasted.example/bucket/key", c: config{ServerAddress: "http://pasted.example/"}},
		"path style turned off": {
			want: "https://bucket.minio.example/key",
			c:    config{ServerAddress: "minio.example", PathStyle: new(false)},
		},
		"Google's endpoint": {
			want: "https://bucket.storage.googleapis.com/key", c: config{ServerAddress: "storage.googleapis.com"},
		},
		"AWS's global endpoint": {
			want: "https://bucket.s3.dualstack.eu-west-1.amazonaws.com/key",
			c:    config{ServerAddress: "s3.amazonaws.com"},
		},
		"dual stack turned off": {
			want: "https://bucket.s3.eu-west-1.amazonaws.com/key", c: config{DualStack: new(false)},
		},
		"path style on AWS": {
			want: "https://s3.dualstack.eu-west-1.amazonaws.com/bucket/key", c: config{PathStyle: new(true)},
		},
		"acceleration": {
			want: "https://bucket.s3-accelerate.amazonaws.com/key",
			c:    config{Accelerate: true, DualStack: new(false)},
		},
		"a regional endpoint": {
			want: "https://bucket.s3.eu-west-2.amazonaws.com/key",
			c:    config{ServerAddress: "s3.eu-west-2.amazonaws.com"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			provider, _ := s3With(t, func(edited *config) {
				tc.c.BucketName, tc.c.BucketLocation, tc.c.AuthenticationType, tc.c.AccessKey, tc.c.SecretKey = "bucket", "eu-west-1", "Access-Key", "id", "key"
				*edited = tc.c
			})
			address, _, _ := strings.Cut(linkOf(t, provider, reading).URL, "?")
			assert.Equal(t, tc.want, address)
		})
	}
}

func TestS3SignsWhatTheHelperSends(t *testing.T) {
	provider, _ := s3With(t, func(c *common.CacheS3Config) {
		c.ServerSideEncryption, c.ServerSideEncryptionKeyID, c.SessionToken = "kms", "alias/cache", "session"
	})
	put := linkOf(t, provider, writing)
	assert.Equal(t, map[string]string{
		"X-Amz-Meta-Cachekey": "key", "X-Amz-Server-Side-Encryption": "aws:kms", "X-Amz-Server-Side-Encryption-Aws-Kms-Key-Id": "alias/cache",
	}, put.Headers)
	assert.Equal(t, "session", parse(t, put.URL).Query().Get("X-Amz-Security-Token"))
	assert.NotContains(t, fmt.Sprint(put), "long-lived")
	assert.Equal(t, "host", parse(t, linkOf(t, provider, reading).URL).Query().Get("X-Amz-SignedHeaders"))
}

func TestS3AsksForTheRegionUntilItIsTold(t *testing.T) {
	answers := []http.HandlerFunc{
		func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusForbidden) },
		func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprint(w, "<LocationConstraint>EU</LocationConstraint>")
		},
	}
	var calls atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { answers[calls.Add(1)-1](w, r) }))
	defer server.Close()
	provider, clock := s3With(t, func(c *common.CacheS3Config) { c.ServerAddress, c.BucketLocation = server.URL, "" })

	for _, step := range []struct {
		after  time.Duration
		region string
	}{{0, "us-east-1"}, {time.Second, "us-east-1"}, {guessLifetime, "eu-west-1"}, {time.Hour, "eu-west-1"}} {
		clock.SetTime(now.Add(step.after))
		assert.Contains(t, parse(t, linkOf(t, provider, reading).URL).Query().Get("X-Amz-Credential"), "/"+step.region+"/")
	}
	assert.EqualValues(t, 2, calls.Load())
}

// serveSTS has AWS's token service answered here, and returns its calls.
func serveSTS(t *testing.T, expiry time.Time, before func()) <-chan url.Values {
	calls := make(chan url.Values, 100)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		action := r.PostFormValue("Action")
		calls <- r.PostForm
		before()
		fmt.Fprintf(w, `<%[1]sResponse><%[1]sResult><Credentials><AccessKeyId>temporary</AccessKeyId><SecretAccessKey>secret</SecretAccessKey>
			<SessionToken>session</SessionToken><Expiration>%[2]s</Expiration></Credentials></%[1]sResult></%[1]sResponse>`, action, expiry.Format(time.RFC3339))
	}))
	t.Cleanup(server.Close)
	t.Setenv("AWS_ENDPOINT_URL_STS", server.URL)
	return calls
}

func TestS3UsesTheWorkloadIdentity(t *testing.T) {
	calls := serveSTS(t, time.Now().Add(time.Hour), func() {})
	tokenFile := filepath.Join(t.TempDir(), "token")
	require.NoError(t, os.WriteFile(tokenFile, []byte("projected"), 0o600))
	t.Setenv("AWS_WEB_IDENTITY_TOKEN_FILE", tokenFile)
	t.Setenv("AWS_ROLE_ARN", role)

	provider, _ := s3With(t, func(c *common.CacheS3Config) { c.AuthenticationType = "iam" })
	assert.Regexp(t, "^temporary/", parse(t, linkOf(t, provider, reading).URL).Query().Get("X-Amz-Credential"))
	require.Len(t, calls, 1)
	assert.Equal(t, "projected", (<-calls).Get("WebIdentityToken"))
}

func TestUploadRoleServesUploadsOnly(t *testing.T) {
	calls := serveSTS(t, now.Add(time.Hour), func() {})
	provider, _ := s3With(t, func(c *common.CacheS3Config) { c.UploadRoleARN, c.ServerSideEncryption = role, "S3" })

	assert.Empty(t, linkOf(t, provider, reading).GoCloudURL)
	assert.Equal(t, spec.CacheLink{
		GoCloudURL: "s3://bucket/key?awssdk=v2&endpoint=https%3A%2F%2Fminio.example%3A9000&hostname_immutable=true&region=eu-west-1&ssetype=AES256&use_path_style=true",
		Env:        map[string]string{"AWS_ACCESS_KEY_ID": "temporary", "AWS_SECRET_ACCESS_KEY": "secret", "AWS_SESSION_TOKEN": "session", "AWS_PROFILE": ""},
	}, linkOf(t, provider, writing))
	call := <-calls
	assert.Equal(t, role, call.Get("RoleArn"))
	assert.Contains(t, call.Get("Policy"), `"arn:aws:s3:::bucket/key"`)
}

func TestRoleSessionsAreReusedWhileTheyOutlastTheJob(t *testing.T) {
	calls := serveSTS(t, now.Add(time.Hour), func() {})
	registry := prometheus.NewRegistry()
	provider, clock := s3With(t, func(c *common.CacheS3Config) { c.RoleARN = role })
	provider.roles.metrics = NewMetrics(registry)

	for _, step := range []struct {
		after time.Duration
		grant grant
		calls int
	}{{0, reading, 1}, {49 * time.Minute, reading, 1}, {49 * time.Minute, writing, 2}, {51 * time.Minute, reading, 3}} {
		clock.SetTime(now.Add(step.after))
		linkOf(t, provider, step.grant)
		assert.Len(t, calls, step.calls)
	}
	families, err := registry.Gather()
	require.NoError(t, err)
	counts := map[string]float64{}
	for _, family := range families {
		counts[strings.TrimPrefix(family.GetName(), "gitlab_runner_cache_s3_assume_role_")] = family.GetMetric()[0].GetCounter().GetValue()
	}
	assert.Subset(t, counts, map[string]float64{"cache_hits_total": 1, "cache_misses_total": 3, "failures_total": 0})

	provider, _ = s3With(t, func(c *common.CacheS3Config) { c.RoleARN, c.DisableAssumeRoleCredentialsCaching = role, true })
	linkOf(t, provider, reading)
	linkOf(t, provider, reading)
	assert.Len(t, calls, 5)
}

func TestRoleCallsQueue(t *testing.T) {
	answer := make(chan struct{})
	calls := serveSTS(t, now.Add(time.Hour), func() { <-answer })
	provider, _ := s3With(t, func(c *common.CacheS3Config) { c.RoleARN, c.AssumeRoleMaxConcurrency = role, 1 })

	var first sync.WaitGroup
	first.Go(func() { _, _ = provider.link(t.Context(), reading) })
	<-calls
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	_, err := provider.link(ctx, writing)
	assert.ErrorIs(t, err, context.DeadlineExceeded)
	assert.Empty(t, calls)
	close(answer)
	first.Wait()
}

func TestSessionPolicy(t *testing.T) {
	assert.JSONEq(t, `{"Version": "2012-10-17", "Statement": [
		{"Effect": "Allow", "Action": ["s3:GetObject"], "Resource": "arn:aws-cn:s3:::b/p/${*}${?}${$}{aws:userid}\""}]}`,
		sessionPolicy(gocloud.S3Bucket{Name: "b", Region: "cn-north-1"}, grant{object: `p/*?${aws:userid}"`}))
	assert.JSONEq(t, `{"Version": "2012-10-17", "Statement": [
		{"Effect": "Allow", "Action": ["s3:GetObject", "s3:PutObject", "s3:AbortMultipartUpload"], "Resource": "arn:aws:s3:::b/key"},
		{"Effect": "Allow", "Action": ["kms:Decrypt", "kms:GenerateDataKey"], "Resource": "arn:aws:kms:eu-west-1:*:key/1234"}]}`,
		sessionPolicy(gocloud.S3Bucket{Name: "b", Region: "eu-west-1", KMSKey: "1234"}, writing))
	for key, want := range map[string]string{"alias/ci": "arn:aws-us-gov:kms:us-gov-west-1:*:key/*", "arn:aws:kms:r:1:key/2": "arn:aws:kms:r:1:key/2"} {
		assert.Equal(t, want, kmsResource(gocloud.S3Bucket{Region: "us-gov-west-1", KMSKey: key}))
	}
}
