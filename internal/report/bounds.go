package report

import (
	"github.com/gitlabrunner/gitlab-runner/internal/summary"
)

const (
	gibibyte = 1 << 30

	// No job runs for longer, and no node holds a larger request.
	maxSeconds, maxMemory, maxCores = 31 * 24 * 3600, 32 << 40, 2048

	// A container with no limit is believed up to these, or up to four times its request if that is more.
	plausibleMemory, plausibleCores = 256 * gibibyte, 256
)

func within[N int64 | float64](n, most N) bool { return n >= 0 && n <= most }

// isPossible judges the fields that the manager has measured itself.
func isPossible(s summary.Summary) bool {
	timed := within(s.Duration, maxSeconds) && within(s.Startup, maxSeconds) && (s.Waiting == nil || within(*s.Waiting, maxSeconds))
	// A job may ask for any size, and then never get a node.
	sized := s.Node == "" || within(s.MemoryRequest, maxMemory) && within(s.CPURequest, maxCores) && s.MemoryLimit >= 0 && s.CPULimit >= 0
	return s.Job > 0 && s.ReceivedAt.Unix() > 0 && s.ReceivedAt.UTC().Year() <= 9999 && timed && sized
}

// dropImplausibleUsage judges the figures that come from inside the pod, where a job can forge them.
func dropImplausibleUsage(s summary.Summary) (_ summary.Summary, dropped int) {
	memory, cores := max(4*s.MemoryRequest, plausibleMemory), max(4*s.CPURequest, plausibleCores)
	if s.MemoryLimit > 0 {
		memory = min(s.MemoryLimit, maxMemory)
	}
	if s.CPULimit > 0 {
		// A CPU limit holds only on average.
		cores = 2 * min(s.CPULimit, maxCores)
	}
	if !within(s.MemoryPeak, memory) {
		s.MemoryPeak = 0
		dropped++
	}
	if !within(s.CPUMean, cores) || !within(s.CPUSeconds, cores*(s.Duration+1)) {
		s.CPUMean, s.CPUSeconds = 0, 0
		dropped++
	}
	return s, dropped
}
