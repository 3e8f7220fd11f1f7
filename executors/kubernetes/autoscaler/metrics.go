package autoscaler

import (
	"errors"
	"maps"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/gitlabrunner/gitlab-runner/common"
)

// Metrics holds the metrics of all the pools of a process.
type Metrics struct {
	desired, wanted, current, ready, refused, misplaced, problem *prometheus.GaugeVec
	idleCPU, idleMemory                                          *prometheus.GaugeVec
	failures, scalings, removedForQuota, handovers               *prometheus.CounterVec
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
		handovers: counter("handovers_total", "Pools taken over from an earlier manager."),

		idleCPU:         gauge("idle_cpu_cores", "CPU that this manager's ready pause pods request."),
		idleMemory:      gauge("idle_memory_bytes", "Memory that this manager's ready pause pods request."),
		removedForQuota: counter("pause_pods_gave_way_total", "Pause pods removed for a job that met a full quota."),
	}
}

// poolMetrics is one pool's series. A runner with no pool has no labels, and so no series.
type poolMetrics struct {
	all    *Metrics
	labels prometheus.Labels
}

// setNeed also replaces the series if a reload has changed their labels.
func (m *poolMetrics) setNeed(runner *common.RunnerConfig, systemID string, n need) {
	var labels prometheus.Labels
	if runner.Kubernetes.Autoscaler.Enabled() {
		labels = prometheus.Labels{"runner": runner.ShortToken(), "runner_name": runner.Name, "system_id": systemID}
	}
	if !maps.Equal(labels, m.labels) {
		m.deleteSeries()
		m.labels = labels
		m.add(m.all.removedForQuota, 0)
		m.add(m.all.handovers, 0)
	}
	m.set(m.all.desired, n.desiredSize)
	m.set(m.all.wanted, n.target)
}

func (m *poolMetrics) setProblems(problems *problems) {
	for _, kind := range append([]Kind{kindUnmanaged, kindOutdated, kindShared}, inspectedKinds...) {
		value := 0
		if problems.has(kind) {
			value = 1
		}
		m.set(m.all.problem, value, string(kind))
	}
}

// setIdleRequests takes the pools that this manager holds, so that a sum over managers counts no pod twice.
// In a move, the pods of two pools may differ in size.
func (m *poolMetrics) setIdleRequests(pools []*appsv1.Deployment) {
	if m.labels == nil {
		return
	}
	var millicores, bytes float64
	for _, d := range pools {
		requests := resourcehelper.PodRequests(&corev1.Pod{Spec: d.Spec.Template.Spec}, resourcehelper.PodResourcesOptions{})
		ready := float64(countPods(d).ready)
		millicores += ready * float64(requests.Cpu().MilliValue())
		bytes += ready * float64(requests.Memory().Value())
	}
	m.all.idleCPU.With(m.labels).Set(millicores / 1000)
	m.all.idleMemory.With(m.labels).Set(bytes)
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

func (m *poolMetrics) deleteSeries() {
	if m.labels == nil {
		return
	}
	for _, vector := range []interface{ DeletePartialMatch(prometheus.Labels) int }{
		m.all.desired, m.all.wanted, m.all.current, m.all.ready, m.all.refused, m.all.misplaced, m.all.problem,
		m.all.idleCPU, m.all.idleMemory, m.all.failures, m.all.scalings, m.all.removedForQuota, m.all.handovers,
	} {
		vector.DeletePartialMatch(m.labels)
	}
	m.labels = nil
}
