package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/gitlab"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/harness"
)

func managerHeldJob(w *harness.World, script ...string) *gitlab.Job {
	return w.Submit(gitlab.JobSpec{Script: append([]string{"@on"}, script...), Hold: []string{"on"}})
}

// managerMountConfig replaces the config as the kubelet does for a ConfigMap, with a file that looks older.
func managerMountConfig(t *testing.T, r *harness.Runner, text string) {
	t.Helper()
	version, err := os.MkdirTemp(r.Dir, "..version")
	require.NoError(t, err)
	file := filepath.Join(version, "config.toml")
	require.NoError(t, os.WriteFile(file, []byte(text), 0o600))
	require.NoError(t, os.Chtimes(file, time.Unix(1, 0), time.Unix(1, 0)))
	require.NoError(t, os.Symlink(version, filepath.Join(r.Dir, "..next")))
	require.NoError(t, os.Rename(filepath.Join(r.Dir, "..next"), filepath.Join(r.Dir, "..data")))
}

func TestManagerRoutesReloadAndDrain(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	r := w.NewRunner()
	require.NoError(t, os.Symlink("..data/config.toml", r.ConfigFile))
	managerMountConfig(t, r, r.TOML(harness.Config{Concurrent: 1}))
	r.Start("run", "--user=gitlab-runner", "--working-directory="+r.Dir)
	first, second := managerHeldJob(w, `echo "id=$CI_CONCURRENT_ID"`), w.Script(`echo "id=$CI_CONCURRENT_ID"`, "exit 3")
	w.Reach(first, "on")
	assert.Regexp(t, `Polling `+w.GitLab.URL+`.* namespace `+w.Namespace+`; pool: none`, r.Log())

	status, page := r.Get("/health/ready")
	assert.Equal(t, []any{http.StatusOK, "ready\n"}, []any{status, page})
	_, page = r.Get("/debug/jobs/list")
	assert.Contains(t, page, fmt.Sprintf("url=%s/group/project/-/jobs/%d state=running stage=step_script", w.GitLab.URL, first.ID))
	status, _ = r.Get("/debug/pprof/goroutine")
	assert.Equal(t, http.StatusOK, status)

	managerMountConfig(t, r, r.TOML(harness.Config{Concurrent: 2, Kubernetes: `cpu_request = "lots"`}))
	r.AwaitLog("cpu_request")
	assert.Equal(t, gitlab.Pending, second.Status().State)
	managerMountConfig(t, r, r.TOML(harness.Config{Concurrent: 2}))
	w.Finish(second, gitlab.Failed)
	assert.Contains(t, second.Lines(), "id=1")
	w.Until("the failure is counted", func() bool {
		return r.Metric("gitlab_runner_failed_jobs_total", `failure_reason="script_failure"`) == 1
	})
	for name, want := range map[string]float64{"jobs_total": 2, "concurrent": 2, "configuration_loading_error_total": 1, "version_info": 1} {
		assert.InDelta(t, want, r.Metric("gitlab_runner_"+name), 0, name)
	}
	assert.InDelta(t, 2, r.Metric("gitlab_runner_api_request_statuses_total", `endpoint="request_job"`, `status="201"`), 0)

	r.Signal(syscall.SIGQUIT)
	w.Until("the last request has ended", func() bool {
		return r.Metric("gitlab_runner_process_state_info", `state="graceful-shutdown"`) == 1 && r.Metric("gitlab_runner_request_concurrency") == 0
	})
	late := w.Script("true")
	first.Release("on")
	w.Finish(first, gitlab.Success)
	assert.Contains(t, first.Lines(), "id=0")
	assert.Zero(t, r.Wait())
	assert.Equal(t, gitlab.Pending, late.Status().State)
	assert.NotContains(t, r.Log(), gitlab.RunnerToken)
	assert.NotContains(t, r.Log(), first.Token)
	w.AwaitNoLeftovers()
}

func TestManagerRotatesItsTokenUnderARunningJob(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	r := w.Start(harness.Config{})
	job := managerHeldJob(w)
	w.Reach(job, "on")

	record := w.GitLab.Runner(gitlab.RunnerToken)
	record.SetTokenLifetime(time.Hour)
	stamp := func(d time.Duration) string { return time.Now().Add(d).UTC().Format(time.RFC3339) }
	r.Configure(harness.Config{Runner: "# kept\ntoken_obtained_at = " + stamp(-4*time.Hour) + "\ntoken_expires_at = " + stamp(time.Hour)})
	w.Until("the new token is saved", func() bool {
		return record.Token() != gitlab.RunnerToken && strings.Contains(r.ReadConfig(), record.Token())
	})
	assert.NotContains(t, r.ReadConfig(), gitlab.RunnerToken)
	w.Finish(w.Script("true"), gitlab.Success)

	// Only the saved token can open the job's state now.
	r.Kill()
	r.Start()
	w.Until("the job is taken over", func() bool { return r.Metric("gitlab_runner_jobs") == 1 })
	job.Release("on")
	w.Finish(job, gitlab.Success)
	assert.Len(t, w.GitLab.Calls(gitlab.ResetToken), 1)
	assert.NotContains(t, r.Log(), record.Token())
	w.AwaitNoLeftovers()
}

func TestManagerFailsAJobThatItCannotReadAndAbortsOnSIGTERM(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	r := w.Start(harness.Config{})
	huge := w.Submit(gitlab.JobSpec{Script: []string{"true"}, Vars: map[string]string{"HUGE": strings.Repeat("x", 17<<20)}})
	job := managerHeldJob(w)
	w.Finish(huge, gitlab.Failed)
	assert.Contains(t, huge.Log(), "limit of 16 MiB")

	w.Reach(job, "on")
	r.Signal(syscall.SIGTERM)
	assert.Equal(t, "runner_interrupted", w.Finish(job, gitlab.Failed).FailureReason)
	assert.Zero(t, r.Wait())
	w.AwaitNoLeftovers()
}

func TestRunSingle(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	r := w.NewRunner()
	first, second := w.Script("cat README.md"), w.Script("true")
	r.Env = map[string]string{"CI_SERVER_TOKEN": gitlab.RunnerToken}
	r.Start("run-single", "--max-builds", "1", "--url", w.GitLab.URL, "--executor", "kubernetes", "--kubernetes-namespace", w.Namespace,
		"--kubernetes-image", harness.BashImage, "--kubernetes-helper-image", harness.HelperImage())
	w.Finish(first, gitlab.Success)
	assert.Contains(t, first.Lines(), "hello from the repository")
	assert.Zero(t, r.Wait())
	assert.Equal(t, gitlab.Pending, second.Status().State)

	r.Configure(harness.Config{Runner: `name = "by-name"`, Kubernetes: "[[runners.kubernetes.autoscaler.policy]]\nidle_count = 1"})
	r.Start("run-single", "--runner", "by-name", "--wait-timeout", "2")
	w.Finish(second, gitlab.Success)
	assert.Zero(t, r.Wait())
	assert.Empty(t, w.PausePods())
	w.AwaitNoLeftovers()
}
