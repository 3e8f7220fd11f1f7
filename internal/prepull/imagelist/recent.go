package imagelist

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/distribution/reference"
)

// A job is recent while it is within both limits.
const (
	recentWindow = 24 * time.Hour
	recentJobs   = 1000
)

// The limits on what one job adds.
const (
	maxImagesPerJob = 8
	maxImageBytes   = 512
)

// Recent remembers the images of recent jobs, in bounded memory. The zero value is ready for use, and it is
// safe for concurrent use.
type Recent struct {
	mu sync.Mutex
	// jobs has the oldest first.
	jobs []job
}

type job struct {
	started time.Time
	images  []string
}

// Record counts each of one job's images once. Past the limit for a job, the later ones are left out.
func (r *Recent) Record(images []string, now time.Time) {
	var kept []string
	for _, image := range images {
		if len(kept) < maxImagesPerJob && isReference(image) && !slices.Contains(kept, image) {
			// The name may be a part of a much larger string, which it would keep in memory.
			kept = append(kept, strings.Clone(image))
		}
	}
	if len(kept) == 0 {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.jobs) == recentJobs {
		r.jobs = slices.Delete(r.jobs, 0, 1)
	}
	r.jobs = append(r.jobs, job{started: now, images: kept})
}

func isReference(image string) bool {
	if len(image) > maxImageBytes {
		return false
	}
	_, err := reference.ParseNormalizedNamed(image)
	return err == nil
}

// Ranking returns the recent images, those that most jobs used first. Among equals, the images in chosen come
// first, so that jobs with a tag for each commit do not send each tag to every node. Then the latest does.
func (r *Recent) Ranking(chosen []string, now time.Time) []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.jobs = slices.DeleteFunc(r.jobs, func(j job) bool { return now.Sub(j.started) >= recentWindow })

	type score struct{ jobs, chosen, lastJob int }
	scores := map[string]score{}
	for i, j := range r.jobs {
		for _, image := range j.images {
			scores[image] = score{jobs: scores[image].jobs + 1, lastJob: i}
		}
	}
	for _, image := range chosen {
		if s, used := scores[image]; used {
			s.chosen = 1
			scores[image] = s
		}
	}
	return slices.SortedFunc(maps.Keys(scores), func(a, b string) int {
		x, y := scores[a], scores[b]
		return cmp.Or(y.jobs-x.jobs, y.chosen-x.chosen, y.lastJob-x.lastJob, strings.Compare(a, b))
	})
}
