package e2e

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/gitlab"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/harness"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
	"github.com/gitlabrunner/gitlab-runner/internal/summary"
)

const (
	jsonLog = `log_format = "json"`
	// holdMemory keeps 100 MB for as long as the command that follows it takes.
	holdMemory = "head -c 100000000 /dev/zero | tail -c 100000000 | "
)

// summaryOf returns the entry with which a manager's JSON log closes a job.
func summaryOf(w *harness.World, runner *harness.Runner, job *gitlab.Job) (found summary.Summary) {
	w.Until("the job's summary is logged", func() bool {
		for line := range strings.Lines(runner.Log()) {
			found = summary.Summary{}
			if json.Unmarshal([]byte(line), &found) == nil && found.Job == job.ID && found.Cause != "" {
				return true
			}
		}
		return false
	})
	return found
}

func TestUsageIsThatOfAKnownLoad(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	runner := w.Start(harness.Config{Top: jsonLog, Kubernetes: `
memory_request = "700Mi"
memory_request_overwrite_max_allowed = "1Gi"
cpu_request = "10m"
cpu_limit = "200m"`})
	// Bash's own count of its CPU time is the known load.
	loaded := w.Submit(gitlab.JobSpec{Script: []string{
		holdMemory + "(sleep 3; cat >/dev/null)", "end=$((SECONDS + 4)); while ((SECONDS < end)); do :; done",
		`read -ra stat </proc/$$/stat; echo "ticks=$((stat[13] + stat[14] + stat[15] + stat[16]))"`,
	}})
	small := map[string]string{"KUBERNETES_MEMORY_REQUEST": "64Mi"}
	writer := w.Submit(gitlab.JobSpec{Vars: small, Image: harness.BusyboxImage, Script: []string{"dd if=/dev/zero of=file bs=1M count=200"}})
	forger := w.Submit(gitlab.JobSpec{Vars: small, Script: []string{
		`(while :; do echo 99999999999999999 -1 '$(id)' x 99999999999999 1<>/scripts-*/usage; done) &`, "sleep 1",
	}})

	w.Finish(loaded, gitlab.Success)
	s := summaryOf(w, runner, loaded)
	t.Log(loaded.Log()[strings.LastIndex(loaded.Log(), "ticks="):])
	var ticks float64
	for _, line := range loaded.Lines() {
		if count, ok := strings.CutPrefix(line, "ticks="); ok {
			require.NoError(t, json.Unmarshal([]byte(count), &ticks))
		}
	}
	assert.InDelta(t, 110e6, s.MemoryPeak, 15e6)
	assert.InDelta(t, ticks/100, s.CPUSeconds, 0.3+ticks/1000)
	assert.InDelta(t, 0.15, s.CPUPeak, 0.15)
	assert.Positive(t, s.CPUPeak)
	require.NotNil(t, s.CPUThrottled)
	assert.Positive(t, *s.CPUThrottled)
	assert.Positive(t, s.HelperMemoryPeak)
	assert.Equal(t, []any{spec.CausePassed, int64(700 << 20), 0.01, summary.RoomFree, harness.BashImage, w.Namespace},
		[]any{s.Cause, s.MemoryRequest, s.CPURequest, s.Room, s.Image, s.Namespace})
	assert.Contains(t, loaded.Log(), "Pod ready on node "+s.Node+" ")
	assert.Regexp(t, `Usage of build: memory 1?\d\dMi at peak \(request 700Mi\); CPU`, loaded.Log())
	assert.Regexp(t, `KUBERNETES_MEMORY_REQUEST: "(128|192)Mi"`, loaded.Log())

	w.Finish(writer, gitlab.Success)
	assert.InDelta(t, 20e6, summaryOf(w, runner, writer).MemoryPeak, 19.9e6, "the page cache is left out")
	w.Finish(forger, gitlab.Success)
	assert.Less(t, summaryOf(w, runner, forger).MemoryPeak, int64(40e6), "a figure that cannot be true is left out")

	assert.InDelta(t, 3, runner.Metric("gitlab_runner_job_causes_total", `cause="passed"`), 0)
	assert.Greater(t, runner.Metric("gitlab_runner_job_memory_requested_byte_seconds_total", `container="build"`),
		runner.Metric("gitlab_runner_job_memory_peak_byte_seconds_total", `container="build"`))
}

