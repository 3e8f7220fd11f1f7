package manager

import (
	"regexp"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/sirupsen/logrus"
	"gitlab.com/gitlab-org/gitlab-runner/helpers/featureflags"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/internal/period"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
	"github.com/gitlabrunner/gitlab-runner/internal/summary"
	"github.com/gitlabrunner/gitlab-runner/internal/version"
)

const (
	prefix = "gitlab_runner_"
	// executionMode is upstream's name for a job that runs as shell scripts, as all do here.
	executionMode = "traditional"
)

var (
	runnerLabels  = []string{"runner", "runner_name", "system_id"}
	requestLabels = []string{"runner", "system_id"}
	queueBuckets  = []float64{1, 3, 10, 30, 60, 120, 300, 900, 1800, 3600}
	jobBuckets    = []float64{30, 60, 300, 600, 1800, 3600, 7200, 10800, 18000, 36000}
)

// metrics counts events, under upstream's names. What the manager's state tells is in gauges.go.
type metrics struct {
	systemID string

	jobs, failures, modes, queuedTooLong, capped, logged *prometheus.CounterVec
	jobTime, queueTime, stageTime                        *prometheus.HistogramVec
	queueSize, queueDepth                                *prometheus.GaugeVec

	summaries *summary.Metrics

	configLoads, configLoadErrors, configSaves, configSaveErrors prometheus.Counter
}

func newMetrics(registerer prometheus.Registerer, systemID string) *metrics {
	factory := promauto.With(registerer)
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return factory.NewCounterVec(prometheus.CounterOpts{Name: prefix + name, Help: help}, labels)
	}
	gauge := func(name, help string, labels ...string) *prometheus.GaugeVec {
		return factory.NewGaugeVec(prometheus.GaugeOpts{Name: prefix + name, Help: help}, labels)
	}
	histogram := func(name, help string, buckets []float64, label string) *prometheus.HistogramVec {
		opts := prometheus.HistogramOpts{Name: prefix + name, Help: help, Buckets: buckets}
		return factory.NewHistogramVec(opts, slices.Concat(runnerLabels, []string{label}))
	}
	gauge("version_info", "Always 1; the labels describe the build.", "name", "version", "revision", "branch", "go_version", "built_at", "os", "architecture").
		WithLabelValues(version.Name, version.Version, version.Revision, version.Branch, runtime.Version(), version.Built, runtime.GOOS, runtime.GOARCH).Set(1)

	m := &metrics{
		systemID:      systemID,
		jobs:          counter("jobs_total", "Jobs received from GitLab.", runnerLabels...),
		failures:      counter("failed_jobs_total", "Jobs that failed, by reason.", "runner", "runner_name", "failure_reason", "mode"),
		modes:         counter("job_execution_mode_total", "Jobs received, by how they run.", "mode", "executor"),
		queuedTooLong: counter("acceptable_job_queuing_duration_exceeded_total", "Jobs that queued past the configured threshold.", runnerLabels...),
		capped:        counter("request_concurrency_exceeded_total", "Times that jobs kept coming while request_concurrency allowed no more requests.", requestLabels...),
		logged:        counter("errors_total", "Warnings and errors in the manager's log.", "level"),
		jobTime:       histogram("job_duration_seconds", "Time from receiving a job to its end.", jobBuckets, "mode"),
		queueTime:     histogram("job_queue_duration_seconds", "Time that jobs waited in GitLab's queue.", queueBuckets, "project_jobs_running"),
		stageTime:     histogram("job_stage_duration_seconds", "Time in each stage, with FF_EXPORT_HIGH_CARDINALITY_METRICS.", queueBuckets, "stage"),
		queueSize:     gauge("job_queue_size", "Length of the runner's queue when it last got a job.", runnerLabels...),
		queueDepth:    gauge("job_queue_depth", "How far into the queue GitLab looked for that job.", runnerLabels...),

		summaries: summary.NewMetrics(registerer, runnerLabels),

		configLoads:      counter("configuration_loaded_total", "Times that the config was loaded.").WithLabelValues(),
		configLoadErrors: counter("configuration_loading_error_total", "Times that a changed config was refused.").WithLabelValues(),
		configSaves:      counter("configuration_saved_total", "Times that a rotated token was saved.").WithLabelValues(),
		configSaveErrors: counter("configuration_saving_error_total", "Times that a rotated token could not be saved.").WithLabelValues(),
	}
	for _, level := range m.Levels() {
		m.logged.WithLabelValues(level.String())
	}
	return m
}

