package shells

import (
	"bytes"

	"github.com/gitlabrunner/gitlab-runner/internal/summary"
)

// What the cache stages print for each key. They are upstream's words.
const (
	cacheExtracted    = "Successfully extracted cache"
	cacheNotExtracted = "Failed to extract cache"
	cacheCreated      = "Created cache"
	cacheNotCreated   = "Failed to create cache"
	// cacheMissing is the helper's, whose exit code is the same for a miss as for an error.
	cacheMissing = "file does not exist"
)

// maxCacheLine is how much of a line's end is looked at.
const maxCacheLine = 256

// CacheReader finds in the output of a cache stage how that went.
type CacheReader struct {
	Result summary.CacheResult

	line    []byte
	missing bool
}

// IsCacheStage reports whether a stage restores or saves caches.
func IsCacheStage(stage Stage) bool {
	return stage == RestoreCache || stage == ArchiveCache || stage == ArchiveCacheOnFailure
}

// Add takes the next piece of output.
func (r *CacheReader) Add(output []byte) {
	for piece := range bytes.Lines(output) {
		r.line = append(r.line, piece...)
		r.line = r.line[max(0, len(r.line)-maxCacheLine):]
		if bytes.HasSuffix(piece, []byte("\n")) {
			r.endLine()
			r.line = r.line[:0]
		}
	}
}

func (r *CacheReader) endLine() {
	has := func(text string) bool { return bytes.Contains(r.line, []byte(text)) }
	switch {
	case r.Result == summary.CacheError:
	case has(cacheMissing):
		r.missing = true
	case has(green + cacheExtracted):
		r.Result, r.missing = summary.CacheHit, false
	case has(green + cacheCreated):
		r.Result = summary.CacheSaved
	case has(yellow+cacheNotExtracted) && r.missing:
		r.missing = false
		if r.Result == "" {
			r.Result = summary.CacheMiss
		}
	case has(yellow + cacheNotExtracted), has(yellow + cacheNotCreated):
		r.Result = summary.CacheError
	}
}
