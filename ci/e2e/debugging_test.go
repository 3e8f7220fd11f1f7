package e2e

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/cluster"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/gitlab"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/harness"
)

type listedJob struct {
	Job                       int64
	Project, Phase, Pod, Node string
}

func listJobs(t *testing.T, w *harness.World, caller *harness.Runner, args ...string) (jobs []listedJob) {
	t.Helper()
	output, err := caller.Command(w.Ctx, append([]string{"jobs", "--json"}, args...)...).Output()
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(output, &jobs))
	return jobs
}

func idOf(job *gitlab.Job) string { return strconv.FormatInt(job.ID, 10) }

// jobToDebug has a secret and a file variable, and waits at the gate "middle".
func jobToDebug(after ...string) gitlab.JobSpec {
	return gitlab.JobSpec{
		Script: append([]string{"echo step >>ran", "@middle"}, after...), Hold: []string{"middle"},
		Variables: []gitlab.Variable{{Key: "SECRET", Value: "hush-hush-hush", Masked: true}, {Key: "KEY", Value: "key-content", File: true}},
	}
}

func TestJobsListsWhatRunsAndWhatWaits(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Apply(`{apiVersion: v1, kind: ResourceQuota, metadata: {name: few}, spec: {hard: {pods: "2"}}}`)
	old := newReleasedRunner(w, harness.Config{Concurrent: 1})
	old.Start()
	earlier := w.Submit(jobToDebug())
	oldPod := w.Reach(earlier, "middle")
	runner := w.Start(harness.Config{})
	running := w.Submit(jobToDebug())
	pod := w.Reach(running, "middle")
	waiting := w.Script("true")
	w.AwaitLog(waiting, "exceeded quota")

	project := strings.TrimPrefix(strings.Split(pod.Annotations["job.runner.gitlab.com/url"], "/-/")[0], w.GitLab.URL+"/")
	want := []listedJob{
		{earlier.ID, project, "running", oldPod.Name, oldPod.Spec.NodeName},
		{running.ID, project, "running", pod.Name, pod.Spec.NodeName},
		{waiting.ID, project, "provisioning", "", ""},
	}
	stranger := w.NewRunner() // It has no config.toml.
	assert.Equal(t, want, listJobs(t, w, runner))
	assert.Equal(t, want, listJobs(t, w, stranger, "--namespace", w.Namespace))
	table, _ := runner.CLI("jobs")
	assert.Regexp(t, fmt.Sprintf(`(?m)^%d +%s +running +\w+ +%s +%s$`, running.ID, project, pod.Name, pod.Spec.NodeName), table)
	assert.Equal(t, "pod/"+pod.Name, strings.TrimSpace(w.Kubectl("get", "pods", "-o", "name", "-l", "job.runner.gitlab.com/id="+idOf(running))))

	output, _ := runner.CLI("shell", idOf(earlier), "--", "cat", "ran")
	assert.Regexp(t, `(?m)^step$`, output, "a pod of the release has a shell in the project's folder")
	assert.Contains(t, output, "lacks the job's secret and file variables, since an earlier release")
	output, status := runner.CLI("shell", idOf(waiting))
	assert.Equal(t, 1, status)
	assert.Contains(t, output, "has no pod now")

	w.Grant(harness.StockRole)
	assert.Equal(t, want, listJobs(t, w, runner), "without a list of Secrets, the index leads to the waiting job")
	w.Grant(harness.Role{"pods": {"list"}})
	assert.Equal(t, want[:2], listJobs(t, w, stranger, "--namespace", w.Namespace))
	table, status = runner.CLI("jobs")
	assert.Zero(t, status)
	assert.Contains(t, table, "jobs that have no pod are missing")
}

func TestShellEntersAJob(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	runner := w.Start(harness.Config{Runner: `pre_build_script = "echo hook >>ran"`, Kubernetes: `keep_failed_pods_for = "1h"`})
	failed := w.Submit(gitlab.JobSpec{
		Image: harness.NonRootImage, Script: []string{"false"}, Variables: jobToDebug().Variables, Vars: map[string]string{"KUBERNETES_KEEP_FAILED_POD": "true"},
	})
	job := w.Submit(jobToDebug(`test "$(cat ran | tr -d '\n')" = hookstep`))
	w.Reach(job, "middle")

	output, status := runner.CLIWithInput(`false; test "$PWD" = "$CI_PROJECT_DIR" && echo "$SECRET $(cat "$KEY")"; exit 7`, "shell", idOf(job))
	assert.Equal(t, "hush-hush-hush key-content\n", output)
	assert.Equal(t, 7, status)
	output, _ = runner.CLIWithInput("piped\n", "shell", idOf(job), "--", "cat", "ran", "-")
	assert.Equal(t, "hook\nstep\npiped\n", output)

	terminal := runner.InTerminal("shell", idOf(job))
	w.Until("the terminal is in raw mode", terminal.IsRaw)
	terminal.Type(`echo "$SECRET"; while :; do stty size; sleep 0.2; done` + "\r")
	terminal.Await("hush-hush-hush")
	terminal.Await("24 80")
	terminal.Resize(50, 132)
	terminal.Await("50 132")
	terminal.Type("\x03")
	terminal.Await("^C")
	terminal.Type("exit 3\r")
	assert.Equal(t, 3, terminal.Wait())
	assert.False(t, terminal.IsRaw())

	// This caller's config.toml has credentials that would work, and its kubeconfig has none.
	caller := w.NewRunner()
	caller.Configure(harness.Config{Kubernetes: fmt.Sprintf("bearer_token = %q", w.Token())})
	caller.WriteFile("kubeconfig", w.Cluster.KubeconfigFor(cluster.APIAddress, "expired"))
	output, status = caller.CLI("shell", idOf(job), "--", "true")
	assert.Equal(t, 1, status)
	assert.Contains(t, output, "Unauthorized")

	job.Release("middle")
	w.Finish(job, gitlab.Success)

	w.Finish(failed, gitlab.Failed)
	w.Until("only the kept pod is listed", func() bool {
		jobs := listJobs(t, w, runner)
		return len(jobs) == 1 && jobs[0].Phase == "kept"
	})
	output, _ = runner.CLIWithInput(`cat ran "$KEY"`, "shell", idOf(failed))
	assert.Equal(t, "hook\nkey-content", output)
}