// Levels and Fire make metrics the logrus hook behind errors_total.
func (m *metrics) Levels() []logrus.Level {
	return []logrus.Level{logrus.PanicLevel, logrus.FatalLevel, logrus.ErrorLevel, logrus.WarnLevel}
}

func (m *metrics) Fire(entry *logrus.Entry) error {
	m.logged.WithLabelValues(entry.Level.String()).Inc()
	return nil
}

func (m *metrics) labels(runner *common.RunnerConfig, more ...string) []string {
	// The token of a refused entry may be any bytes, and a label that is not UTF-8 would panic.
	return append([]string{strings.ToValidUTF8(runner.ShortToken(), "?"), runner.Name, m.systemID}, more...)
}

// expect starts a runner's counters at zero, so that a rate shows their first step.
func (m *metrics) expect(runner *common.RunnerConfig) {
	m.jobTime.WithLabelValues(m.labels(runner, executionMode)...)
	m.jobs.WithLabelValues(m.labels(runner)...)
	m.failures.WithLabelValues(runner.ShortToken(), runner.Name, string(spec.SystemFailure), executionMode)
	m.queuedTooLong.WithLabelValues(m.labels(runner)...)
	m.summaries.Expect(m.labels(runner))
	m.capped.WithLabelValues(runner.ShortToken(), m.systemID)
}

func (m *metrics) requestsCapped(runner *common.RunnerConfig) {
	m.capped.WithLabelValues(runner.ShortToken(), m.systemID).Inc()
}

func (m *metrics) jobReceived(runner *common.RunnerConfig, info spec.Info, now time.Time) {
	labels := m.labels(runner)
	m.jobs.WithLabelValues(labels...).Inc()
	m.modes.WithLabelValues(executionMode, common.ExecutorKubernetes).Inc()
	m.queueTime.WithLabelValues(m.labels(runner, info.ProjectJobs)...).Observe(info.QueuedSeconds)
	m.queueSize.WithLabelValues(labels...).Set(float64(info.QueueSize))
	m.queueDepth.WithLabelValues(labels...).Set(float64(info.QueueDepth))
	if queuedTooLong(runner.Monitoring.JobQueuingDurations, info, now) {
		m.queuedTooLong.WithLabelValues(labels...).Inc()
	}
}

func (m *metrics) jobRejected(runner *common.RunnerConfig) {
	m.jobs.WithLabelValues(m.labels(runner)...).Inc()
	m.jobEnded(runner, summary.Summary{Cause: spec.CauseSystem, FailureReason: spec.SystemFailure})
}

func (m *metrics) jobEnded(runner *common.RunnerConfig, s summary.Summary) {
	m.jobTime.WithLabelValues(m.labels(runner, executionMode)...).Observe(s.Duration)
	if s.FailureReason != "" {
		m.failures.WithLabelValues(runner.ShortToken(), runner.Name, string(s.FailureReason), executionMode).Inc()
	}
	m.summaries.Count(m.labels(runner), s)
}

func (m *metrics) stageEnded(runner *common.RunnerConfig, stage string, took time.Duration) {
	if spec.RunnerFlag(runner, featureflags.ExportHighCardinalityMetrics) {
		m.stageTime.WithLabelValues(m.labels(runner, stage)...).Observe(took.Seconds())
	}
}

// queuedTooLong applies the last threshold whose periods hold now.
func queuedTooLong(thresholds []common.JobQueuingDuration, info spec.Info, now time.Time) bool {
	for _, t := range slices.Backward(thresholds) {
		if periods, err := period.Parse(t.Periods, t.Timezone); err != nil || !periods.Contains(now) {
			continue
		}
		concerned, _ := regexp.MatchString(t.JobsRunningForProject, info.ProjectJobs)
		return t.Threshold > 0 && info.QueuedSeconds > t.Threshold.Seconds() && (concerned || info.ProjectJobs == "")
	}
	return false
}
