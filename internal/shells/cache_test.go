package shells

import (
	"context"
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

// hashOfDeps is the SHA-256 of "deps".
const hashOfDeps = "f93464a48a2b9281080b555fac1081b1852154552800cbc6a2440ad1e3629033"

// signer makes links that show which object they are for.
type signer func(key string) (spec.CacheLink, error)

func (s signer) Download(_ context.Context, key string) (spec.CacheLink, error) { return s(key) }

func (s signer) Upload(_ context.Context, key string, metadata map[string]string) (spec.CacheLink, error) {
	link, err := s(key)
	if link.URL != "" {
		link.Headers = map[string]string{"x-amz-meta-cachekey": metadata["cachekey"]}
	}
	return link, err
}

var presigner = signer(func(key string) (spec.CacheLink, error) {
	return spec.CacheLink{URL: "url:" + key + "?a&b", HeadURL: "head:" + key}, nil
})

func cacheOf(key string, fallbacks ...string) spec.Cache {
	return spec.Cache{Key: key, FallbackKeys: fallbacks, Paths: []string{"vendor/"}}
}

func TestCacheKeys(t *testing.T) {
	plain := cachePlace{"deps", "deps/cache.zip"}
	hashed := cachePlace{hashOfDeps[:2] + "/" + hashOfDeps, hashOfDeps + "/cache.zip"}
	p := newPod(t, "bash")
	key, err := newCacheKey(p.job(), "deps")
	require.NoError(t, err)
	assert.Equal(t, cacheKey{"deps", plain, hashed}, key)

	key, err = newCacheKey(p.job(), `..%2f..\sub/./deps `)
	require.NoError(t, err)
	assert.Equal(t, "sub/deps", key.main.object)
	for _, given := range []string{"", "..", " "} {
		_, err = newCacheKey(p.job(), given)
		require.Error(t, err, given)
	}
	assert.Equal(t, "test/main", primaryKey(p.job(), spec.Cache{}))

	p.set("FF_HASH_CACHE_KEYS=true")
	key, err = newCacheKey(p.job(), "deps")
	require.NoError(t, err)
	assert.Equal(t, cacheKey{"deps", hashed, plain}, key)
	key, err = newCacheKey(p.job(), "../deps")
	require.NoError(t, err)
	assert.Equal(t, plain, key.other, "a hashed key's plain twin stays inside the project's folder")
}

func TestRestoreStopsAtTheFirstHit(t *testing.T) {
	inEveryShell(t, func(p *pod) {
		calls := p.installHelper(flagsOf16, "NOTHING")
		p.set("BRANCH=topic", "CACHE_FALLBACK_KEY=last", "CACHE_REQUEST_TIMEOUT=3")
		p.payload.Caches = []spec.Cache{cacheOf("miss-$BRANCH", "$UNSET", "it's main", "unused"), cacheOf("miss")}
		output := p.run(RestoreCache)
		assert.Equal(p, []string{
			"|cache-extractor|--file|CACHE/miss-topic/cache.zip|--timeout|3", "|cache-extractor|--file|CACHE/it's main/cache.zip|--timeout|3",
			"|cache-extractor|--file|CACHE/miss/cache.zip|--timeout|3", "|cache-extractor|--file|CACHE/last/cache.zip|--timeout|3",
		}, calls())
		assert.Equal(p, 2, strings.Count(output, "Successfully extracted cache"))
	})
}

func TestTheFallbackKeyCannotNameAProtectedCache(t *testing.T) {
	for _, key := range []string{"a-protected", "a-protected. ", "a-protected/", "a-protected/x/..", "a-protected%2F"} {
		p := newPod(t, "bash")
		p.set("CACHE_FALLBACK_KEY="+key, "FF_HASH_CACHE_KEYS=true")
		p.payload.Caches = []spec.Cache{cacheOf("deps")}
		p.install(helperProgram, "exit 1")
		output := p.run(RestoreCache)
		assert.Contains(t, output, "not allowed to end in", key)
		assert.Equal(t, 1, strings.Count(output, "Checking cache"), key)
	}
}

func TestNewerCacheFlagsGoToAHelperThatTakesThem(t *testing.T) {
	const (
		other     = hashOfDeps + "/cache.zip"
		extractor = "|cache-extractor|--file|CACHE/deps/cache.zip|--timeout|10|--url|url:deps?a&b"
		archiver  = `{"cachekey":"deps"}|cache-archiver|--file|CACHE/deps/cache.zip|--timeout|10|--url|url:deps?a&b|` +
			"--header|x-amz-meta-cachekey: deps|--max-uploaded-archive-size|1000|--path|vendor/"
	)
	object := hashOfDeps[:2] + "/" + hashOfDeps
	recent := []string{
		extractor + "|--head-url|head:deps|--alternate-url|url:" + object + "?a&b|--alternate-head-url|head:" + object,
		archiver + "|--alternate-file|CACHE/" + other + "|--check-url|head:deps",
	}
	inEveryShell(t, func(p *pod) {
		p.input.Cache, p.runner.Cache.MaxUploadedArchiveSize = presigner, 1000
		p.payload.Caches = []spec.Cache{cacheOf("deps")}
		for name, test := range map[string]struct {
			image, flags string
			want         []string
		}{
			"the default image": {flags: flagsOf19, want: recent},
			"a recent image":    {image: "helper:new", flags: flagsOf19, want: recent},
			"an old image":      {image: "helper:old", flags: flagsOf16, want: []string{extractor, archiver}},
		} {
			p.subtest(name, func(p *pod) {
				p.runner.Kubernetes.HelperImage = test.image
				calls := p.installHelper(test.flags, "CACHE_METADATA")
				p.run(RestoreCache, ArchiveCache)
				assert.Equal(p, test.want, calls())
			})
		}
	})
}

func TestTemporaryCredentialsReachOnlyTheHelpersEnvironment(t *testing.T) {
	p := newPod(t, "bash")
	calls := p.installHelper(flagsOf19, "AWS_SESSION_TOKEN")
	p.set("CI_DEBUG_TRACE=true", "AWS_SESSION_TOKEN=the job's own")
	p.payload.Caches = []spec.Cache{cacheOf("deps")}
	p.input.Cache = signer(func(key string) (spec.CacheLink, error) {
		return spec.CacheLink{GoCloudURL: "s3://bucket/" + key, Env: map[string]string{"AWS_SESSION_TOKEN": "$temporary"}}, nil
	})
	assert.NotContains(t, p.run(RestoreCache), "temporary")
	assert.Equal(t, []string{"$temporary|cache-extractor|--file|CACHE/deps/cache.zip|--timeout|10|--gocloud-url|s3://bucket/deps"}, calls())
}

func TestRedactURL(t *testing.T) {
	inEveryShell(t, func(p *pod) {
		p.runner.Cache.RedactURL, p.input.Cache = true, presigner
		p.payload.Caches = []spec.Cache{cacheOf("deps")}
		calls := p.installHelper(flagsOf19+" redact-url", "NOTHING")
		p.run(RestoreCache, ArchiveCache)
		assert.Equal(p, 2, strings.Count(strings.Join(calls(), "\n"), "|--redact-url"))

		p.install(helperProgram, `echo 'Get "https://store.example.com/deps?a=b": refused' >&2; exit 1`)
		assert.Contains(p, p.run(RestoreCache), `Get "[redacted]": refused`+"\n"+yellow+"Failed to extract cache")
	})
}

func TestCacheFaultsAreWarnings(t *testing.T) {
	inEveryShell(t, func(p *pod) {
		p.installHelper(flagsOf19, "NOTHING")
		p.payload.Caches = []spec.Cache{cacheOf(".."), cacheOf("miss")}
		p.input.Cache = signer(func(string) (spec.CacheLink, error) { return spec.CacheLink{}, errors.New("no credentials") })
		output := p.run(RestoreCache, ArchiveCache)
		for _, want := range []string{
			"Skipping cache extraction", "cannot be downloaded: no credentials", "Failed to extract cache",
			"Skipping cache archiving", "cannot be uploaded: no credentials", "Failed to create cache",
		} {
			assert.Contains(p, output, want)
		}
	})
}

func TestCachePolicyAndWhen(t *testing.T) {
	p := newPod(t, "bash")
	calls := p.installHelper(flagsOf19, "NOTHING")
	for name, test := range map[string]struct {
		policy string
		when   spec.When
		stage  Stage
		want   int
	}{
		"pull restores":                    {policy: "pull", stage: RestoreCache, want: 1},
		"pull does not save":               {policy: "pull", stage: ArchiveCache},
		"push does not restore":            {policy: "push", stage: RestoreCache},
		"push saves":                       {policy: "push", stage: ArchiveCache, want: 1},
		"always saves after a failure":     {when: "always", stage: ArchiveCacheOnFailure, want: 1},
		"on_failure saves after a failure": {policy: "pull-push", when: "on_failure", stage: ArchiveCacheOnFailure, want: 1},
	} {
		p.subtest(name, func(p *pod) {
			p.set("POLICY=" + test.policy)
			p.payload.Caches = []spec.Cache{{Untracked: true, Policy: "$POLICY", When: test.when}}
			p.run(test.stage)
			assert.Len(p, calls(), test.want)
		})
	}
	p.payload.Caches = []spec.Cache{{Untracked: true, Policy: "$POLICY", When: "on_failure"}}
	text, err := p.generate(ArchiveCache)
	require.NoError(t, err)
	assert.Empty(t, text, "an on_failure cache is not saved after a success")

	p.set("POLICY=both")
	_, err = p.generate(RestoreCache)
	requireFailure(t, err, spec.ConfigurationError, `unknown cache policy "both"`)
}

func TestARemoteCacheNeedsNoCacheDir(t *testing.T) {
	p := newPod(t, "bash")
	calls := p.installHelper(flagsOf19, "NOTHING")
	p.runner.CacheDir, p.input.Cache = os.DevNull, presigner
	p.payload.Caches = []spec.Cache{cacheOf("deps")}
	p.run(RestoreCache)
	assert.Contains(t, calls()[0], "|--file|"+spareCacheDir(p.job())+"/deps/cache.zip|")
}

func TestCleanUpAfterAFailedExtraction(t *testing.T) {
	p := newPod(t, "bash")
	p.installHelper(flagsOf19, "NOTHING")
	p.withoutGit()
	p.set("FF_CLEAN_UP_FAILED_CACHE_EXTRACT=true")
	p.step("mkdir vendor kept ../outside")
	p.payload.Caches = []spec.Cache{{Key: "miss", Paths: []string{"$CI_PROJECT_DIR/vendor/", "../outside", ".", "$UNSET"}}}
	p.run(RestoreCache)
	assert.Equal(t, []string{"kept"}, p.step("ls", "test -d ../outside"))
}
