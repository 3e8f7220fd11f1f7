package manager

import (
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
)

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(prefix+name, help, labels, nil)
}

var (
	stateGauge      = describe("process_state_info", "1 for the state that the process is in.", "state")
	concurrentGauge = describe("concurrent", "The concurrent setting.")
	limitGauge      = describe("limit", "The runner's limit setting.", runnerLabels...)
	readyGauge      = describe("ready", "0 while the runner takes no jobs because of its cluster or its token.", runnerLabels...)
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
		stateGauge, concurrentGauge, limitGauge, readyGauge, jobsGauge, requestsGauge, hardLimitGauge, adaptiveGauge, usedLimitGauge,
	} {
		out <- desc
	}
}

func (g gauges) Collect(out chan<- prometheus.Metric) {
	all := samples{}
	g.view(func() {
		for _, s := range []state{starting, running, draining, aborting} {
			all.add(stateGauge, count(s == g.state), string(s))
		}
		all.add(concurrentGauge, g.config.GetConcurrent())
		for _, r := range g.runners {
			g.sample(all, r)
		}
	})
	for _, s := range all {
		out <- prometheus.MustNewConstMetric(s.desc, prometheus.GaugeValue, float64(s.value), s.labels...)
	}
}

func (g gauges) sample(all samples, r *runner) {
	config := r.session.config()
	for _, job := range r.jobs {
		state, stage, executorStage := job.status()
		all.add(jobsGauge, 1, g.metrics.labels(config, state, stage, executorStage)...)
	}
	if r.removed {
		return
	}
	// As upstream has it: a sum over a runner with no jobs is zero, and not absent.
	all.add(jobsGauge, 0, g.metrics.labels(config, "idle", "idle", "idle")...)
	all.add(limitGauge, config.Limit, g.metrics.labels(config)...)
	all.add(readyGauge, count(r.problem(g.clock.Now()) == ""), g.metrics.labels(config)...)
	all.add(requestsGauge, len(r.requests), config.ShortToken(), g.systemID)
	all.add(hardLimitGauge, r.pace.maxRequests, config.ShortToken(), g.systemID)
	all.add(adaptiveGauge, 1+r.pace.extra, config.ShortToken(), g.systemID)
	all.add(usedLimitGauge, r.pace.window(), config.ShortToken(), g.systemID)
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
