package e2e

import (
	"crypto/rand"
	"encoding/hex"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/gitlab"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/harness"
)

const (
	takeovers = "gitlab_runner_kubernetes_job_takeovers_total"
	// pastTakeover is longer than a manager needs to take over the job of one that has gone.
	pastTakeover = 55 * time.Second
	// jobsChooseNodes is the line of Config.Kubernetes that withoutANode needs.
	jobsChooseNodes = "node_selector_overwrite_allowed = \".*\"\n"
)

// withoutANode has a job wait until a node is labelled with the world's namespace and "open".
func withoutANode(w *harness.World, spec gitlab.JobSpec) gitlab.JobSpec {
	spec.Vars = map[string]string{"KUBERNETES_NODE_SELECTOR_1": w.Namespace + "=open"}
	return spec
}

func allRun(jobs ...*gitlab.Job) bool {
	return !slices.ContainsFunc(jobs, func(job *gitlab.Job) bool { return job.Status().State != gitlab.Running })
}

// isKept reports whether a pod is still there, and is not being deleted.
func isKept(w *harness.World, pod *corev1.Pod) bool {
	now := w.Pod(pod.Name)
	return now != nil && now.UID == pod.UID && now.DeletionTimestamp == nil
}

func secretNames(w *harness.World) []string {
	return strings.Fields(w.Kubectl("get", "secrets", "-o", "jsonpath={.items[*].metadata.name}"))
}

// secretsOfOneJob is how many Secrets a runner has with one job in its index: the index, the record and the registry logins.
const secretsOfOneJob = 3

// heirloom is a job that shows whether its log, masks, later stages and result all pass to a successor.
func heirloom() gitlab.JobSpec {
	return gitlab.JobSpec{
		Script:    []string{"@once", countTo(1, 20), "@middle", "echo s=$SECRET", countTo(21, 40), "echo made > out", "exit 3"},
		After:     []string{"echo status=$CI_JOB_STATUS"},
		Hold:      []string{"middle"},
		Variables: []gitlab.Variable{{Key: "SECRET", Value: "hunter2hunter2", Masked: true}},
		Artifacts: []gitlab.M{{"paths": []string{"out"}, "when": "always", "artifact_type": "archive", "artifact_format": "zip"}},
	}
}

func assertInherited(t *testing.T, w *harness.World, job *gitlab.Job) gitlab.Status {
	t.Helper()
	status := w.Finish(job, gitlab.Failed)
	assert.Equal(t, 3, status.ExitCode)
	assertCounted(t, job, 40)
	assert.Len(t, job.Reached("once"), 1)
	assert.Subset(t, job.Lines(), []string{"s=[MASKED]", "status=failed"})
	assert.Equal(t, 1, strings.Count(job.Log(), `Executing "step_script"`))
	assert.Equal(t, 1, strings.Count(job.Log(), "ERROR: Job failed"))
	assert.NotNil(t, job.Artifact("archive"))
	return status
}

func TestARestartedManagerGoesOn(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Grant(harness.StockRole)
	runner := w.Start(harness.Config{Kubernetes: jobsChooseNodes})
	running, waiting, ended := w.Submit(heirloom()), w.Submit(withoutANode(w, heirloom())), w.Submit(withoutANode(w, heirloom()))
	w.AwaitLog(ended, "the scheduler says")
	w.AwaitLog(running, "line-20")
	w.Reach(running, "middle")
	w.AwaitLog(waiting, "the scheduler says")

	runner.Kill()
	ended.Abort()
	running.Release("middle")
	waiting.Release("middle")
	runner.Start()
	assert.NotEmpty(t, assertInherited(t, w, running).Checksum)
	w.AwaitLog(waiting, "has taken over")
	w.LabelNode("node2", w.Namespace, "open")
	assertInherited(t, w, waiting)
	w.AwaitNoLeftovers()
}

func TestJobsThatWaitForQuotaAreTakenOver(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Grant(harness.StockRole)
	w.Apply(`{apiVersion: v1, kind: ResourceQuota, metadata: {name: few}, spec: {hard: {pods: "0"}}}`)
	runner := w.Start(harness.Config{})
	job, canceled := w.Script("@once"), w.Script("true")
	w.AwaitLog(job, "exceeded quota")
	w.AwaitLog(canceled, "exceeded quota")
	assert.Regexp(t, `^(runner-\S+-credentials runner-\S+-state ){2}runner-jobs-\w+$`, strings.Join(secretNames(w), " "))

	runner.Kill()
	runner.Start()
	w.AwaitLog(job, "has taken over")
	canceled.Cancel()
	w.Finish(canceled, gitlab.Canceled)
	w.Kubectl("delete", "resourcequota", "few")
	w.Finish(job, gitlab.Success)
	assert.Len(t, job.Reached("once"), 1)
	w.AwaitNoLeftovers()
}

// The first manager is only frozen, so that it comes back to find its job gone.
func TestAnotherManagerTakesOverAndTheFirstStandsDown(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	config := harness.Config{Kubernetes: `running_pod_annotations = {"karpenter.sh/do-not-disrupt" = "true"}`}
	first := w.Start(config)
	job := w.Submit(heirloom())
	w.AwaitLog(job, "line-20")
	pod := w.Reach(job, "middle")
	w.PatchPod(pod.Name, `{"metadata": {"finalizers": ["e2e.invalid/linger"]}}`)

	first.Signal(syscall.SIGSTOP)
	second := w.Start(config)
	w.AwaitLog(job, "has taken over")
	first.Signal(syscall.SIGCONT)
	first.AwaitLog("left to another manager")
	job.Release("middle")

	status := assertInherited(t, w, job)
	assert.NotEmpty(t, status.Checksum)
	assert.Zero(t, status.LateResults)
	assert.Equal(t, []float64{0, 1}, []float64{first.Metric(takeovers), second.Metric(takeovers)})
	w.Until("the annotation is off", func() bool { return w.Pod(pod.Name).Annotations["karpenter.sh/do-not-disrupt"] == "" })
}

func TestALiveTwinKeepsItsJob(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	first := w.Start(harness.Config{})
	job := w.Submit(heirloom())
	pod := w.Reach(job, "middle")

	twin := w.NewRunner()
	twin.WriteFile(".runner_system_id", first.SystemID)
	twin.Configure(harness.Config{})
	twin.Start()
	w.Until("the twin has looked at the job", func() bool {
		return twin.Metric("gitlab_runner_api_request_statuses_total", `endpoint="request_job"`) > 0
	})
	w.Throughout(pastTakeover, "the first manager keeps its job", func() bool { return twin.Metric(takeovers) == 0 && isKept(w, pod) })
	job.Release("middle")
	assertInherited(t, w, job)
	assert.Zero(t, twin.Metric(takeovers))
}

func TestAJobTooLargeToSaveStillRuns(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Start(harness.Config{})
	noise := make([]byte, 1<<20)
	_, _ = rand.Read(noise)
	job := w.Submit(gitlab.JobSpec{Script: []string{`wc -c < "$NOISE"`}, Variables: []gitlab.Variable{{Key: "NOISE", Value: hex.EncodeToString(noise), File: true}}})
	w.Finish(job, gitlab.Success)
	assert.Contains(t, job.Lines(), "2097152")
	assert.Contains(t, job.Log(), "no other manager can take the job over")
}
