package cache

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// Metrics counts the AssumeRole calls of all runners, under upstream's names and so without labels.
type Metrics struct {
	inFlight, cached       prometheus.Gauge
	wait, duration         prometheus.Histogram
	hits, misses, failures prometheus.Counter
}

// NewMetrics registers the cache's metrics. Call it once for each registerer.
func NewMetrics(registerer prometheus.Registerer) *Metrics {
	const prefix = "gitlab_runner_cache_s3_assume_role_"
	factory := promauto.With(registerer)
	gauge := func(name, help string) prometheus.Gauge {
		return factory.NewGauge(prometheus.GaugeOpts{Name: prefix + name, Help: help})
	}
	counter := func(name, help string) prometheus.Counter {
		return factory.NewCounter(prometheus.CounterOpts{Name: prefix + name, Help: help})
	}
	histogram := func(name, help string) prometheus.Histogram {
		return factory.NewHistogram(prometheus.HistogramOpts{Name: prefix + name, Help: help})
	}
	return &Metrics{
		inFlight: gauge("requests_in_flight", "AssumeRole calls that await an answer."),
		cached:   gauge("cached_credentials", "Role sessions kept for reuse."),
		wait:     histogram("wait_seconds", "Time that a call queued behind AssumeRoleMaxConcurrency."),
		duration: histogram("duration_seconds", "Time that STS took to answer."),
		hits:     counter("cache_hits_total", "Cache links served from a kept role session."),
		misses:   counter("cache_misses_total", "Cache links that needed an AssumeRole call."),
		failures: counter("failures_total", "AssumeRole calls that gave no credentials."),
	}
}
