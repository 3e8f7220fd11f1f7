package summary

import (
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

// Metrics sums the summaries of jobs. No label holds anything that a job has written.
type Metrics struct {
	causes, starts, pulls, caches *prometheus.CounterVec

	cpuRequested, cpuUsed, memoryRequested, memoryPeak *prometheus.CounterVec
}

// NewMetrics registers the metrics. Each has the runner's labels first.
func NewMetrics(registerer prometheus.Registerer, runnerLabels []string) *Metrics {
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		opts := prometheus.CounterOpts{Name: "gitlab_runner_job_" + name + "_total", Help: help}
		return promauto.With(registerer).NewCounterVec(opts, slices.Concat(runnerLabels, labels))
	}
	return &Metrics{
		causes: counter("causes", "Jobs that ended, by cause.", "cause"),
		starts: counter("starts", "Jobs that ended, by how their pod came by its room.", "room"),
		pulls:  counter("image_pulls", "Jobs whose node had to pull their image."),
		caches: counter("cache_results", "Jobs that restored or saved caches, by how that went.", "operation", "result"),

		cpuRequested:    counter("cpu_requested_core_seconds", "CPU requests, times the time on a node.", "container"),
		cpuUsed:         counter("cpu_used_core_seconds", "CPU time that jobs used.", "container"),
		memoryRequested: counter("memory_requested_byte_seconds", "Memory requests, times the time on a node.", "container"),
		memoryPeak:      counter("memory_peak_byte_seconds", "Peak memory, times the time on a node.", "container"),
	}
}

// Expect starts a runner's counters at zero, so that a rate shows their first step.
func (m *Metrics) Expect(runner []string) {
	for _, cause := range spec.Causes {
		add(m.causes, 0, runner, string(cause))
	}
	for _, room := range []Room{RoomFree, RoomPausePod, RoomWaited} {
		add(m.starts, 0, runner, string(room))
	}
	add(m.pulls, 0, runner)
	for operation, results := range map[string][]CacheResult{"restore": {CacheHit, CacheMiss, CacheError}, "save": {CacheSaved, CacheError}} {
		for _, result := range results {
			add(m.caches, 0, runner, operation, string(result))
		}
	}
	for _, counter := range []*prometheus.CounterVec{m.cpuRequested, m.cpuUsed, m.memoryRequested, m.memoryPeak} {
		add(counter, 0, runner, "build")
		add(counter, 0, runner, "helper")
	}
}

// Count adds one job. A request counts only beside a use that is known, so that the two can be compared.
func (m *Metrics) Count(runner []string, s Summary) {
	add(m.causes, 1, runner, string(s.Cause))
	if s.Room != "" {
		add(m.starts, 1, runner, string(s.Room))
	}
	if s.Pulled != nil && *s.Pulled {
		add(m.pulls, 1, runner)
	}
	for operation, result := range map[string]CacheResult{"restore": s.Cache, "save": s.CacheSave} {
		if result != "" {
			add(m.caches, 1, runner, operation, string(result))
		}
	}
	container := func(name string, cpuRequest, cpuUsed float64, memoryRequest, memoryPeak int64) {
		if cpuUsed > 0 {
			add(m.cpuRequested, cpuRequest*s.OnNode(), runner, name)
			add(m.cpuUsed, cpuUsed, runner, name)
		}
		if memoryPeak > 0 {
			add(m.memoryRequested, float64(memoryRequest)*s.OnNode(), runner, name)
			add(m.memoryPeak, float64(memoryPeak)*s.OnNode(), runner, name)
		}
	}
	container("build", s.CPURequest, s.CPUSeconds, s.MemoryRequest, s.MemoryPeak)
	container("helper", s.HelperCPURequest, s.HelperCPUSeconds, s.HelperMemoryRequest, s.HelperMemoryPeak)
}

func add(counter *prometheus.CounterVec, value float64, runner []string, labels ...string) {
	counter.WithLabelValues(slices.Concat(runner, labels)...).Add(value)
}
