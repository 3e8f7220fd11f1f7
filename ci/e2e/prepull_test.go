package e2e

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/cluster"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/gitlab"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/harness"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/images"
)

const (
	pullPodLabel = "runner.gitlab.com/prepull"
	onNode2      = `node_selector = {"kubernetes.io/hostname" = "node2"}` + "\n"
)

// startRunnersRegistry also returns the setting that gives a runner a pull secret for the registry.
func startRunnersRegistry(t *testing.T, w *harness.World) (r *privateRegistry, setting string) {
	r = startPrivateRegistry(t, w)
	w.Apply(fmt.Sprintf(`{apiVersion: v1, kind: Secret, metadata: {name: mirror}, type: kubernetes.io/dockerconfigjson,
  stringData: {.dockerconfigjson: %q}}`, r.dockerConfig()))
	return r, `image_pull_secrets = ["mirror"]` + "\n"
}

// nodesWith asks each node's runtime whether it has the image.
func nodesWith(w *harness.World, image string) (nodes []string) {
	for _, node := range cluster.Nodes {
		if slices.Contains(strings.Fields(w.Ctr(node, "images", "list", "--quiet")), image) {
			nodes = append(nodes, node)
		}
	}
	return nodes
}

// pullPodsMade returns each pull pod so far, as it was created.
func pullPodsMade(w *harness.World) (pods []*corev1.Pod) {
	for _, event := range w.PodEvents() {
		if event.Type == watch.Added && event.Pod.Labels[pullPodLabel] != "" {
			pods = append(pods, event.Pod)
		}
	}
	return pods
}

func imagesTried(w *harness.World) (list []string) {
	for _, pod := range pullPodsMade(w) {
		list = append(list, pod.Spec.Containers[0].Image)
	}
	return list
}

func awaitImage(w *harness.World, r *harness.Runner, image, state string) {
	poolAwaitMetric(w, r, 1, "prepull_nodes", fmt.Sprintf("image=%q", image), fmt.Sprintf("state=%q", state))
}

func awaitNoPullPod(w *harness.World) {
	w.Until("no pull pod is left", func() bool { return w.Kubectl("get", "pods", "--selector", pullPodLabel, "--output=name") == "" })
}

func TestPrepullReachesOnlyThePoolsNodeAndRunsNothing(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Grant(harness.StockRole)
	restrictNamespace(w)
	r, secret := startRunnersRegistry(t, w)
	missing, asRoot, forbidden := r.name(w, "missing"), r.push(t, w, "root"), r.push(t, w, "nested/forbidden")
	runnable := r.pushSpec(t, w, "runnable", images.Spec{User: "1000", Entrypoint: []string{"sleep", "inf"}})
	noShell := r.pushSpec(t, w, "bare", images.Spec{Bare: true, User: "1000", Files: map[string]string{"/data": w.Namespace}})
	config := func(keys string) harness.Config {
		return harness.Config{Kubernetes: onNode2 + secret + fmt.Sprintf("allowed_images = [\"%s/*/*\"]\n", r.address) +
			`running_pod_annotations = {"karpenter.sh/do-not-disrupt" = "true"}` +
			poolOf(keys+"\npause_pod_labels = {team = 'ci'}\npause_pod_annotations = {cost = 'idle'}", "idle_count = 2")}
	}

	runner := w.Start(config(""))
	pausePods := w.AwaitPausePods(2)
	require.Empty(t, pullPodsMade(w))
	watches := slices.DeleteFunc(w.APICalls(time.Time{}), func(call harness.APICall) bool { return call.String() != "watch pods" })
	assert.Len(t, watches, 1, "without the keys, only the watch for jobs is open")

	runner.Configure(config(fmt.Sprintf("prepull_images = [%q, %q, %q, %q, %q]", missing, asRoot, forbidden, runnable, noShell)))
	awaitImage(w, runner, noShell, "pulled")
	assert.Equal(t, []string{harness.HelperImage(), missing, asRoot, runnable, noShell}, imagesTried(w)[:5])
	for _, image := range []string{asRoot, runnable, noShell} {
		assert.Equal(t, []string{"node2"}, nodesWith(w, image), image)
	}
	assert.Empty(t, nodesWith(w, forbidden))
	for _, pod := range pullPodsMade(w) {
		assert.Equal(t, map[string]string{"team": "ci", pullPodLabel: pod.Labels[pullPodLabel]}, pod.Labels)
		assert.Equal(t, "idle", pod.Annotations["cost"])
		assert.NotContains(t, pod.Annotations, "karpenter.sh/do-not-disrupt")
	}
	for _, event := range w.PodEvents() {
		for _, c := range event.Pod.Status.ContainerStatuses {
			if c.Name == "pull" {
				assert.True(t, c.State.Waiting != nil || c.State.Terminated != nil && c.State.Terminated.ExitCode >= 128, "%v", c)
			}
		}
	}

	awaitImage(w, runner, missing, "failed")
	assert.Regexp(t, "Cannot pull an image ahead of jobs.*missing:1", runner.Log())
	confineDoctor(w, runner)
	output, _ := runner.CLI("doctor")
	assert.Regexp(t, `ok +pull pod`, output)
	assert.Regexp(t, `warning +prepull +node node2 has not pulled \S+missing:1`, output)

	runner.Configure(config(fmt.Sprintf("prepull_images = [%q]", asRoot)))
	w.Until("doctor finds no failing image", func() bool {
		output, _ = runner.CLI("doctor")
		return strings.Contains(output, "no node of the pool has reported")
	})
	awaitNoPullPod(w)
	for i, pod := range w.AwaitPausePods(2) {
		assert.Equal(t, pausePods[i].UID, pod.UID, "a changed list replaces no pause pod")
	}
}

