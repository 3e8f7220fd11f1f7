package doctor

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/cluster"
	"github.com/gitlabrunner/gitlab-runner/internal/placement"
)

// Limits on what doctor reads of a large cluster.
const (
	maxListed    = 500
	maxNodeReads = 20
)

// nodeView holds the nodes that doctor can see.
type nodeView struct {
	nodes []corev1.Node
	// complete says that the cluster has no others now.
	complete bool
}

// readNodes lists the nodes, which the runner itself never needs to. If it may not, it reads those that have a
// pod of the namespace.
func readNodes(ctx context.Context, client *cluster.Client, namespace string) nodeView {
	all, err := client.Core.Nodes().List(ctx, metav1.ListOptions{Limit: maxListed})
	if err == nil {
		return nodeView{nodes: all.Items, complete: all.Continue == ""}
	}
	pods, err := client.Core.Pods(namespace).List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName!=", Limit: maxListed}) // RBAC: list pods
	if err != nil {
		return nodeView{}
	}
	names := sets.New[string]()
	for i := range pods.Items {
		names.Insert(pods.Items[i].Spec.NodeName)
	}
	var view nodeView
	for _, name := range sets.List(names)[:min(len(names), maxNodeReads)] {
		node, err := client.Core.Nodes().Get(ctx, name, metav1.GetOptions{}) // RBAC: get nodes
		if err == nil {
			view.nodes = append(view.nodes, *node)
		}
	}
	return view
}

// openTo returns the view without the nodes on which pod may not run.
func (v nodeView) openTo(pod *corev1.Pod) nodeView {
	v.nodes = slices.DeleteFunc(slices.Clone(v.nodes), func(node corev1.Node) bool { return !placement.MayRunOn(pod, &node) })
	return v
}
