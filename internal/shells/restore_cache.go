package shells

import (
	"context"
	"path"
	"strings"

	"gitlab.com/gitlab-org/gitlab-runner/helpers/featureflags"

	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

func (s *script) restoreCaches(ctx context.Context) error {
	caches := cachesWithFiles(s.Job)
	if len(caches) == 0 {
		return nil
	}
	stage := s.beginCaching("Extracting cache")
	if s.Cache != nil {
		s.probeHelper("cache-extractor", "--head-url=", "--alternate-url=", "--alternate-head-url=")
	}
	for _, cache := range caches {
		allowed, err := cacheAllows(s.Job, cache, "pull")
		if err != nil {
			return err
		}
		if allowed {
			stage.restore(ctx, cache)
		} else {
			s.noticef("Not downloading cache %s due to policy", primaryKey(s.Job, cache))
		}
	}
	s.handOver()
	return nil
}

// restore tries the cache's keys in turn, until one hits. A miss or a fault is only a warning.
func (s caching) restore(ctx context.Context, cache spec.Cache) {
	s.code("_runner_status=1")
	for _, given := range s.restoreKeys(cache) {
		key, ok := s.key(given, "extraction")
		if !ok {
			continue
		}
		s.code(`if [ "$_runner_status" -ne 0 ]; then`)
		s.noticef("Checking cache for %s...", key.name)
		s.tryHelper(s.extractorCall(ctx, key))
		s.code(`if [ "$_runner_status" -eq 0 ]; then`)
		s.noticef(cacheExtracted)
		s.code("else")
		s.warnf(cacheNotExtracted)
		if s.Job.Flag(featureflags.CleanUpFailedCacheExtract) {
			s.removeCachePaths(cache)
		}
		s.code("fi; fi")
	}
}

func (s caching) restoreKeys(cache spec.Cache) []string {
	keys := []string{primaryKey(s.Job, cache)}
	for _, fallback := range cache.FallbackKeys {
		if key := s.Job.Expand(fallback); key != "" {
			keys = append(keys, key)
		}
	}
	switch key := s.Job.Get("CACHE_FALLBACK_KEY"); {
	case isProtectedKey(key):
		s.warnf(`CACHE_FALLBACK_KEY %q not allowed to end in "-protected"`, key)
	case key != "":
		keys = append(keys, key)
	}
	return keys
}

func (s caching) extractorCall(ctx context.Context, key cacheKey) helperCall {
	const command = "cache-extractor"
	if s.Cache == nil {
		return s.call(command, key, spec.CacheLink{})
	}
	link, err := s.Cache.Download(ctx, key.main.object)
	if err != nil {
		s.warnf("The cache %s cannot be downloaded: %v", key.name, err)
		return s.call(command, key, spec.CacheLink{})
	}
	call := s.call(command, key, link)
	if link.URL == "" {
		return call // temporary credentials open one object only
	}

	// The helper takes the newer of the two objects. Without the other one it still has the main one.
	if other, err := s.Cache.Download(ctx, key.other.object); err == nil {
		call.addOptional(each("--head-url", link.HeadURL), each("--alternate-url", other.URL),
			each("--alternate-head-url", other.HeadURL))
	}
	return call
}

// removeCachePaths removes what may be half unpacked, inside the project's folder only.
func (s caching) removeCachePaths(cache spec.Cache) {
	for _, given := range cache.Paths {
		target := path.Clean(s.Job.Expand(given))
		if !path.IsAbs(target) {
			target = path.Join(s.Job.ProjectDir, target)
		}
		if strings.HasPrefix(target, s.Job.ProjectDir+"/") {
			s.println("Removing " + given)
			s.line("rm -rf {} || :", target)
		}
	}
}