func TestPrepullRecentTakesOnlyWhatAnyJobCouldPull(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	r, secret := startRunnersRegistry(t, w)
	projects := startPrivateRegistry(t, w)
	shared, masked, private := r.push(t, w, "shared"), r.push(t, w, "a-masked-name"), projects.push(t, w, "private")
	gate, open := w.Gate()
	open("node1")
	config := func(size int) harness.Config {
		return harness.Config{Kubernetes: gate + secret + poolOf("prepull_recent = 3", fmt.Sprint("idle_count = ", size))}
	}
	runner := w.Start(config(0))
	for _, spec := range []gitlab.JobSpec{
		{Image: masked, Variables: []gitlab.Variable{{Key: "NAME", Value: "a-masked-name", Masked: true}}},
		{Image: private, Payload: projects.credentials(registryPassword)},
		{Image: shared},
	} {
		spec.Script = []string{"true"}
		w.Finish(w.Submit(spec), gitlab.Success)
	}
	require.Empty(t, pullPodsMade(w), "a node with no pause pod pulls nothing")

	w.LabelNode("node1", w.Namespace, "closed")
	open("node2")
	runner.Configure(config(1))
	awaitImage(w, runner, shared, "pulled")
	assert.Equal(t, cluster.Nodes, nodesWith(w, shared))
	assert.Equal(t, []string{harness.HelperImage(), shared}, imagesTried(w))
	_, metrics := runner.Get("/metrics")
	assert.NotContains(t, metrics+runner.Log(), "a-masked-name")
	assert.NotContains(t, metrics, private)
}

func TestPrepullManagersTakeTurns(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	r, secret := startRunnersRegistry(t, w)
	image := r.push(t, w, "app")
	config := harness.Config{Kubernetes: onNode2 + secret + poolOf(fmt.Sprintf("prepull_images = [%q]", image), "idle_count = 1")}
	for _, runner := range []*harness.Runner{w.Start(config), w.Start(config)} {
		awaitImage(w, runner, image, "pulled")
	}
	awaitNoPullPod(w)
	made := len(pullPodsMade(w))
	assert.GreaterOrEqual(t, made, 4, "each manager checks both images")
	w.Throughout(3*time.Second, "no further pod is made", func() bool { return len(pullPodsMade(w)) == made })
}

