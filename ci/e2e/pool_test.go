package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/gitlab"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/harness"
)

const poolMetrics = "gitlab_runner_kubernetes_autoscaler_"

// poolOf returns an autoscaler table with settings and one policy.
func poolOf(settings, policy string) string {
	return "\n[runners.kubernetes.autoscaler]\n" + settings + "\n[[runners.kubernetes.autoscaler.policy]]\n" + policy + "\n"
}

// poolSlots gives nodes a resource that only this world knows, so that it can fill the cluster
// alone. It returns a config whose jobs need one unit each.
func poolSlots(t *testing.T, w *harness.World, slots map[string]int) harness.Config {
	for node, count := range slots {
		offerSlots(t, w, node, fmt.Sprintf(`"%d"`, count))
		t.Cleanup(func() { offerSlots(t, w, node, "null") })
	}
	return harness.Config{
		Runner: "feature_flags = {FF_USE_ADVANCED_POD_SPEC_CONFIGURATION = true}",
		Kubernetes: fmt.Sprintf(`pod_spec = [{name = "slot", patch = "containers: [{name: build, resources: {limits: {%s: 1}}}]"}]`,
			slotResource(w)) + "\n",
	}
}

func slotResource(w *harness.World) string { return "e2e.invalid/" + w.Namespace }

// offerSlots sets a node's number of slots to a JSON value.
func offerSlots(t *testing.T, w *harness.World, node, amount string) {
	patch := fmt.Sprintf(`{"status":{"capacity":{%[1]q:%[2]s},"allocatable":{%[1]q:%[2]s}}}`, slotResource(w), amount)
	_, err := w.Core.Nodes().Patch(w.Ctx, node, types.MergePatchType, []byte(patch), metav1.PatchOptions{}, "status")
	require.NoError(t, err)
}

func poolHeldJob(w *harness.World, script ...string) *gitlab.Job {
	return w.Submit(gitlab.JobSpec{Script: append(script, "@on"), Hold: []string{"on"}, Vars: map[string]string{"GIT_STRATEGY": "none"}})
}

func poolFinish(w *harness.World, jobs ...*gitlab.Job) {
	for _, job := range jobs {
		job.Release("on")
		w.Finish(job, gitlab.Success)
	}
}

func poolAwaitMetric(w *harness.World, r *harness.Runner, want float64, name string, labels ...string) {
	w.Until(fmt.Sprint(name, labels, " is ", want), func() bool { return r.Metric(poolMetrics+name, labels...) == want })
}

func TestPoolGivesJobsItsRoomAndOnlyAsksForWhatFits(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Grant(harness.StockRole)
	config := poolSlots(t, w, map[string]int{"node1": 2})
	config.Kubernetes += poolOf("", "idle_count = 2\npreemptive_mode = true")
	runner := w.Start(config)
	w.AwaitPausePods(2)
	poolAwaitMetric(w, runner, 2, "pause_pods_ready")

	first, second, third := poolHeldJob(w), poolHeldJob(w), poolHeldJob(w)
	w.Reach(first, "on")
	w.Reach(second, "on")
	poolAwaitMetric(w, runner, 0, "pause_pods_ready")
	w.Throughout(3*time.Second, "the third job stays in GitLab's queue", func() bool { return third.Status().State == gitlab.Pending })
	assert.Equal(t, 2.0, runner.Metric(poolMetrics+"pause_pods_wanted"))

	poolFinish(w, first, third, second)
	w.Until("two jobs count as started in a pause pod's place", func() bool {
		return runner.Metric("gitlab_runner_job_starts_total", `room="pause_pod"`) >= 2
	})
	w.AwaitPausePods(2)
	assert.Zero(t, runner.Metric(poolMetrics+"problem", `problem="no_preemption"`))
}

func TestPoolWakesFromZeroAndTheManagerIsPinnedOnlyMeanwhile(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.CreatePod("manager", "1Mi")
	pinned := func() bool { return w.Pod("manager").Annotations["karpenter.sh/do-not-disrupt"] == "true" }
	free := func() bool { return len(w.Pod("manager").Annotations) == 0 }
	runner := w.NewRunner()
	runner.Env["POD_NAME"], runner.Env["POD_NAMESPACE"] = "manager", w.Namespace
	runner.Configure(harness.Config{Kubernetes: `running_manager_annotations = {"karpenter.sh/do-not-disrupt" = "true"}` +
		poolOf("", "scale_factor = 2.0\nidle_time = \"2s\"\npreemptive_mode = true")})
	runner.Start()
	runner.AwaitPolling()
	w.Throughout(2*time.Second, "an open poll is not a job", func() bool { return len(w.PausePods()) == 0 && free() })

	job := poolHeldJob(w)
	w.Reach(job, "on")
	assert.True(t, pinned())
	w.AwaitPausePods(2)
	poolFinish(w, job)
	w.AwaitPausePods(0)
	w.Until("the idle manager is free", free)

	job = poolHeldJob(w)
	w.Reach(job, "on")
	require.True(t, pinned())
	runner.Kill()
	job.Abort()
	w.DeletePod(w.PodOf(job).Name, 0)
	runner.Start()
	w.Until("the restarted manager is free", free)
}

