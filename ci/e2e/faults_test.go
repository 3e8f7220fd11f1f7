package e2e

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/gitlab"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/harness"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/images"
)

// countTo is a script line that prints line-FROM to line-TO, ten a second.
func countTo(from, to int) string {
	return fmt.Sprintf("for i in $(seq %d %d); do echo line-$i; sleep 0.1; done", from, to)
}

func assertCounted(t *testing.T, job *gitlab.Job, to int) {
	t.Helper()
	var want []string
	for i := range to {
		want = append(want, fmt.Sprint("line-", i+1))
	}
	assert.Equal(t, want, regexp.MustCompile(`(?m)^line-\d+$`).FindAllString(job.Log(), -1))
}

func assertFailed(t *testing.T, w *harness.World, job *gitlab.Job, reason string, says ...string) {
	t.Helper()
	assert.Equal(t, reason, w.Finish(job, gitlab.Failed).FailureReason)
	for _, text := range says {
		assert.Contains(t, job.Log(), text)
	}
}

func evict(t *testing.T, w *harness.World, pod *corev1.Pod, grace int64) {
	t.Helper()
	require.NoError(t, w.Core.Pods(w.Namespace).EvictV1(w.Ctx, &policyv1.Eviction{
		ObjectMeta: metav1.ObjectMeta{Name: pod.Name, Namespace: pod.Namespace}, DeleteOptions: &metav1.DeleteOptions{GracePeriodSeconds: &grace},
	}))
}

func TestAPodLostBeforeUserCodeIsReplaced(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	gate, open := w.Gate()
	runner := w.Start(harness.Config{Kubernetes: gate})
	loseNextPod := func(job *gitlab.Job) { w.DeletePod(w.PodOf(job).Name, 0) }

	hopeless := w.Script("@ran")
	for range 4 {
		loseNextPod(hopeless)
	}
	assertFailed(t, w, hopeless, "runner_system_failure", "was deleted", "3 of at most 3 times")

	// The second pod is lost in the middle of the clone.
	slowClone := w.GitLab.Inject(gitlab.Fault{Route: gitlab.Git, Delay: 20 * time.Second})
	job := w.Script("@ran", "cat README.md")
	loseNextPod(job)
	open("node1")
	w.Until("the clone has begun", func() bool { return len(w.GitLab.Calls(gitlab.Git)) > 0 })
	slowClone()
	loseNextPod(job)
	w.Finish(job, gitlab.Success)
	assert.Len(t, job.Reached("ran"), 1)
	assert.Equal(t, 2, strings.Count(job.Log(), "the pod is replaced"))
	assert.InDelta(t, 5, runner.Metric("gitlab_runner_kubernetes_pods_replaced_total", `reason="lost"`), 0)
	w.AwaitNoLeftovers()
}

func TestAPodLostMidJob(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Start(harness.Config{Kubernetes: "pod_termination_grace_period_seconds = 1"})
	held := gitlab.JobSpec{Script: []string{"@on", "echo done"}, After: []string{"echo after"}, Hold: []string{"on"}}
	deleted, late, inTime, preempted := w.Submit(held), w.Submit(held), w.Submit(held), w.Submit(held)

	victim := w.Reach(preempted, "on")
	w.Apply(fmt.Sprintf(`
apiVersion: v1
kind: Pod
metadata: {name: urgent}
spec:
  priorityClassName: system-cluster-critical
  terminationGracePeriodSeconds: 0
  containers: [{name: urgent, image: %q, command: [sleep, inf]}]
  nodeSelector: {kubernetes.io/hostname: %s}
  affinity:
    podAntiAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        - {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {job.runner.gitlab.com/pod-name: %s}}}`,
		harness.BusyboxImage, victim.Spec.NodeName, victim.Labels["job.runner.gitlab.com/pod-name"]))

	w.DeletePod(w.Reach(deleted, "on").Name, 0)
	evict(t, w, w.Reach(late, "on"), 1)
	evict(t, w, w.Reach(inTime, "on"), 300)
	w.AwaitLog(inTime, "as long as its grace period lasts")
	inTime.Release("on")

	assertFailed(t, w, deleted, "runner_system_failure", "was deleted")
	assertFailed(t, w, late, "runner_system_failure", "was evicted (EvictionByEvictionAPI")
	assertFailed(t, w, preempted, "runner_system_failure", "was preempted")
	w.Finish(inTime, gitlab.Success)
	assert.Subset(t, inTime.Lines(), []string{"done", "after"})
	assert.Len(t, slices.Concat(deleted.Reached("on"), late.Reached("on"), inTime.Reached("on")), 3)
	w.AwaitNoLeftovers()
}

