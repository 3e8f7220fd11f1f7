package manager

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

func TestRoutesShowTheJobs(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		jobs := w.submit("a", 3, func(j *fakeJob) { j.payload.Info.QueuedSeconds, j.payload.Info.ProjectJobs = 20, "1" })
		w.start(configOf(4, entry("a", limit(3), func(r *common.RunnerConfig) {
			r.FeatureFlags = map[string]bool{"FF_EXPORT_HIGH_CARDINALITY_METRICS": true}
		})))
		for _, job := range jobs {
			job.progress.stage("step_script")
		}
		w.pass(time.Minute)
		_, early := w.get("/metrics")
		assert.Contains(t, early, "gitlab_runner_job_duration_seconds_count{", "before any job has ended")
		jobs[2].finish(outcome{failure: spec.Fail(spec.ScriptFailure, "exit code 1")})

		_, list := w.get("/debug/jobs/list")
		assert.Regexp(t, `^(url=https://gitlab.example.com/group/project/-/jobs/[12] state=running stage=step_script executor_stage=run duration=1m\S+\n){2}$`, list)

		const r = `runner="a",runner_name="a"`
		const id = `system_id="s_0123456789ab"`
		_, page := w.get("/metrics")
		for _, line := range []string{
			`gitlab_runner_concurrent 4`,
			`gitlab_runner_process_state_info{state="running"} 1`,
			`gitlab_runner_limit{` + r + `,` + id + `} 3`,
			`gitlab_runner_ready{` + r + `,` + id + `} 1`,
			`gitlab_runner_jobs_total{` + r + `,` + id + `} 3`,
			`gitlab_runner_jobs{executor_stage="run",` + r + `,stage="step_script",state="running",` + id + `} 2`,
			`gitlab_runner_failed_jobs_total{failure_reason="script_failure",mode="traditional",` + r + `} 1`,
			`gitlab_runner_job_duration_seconds_bucket{mode="traditional",` + r + `,` + id + `,le="300"} 1`,
			`gitlab_runner_job_queue_duration_seconds_sum{project_jobs_running="1",` + r + `,` + id + `} 60`,
			`gitlab_runner_job_stage_duration_seconds_sum{` + r + `,stage="step_script",` + id + `} 60`,
			`gitlab_runner_request_concurrency{runner="a",` + id + `} 1`,
		} {
			assert.Contains(t, page, line+"\n")
		}
		assert.Zero(t, w.timesLogged("secret"))

		status, _ := w.get("/debug/pprof/cmdline")
		assert.Equal(t, http.StatusNotFound, status)
	})
}

func TestWithPort(t *testing.T) {
	for address, want := range map[string]string{":80": ":80", "localhost": "localhost:9252", "[::]": "[::]:9252", "::1": "[::1]:9252", "[::1]:80": "[::1]:80"} {
		assert.Equal(t, want, withPort(address))
	}
}

func TestQueuedTooLong(t *testing.T) {
	thresholds := []common.JobQueuingDuration{
		{Periods: []string{"* * * * *"}, Threshold: time.Minute, JobsRunningForProject: "^[0-4]$"},
		{Periods: []string{"* 0-5 * * *"}, Timezone: "UTC", Threshold: time.Hour},
	}
	night := time.Date(2026, 3, 2, 1, 0, 0, 0, time.UTC)
	day := night.Add(12 * time.Hour)
	assert.True(t, queuedTooLong(thresholds, spec.Info{QueuedSeconds: 61, ProjectJobs: "2"}, day))
	assert.False(t, queuedTooLong(thresholds, spec.Info{QueuedSeconds: 59, ProjectJobs: "2"}, day))
	assert.False(t, queuedTooLong(thresholds, spec.Info{QueuedSeconds: 61, ProjectJobs: "5+"}, day))
	assert.False(t, queuedTooLong(thresholds, spec.Info{QueuedSeconds: 61, ProjectJobs: "2"}, night))
	assert.False(t, queuedTooLong(nil, spec.Info{QueuedSeconds: 61}, day))
}