func TestPoolInARestrictedNamespaceGivesWayToAFullQuota(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Grant(harness.StockRole)
	restrictNamespace(w)
	w.Apply(`{apiVersion: v1, kind: ResourceQuota, metadata: {name: two}, spec: {hard: {requests.memory: 64Mi, limits.memory: 4Gi, limits.cpu: 8}}}`)
	runner := w.Start(harness.Config{Kubernetes: `
cpu_request = "1m"
helper_cpu_request = "1m"
cpu_limit = "1"
helper_cpu_limit = "1"
memory_request = "16Mi"
helper_memory_request = "16Mi"
memory_limit = "256Mi"
helper_memory_limit = "256Mi"
allow_privilege_escalation = false
cap_drop = ["ALL"]
pod_security_context = {run_as_non_root = true, run_as_user = 1000, seccomp_profile = {type = "RuntimeDefault"}}
` + poolOf("", "idle_count = 2")})
	w.AwaitPausePods(2)

	job := poolHeldJob(w)
	w.Reach(job, "on")
	w.AwaitLog(job, "quota")
	assert.Positive(t, runner.Metric(poolMetrics+"pause_pods_gave_way_total"))

	runner.AwaitLog("Pause pods are refused")
	poolAwaitMetric(w, runner, 1, "pause_pods_refused")
	poolFinish(w, job)
	w.AwaitPausePods(2)
}

func TestPoolSaysWhyItCannotServe(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Apply(`{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: $NAMESPACE}, value: 0, preemptionPolicy: Never}`)
	class := fmt.Sprintf("priority_class_name = %q", w.Namespace)
	runner := w.Start(harness.Config{Kubernetes: class + poolOf("", "idle_count = 1")})
	runner.AwaitLog("has preemptionPolicy Never")
	poolAwaitMetric(w, runner, 1, "problem", `problem="no_preemption"`)

	runner.Configure(harness.Config{Kubernetes: poolOf("", "idle_count = 1")})
	poolAwaitMetric(w, runner, 0, "problem", `problem="no_preemption"`)
	runner.Configure(harness.Config{Kubernetes: poolOf("pause_pod_"+class, "idle_count = 1")})
	runner.AwaitLog("is not above the pool's")

	runner.Configure(harness.Config{Kubernetes: poolOf(`pause_pod_priority_class_name = "missing"`, "idle_count = 1\npreemptive_mode = true")})
	runner.AwaitLog("Pause pods are refused")
	poolAwaitMetric(w, runner, 1, "pause_pods_refused")
	poolFinish(w, poolHeldJob(w))
}

func TestPoolStandsApartFromRulesAboutOtherPods(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Apply(fmt.Sprintf(`
apiVersion: v1
kind: PersistentVolume
metadata: {name: $NAMESPACE}
spec: {accessModes: [ReadWriteOnce], capacity: {storage: 1Mi}, hostPath: {path: %q, type: DirectoryOrCreate}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: shared-cache}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}, volumeName: $NAMESPACE}
`, w.Dir+"/volume"))
	config := poolSlots(t, w, map[string]int{"node1": 2, "node2": 2})
	// The ReadWriteOnce recipe of docs/reference/job-pods.md#a-shared-readwriteonce-volume.
	config.Kubernetes += `
pod_labels = {claim = "shared-cache"}
[[runners.kubernetes.volumes.pvc]]
name = "shared-cache"
mount_path = "/shared"
[[runners.kubernetes.affinity.pod_affinity.required_during_scheduling_ignored_during_execution]]
topology_key = "kubernetes.io/hostname"
label_selector = {match_labels = {claim = "shared-cache"}}
` + poolOf("", "idle_count = 3")
	w.Start(config)
	w.AwaitPausePods(3)

	first := poolHeldJob(w, "echo from-the-first >/shared/note")
	node := w.Reach(first, "on").Spec.NodeName
	second := poolHeldJob(w, "cat /shared/note")
	assert.Equal(t, node, w.Reach(second, "on").Spec.NodeName)

	third := poolHeldJob(w)
	w.AwaitLog(third, "pod affinity")
	assert.Equal(t, corev1.PodPending, w.PodOf(third).Status.Phase, "it waits, though the other node has room")
	poolFinish(w, first)
	assert.Equal(t, node, w.Reach(third, "on").Spec.NodeName)
	poolFinish(w, second, third)
	assert.Contains(t, second.Lines(), "from-the-first")
}
