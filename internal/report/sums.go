package report

import (
	"math"
	"slices"

	"github.com/gitlabrunner/gitlab-runner/internal/spec"
	"github.com/gitlabrunner/gitlab-runner/internal/summary"
)

// gibPerCore is how much memory weighs as much as one core. General-purpose nodes have this ratio.
const gibPerCore = 4

// other stands for a value that this release does not know.
const other = "other"

var (
	rooms        = []summary.Room{summary.RoomFree, summary.RoomPausePod, summary.RoomWaited}
	cacheResults = []summary.CacheResult{summary.CacheHit, summary.CacheMiss, summary.CacheError}
)

// Sums is what some jobs add up to. Requests are those of the build container, times the time on a node, and count
// only beside a use that is known. What is unused lies between nothing and the request, so a job that forges its
// usage cannot move a sum by more than it asked for.
type Sums struct {
	Jobs int `json:"jobs"`
	// Hours is the time on a node.
	Hours float64 `json:"hours"`
	// Waste is CPUUnused plus MemoryUnused at gibPerCore.
	Waste           float64 `json:"waste_core_hours"`
	MemoryRequested float64 `json:"memory_requested_gib_hours"`
	MemoryUnused    float64 `json:"memory_unused_gib_hours"`
	CPURequested    float64 `json:"cpu_requested_core_hours"`
	CPUUnused       float64 `json:"cpu_unused_core_hours"`

	Causes map[spec.Cause]int          `json:"causes"`
	Rooms  map[summary.Room]int        `json:"rooms,omitempty"`
	Caches map[summary.CacheResult]int `json:"caches,omitempty"`
	Pulls  int                         `json:"image_pulls"`
}

func (t *Sums) add(s summary.Summary) {
	hours := s.OnNode() / 3600
	t.Jobs++
	t.Hours += hours
	if s.MemoryPeak > 0 {
		t.MemoryRequested += float64(s.MemoryRequest) / gibibyte * hours
		// The last sample before a kill is too low.
		if s.Cause != spec.CauseOutOfMemory {
			t.MemoryUnused += max(0, float64(s.MemoryRequest)-float64(s.MemoryPeak)) / gibibyte * hours
		}
	}
	if s.CPUSeconds > 0 {
		t.CPURequested += s.CPURequest * hours
		t.CPUUnused += max(0, s.CPURequest*hours-s.CPUSeconds/3600)
	}
	t.Causes = count(t.Causes, s.Cause, spec.Causes)
	t.Rooms = count(t.Rooms, s.Room, rooms)
	t.Caches = count(t.Caches, s.Cache, cacheResults)
	if s.Pulled != nil && *s.Pulled {
		t.Pulls++
	}
}

// count adds one to a value's count, unless the value is empty.
func count[V ~string](counts map[V]int, value V, known []V) map[V]int {
	if value == "" {
		return counts
	}
	if !slices.Contains(known, value) {
		value = other
	}
	if counts == nil {
		counts = map[V]int{}
	}
	counts[value]++
	return counts
}

// rounded also works out the waste.
func (t Sums) rounded() Sums {
	t.Waste = t.CPUUnused + t.MemoryUnused/gibPerCore
	for _, figure := range []*float64{&t.Hours, &t.Waste, &t.MemoryRequested, &t.MemoryUnused, &t.CPURequested, &t.CPUUnused} {
		*figure = math.Round(*figure*1e6) / 1e6
	}
	return t
}
