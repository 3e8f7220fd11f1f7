package pod

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/cluster"
	"github.com/gitlabrunner/gitlab-runner/internal/jobpod"
	"github.com/gitlabrunner/gitlab-runner/internal/kube"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

const recentNodeAge = 2 * time.Second

var (
	// disruptionTaints mark a node that an autoscaler has already chosen to remove.
	disruptionTaints = []string{"karpenter.sh/disrupted", "karpenter.sh/disruption", "ToBeDeletedByClusterAutoscaler"}
	// lossTaints mark a node that is down, or that its cloud is taking back.
	lossTaints = []string{
		corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable, corev1.TaintNodeOutOfService, "node.cloudprovider.kubernetes.io/shutdown",
		"aws-node-termination-handler/spot-itn", "cloud.google.com/impending-node-termination",
	}

	getNodes = cluster.Access{Verb: "get", Resource: "nodes"}
)

// node reads a node. It returns nil and no error if the runner may not.
func (a api) node(ctx context.Context, name string) (*corev1.Node, error) {
	if a.opts.Client.WasDenied(getNodes) {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, quickCall)
	defer cancel()
	node, err := a.core().Nodes().Get(ctx, name, metav1.GetOptions{}) // RBAC: get nodes
	switch {
	case kube.IsDenied(err):
		a.opts.Client.SetDenied(getNodes)
		a.opts.WarnOnce(fmt.Sprintf("The runner may not %s, so it cannot keep a job from starting on a node that is being removed", getNodes))
		return nil, nil
	case err != nil:
		return nil, err
	}
	a.opts.Recent.Set(name, node, recentNodeAge)
	return node, nil
}

// recentNode returns nil unless some job has read the node within recentNodeAge.
func (a api) recentNode(name string) *corev1.Node {
	found, _ := a.opts.Recent.Get(name)
	node, _ := found.(*corev1.Node)
	return node
}

// mayTolerateDisruption reports whether the scheduler might put the pod on a node that has a disruption taint.
func mayTolerateDisruption(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.Tolerations, func(t corev1.Toleration) bool {
		return t.Key == "" || slices.Contains(disruptionTaints, t.Key)
	})
}

// taintsOf returns the node's taints that are among the keys.
func taintsOf(node *corev1.Node, keys ...string) (found []string) {
	for _, taint := range node.Spec.Taints {
		if slices.Contains(keys, taint.Key) && !slices.Contains(found, taint.Key) {
			found = append(found, taint.Key)
		}
	}
	return found
}

// explainLoss adds how its node stands to the fault of a pod that is lost, or whose container has died for no
// known cause. A node that shuts down may report that before it says why.
func (a api) explainLoss(ctx context.Context, nodeName string, fault *jobpod.Fault) *jobpod.Fault {
	if nodeName == "" || fault.Remedy != jobpod.NewPod && spec.CauseOf(fault.Failure) != spec.CauseSystem {
		return fault
	}
	node, err := a.node(ctx, nodeName)
	addNodeState(fault.Failure, nodeName, node, apierrors.IsNotFound(err))
	if fault.Failure.Cause == spec.CauseNodeLost {
		fault.Remedy = jobpod.NewPod
	}
	return fault
}

// addNodeState takes a nil node that is not gone for one that could not be read.
func addNodeState(failure *spec.Failure, name string, node *corev1.Node, gone bool) {
	var taints []string
	if node != nil {
		taints = taintsOf(node, slices.Concat(lossTaints, disruptionTaints)...)
	}
	switch {
	case gone:
		failure.Message += fmt.Sprintf("; its node, %s, no longer exists", name)
	case len(taints) > 0:
		failure.Message += fmt.Sprintf("; its node, %s, is tainted with %s", name, strings.Join(taints, " and "))
	case !strings.Contains(failure.Message, "node "+name):
		failure.Message += "; it was on node " + name
	}
	if gone || node != nil && len(taintsOf(node, lossTaints...)) > 0 {
		failure.Cause = spec.CauseNodeLost
	}
}
