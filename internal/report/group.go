package report

import (
	"cmp"
	"math"
	"time"

	"github.com/gitlabrunner/gitlab-runner/internal/spec"
	"github.com/gitlabrunner/gitlab-runner/internal/summary"
	"github.com/gitlabrunner/gitlab-runner/internal/usage"
)

// Row is the jobs of one name in one project. A size that is not set, or not known, is zero.
type Row struct {
	// Project is the project's path, or its ID if the log has no path.
	Project string `json:"project"`
	JobName string `json:"job_name"`
	Sums

	// The requests are those of the latest job that had a node. MemoryPeak is the highest of all jobs.
	MemoryRequest int64   `json:"memory_request_bytes,omitempty"`
	MemoryPeak    int64   `json:"memory_peak_bytes,omitempty"`
	MemoryAdvised int64   `json:"advised_memory_request_bytes,omitempty"`
	CPURequest    float64 `json:"cpu_request_cores,omitempty"`
	CPUMean       float64 `json:"cpu_mean_cores,omitempty"`
	CPUAdvised    float64 `json:"advised_cpu_request_cores,omitempty"`
}

// group collects a Row. The order in which it gets the jobs does not matter.
type group struct {
	sums Sums

	// size is that of the latest job that had a node.
	size      usage.Size
	latest    time.Time
	latestJob int64

	memoryPeak int64
	// killedRequest is the highest request with which a job ran out of memory.
	killedRequest int64
	// cpuWork is the jobs' mean CPU, each times its seconds on a node. cpuTime is the sum of those seconds.
	cpuWork, cpuTime float64
	// These count the measured jobs that passed. One that failed may have used less than it needs.
	passedWithMemory, passedWithCPU int
}

func (g *group) add(s summary.Summary) {
	g.sums.add(s)
	if s.Node == "" {
		return
	}
	if cmp.Or(s.ReceivedAt.Compare(g.latest), cmp.Compare(s.Job, g.latestJob)) > 0 {
		g.latest, g.latestJob = s.ReceivedAt, s.Job
		g.size = usage.Size{
			MemoryRequest: s.MemoryRequest, MemoryLimit: s.MemoryLimit,
			CPURequest: millicores(s.CPURequest), CPULimit: millicores(min(s.CPULimit, maxCores)),
		}
	}
	g.memoryPeak = max(g.memoryPeak, s.MemoryPeak)
	if s.CPUSeconds > 0 {
		// A job that was all but idle has no mean.
		g.cpuWork += cmp.Or(s.CPUMean*s.OnNode(), min(s.CPUSeconds, s.OnNode()))
		g.cpuTime += s.OnNode()
	}
	if s.Cause == spec.CauseOutOfMemory {
		g.killedRequest = max(g.killedRequest, s.MemoryRequest)
	}
	if s.Cause == spec.CausePassed && s.MemoryPeak > 0 {
		g.passedWithMemory++
	}
	if s.Cause == spec.CausePassed && s.CPUSeconds > 0 {
		g.passedWithCPU++
	}
}

func (g *group) row(key groupKey) Row {
	return Row{
		Project: key.project, JobName: key.jobName, Sums: g.sums.rounded(),
		MemoryRequest: g.size.MemoryRequest, MemoryPeak: g.memoryPeak, MemoryAdvised: g.advisedMemory(),
		CPURequest: cores(g.size.CPURequest), CPUMean: cores(g.cpuMean()), CPUAdvised: cores(g.advisedCPU()),
	}
}

func (g *group) advisedMemory() int64 {
	if g.memoryPeak == 0 {
		return 0
	}
	advised := usage.AtMost(usage.MemoryRequestFor(g.memoryPeak), g.size.MemoryLimit)
	if g.sums.Causes[spec.CauseOutOfMemory] > 0 || g.passedWithMemory == 0 {
		return max(advised, g.size.MemoryRequest, g.killedRequest)
	}
	return advised
}

// cpuMean is in millicores, and at least 1 if it is known.
func (g *group) cpuMean() int64 {
	if g.cpuTime == 0 {
		return 0
	}
	return max(1, millicores(g.cpuWork/g.cpuTime))
}

func (g *group) advisedCPU() int64 {
	if g.cpuTime < usage.MinBusy.Seconds() {
		return 0
	}
	advised := usage.AtMost(usage.CPURequestFor(g.cpuMean()), g.size.CPULimit)
	if g.passedWithCPU == 0 {
		return max(advised, g.size.CPURequest)
	}
	return advised
}

func millicores(cores float64) int64 { return int64(math.Round(cores * 1000)) }

func cores(millicores int64) float64 { return float64(millicores) / 1000 }