func TestFailuresNameTheirCause(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Start(harness.Config{Runner: "output_limit = 8", Kubernetes: `memory_limit = "48Mi"`})
	oom := w.Script("yes | head -n 5000 || true", "head -c 500m /dev/zero | tail")
	bare := w.Submit(gitlab.JobSpec{Script: []string{"true"}, Image: w.Image("bare", images.Spec{Bare: true, Files: map[string]string{"/app": "x"}})})
	missing := w.Submit(gitlab.JobSpec{Script: []string{"true"}, Image: "e2e.invalid/missing:1"})
	steps := w.Submit(gitlab.JobSpec{Payload: gitlab.M{"run": `[{"name": "a", "script": "true"}]`}})
	huge := w.Submit(gitlab.JobSpec{Script: []string{"true"}, Vars: map[string]string{"HUGE": strings.Repeat("x", 200<<10)}})
	service := w.Submit(gitlab.JobSpec{Script: []string{"@on"}, Hold: []string{"on"}, Services: []gitlab.M{
		{"name": harness.BusyboxImage, "alias": "db", "entrypoint": []string{"sh", "-c", "echo no-data-dir; exit 3"}},
		{
			"name": harness.BusyboxImage, "alias": "awaited", "entrypoint": []string{"sh", "-c", "sleep 5; echo usage-text"},
			"variables": []gitlab.Variable{{Key: "HEALTHCHECK_TCP_PORT", Value: "8080"}},
		},
	}})

	for name, tc := range map[string]struct {
		job    *gitlab.Job
		reason string
		says   []string
	}{
		"out of memory":           {job: oom, reason: "runner_system_failure", says: []string{"exceeded limit", `"build" ran out of memory (OOMKilled)`, "48Mi"}},
		"no shell":                {job: bare, reason: "runner_configuration_error", says: []string{"does not have a shell"}},
		"an unreachable registry": {job: missing, reason: "runner_external_dependency_failure", says: []string{`cannot pull image "e2e.invalid/missing:1"`}},
		"run steps":               {job: steps, reason: "runner_configuration_error", says: []string{"`run:` steps are not supported"}},
		"a huge variable":         {job: huge, reason: "runner_configuration_error", says: []string{"variable HUGE is too large"}},
	} {
		w.Run(name, func(t *testing.T) { assertFailed(t, w, tc.job, tc.reason, tc.says...) })
	}
	w.Run("services that end", func(t *testing.T) {
		w.AwaitLog(service, "has exited with code 3")
		service.Release("on")
		w.Finish(service, gitlab.Success)
		assert.Subset(t, service.Lines(), []string{"no-data-dir", "usage-text"})
	})

	w.Run("Pod Security", func(t *testing.T) {
		restrictNamespace(w)
		w.Until("admission knows of the label", func() bool {
			probe := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "probe"}, Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "a", Image: "a"}}}}
			_, err := w.Core.Pods(w.Namespace).Create(w.Ctx, probe, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
			return err != nil
		})
		assertFailed(t, w, w.Script("true"), "runner_system_failure", "violates PodSecurity")
	})
	w.AwaitNoLeftovers()
}

func TestAJobThatMisusesItsPod(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	runner := w.StartWithoutRaceDetector(harness.Config{Kubernetes: `
[[runners.kubernetes.pod_spec]]
name = "a small folder"
patch = '{"volumes": [{"name": "scripts", "emptyDir": {"medium": "Memory", "sizeLimit": "1Mi"}}]}'`})
	wipes := w.Submit(gitlab.JobSpec{Script: []string{"rm -rf /scripts-*/* /logs-*/*", "echo still-here"}, After: []string{"echo after"}})
	inSmallFolder := map[string]string{"FF_USE_ADVANCED_POD_SPEC_CONFIGURATION": "true"}
	fills := w.Submit(gitlab.JobSpec{Script: []string{"cd /scripts-*", "cat /dev/zero > filler"}, After: []string{"echo after"}, Vars: inSmallFolder})
	overflows := w.Submit(gitlab.JobSpec{Script: []string{"head -c 2m /dev/zero | tr '\\0' x", "exit 6"}, Vars: inSmallFolder})
	floods := w.Submit(gitlab.JobSpec{Script: []string{"head -c 100m /dev/zero | tr '\\0' x", "@on", "exit 5"}, Hold: []string{"on"}})

	w.Run("it empties the runner's folder", func(t *testing.T) {
		w.Finish(wipes, gitlab.Success)
		assert.Subset(t, wipes.Lines(), []string{"still-here", "after"})
		assert.Contains(t, wipes.Log(), "emptied the runner's own folder")
	})
	w.Run("it fills the runner's folder", func(t *testing.T) {
		w.Finish(fills, gitlab.Failed)
		assert.Contains(t, fills.Log(), "no space is left in the runner's own folder")
	})
	w.Run("its output fills that folder", func(t *testing.T) {
		assert.Equal(t, 6, w.Finish(overflows, gitlab.Failed).ExitCode)
		assert.Contains(t, overflows.Log(), "No more output is collected")
	})
	w.Run("it prints one endless line", func(t *testing.T) {
		pod := w.Reach(floods, "on")
		assert.Equal(t, "9437184", strings.TrimSpace(w.Kubectl("exec", pod.Name, "-c", "helper", "--", "sh", "-c", "head -c 9437184 /logs-*/log | wc -c; find /logs-*/log -size +9300k")))
		floods.Release("on")
		assert.Equal(t, 5, w.Finish(floods, gitlab.Failed).ExitCode)
		assert.Less(t, runner.Usage().PeakMemory, int64(100<<20), "the manager has kept the line in memory")
	})
}

func TestCancelAndAbortEndAStubbornScript(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Start(harness.Config{})
	stubborn := gitlab.JobSpec{
		Script: []string{"trap '' TERM", "sleep 600 &", "@on", "sleep 600"}, After: []string{"echo sleepers=$(pgrep -f sleep | wc -l)"},
		Image: harness.BusyboxImage,
	}
	canceled, aborted := w.Submit(stubborn), w.Submit(stubborn)
	w.Reach(canceled, "on")
	pod := w.Reach(aborted, "on")
	canceled.Cancel()
	aborted.Abort()

	w.Until("the aborted job's pod is gone", func() bool { return w.Pod(pod.Name) == nil })
	assert.NotContains(t, aborted.Log(), "sleepers=")
	w.Finish(canceled, gitlab.Canceled)
	assert.Contains(t, canceled.Lines(), "sleepers=0")
}
