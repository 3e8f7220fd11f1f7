package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/gitlab"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/harness"
)

func TestJobFromPickupToResult(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Grant(harness.StockRole)
	runner := w.Start(harness.Config{})

	job := w.Submit(gitlab.JobSpec{
		Script: []string{
			"cat README.md", "echo in=$PWD", "for i in 1 2; do\n  echo \"pass $i\"\ndone",
			`echo "s=$SECRET"`, `echo "f=$(cat "$FILE")"`, `echo "r=$RAW"`, `echo "n=$NESTED"`, `echo "t=$TRICKY"`,
			`echo "j=$CI_JOB_TOKEN"`, "@middle",
		},
		After: []string{"echo status=$CI_JOB_STATUS"},
		Hold:  []string{"middle"},
		Vars:  map[string]string{"NESTED": "x-${CI_JOB_NAME}", "TRICKY": "it's \"é\" `id` \\ ;\nsecond"},
		Variables: []gitlab.Variable{
			{Key: "SECRET", Value: "hunter2hunter2", Masked: true},
			{Key: "FILE", Value: "in a file", File: true},
			{Key: "RAW", Value: "$CI_JOB_NAME", Raw: true},
		},
	})
	pod := w.Reach(job, "middle")
	w.AwaitLog(job, "j=[MASKED]") // the log is live
	spec := w.Kubectl("get", "pod", pod.Name, "--output=json")
	job.DeferResult(1)
	job.Release("middle")
	status := w.Finish(job, gitlab.Success)

	assert.Subset(t, job.Lines(), []string{
		"$ cat README.md", "hello from the repository", "in=/builds/group/project", "pass 2",
		"s=[MASKED]", "f=in a file", "r=$CI_JOB_NAME", "n=x-test", "t=it's \"é\" `id` \\ ;", "second",
		"status=success", "Job succeeded",
	})
	assert.NotEmpty(t, status.Checksum)
	w.AwaitNoLeftovers()
	assert.Zero(t, job.Status().LateResults)
	for place, text := range map[string]string{"the job's log": job.Log(), "the runner's log": runner.Log(), "the pod": spec} {
		for _, secret := range []string{job.Token, gitlab.RunnerToken, "hunter2"} {
			assert.False(t, strings.Contains(text, secret), "%s holds %s", place, secret)
		}
	}
}

func TestJobReportsItsExitCodeInEveryImage(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Start(harness.Config{})

	jobs := map[string]*gitlab.Job{}
	for identity, image := range map[string]string{"uid=0 shell=sh": harness.BusyboxImage, "uid=1000 shell=bash": harness.NonRootImage} {
		jobs[identity] = w.Submit(gitlab.JobSpec{
			Image: image,
			Script: []string{
				`shell=${BASH_VERSION:+bash}; echo "uid=$(id -u) shell=${shell:-sh}"`,
				"touch new && echo more >>README.md", "cat README.md", "sh -c 'exit 42'", "@unreached",
			},
			After: []string{"echo status=$CI_JOB_STATUS", "exit 7"},
		})
	}
	for identity, job := range jobs {
		status := w.Finish(job, gitlab.Failed)
		assert.Equal(t, "script_failure", status.FailureReason)
		assert.Equal(t, 42, status.ExitCode, "after_script must not change the result")
		assert.Subset(t, job.Lines(), []string{identity, "hello from the repository", "more", "status=failed"})
		assert.Empty(t, job.Reached("unreached"))
	}
	w.AwaitNoLeftovers()
}

func TestJobCancelStopsTheScriptAndRunsAfterScript(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Start(harness.Config{})

	job := w.Submit(gitlab.JobSpec{
		Script: []string{"@started", "while sleep 0.5; do echo tick; done"},
		After:  []string{"echo status=$CI_JOB_STATUS"},
	})
	w.Reach(job, "started")
	job.Cancel()
	assert.Equal(t, gitlab.Canceling, job.Status().State, "the runner must advertise cancel_gracefully")
	w.Finish(job, gitlab.Canceled)

	_, afterwards, ran := strings.Cut(job.Log(), "status=canceled")
	assert.True(t, ran, "after_script must run as canceled")
	assert.NotContains(t, afterwards, "tick")
	w.AwaitNoLeftovers()
}

func TestJobTimesOut(t *testing.T) {
	t.Parallel()
	const timeout = 15 * time.Second
	w := harness.New(t)
	w.Start(harness.Config{})

	job := w.Submit(gitlab.JobSpec{Script: []string{"sleep 600"}, Timeout: timeout})
	status := w.Finish(job, gitlab.Failed)

	assert.Equal(t, "job_execution_timeout", status.FailureReason)
	assert.GreaterOrEqual(t, status.FinishedAt.Sub(status.PickedAt), timeout)
	assert.Contains(t, job.Log(), timeout.String())
	w.AwaitNoLeftovers()
}
