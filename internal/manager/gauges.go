package manager

import (
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/gitlabrunner/gitlab-runner/internal/config"
)

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(prefix+name, help, labels, nil)
}

var (
	stateGauge      = describe("process_state_info", "1 for the state that the process is in.", "state")
	concurrentGauge = describe("concurrent", "The concurrent setting.")
	limitGauge      = describe("limit", "The runner's limit setting.", runnerLabels...)
	readyGauge      = describe("ready", "0 while the runner takes no jobs because of its cluster, its token or its config.", runnerLabels...)
	faultsGauge     = describe("configuration_faults", "Faults in the config, by the part that they affect.", slices.Concat(runnerLabels, []string{"part"})...)
	jobsGauge       = describe("jobs", "Jobs in progress.", slices.Concat(runnerLabels, []string{"state", "stage", "executor_stage"})...)
	requestsGauge   = describe("request_concurrency", "Requests for a job that are open.", requestLabels...)
	hardLimitGauge  = describe("request_concurrency_hard_limit", "The runner's request_concurrency setting.", requestLabels...)
	adaptiveGauge   = describe("request_concurrency_adaptive_limit", "Open requests that the flow of jobs has earned.", requestLabels...)
	usedLimitGauge  = describe("request_concurrency_used_limit", "Open requests that the runner allows itself now.", requestLabels...)
)

// gauges reports the manager's state as it is at each scrape.
type gauges struct{ *manager }

func (gauges) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{
		stateGauge, concurrentGauge, limitGauge, readyGauge, faultsGauge, jobsGauge, requestsGauge, hardLimitGauge, adaptiveGauge, usedLimitGauge,
	} {
		out <- desc
	}
}

func (g gauges) Collect(out chan<- prometheus.Metric) {
	all := samples{}
	g.monitor.view(func() {
		for _, s := range []state{starting, running, draining, aborting} {
			all.add(stateGauge, count(s == g.state), string(s))
		}
		all.add(concurrentGauge, g.config.GetConcurrent())
		for _, r := range g.runners {
			g.sample(all, r)
		}
		g.sampleFaults(all)
	})
	for _, s := range all {
		out <- prometheus.MustNewConstMetric(s.desc, prometheus.GaugeValue, float64(s.value), s.labels...)
	}
}

func (g gauges) sample(all samples, r *runner) {
	settings := r.session.config()
	for _, job := range r.jobs {
		state, stage, executorStage := job.status()
		all.add(jobsGauge, 1, g.metrics.labels(settings, state, stage, executorStage)...)
	}
	if r.removed {
		return
	}
	// As upstream has it: a sum over a runner with no jobs is zero, and not absent.
	all.add(jobsGauge, 0, g.metrics.labels(settings, "idle", "idle", "idle")...)
	all.add(limitGauge, settings.Limit, g.metrics.labels(settings)...)
	all.add(readyGauge, count(r.problem(g.clock.Now()) == ""), g.metrics.labels(settings)...)
	all.add(requestsGauge, len(r.requests), settings.ShortToken(), g.systemID)
	all.add(hardLimitGauge, r.polling.maxRequests, settings.ShortToken(), g.systemID)
	all.add(adaptiveGauge, 1+r.polling.extra, settings.ShortToken(), g.systemID)
	all.add(usedLimitGauge, r.polling.window(), settings.ShortToken(), g.systemID)
}

func (g gauges) sampleFaults(all samples) {
	all.add(faultsGauge, len(g.status.global), "", "", g.systemID, config.SettingIgnored.Part())
	for _, entry := range g.status.entries {
		runner := entry.identity()
		for severity := config.SettingIgnored; severity <= config.EntryRefused; severity++ {
			all.add(faultsGauge, 0, g.metrics.labels(runner, severity.Part())...)
		}
		for _, fault := range entry.Faults {
			all.add(faultsGauge, 1, g.metrics.labels(runner, fault.Severity.Part())...)
		}
		if entry.settings == nil {
			all.add(readyGauge, 0, g.metrics.labels(runner)...)
		}
	}
}

// samples sums values that have the same labels, since one duplicate would fail the whole scrape.
type samples map[sampleKey]sample

type sampleKey struct {
	desc   *prometheus.Desc
	labels string
}

type sample struct {
	desc   *prometheus.Desc
	labels []string
	value  int
}

func (s samples) add(desc *prometheus.Desc, value int, labels ...string) {
	key := sampleKey{desc, strings.Join(labels, "\x00")}
	s[key] = sample{desc, labels, s[key].value + value}
}

func count(yes bool) int {
	if yes {
		return 1
	}
	return 0
}
