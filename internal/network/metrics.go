package network

import (
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

var idInPath = regexp.MustCompile(`/\d+`)

// Metrics counts the calls of every client in a process. A nil *Metrics counts nothing.
type Metrics struct {
	statuses  *prometheus.CounterVec
	durations *prometheus.HistogramVec
	attempts  *prometheus.CounterVec
}

// NewMetrics registers the metrics of calls to GitLab.
func NewMetrics(registerer prometheus.Registerer) *Metrics {
	factory := promauto.With(registerer)
	return &Metrics{
		statuses: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "gitlab_runner_api_request_statuses_total",
			Help: "Answers from GitLab, by endpoint and HTTP status.",
		}, []string{"runner", "system_id", "endpoint", "status", "method"}),
		durations: factory.NewHistogramVec(prometheus.HistogramOpts{
			Name:    "gitlab_runner_api_request_duration_seconds",
			Help:    "Time until GitLab began to answer, long polls included.",
			Buckets: []float64{0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60},
		}, []string{"runner", "system_id", "endpoint", "status_class", "method"}),
		attempts: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "gitlab_runner_api_request_retries_total",
			Help: "Attempts at calls to GitLab, first ones included.",
		}, []string{"path", "method"}),
	}
}

// observe counts one attempt. A status of 0 means that no answer came.
func (m *Metrics) observe(c *Client, r call, status int, took time.Duration) {
	if m == nil {
		return
	}
	path, _, _ := strings.Cut(r.path, "?")
	method := strings.ToLower(r.method)
	m.attempts.WithLabelValues("/api/v4/"+idInPath.ReplaceAllString(path, "/{id}"), method).Inc()
	if status == 0 {
		return
	}
	runner, code := c.runner.ShortToken(), strconv.Itoa(status)
	m.statuses.WithLabelValues(runner, c.systemID, r.endpoint, code, method).Inc()
	m.durations.WithLabelValues(runner, c.systemID, r.endpoint, code[:1]+"xx", method).Observe(took.Seconds())
}
