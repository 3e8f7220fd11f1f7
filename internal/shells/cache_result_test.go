package shells

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gitlabrunner/gitlab-runner/internal/summary"
)

func TestCacheReader(t *testing.T) {
	hit, failed := green+cacheExtracted+reset+"\n", yellow+cacheNotExtracted+reset+"\n"
	miss := "WARNING: Cache file does not exist\n" + failed
	for name, c := range map[string]struct {
		output string
		want   summary.CacheResult
	}{
		"nothing to restore":     {"Not downloading cache a due to policy\n", ""},
		"a hit":                  {strings.Repeat("x", 1000) + hit, summary.CacheHit},
		"a miss":                 {miss + miss, summary.CacheMiss},
		"a fallback key":         {miss + hit, summary.CacheHit},
		"one of two caches":      {hit + miss, summary.CacheHit},
		"the store is down":      {miss + "ERROR: 503\n" + failed + hit, summary.CacheError},
		"saved":                  {green + cacheCreated + reset + "\n", summary.CacheSaved},
		"one could not be saved": {yellow + cacheNotCreated + "\n" + green + cacheCreated + "\n", summary.CacheError},
	} {
		t.Run(name, func(t *testing.T) {
			for _, size := range []int{1, 7, 1 << 20} {
				var r CacheReader
				for chunk := range slices.Chunk([]byte(c.output), size) {
					r.Add(chunk)
				}
				assert.Equal(t, c.want, r.Result, "in pieces of %d bytes", size)
			}
		})
	}
}
