package shells

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"path"
	"strings"

	"gitlab.com/gitlab-org/gitlab-runner/cache/cachekey"
	"gitlab.com/gitlab-org/gitlab-runner/helpers/featureflags"

	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

// cacheKey is a key with the places of its archive. A cache is stored under its cleaned name or under
// its hash, by FF_HASH_CACHE_KEYS; other is where it would be with that flag the other way.
type cacheKey struct {
	name        string // for people
	main, other cachePlace
}

// cachePlace names an archive in the remote store, and below the project's local cache folder.
type cachePlace struct{ object, file string }

// newCacheKey takes a key whose variables have been expanded.
func newCacheKey(job *spec.Job, given string) (cacheKey, error) {
	if given == "" {
		return cacheKey{}, errors.New("empty cache key")
	}
	sum := sha256.Sum256([]byte(given))
	hash := hex.EncodeToString(sum[:])
	hashed := cachePlace{object: hash[:2] + "/" + hash, file: hash + "/cache.zip"}

	cleaned, err := cachekey.Sanitize(given)
	plain := cachePlace{object: cleaned, file: cleaned + "/cache.zip"}
	switch {
	case !job.Flag(featureflags.HashCacheKeys):
		return cacheKey{name: cleaned, main: plain, other: hashed}, err // The error names the key and the fault.
	case err != nil:
		return cacheKey{name: given, main: hashed, other: hashed}, nil // Any key has a hash.
	}
	return cacheKey{name: given, main: hashed, other: plain}, nil
}

// primaryKey is the key under which a cache is saved, and looked for first.
func primaryKey(job *spec.Job, cache spec.Cache) string {
	if cache.Key == "" {
		return path.Join("/", job.Info.Name, job.Git.Ref)[1:]
	}
	return job.Expand(cache.Key)
}

// isProtectedKey reports whether key leads to the caches of protected branches, which GitLab sets apart
// by their suffix alone.
func isProtectedKey(key string) bool {
	cleaned, _ := cachekey.Sanitize(key)
	return strings.HasSuffix(strings.TrimRight(cmp.Or(cleaned, key), ". "), "-protected")
}
