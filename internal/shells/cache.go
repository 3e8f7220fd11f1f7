package shells

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strconv"

	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

const defaultCacheMinutes = 10

// spareCacheDir holds archives on their way to or from the store when cache_dir cannot be written.
func spareCacheDir(job *spec.Job) string { return path.Join(job.TempDir(), ".cache") }

// cachesWithFiles returns the job's caches that name any file.
func cachesWithFiles(job *spec.Job) []spec.Cache {
	return slices.DeleteFunc(slices.Clone(job.Caches), func(cache spec.Cache) bool {
		return len(selection(cache.Paths, cache.Untracked)) == 0
	})
}

// cacheAllows reports whether cache's policy includes direction, which is "pull" or "push".
func cacheAllows(job *spec.Job, cache spec.Cache, direction string) (bool, error) {
	policy := cmp.Or(job.Expand(cache.Policy), "pull-push")
	if !slices.Contains([]string{"pull-push", "pull", "push"}, policy) {
		return false, spec.Fail(spec.ConfigurationError,
			"unknown cache policy %q for %s: expected 'pull-push', 'pull' or 'push'", policy, primaryKey(job, cache))
	}
	return policy == "pull-push" || policy == direction, nil
}

// caching writes a stage that restores or saves caches.
type caching struct {
	*script

	minutes string // the limit on one request
}

// beginCaching enters the project, and sets _runner_cache to the folder of its local archives.
func (s *script) beginCaching(action string) caching {
	s.enterProject()
	s.requireHelper(action)
	s.line("_runner_cache={}", path.Join(s.Job.CacheDir, s.Job.ProjectPath()))
	if s.Cache != nil {
		// A read-only root, or a helper that is not root, has no /cache. The store works without one.
		s.code(`[ -d "$_runner_cache" ] || mkdir -p "$_runner_cache" 2>/dev/null || :`)
		s.line(`[ -w "$_runner_cache" ] || _runner_cache={}`, spareCacheDir(s.Job))
	}
	read := settingReader{job: s.Job}
	minutes := read.number("CACHE_REQUEST_TIMEOUT", defaultCacheMinutes)
	for _, warning := range read.warnings {
		s.warnf("%s", warning)
	}
	return caching{s, strconv.Itoa(minutes)}
}

// key resolves an expanded key, and says in the job's log what became of one that cannot stand as it is.
func (s caching) key(given, action string) (cacheKey, bool) {
	key, err := newCacheKey(s.Job, given)
	if err != nil {
		s.warnf("Skipping cache %s due to %v", action, err)
		return key, false
	}
	if key.name != given {
		s.warnf("cache key %q sanitized to %q", given, key.name)
	}
	return key, true
}

// call starts a call of one of the helper's two cache commands.
func (s caching) call(command string, key cacheKey, link spec.CacheLink) helperCall {
	call := helperCall{
		env:       map[string]string{},
		arguments: []string{command, "--file", localArchive(key.main), "--timeout", s.minutes},
		redact:    s.Job.Runner.Cache.RedactURL,
	}
	maps.Copy(call.env, link.Env)
	call.add(each("--url", link.URL), each("--gocloud-url", link.GoCloudURL))
	return call
}

// localArchive is a shell word for the archive's file.
func localArchive(place cachePlace) string { return `"$_runner_cache"/` + quote(place.file) }
