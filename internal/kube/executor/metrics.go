package executor

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/gitlabrunner/gitlab-runner/internal/jobpod"
	"github.com/gitlabrunner/gitlab-runner/internal/kube/pod"
)

// Metrics are those of every Executor in a process.
type Metrics struct {
	startup   *prometheus.HistogramVec
	starts    *prometheus.CounterVec
	replaced  *prometheus.CounterVec
	takeovers *prometheus.CounterVec
}

// NewMetrics registers the executor's metrics.
func NewMetrics(registerer prometheus.Registerer) *Metrics {
	const prefix = "gitlab_runner_kubernetes_"
	labels := func(more ...string) []string { return append([]string{"runner", "runner_name", "system_id"}, more...) }
	counter := func(name, help string, more ...string) *prometheus.CounterVec {
		return promauto.With(registerer).NewCounterVec(prometheus.CounterOpts{Name: prefix + name, Help: help}, labels(more...))
	}
	return &Metrics{
		startup: promauto.With(registerer).NewHistogramVec(prometheus.HistogramOpts{
			Name: prefix + "pod_startup_seconds", Help: "Where the start-up time of job pods went, by phase.",
			Buckets: []float64{0.1, 0.25, 0.5, 1, 2, 5, 10, 30, 60, 120, 300, 900, 3600},
		}, labels("phase")),
		starts:    counter("pod_starts_total", "Starts of job pods: warm if a node had room, cold if the pod had to wait for it, also in vain.", "start"),
		replaced:  counter("pods_replaced_total", "Job pods that were replaced before any user code ran.", "reason"),
		takeovers: counter("job_takeovers_total", "Jobs taken over from a manager that had gone."),
	}
}

func (e *Executor) labels(more ...string) []string {
	runner := e.runner.Load()
	return append([]string{runner.ShortToken(), runner.Name, e.opts.SystemID}, more...)
}

// zeroCounters shows each counter before its first event, which a rate would otherwise miss.
func (e *Executor) zeroCounters() {
	m := e.opts.Metrics
	m.takeovers.WithLabelValues(e.labels()...)
	for counter, values := range map[*prometheus.CounterVec][]string{m.starts: {"warm", "cold"}, m.replaced: {"lost", "pull_policy"}} {
		for _, value := range values {
			counter.WithLabelValues(e.labels(value)...)
		}
	}
}

func (e *Executor) count(counter *prometheus.CounterVec, more ...string) {
	counter.WithLabelValues(e.labels(more...)...).Inc()
}

func (e *Executor) observeStartup(s pod.Startup) {
	e.count(e.opts.Metrics.starts, s.Kind)
	for phase, took := range map[string]time.Duration{"waiting_for_room": s.Waiting, "pulling": s.Pulling, "attaching": s.Attaching} {
		e.opts.Metrics.startup.WithLabelValues(e.labels(phase)...).Observe(took.Seconds())
	}
}

// observeWaitInVain counts a pod that never got a node, or the worst starts would not show.
func (e *Executor) observeWaitInVain(waited time.Duration) {
	e.count(e.opts.Metrics.starts, "cold")
	e.opts.Metrics.startup.WithLabelValues(e.labels("waiting_for_room")...).Observe(waited.Seconds())
}

func (e *Executor) countReplacement(remedy jobpod.Remedy) {
	reason := "lost"
	if remedy == jobpod.NextPullPolicy {
		reason = "pull_policy"
	}
	e.count(e.opts.Metrics.replaced, reason)
}
