package e2e

import (
	"fmt"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/harness"
)

func poolDeployments(t *testing.T, w *harness.World) []appsv1.Deployment {
	list, err := w.Apps.Deployments(w.Namespace).List(w.Ctx, metav1.ListOptions{LabelSelector: harness.PauseLabel})
	require.NoError(t, err)
	return list.Items
}

func poolLabelled(key, value string) func(corev1.Pod) bool {
	return func(pod corev1.Pod) bool { return pod.Labels[key] == value }
}

func poolKeptBy(r *harness.Runner) func(corev1.Pod) bool {
	return poolLabelled("manager.runner.gitlab.com/system-id", r.SystemID)
}

// poolRange returns the fewest and the most pause pods that there have been at any moment since a time.
func poolRange(w *harness.World, since time.Time) (least, most int) {
	pods, least := map[string]bool{}, 1<<30
	for _, event := range w.PodEvents() {
		delete(pods, event.Pod.Name)
		if event.Type != watch.Deleted && event.Pod.DeletionTimestamp == nil && event.Pod.Labels[harness.PauseLabel] != "" {
			pods[event.Pod.Name] = true
		}
		if event.Time.After(since) {
			least, most = min(least, len(pods)), max(most, len(pods))
		}
	}
	return least, most
}

func TestPoolChangesInPlaceAndIsPutBack(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Grant(harness.StockRole)
	team := func(name string) string {
		return poolOf(fmt.Sprintf("pause_pod_labels = {team = %q}", name), "idle_count = 3")
	}
	runner := w.Start(harness.Config{Kubernetes: team("red")})
	w.AwaitPausePods(3, poolLabelled("team", "red"))
	before, since := poolDeployments(t, w)[0], time.Now()

	runner.Configure(harness.Config{Kubernetes: team("blue")})
	pods := w.AwaitPausePods(3, poolLabelled("team", "blue"))
	least, most := poolRange(w, since)
	assert.GreaterOrEqual(t, least, 2)
	assert.Equal(t, 3, most)
	assert.Equal(t, before.UID, poolDeployments(t, w)[0].UID)

	runner.Configure(harness.Config{Kubernetes: team("blue"), Concurrent: 9})
	w.Until("the reload is done", func() bool { return runner.Metric("gitlab_runner_concurrent") == 9 })
	w.Kubectl("scale", "deployment", before.Name, "--replicas=4")
	w.Until("the size is put back", func() bool { return *poolDeployments(t, w)[0].Spec.Replicas == 3 })
	// Which of the four pods goes is the ReplicaSet's choice. None is of a new template.
	kept := map[types.UID]bool{}
	for _, pod := range w.AwaitPausePods(3, poolLabelled("pod-template-hash", pods[0].Labels["pod-template-hash"])) {
		kept[pod.UID] = true
	}

	report, status := runner.CLI("pool")
	assert.Zero(t, status)
	assert.Contains(t, report, "Now: 3 of 3 ready in "+w.Namespace+"/"+before.Name)

	w.Kubectl("delete", "deployment", before.Name)
	w.AwaitPausePods(3, func(pod corev1.Pod) bool { return !kept[pod.UID] })

	runner.Configure(harness.Config{})
	w.AwaitPausePods(0)
	assert.Empty(t, poolDeployments(t, w))
}

func TestPoolIsHandedOver(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Grant(harness.StockRole)
	config := harness.Config{Kubernetes: poolOf("", "idle_count = 2")}
	old := w.Start(config)
	w.AwaitPausePods(2, poolKeptBy(old))
	job := poolHeldJob(w)
	w.Reach(job, "on")
	since := time.Now()

	rolled := w.Start(config)
	rolled.AwaitPolling()
	old.Signal(syscall.SIGQUIT)
	w.AwaitPausePods(2, poolKeptBy(rolled))
	assert.True(t, old.Running(), "the pool changes hands while the old manager drains")
	poolFinish(w, job)

	rolled.Kill()
	successor := w.Start(config)
	w.AwaitPausePods(2, poolKeptBy(successor))
	w.Until("one Deployment is left", func() bool { return len(poolDeployments(t, w)) == 1 })
	least, most := poolRange(w, since)
	assert.Positive(t, least, "the room was dropped")
	// The two Deployments' controllers may act in either order.
	assert.LessOrEqual(t, most, 3, "the room was held twice")
}

