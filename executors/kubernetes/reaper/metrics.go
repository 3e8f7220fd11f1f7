package reaper

import (
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/gitlabrunner/gitlab-runner/common"
)

// The values of hard_cap_reached_total's label.
const (
	capBusy      = "busy_max_age"
	capDeletions = "deletions_per_sweep"
)

// Metrics holds the counters of every reaper in a process.
type Metrics struct{ all counters }

type counters struct {
	sweeps, deleted, busy, protected, changed, capped, readErrors, deleteErrors *prometheus.CounterVec
}

// NewMetrics registers the reaper's metrics. With a nil registerer they are counted and not served.
func NewMetrics(registerer prometheus.Registerer) *Metrics {
	counter := func(name, help string, more ...string) *prometheus.CounterVec {
		opts := prometheus.CounterOpts{Name: "gitlab_runner_kubernetes_reaper_" + name, Help: help}
		return promauto.With(registerer).NewCounterVec(opts, slices.Concat([]string{"runner", "runner_name", "system_id"}, more))
	}
	return &Metrics{counters{
		sweeps:       counter("sweeps_total", "Sweeps that were completed."),
		deleted:      counter("deleted_total", "Pods deleted, by reason.", "reason"),
		busy:         counter("busy_skipped_total", "Times that a pod was kept because its job is live."),
		protected:    counter("protected_total", "Times that a pod was kept because it could not be judged."),
		changed:      counter("recheck_skipped_total", "Deletions called off because the pod had changed since the scan."),
		capped:       counter("hard_cap_reached_total", "Jobs ended at busy_max_age, and sweeps that met their limit on deletions.", "cap"),
		readErrors:   counter("read_errors_total", "Failures to read pods, job state or GitLab's answer."),
		deleteErrors: counter("delete_errors_total", "Deletions that failed."),
	}}
}

// of returns one runner's counters, each begun at zero so that a rate shows its first step.
func (m *Metrics) of(runner *common.RunnerConfig, systemID string) counters {
	labels := prometheus.Labels{"runner": runner.ShortToken(), "runner_name": runner.Name, "system_id": systemID}
	c := m.all
	for _, vec := range []**prometheus.CounterVec{&c.sweeps, &c.busy, &c.protected, &c.changed, &c.readErrors, &c.deleteErrors} {
		*vec = (*vec).MustCurryWith(labels)
		(*vec).WithLabelValues()
	}
	c.deleted, c.capped = c.deleted.MustCurryWith(labels), c.capped.MustCurryWith(labels)
	for _, reason := range []Reason{JobOver, NeverStarted, Hung, TimedOut} {
		c.deleted.WithLabelValues(string(reason))
	}
	c.capped.WithLabelValues(capBusy)
	c.capped.WithLabelValues(capDeletions)
	return c
}
