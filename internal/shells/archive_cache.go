package shells

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strconv"

	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

func (s *script) archiveCaches(ctx context.Context, succeeded bool) error {
	caches := slices.DeleteFunc(cachesWithFiles(s.Job), func(cache spec.Cache) bool { return !cache.When.Fits(succeeded) })
	if len(caches) == 0 {
		return nil
	}
	stage := s.beginCaching("Creating cache")
	// A recent helper that lacks these two uploads even an archive that has not changed.
	s.probeHelper("cache-archiver", "--alternate-file=", "--check-url=")
	for _, cache := range caches {
		allowed, err := cacheAllows(s.Job, cache, "push")
		if err != nil {
			return err
		}
		if allowed {
			stage.archive(ctx, cache)
		} else {
			s.noticef("Not uploading cache %s due to policy", primaryKey(s.Job, cache))
		}
	}
	return nil
}

// archive saves one cache. A fault is only a warning.
func (s caching) archive(ctx context.Context, cache spec.Cache) {
	key, ok := s.key(primaryKey(s.Job, cache), "archiving")
	if !ok {
		return
	}
	s.noticef("Creating cache %s...", key.name)
	call := s.archiverCall(ctx, key)
	call.add(selection(cache.Paths, cache.Untracked))
	s.tryHelper(call)
	s.code(`if [ "$_runner_status" -eq 0 ]; then`)
	s.noticef(cacheCreated)
	s.code("else")
	s.warnf(cacheNotCreated)
	s.code("fi")
}

func (s caching) archiverCall(ctx context.Context, key cacheKey) helperCall {
	metadata := map[string]string{"cachekey": key.name}
	var link spec.CacheLink
	if s.Cache != nil {
		signed, err := s.Cache.Upload(ctx, key.main.object, metadata)
		if err != nil {
			s.warnf("The cache %s cannot be uploaded: %v", key.name, err)
		} else {
			link = signed
		}
	}

	call := s.call("cache-archiver", key, link)
	if encoded, err := json.Marshal(metadata); err == nil {
		call.env["CACHE_METADATA"] = string(encoded)
	}
	for _, name := range slices.Sorted(maps.Keys(link.Headers)) {
		call.add(each("--header", name+": "+link.Headers[name]))
	}
	if limit := s.Job.Runner.Cache.MaxUploadedArchiveSize; limit > 0 {
		call.add(each("--max-uploaded-archive-size", strconv.FormatInt(limit, 10)))
	}
	call.optional = []string{"--alternate-file", localArchive(key.other)}
	call.addOptional(each("--check-url", link.HeadURL))
	return call
}