// Under cgroup v2 a privileged container sees the node's whole tree.
func TestUsageOfAPrivilegedJobOutlastsATakeover(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	runner := w.Start(harness.Config{Top: jsonLog, Kubernetes: "privileged = true"})
	job := w.Submit(gitlab.JobSpec{Script: []string{holdMemory + "(sleep 2; cat >/dev/null)", "@on"}, Hold: []string{"on"}})
	pod := w.Reach(job, "on")
	runner.Kill()
	runner.Start()
	w.AwaitLog(job, "has taken over")
	job.Release("on")

	w.Finish(job, gitlab.Success)
	s := summaryOf(w, runner, job)
	assert.InDelta(t, 110e6, s.MemoryPeak, 15e6)
	assert.Equal(t, []any{pod.Name, pod.Spec.NodeName, summary.RoomFree}, []any{s.Pod, s.Node, s.Room})
	assert.Positive(t, s.Startup)
	assert.Nil(t, s.CPUThrottled, "it has no limit")
}

func TestSummariesNameTheCause(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	_, cache, _ := cacheStore(t, w)
	registry := startPrivateRegistry(t, w)
	runner := w.Start(harness.Config{Top: jsonLog, Runner: cache, Concurrent: 8, Kubernetes: jobsChooseNodes + "pod_termination_grace_period_seconds = 1"})
	held := gitlab.JobSpec{Script: []string{"@on"}, Hold: []string{"on"}}
	deleted, evicted, orphaned := w.Submit(held), w.Submit(held), w.Submit(held)
	homeless := w.Submit(withoutANode(w, gitlab.JobSpec{Script: []string{"true"}, Timeout: 5 * time.Second}))
	cached := gitlab.JobSpec{
		Script: []string{"mkdir -p deps", "touch deps/$CI_JOB_ID", "@on"}, Cache: []gitlab.M{cacheOf("deps", "deps", nil)},
		Image: registry.push(t, w, "new"), Payload: registry.credentials(registryPassword),
	}
	pulling := cached
	pulling.Hold = []string{"on"}
	first := w.Submit(pulling)

	w.DeletePod(w.Reach(deleted, "on").Name, 0)
	evict(t, w, w.Reach(evicted, "on"), 1)
	// This is what the pod garbage collector writes once a pod's node has been deleted.
	w.Kubectl("patch", "pod", w.Reach(orphaned, "on").Name, "--subresource=status", "--patch", `{"status": {"phase": "Failed", "conditions": [
		{"type": "DisruptionTarget", "status": "True", "reason": "DeletionByPodGC", "message": "PodGC: node no longer exists"}]}}`)
	for job, cause := range map[*gitlab.Job]spec.Cause{deleted: spec.CausePodDeleted, evicted: spec.CauseEvicted, orphaned: spec.CauseNodeLost} {
		assert.Equal(t, "runner_system_failure", w.Finish(job, gitlab.Failed).FailureReason)
		s := summaryOf(w, runner, job)
		assert.Equal(t, cause, s.Cause)
		assert.Contains(t, job.Log(), "it was on node "+s.Node)
	}
	assert.Contains(t, orphaned.Log(), "DeletionByPodGC: PodGC: node no longer exists")

	w.Until("the kubelet has written its events", func() bool {
		return strings.Contains(w.Kubectl("get", "events", "--field-selector=reason=Pulled"), "Successfully pulled")
	})
	first.Release("on")
	w.Finish(first, gitlab.Success)
	s := summaryOf(w, runner, first)
	assert.Equal(t, []any{new(true), summary.CacheMiss, summary.CacheSaved}, []any{s.Pulled, s.Cache, s.CacheSave})
	cached.Vars = map[string]string{"KUBERNETES_NODE_SELECTOR_1": "kubernetes.io/hostname=" + s.Node}
	second := w.Submit(cached)
	w.Finish(second, gitlab.Success)
	s = summaryOf(w, runner, second)
	assert.Equal(t, []any{new(false), summary.CacheHit}, []any{s.Pulled, s.Cache})

	s = summaryOf(w, runner, homeless)
	assert.Equal(t, []any{spec.CauseNoRoom, summary.RoomWaited, "", int64(0)}, []any{s.Cause, s.Room, s.Node, s.MemoryPeak})
	assert.InDelta(t, 1, runner.Metric("gitlab_runner_kubernetes_pod_starts_total", `start="cold"`), 0)
}
