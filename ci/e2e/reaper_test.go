package e2e

import (
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/gitlab"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/harness"
)

const (
	reaperMetric     = "gitlab_runner_kubernetes_reaper_"
	reaperShortToken = "example01"
)

func reaperTable(pending, idle, busy string) string {
	return fmt.Sprintf("[runners.kubernetes.reaper]\ninterval = \"1s\"\npending_max_age = %q\nidle_max_age = %q\nbusy_max_age = %q\n", pending, idle, busy)
}

// reaperUpstreamPod makes a pod as upstream's runner labels it. No node fits it, so it costs nothing.
func reaperUpstreamPod(w *harness.World, name, shortToken string, timeout time.Duration) {
	w.CreatePod(name, "1Mi", func(pod *corev1.Pod) {
		pod.Labels = map[string]string{"manager.runner.gitlab.com/id-short": shortToken}
		pod.Annotations = map[string]string{harness.JobIDAnnotation: "1", "job.runner.gitlab.com/timeout": timeout.String()}
		pod.Spec.NodeSelector = map[string]string{"example.com/nowhere": "true"}
	})
}

// reaperVerdicts runs reap, and returns "verdict reason" by pod name.
func reaperVerdicts(t *testing.T, r *harness.Runner, wantStatus int, args ...string) map[string]string {
	t.Helper()
	output, status := r.CLI(append([]string{"reap"}, args...)...)
	require.Equal(t, wantStatus, status, output)
	verdicts := map[string]string{}
	for _, row := range regexp.MustCompile(`(?m)^\S+/(\S+) +\S+ +(\w.*?)  +(\w+): `).FindAllStringSubmatch(output, -1) {
		verdicts[row[1]] = row[2] + " " + row[3]
	}
	return verdicts
}

func TestReapJudgesWhatADeadManagerLeft(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Grant(harness.StockRole)
	manager := w.Start(harness.Config{Kubernetes: `node_selector_overwrite_allowed = ".*"` + "\npoll_timeout = 600"})
	hold := gitlab.JobSpec{Script: []string{"@on"}, Hold: []string{"on"}}
	dead, hung := w.Submit(hold), w.Submit(hold)
	stuck := w.Submit(gitlab.JobSpec{Script: []string{"true"}, Vars: map[string]string{"KUBERNETES_NODE_SELECTOR_A": "example.com/nowhere=true"}})
	deadPod, hungPod, stuckPod := w.Reach(dead, "on").Name, w.Reach(hung, "on").Name, w.PodOf(stuck).Name
	reaperUpstreamPod(w, "upstream-young", reaperShortToken, time.Hour)
	reaperUpstreamPod(w, "upstream-old", reaperShortToken, time.Second)
	reaperUpstreamPod(w, "other-runner", "different", time.Second)
	w.AwaitLog(stuck, "didn't match")

	cron := w.NewRunner()
	cron.Configure(harness.Config{Kubernetes: reaperTable("1s", "1s", "1s")})
	want := map[string]string{
		deadPod: "keep busy", hungPod: "keep busy", stuckPod: "keep busy",
		"upstream-young": "protect unknown", "upstream-old": "would delete timed_out",
	}
	w.Until("another manager's live jobs are kept at any age", func() bool {
		return assert.ObjectsAreEqual(want, reaperVerdicts(t, cron, 0, "--dry-run"))
	})

	// With the dead manager's system ID, reap need not watch for a sign of it.
	manager.Kill()
	cron.WriteFile(".runner_system_id", manager.SystemID)
	dead.Abort()
	endOutage := w.GitLab.Inject(gitlab.Fault{Route: gitlab.CurrentJob, Status: 503})
	want[deadPod], want[hungPod], want[stuckPod], want["upstream-old"] = "protect unknown", "protect unknown", "protect unknown", "deleted timed_out"
	assert.Equal(t, want, reaperVerdicts(t, cron, 1))
	endOutage()

	cron.Configure(harness.Config{Kubernetes: reaperTable("1h", "1s", "1h")})
	verdicts := reaperVerdicts(t, cron, 0)
	assert.Equal(t, []string{"deleted job_over", "keep busy", "keep busy"}, []string{verdicts[deadPod], verdicts[hungPod], verdicts[stuckPod]})

	cron.Configure(harness.Config{Kubernetes: reaperTable("1s", "1s", "1s")})
	w.Until("the jobs that nobody drives are ended", func() bool {
		time.Sleep(2 * time.Second)
		reaperVerdicts(t, cron, 0)
		return hung.Status().Finished() && stuck.Status().Finished()
	})
	assert.Contains(t, hung.Log(), "busy_max_age of 1s")
	assert.Contains(t, stuck.Log(), "pending_max_age of 1s")
	assert.Equal(t, "runner_system_failure", hung.Status().FailureReason)

	for _, spared := range []string{"upstream-young", "other-runner"} {
		require.NotNil(t, w.Pod(spared), spared)
		w.DeletePod(spared, 0)
	}
	w.AwaitNoLeftovers()
}

