//go:build karpenter

// Package karpenter runs the binary under real Karpenter, whose kwok provider makes nodes that have
// no machine. Run it with `make karpenter`, which builds both from the module in tools/.
//
// Nothing can run on such a node, so each job's script runs in a twin of its pod on a real one. The
// pod that the runner creates, annotates and deletes is the one on Karpenter's node.
package karpenter

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/cluster"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/gitlab"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/harness"
)

const (
	// built is where make puts the programs and their manifests.
	built        = "../../out/karpenter"
	doNotDisrupt = "karpenter.sh/do-not-disrupt"
	// consolidation is ample for Karpenter, which looks every 10 s and checks again after 15 s.
	consolidation = time.Minute
)

func TestMain(m *testing.M) { harness.Main(m) }

func TestKarpenter(t *testing.T) {
	install(t, harness.Exclusive(t))

	t.Run("a protected job keeps its node until it ends", func(t *testing.T) {
		t.Parallel()
		w := harness.New(t)
		runner, config := startPool(t, w, fmt.Sprintf("running_pod_annotations = {%q = \"true\"}\n", doNotDisrupt), "")
		job, pod := startJob(t, w)
		w.AwaitPausePods(3)
		assert.Len(t, nodes(t, w), 2, "the preempted pause pod's replacement brings a node")

		runner.Configure(config(0))
		w.AwaitPausePods(0)
		w.Until("the empty node has gone", func() bool { return len(nodes(t, w)) == 1 })
		w.Throughout(consolidation, "the job's node is left alone", func() bool {
			return !disrupted(nodes(t, w), pod.Spec.NodeName) && w.PodOf(job).UID == pod.UID
		})
		assert.Contains(t, w.Kubectl("get", "events", "--all-namespaces", "--field-selector",
			"reason=DisruptionBlocked,involvedObject.name="+pod.Spec.NodeName), doNotDisrupt)

		job.Release("on")
		w.Finish(job, gitlab.Success)
		w.Until("no node is left", func() bool { return len(nodes(t, w)) == 0 })
	})

	t.Run("without the annotation the same job loses its node", func(t *testing.T) {
		t.Parallel()
		w := harness.New(t)
		runner, config := startPool(t, w, "", "")
		_, pod := startJob(t, w)

		runner.Configure(config(0))
		w.Until("the job's node is consolidated", func() bool { return disrupted(nodes(t, w), pod.Spec.NodeName) })
	})

	// kwok reports no image for a pod, so a pull here never ends. That is the worst case for a node.
	t.Run("a pull follows the pool and pins no node", func(t *testing.T) {
		t.Parallel()
		w := harness.New(t)
		runner, _ := startPool(t, w, "", "prepull_recent = 1")
		first := nodes(t, w)[0].Name
		w.Until("the pool's node pulls", func() bool { return slices.Equal(pullingNodes(w), []string{first}) })
		assert.Len(t, nodes(t, w), 1, "a pull pod brings no node")

		w.Kubectl("patch", "nodepool", w.Namespace, "--type=merge", "--patch", `{"spec": {"template": {"metadata": {"labels": {"drift": "1"}}}}}`)
		w.Until("the node has been replaced, and the new one pulls", func() bool {
			now := nodes(t, w)
			return len(now) == 1 && now[0].Name != first && slices.Equal(pullingNodes(w), []string{now[0].Name})
		})

		runner.Kill()
		w.Kubectl("delete", "deployment", "--selector", harness.PauseLabel)
		w.Until("no pod and no node is left", func() bool { return len(w.Pods()) == 0 && len(nodes(t, w)) == 0 })
	})
}

func pullingNodes(w *harness.World) []string {
	return strings.Fields(w.Kubectl("get", "pods", "--selector", "runner.gitlab.com/prepull", "--output=jsonpath={.items[*].spec.nodeName}"))
}

func install(t *testing.T, w *harness.World) {
	dir, err := filepath.Abs(built)
	require.NoError(t, err)
	w.Kubectl("apply", "--server-side", "-f", filepath.Join(dir, "crds.yaml"))
	w.Kubectl("wait", "--for=condition=Established", "crd", "--all")
	w.Apply(`{apiVersion: karpenter.kwok.sh/v1alpha1, kind: KWOKNodeClass, metadata: {name: default}}`)

	address := w.FreeAddress()
	w.Serve(exec.Command(filepath.Join(dir, "kwok"), "--kubeconfig", w.Cluster.Kubeconfig(), "--config", filepath.Join(dir, "stages.yaml"),
		"--manage-nodes-with-annotation-selector", "kwok.x-k8s.io/node=fake", "--node-lease-duration-seconds", "40",
		"--node-ip", cluster.Hub, "--server-address", address), address)

	address = w.FreeAddress()
	karpenter := exec.Command(filepath.Join(dir, "karpenter"), "--disable-leader-election",
		"--health-probe-port", strings.TrimPrefix(address, cluster.Hub+":"))
	karpenter.Env = []string{"KUBECONFIG=" + w.Cluster.Kubeconfig(), "SYSTEM_NAMESPACE=" + w.Namespace}
	w.Serve(karpenter, address)
}

// startPool starts a runner with a NodePool of its own, and shows that its pending pause pods bring
// a node. Three of them fill it, so that one job alone leaves it worth consolidating.
func startPool(t *testing.T, w *harness.World, settings, poolSettings string) (*harness.Runner, func(size int) harness.Config) {
	w.Patience = 4 * time.Minute
	w.Apply(`
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: $NAMESPACE}
spec:
  disruption: {consolidationPolicy: WhenEmptyOrUnderutilized, consolidateAfter: 10s, budgets: [{nodes: 100%}]}
  template:
    spec:
      nodeClassRef: {group: karpenter.kwok.sh, kind: KWOKNodeClass, name: default}
      requirements:
      - {key: kubernetes.io/os, operator: In, values: [linux]}
      - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
`)
	host := execInTwins(t, w)
	config := func(size int) harness.Config {
		return harness.Config{Kubernetes: settings + fmt.Sprintf(`
cpu_request = "1"
host = %q
node_selector = {"karpenter.sh/nodepool" = %q}
[runners.kubernetes.autoscaler]
%s
[[runners.kubernetes.autoscaler.policy]]
idle_count = %d`, host, w.Namespace, poolSettings, size)}
	}
	require.Empty(t, nodes(t, w))
	runner := w.Start(config(3))
	w.AwaitPausePods(3)
	require.Len(t, nodes(t, w), 1)
	return runner, config
}

func nodes(t *testing.T, w *harness.World) []corev1.Node {
	list, err := w.Core.Nodes().List(w.Ctx, metav1.ListOptions{LabelSelector: "karpenter.sh/nodepool=" + w.Namespace})
	require.NoError(t, err)
	return list.Items
}

// disrupted reports whether Karpenter has taken the named node, or begun to.
func disrupted(nodes []corev1.Node, name string) bool {
	i := slices.IndexFunc(nodes, func(node corev1.Node) bool { return node.Name == name })
	return i < 0 || slices.ContainsFunc(nodes[i].Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == "karpenter.sh/disrupted" })
}
