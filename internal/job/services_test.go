package job

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/internal/jobpod"
	"github.com/gitlabrunner/gitlab-runner/internal/shells"
)

func TestServicesAreAwaitedBeforeAHook(t *testing.T) {
	var runner common.RunnerConfig
	runner.PreGetSourcesScript = "psql"
	var stages []string
	failure := flow(newPlan(testJob(t, runner)), func(s stage) outcome {
		if !s.skipped {
			stages = append(stages, string(s.name))
		}
		return outcome{}
	})
	assert.Nil(t, failure)
	want := strings.Fields("prepare_script wait_for_services wait_for_ports get_sources restore_cache download_artifacts step_script")
	assert.Equal(t, want, stages[:len(want)])
}

func TestOwedTime(t *testing.T) {
	const fetching = 7 * time.Second
	web, proxy := []string{"web"}, []string{"proxy"}
	for name, c := range map[string]struct {
		stage      shells.Stage
		isUserCode bool
		beside     jobpod.Services
		containers []string
		span       time.Duration
	}{
		"a job with none waits for nothing":     {stage: "step_script", isUserCode: true},
		"the script waits for a service":        {"step_script", true, jobpod.Services{Unchecked: web}, web, headStart + fetching},
		"a hook waits for a service":            {shells.GetSources, true, jobpod.Services{Unchecked: web}, web, headStart + fetching},
		"the clone does not wait for a service": {stage: shells.GetSources, beside: jobpod.Services{Unchecked: web}},
		"the clone waits for a sidecar":         {shells.GetSources, false, jobpod.Services{Sidecars: proxy}, proxy, headStart},
		"a sidecar has had its time by then":    {stage: "step_script", isUserCode: true, beside: jobpod.Services{Sidecars: proxy}},
	} {
		t.Run(name, func(t *testing.T) {
			containers, span := owedTime(c.stage, c.isUserCode, c.beside, fetching)
			assert.Equal(t, c.containers, containers)
			assert.Equal(t, c.span, span)
		})
	}
}