// GitLab answers 401 for the token of a job that is over, and so does a proxy in front of it that is set up wrongly.
func TestNoReaperTakesThePodOfALiveOwner(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Grant(harness.StockRole)
	w.GitLab.Inject(gitlab.Fault{Route: gitlab.CurrentJob, Status: http.StatusUnauthorized})
	config := harness.Config{Kubernetes: reaperTable("1h", "1s", "1h")}
	owner := w.Start(config)
	job := w.Submit(heldJob())
	pod := w.Reach(job, "held")

	peer := w.Start(config)
	peer.AwaitPolling()
	since := time.Now()
	cron := w.NewRunner()
	cron.Configure(config)
	for _, r := range []*harness.Runner{cron, owner} {
		assert.Equal(t, map[string]string{pod.Name: "keep busy"}, reaperVerdicts(t, r, 0))
	}
	w.Throughout(pastTakeover-time.Since(since), "the pod is kept", func() bool { return isKept(w, pod) })
	assert.Positive(t, peer.Metric(reaperMetric+"busy_skipped_total"))
	assert.NotEmpty(t, w.GitLab.Calls(gitlab.CurrentJob))
	job.Release("held")
	w.Finish(job, gitlab.Success)
	w.AwaitNoLeftovers()
}

func TestReapWatchesAStrangerBeforeItDeletes(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Grant(harness.StockRole)
	manager := w.Start(harness.Config{})
	job := w.Submit(heldJob())
	pod := w.Reach(job, "held")
	w.Until("the job is in the runner's index", func() bool { return len(secretNames(w)) == secretsOfOneJob })
	manager.Kill()
	job.Abort()

	cron := w.NewRunner()
	cron.Configure(harness.Config{Kubernetes: reaperTable("1h", "1s", "1h")})
	started := time.Now()
	assert.Equal(t, map[string]string{pod.Name: "deleted job_over"}, reaperVerdicts(t, cron, 0))
	assert.GreaterOrEqual(t, time.Since(started), 40*time.Second)
	w.AwaitNoLeftovers()
}

func TestTheReaperOfARunningManager(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	for i := range 12 {
		reaperUpstreamPod(w, "upstream-"+strconv.Itoa(i), reaperShortToken, time.Nanosecond)
	}
	pool := "[[runners.kubernetes.autoscaler.policy]]\nidle_count = 1\n"
	r := w.Start(harness.Config{Kubernetes: pool + reaperTable("1h", "1s", "5m") + "dry_run = true"})
	pause := w.AwaitPausePods(1)[0]
	job := w.Submit(gitlab.JobSpec{Script: []string{"@on"}, Hold: []string{"on"}})
	w.Reach(job, "on")
	r.AwaitLog("Reaper would delete a pod")
	r.AwaitLog("busy_max_age is below a job's timeout")
	assert.Len(t, w.JobPods(), 13)

	r.Configure(harness.Config{Kubernetes: pool + reaperTable("1h", "1s", "5m")})
	w.Until("upstream's pods are gone", func() bool { return r.Metric(reaperMetric+"deleted_total", `reason="timed_out"`) == 12 })
	assert.Positive(t, r.Metric(reaperMetric+"hard_cap_reached_total", `cap="deletions_per_sweep"`))
	assert.Positive(t, r.Metric(reaperMetric+"busy_skipped_total"))
	assert.Zero(t, r.Metric(reaperMetric+"read_errors_total"))
	assert.Equal(t, pause.UID, w.AwaitPausePods(1)[0].UID)
	job.Release("on")
	w.Finish(job, gitlab.Success)

	r.Configure(harness.Config{Kubernetes: reaperTable("1h", "1s", "5s")})
	w.AwaitPausePods(0)
	hung := w.Script("sleep 600")
	w.Finish(hung, gitlab.Failed)
	assert.Contains(t, hung.Log(), "busy_max_age")
	w.Until("the cap is counted", func() bool { return r.Metric(reaperMetric+"hard_cap_reached_total", `cap="busy_max_age"`) == 1 })
	w.AwaitNoLeftovers()
}

func TestReapRemovesAJobsOwnNamespace(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	// The token is this test's alone, since the sweep sees the pods of every other test.
	short, id := w.Namespace[len(w.Namespace)-6:]+"-ns", time.Now().UnixNano()
	namespace := fmt.Sprint("ci-job-", id)
	w.Apply(fmt.Sprintf("{apiVersion: v1, kind: Namespace, metadata: {name: %s}}", namespace))
	w.Until("the namespace takes pods", func() bool {
		_, err := w.Core.Pods(namespace).Create(w.Ctx, &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{
				Name:        "own",
				Labels:      map[string]string{"manager.runner.gitlab.com/id-short": short},
				Annotations: map[string]string{harness.JobIDAnnotation: fmt.Sprint(id), "job.runner.gitlab.com/timeout": "1ns"},
			},
			Spec: corev1.PodSpec{SchedulerName: "none", Containers: []corev1.Container{{Name: "build", Image: harness.BusyboxImage}}},
		}, metav1.CreateOptions{})
		return err == nil
	})
	cron := w.NewRunner()
	cron.Configure(harness.Config{Runner: `token = "glrt-` + short + `0123456789"`, Kubernetes: "namespace_per_job = true"})
	output, _ := cron.CLI("reap")
	assert.Contains(t, output, "may not list pods in all namespaces")

	w.GrantEverywhere(harness.StockRole.With("namespaces", "delete"))
	reaperUpstreamPod(w, "at-home", short, time.Nanosecond)
	assert.Equal(t, map[string]string{"own": "deleted timed_out", "at-home": "deleted timed_out"}, reaperVerdicts(t, cron, 0))
	for name, wantGone := range map[string]bool{namespace: true, w.Namespace: false} {
		found, err := w.Core.Namespaces().Get(w.Ctx, name, metav1.GetOptions{})
		assert.Equal(t, wantGone, apierrors.IsNotFound(err) || found.DeletionTimestamp != nil, name)
	}
}
