package autoscaler

import (
	"errors"
	"maps"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/gitlabrunner/gitlab-runner/common"
)

// Metrics holds the metrics of all the pools of a process.
type Metrics struct {
	desired, wanted, current, ready, refused, misplaced, problem *prometheus.GaugeVec
	failures, scalings, gaveWay, handovers                       *prometheus.CounterVec
}

// NewMetrics registers the pools' metrics.
func NewMetrics(registerer prometheus.Registerer) *Metrics {
	const prefix = "gitlab_runner_kubernetes_autoscaler_"
	factory := promauto.With(registerer)
	labels := func(more []string) []string { return append([]string{"runner", "runner_name", "system_id"}, more...) }
	gauge := func(name, help string, more ...string) *prometheus.GaugeVec {
		return factory.NewGaugeVec(prometheus.GaugeOpts{Name: prefix + name, Help: help}, labels(more))
	}
	counter := func(name, help string, more ...string) *prometheus.CounterVec {
		return factory.NewCounterVec(prometheus.CounterOpts{Name: prefix + name, Help: help}, labels(more))
	}
	return &Metrics{
		desired:   gauge("pause_pods_desired", "Pause pods that the policy asks for, before idle_time."),
		wanted:    gauge("pause_pods_wanted", "Pause pods that the pool aims at, after idle_time and any giving way."),
		current:   gauge("pause_pods_current", "Replicas set on the pool's Deployments."),
		ready:     gauge("pause_pods_ready", "Pause pods that run, and so hold room."),
		refused:   gauge("pause_pods_refused", "Pause pods that admission or a quota refuses."),
		misplaced: gauge("pause_pods_misplaced", "Pause pods on nodes that a job's pod could not use."),
		problem:   gauge("problem", "1 while the pool has the problem that the log names.", "problem"),
		failures:  counter("reconcile_errors_total", "Passes that could not read or write the pool.", "reason"),
		scalings:  counter("scale_operations_total", "Changes of the pool's size.", "direction"),
		gaveWay:   counter("pause_pods_gave_way_total", "Pause pods removed for a job that met a full quota."),
		handovers: counter("handovers_total", "Pools taken over from an earlier manager."),
	}
}

// poolMetrics is one pool's series. A runner with no pool has none.
type poolMetrics struct {
	all      *Metrics
	systemID string
	labels   prometheus.Labels
}

func (m *Metrics) forPool(systemID string) *poolMetrics {
	return &poolMetrics{all: m, systemID: systemID}
}

func (m *poolMetrics) showNeed(runner *common.RunnerConfig, n need) {
	var labels prometheus.Labels
	if runner.Kubernetes.Autoscaler.Enabled() {
		labels = prometheus.Labels{"runner": runner.ShortToken(), "runner_name": runner.Name, "system_id": m.systemID}
	}
	if !maps.Equal(labels, m.labels) {
		m.forget()
		m.labels = labels
		m.add(m.all.gaveWay, 0)
		m.add(m.all.handovers, 0)
	}
	m.set(m.all.desired, n.desiredSize)
	m.set(m.all.wanted, n.target)
}

func (m *poolMetrics) showPool(s survey) {
	m.set(m.all.current, sum(s.held(), replicas))
	m.set(m.all.ready, s.ready())
}

func (m *poolMetrics) showRefused(n int)   { m.set(m.all.refused, n) }
func (m *poolMetrics) showMisplaced(n int) { m.set(m.all.misplaced, n) }

func (m *poolMetrics) showProblems(raised map[Kind]bool) {
	for _, kind := range []Kind{
		KindMisplaced, KindTooSmall, KindNoPreemption, kindUnmanaged, kindOutdated, kindShared,
		kindRefused, kindOverQuota, kindUnschedulable, kindNotStarting,
	} {
		value := 0
		if raised[kind] {
			value = 1
		}
		m.set(m.all.problem, value, string(kind))
	}
}

func (m *poolMetrics) countError(err error) {
	reason := "apply_state"
	if errors.Is(err, errListing) {
		reason = "get_deployment"
	}
	m.add(m.all.failures, 1, reason)
}

func (m *poolMetrics) countScaling(from, to int) {
	switch {
	case to > from:
		m.add(m.all.scalings, 1, "up")
	case to < from:
		m.add(m.all.scalings, 1, "down")
	}
}

func (m *poolMetrics) countGivingWay(pods int) { m.add(m.all.gaveWay, pods) }
func (m *poolMetrics) countHandover()          { m.add(m.all.handovers, 1) }

func (m *poolMetrics) set(gauge *prometheus.GaugeVec, n int, more ...string) {
	if m.labels != nil {
		gauge.MustCurryWith(m.labels).WithLabelValues(more...).Set(float64(n))
	}
}

func (m *poolMetrics) add(counter *prometheus.CounterVec, n int, more ...string) {
	if m.labels != nil {
		counter.MustCurryWith(m.labels).WithLabelValues(more...).Add(float64(n))
	}
}

func (m *poolMetrics) forget() {
	if m.labels == nil {
		return
	}
	all := m.all
	for _, gauge := range []*prometheus.GaugeVec{all.desired, all.wanted, all.current, all.ready, all.refused, all.misplaced, all.problem} {
		gauge.DeletePartialMatch(m.labels)
	}
	for _, counter := range []*prometheus.CounterVec{all.failures, all.scalings, all.gaveWay, all.handovers} {
		counter.DeletePartialMatch(m.labels)
	}
	m.labels = nil
}