func TestPoolsOfLiveManagersCoexistAndUpstreamsIsCleared(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Apply(fmt.Sprintf(`
apiVersion: apps/v1
kind: Deployment
metadata:
  name: runner-pause-example01-rupstream
  annotations: {runner.gitlab.com/pause-heartbeat: %q}
  labels: &labels {runner.gitlab.com/pause-pod: "true", manager.runner.gitlab.com/id-short: example01, manager.runner.gitlab.com/system-id: r_upstream}
spec:
  replicas: 2
  selector: {matchLabels: *labels}
  template:
    metadata: {labels: *labels}
    spec: {terminationGracePeriodSeconds: 0, containers: [{name: pause, image: "registry.k8s.io/pause:3.10"}]}
`, time.Now().Add(-20*time.Minute).UTC().Format(time.RFC3339)))
	config := harness.Config{Kubernetes: poolOf("", "idle_count = 1")}
	first := w.Start(config)
	pod := w.AwaitPausePods(1, poolKeptBy(first))[0]

	second := w.Start(config)
	w.AwaitPausePods(2, func(other corev1.Pod) bool { return other.UID == pod.UID || poolKeptBy(second)(other) })

	second.WriteFile("config.toml", "concurrent = 1\n")
	w.AwaitPausePods(1, func(other corev1.Pod) bool { return other.UID == pod.UID })
}

func TestPoolGoesWithTheManagersDeployment(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Grant(harness.StockRole)
	start := func() *harness.Runner {
		w.Apply(`
apiVersion: apps/v1
kind: Deployment
metadata: {name: manager}
spec:
  replicas: 1
  selector: {matchLabels: {app: manager}}
  template:
    metadata: {labels: {app: manager}}
    spec: {terminationGracePeriodSeconds: 0, nodeSelector: {none: none}, containers: [{name: stand-in, image: "registry.k8s.io/pause:3.10"}]}
`)
		var pods []corev1.Pod
		w.Until("the manager has a pod", func() bool {
			pods = slices.DeleteFunc(w.Pods(), poolLabelled(harness.PauseLabel, "true"))
			return len(pods) == 1
		})
		runner := w.NewRunner()
		runner.Env["POD_NAME"], runner.Env["POD_NAMESPACE"] = pods[0].Name, w.Namespace
		runner.Configure(harness.Config{Kubernetes: poolOf("", "idle_count = 1")})
		runner.Start()
		w.AwaitPausePods(1, poolKeptBy(runner))
		return runner
	}

	runner := start()
	w.PatchPod(runner.Env["POD_NAME"], `{"metadata":{"finalizers":["e2e.invalid/stopping"]}}`)
	w.DeletePod(runner.Env["POD_NAME"], 0)
	runner.WriteFile("config.toml", "concurrent = 1\n") // as the chart's preStop hook does, by unregistering
	runner.AwaitLog("Left the pause pods")
	runner.Kill()
	w.PatchPod(runner.Env["POD_NAME"], `{"metadata":{"finalizers":null}}`)

	runner = start()
	w.Kubectl("scale", "deployment", "manager", "--replicas=0")
	runner.Signal(syscall.SIGQUIT)
	w.Until("scaling the manager to zero leaves no pod", func() bool { return len(w.Pods()) == 0 })

	start().Kill()
	w.Kubectl("delete", "deployment", "manager")
	w.Until("uninstalling a dead manager leaves no pod", func() bool { return len(w.Pods()) == 0 })
}

func TestPoolOfAStoppedRunnerGoesWhenItIsUnregistered(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	runner := w.Start(harness.Config{Kubernetes: poolOf("", "idle_count = 1")})
	pod := w.AwaitPausePods(1)[0]
	runner.Signal(syscall.SIGTERM)
	runner.Wait()
	runner.Start()
	runner.AwaitLog("Took over")
	runner.Signal(syscall.SIGTERM)
	runner.Wait()
	assert.Equal(t, pod.UID, w.AwaitPausePods(1)[0].UID, "a restart replaces no pod")

	output, status := runner.CLI("unregister", "--all-runners")
	require.Zero(t, status, output)
	w.AwaitPausePods(0)
}
