package executor

import (
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/sirupsen/logrus"
	"github.com/stretchr/testify/assert"
	"k8s.io/utils/clock"

	"github.com/gitlabrunner/gitlab-runner/common"
)

func TestCountersStartAtZeroUnderANewToken(t *testing.T) {
	metrics := NewMetrics(prometheus.NewRegistry())
	e := New(Options{Runner: &common.RunnerConfig{Token: "glrt-old"}, Log: logrus.New(), Clock: clock.RealClock{}, Metrics: metrics})
	assert.Equal(t, 1, testutil.CollectAndCount(metrics.takeovers))

	e.Reconfigure(&common.RunnerConfig{Token: "glrt-new"})
	assert.Equal(t, 2, testutil.CollectAndCount(metrics.takeovers))
}
