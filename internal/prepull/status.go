package prepull

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/sirupsen/logrus"
	appsclient "k8s.io/client-go/kubernetes/typed/apps/v1"
)

const (
	// The failures are saved again after saveRetry if that failed. While there are any, they are also saved every
	// saveInterval, since the Deployment may have been made anew.
	saveRetry, saveInterval = 30 * time.Second, 5 * time.Minute

	resultPulled, resultFailed, resultRefused = "pulled", "failed", "refused"
)

// Metrics holds the metrics of all the Pullers of a process.
type Metrics struct {
	nodes *prometheus.GaugeVec
	pulls *prometheus.CounterVec
}

// NewMetrics registers the metrics.
func NewMetrics(registerer prometheus.Registerer) *Metrics {
	const prefix = "gitlab_runner_kubernetes_autoscaler_prepull_"
	factory := promauto.With(registerer)
	return &Metrics{
		nodes: factory.NewGaugeVec(prometheus.GaugeOpts{Name: prefix + "nodes", Help: "The pool's nodes, by what has come of pulling an image there."},
			[]string{"runner", "runner_name", "system_id", "image", "state"}),
		pulls: factory.NewCounterVec(prometheus.CounterOpts{Name: prefix + "attempts_total", Help: "Tries at pulling an image ahead of jobs."},
			[]string{"runner", "runner_name", "system_id", "result"}),
	}
}

// status tells how the images fare: in the log, in the metrics and, for doctor, on the pool's Deployment.
type status struct {
	log         logrus.FieldLogger
	metrics     *Metrics
	deployments appsclient.DeploymentInterface
	systemID    string

	pool   string
	labels prometheus.Labels
	// covered is what the last update was given.
	covered map[string]coverage
	// saved names the images with a failure that were last written to the Deployment, or were to be.
	saved []savedImage
	// nextSave is when they are written although they have not changed. It is nil if there is no need.
	nextSave *time.Time
}

// savedImage tells a failure from a slow pull, so that the cause is written again when one turns into the other.
type savedImage struct {
	name   string
	failed bool
}

// use follows a reload, which may change the series' labels and the pool's name.
func (s *status) use(plan *Plan) {
	labels := prometheus.Labels{"runner": plan.runner.ShortToken(), "runner_name": plan.runner.Name, "system_id": s.systemID}
	if maps.Equal(labels, s.labels) {
		return
	}
	s.deleteSeries()
	// An earlier manager may have left failures on the Deployment.
	s.pool, s.labels, s.nextSave = plan.pool.Name, labels, new(time.Time)
	for _, result := range []string{resultPulled, resultFailed, resultRefused} {
		s.metrics.pulls.MustCurryWith(labels).WithLabelValues(result)
	}
}

func (s *status) count(result string) {
	s.metrics.pulls.MustCurryWith(s.labels).WithLabelValues(result).Inc()
}

// update takes the coverage of each wanted image.
func (s *status) update(ctx context.Context, covered map[string]coverage, now time.Time) {
	gauge := s.metrics.nodes.MustCurryWith(s.labels)
	for image := range s.covered {
		if _, wanted := covered[image]; !wanted {
			labels := maps.Clone(s.labels)
			labels["image"] = image
			s.metrics.nodes.DeletePartialMatch(labels)
		}
	}
	s.save(ctx, covered, now)
	for image, c := range covered {
		gauge.WithLabelValues(image, "pulled").Set(float64(c.pulled))
		gauge.WithLabelValues(image, "stale").Set(float64(c.stale))
		gauge.WithLabelValues(image, "waiting").Set(float64(c.waiting))
		gauge.WithLabelValues(image, "slow").Set(float64(c.slow))
		gauge.WithLabelValues(image, "failed").Set(float64(c.failed + c.rejected))
		switch log, before := s.log.WithField("image", image), s.covered[image]; {
		case c.failed > 0 && before.failed == 0:
			log.WithField("node", c.failure.Node).Warnf("Cannot pull an image ahead of jobs; trying again later: %s", c.failure.Cause)
		case c.failedOrSlow() && !before.failedOrSlow():
			log.WithField("node", c.failure.Node).Warnf("An image is slow to pull ahead of jobs: %s", c.failure.Cause)
		case c.failed == 0 && before.failed > 0:
			log.Info("An image no longer fails on any of the pool's nodes")
		}
	}
	s.covered = covered
}

func (s *status) save(ctx context.Context, covered map[string]coverage, now time.Time) {
	var images []savedImage
	var failures []Failure
	for _, image := range slices.Sorted(maps.Keys(covered)) {
		if c := covered[image]; c.failure != (Failure{}) {
			images, failures = append(images, savedImage{image, c.failed > 0}), append(failures, c.failure)
		}
	}
	if slices.Equal(images, s.saved) && (s.nextSave == nil || now.Before(*s.nextSave)) {
		return
	}
	s.saved, s.nextSave = images, nil
	err := writeFailures(ctx, s.deployments, s.pool, failures)
	switch {
	case err != nil:
		s.log.WithError(err).Debug("Cannot note the images that fail on the pool's Deployment")
		s.nextSave = new(now.Add(saveRetry))
	case len(failures) > 0:
		s.nextSave = new(now.Add(saveInterval))
	}
}

func (s *status) deleteSeries() {
	if s.labels != nil {
		s.metrics.nodes.DeletePartialMatch(s.labels)
		s.metrics.pulls.DeletePartialMatch(s.labels)
	}
}