func TestPrepullServesThePoolOfAManagerThatCrashed(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	r, secret := startRunnersRegistry(t, w)
	image := r.push(t, w, "app")
	first := w.Start(harness.Config{Kubernetes: secret + poolOf("", "idle_count = 1")})
	left := w.AwaitPausePods(1)[0]
	first.Kill()

	second := w.Start(harness.Config{Kubernetes: secret + poolOf(fmt.Sprintf("prepull_images = [%q]", image), "idle_count = 1")})
	awaitImage(w, second, image, "pulled")
	assert.Equal(t, left.UID, pullPodsMade(w)[0].OwnerReferences[0].UID, "the pulls do not wait for the takeover")
}

func TestPrepullWorksWithoutWatchUnderALimitRange(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Grant(harness.StockRole.Without("pods", "watch"))
	w.Apply(`{apiVersion: v1, kind: LimitRange, metadata: {name: floor}, spec: {limits: [{type: Container, min: {memory: 16Mi}}]}}`)
	runner := w.Start(harness.Config{Kubernetes: poolOf("prepull_recent = 1", "idle_count = 1")})
	awaitImage(w, runner, harness.HelperImage(), "pulled")
	assert.Contains(t, runner.Log(), "goes by a listing every 10s")
	assert.Equal(t, "16Mi", pullPodsMade(w)[0].Spec.Containers[0].Resources.Requests.Memory().String())
}

func TestPrepullWaitsForANodeThatRejectsItsPod(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	// The pause pod states its own size. The pull pod takes the default, for which no node has room.
	w.Apply(`{apiVersion: v1, kind: LimitRange, metadata: {name: floor},
  spec: {limits: [{type: Container, min: {memory: 16Mi}, defaultRequest: {memory: 1Pi}}]}}`)
	runner := w.Start(harness.Config{Kubernetes: `memory_request = "16Mi"` + "\n" + `helper_memory_request = "16Mi"` + "\n" +
		poolOf(`prepull_images = ["registry.invalid/app:1"]`, "idle_count = 1")})
	poolAwaitMetric(w, runner, 1, "prepull_attempts_total", `result="refused"`)
	assert.Regexp(t, "A node has rejected the pod that pulls images.*OutOfmemory", runner.Log())
	awaitNoPullPod(w)
	w.Throughout(3*time.Second, "the next image is not tried", func() bool { return len(pullPodsMade(w)) == 1 })
	confineDoctor(w, runner)
	output, _ := runner.CLI("doctor")
	assert.Regexp(t, `warning +prepull +node \S+ has not pulled \S+app:1.*OutOfmemory`, output)
}

// A pull that hangs holds up the node's other pulls, so this test has the cluster to itself.
func TestPrepullGivesWayToAJobAndGoesWithThePool(t *testing.T) {
	w := harness.Exclusive(t)
	r, secret := startRunnersRegistry(t, w)
	slow, next := r.push(t, w, "slow"), r.push(t, w, "next")
	r.stall.Lock()
	defer r.stall.Unlock()
	w.Apply(`{apiVersion: v1, kind: ResourceQuota, metadata: {name: pods}, spec: {hard: {pods: 2}}}`)
	config := harness.Config{Kubernetes: onNode2 + secret + poolOf(fmt.Sprintf("prepull_images = [%q, %q]", slow, next), "idle_count = 1")}
	runner := w.Start(config)
	w.Until("the slow image is under way", func() bool { return slices.Contains(imagesTried(w), slow) })

	job := poolHeldJob(w)
	w.Reach(job, "on")
	awaitNoPullPod(w)
	poolFinish(w, job)

	// A new process has not seen the refusal, so it pulls at once.
	runner.Signal(syscall.SIGTERM)
	runner.Wait()
	before := len(pullPodsMade(w))
	runner.Start()
	w.Until("the slow image is under way again", func() bool { return slices.Contains(imagesTried(w)[before:], slow) })
	runner.Kill()
	w.Kubectl("delete", "deployment", "--selector", harness.PauseLabel)
	w.Until("the pull pod has gone with the pool", func() bool { return len(w.Pods()) == 0 })
	assert.NotContains(t, imagesTried(w), next, "a node pulls one image at a time")
}
