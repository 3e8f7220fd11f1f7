package doctor

import (
	"context"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/autoscaler"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/cluster"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/podspec"
	"github.com/gitlabrunner/gitlab-runner/internal/placement"
	"github.com/gitlabrunner/gitlab-runner/internal/poolrecord"
)

const fleetsCheck = "shared nodes"

// checkFleets looks for pools of other runners on this runner's nodes. A runner with no pool gets a line only
// for a pool that its jobs may preempt.
func checkFleets(ctx context.Context, client *cluster.Client, runner *common.RunnerConfig, a *autoscaler.Admission) []Check {
	if a.Job == nil {
		return nil
	}
	k := &runner.Kubernetes
	pools, unseen := listPools(ctx, client, k.GetNamespace())
	var checks []Check
	for i := range pools {
		if pool := &pools[i]; !poolrecord.RegistrationOf(runner).Matches(pool) {
			checks = append(checks, compareWithPool(k.Autoscaler, a, pool.Namespace+"/"+pool.Name, pausePodOf(ctx, client, pool))...)
		}
	}
	switch {
	case !k.Autoscaler.Enabled():
	case unseen != "":
		return append(checks, cannotTell(fleetsCheck, "whether "+unseen+" share this runner's nodes",
			"run doctor once with credentials that may list Deployments in all namespaces"))
	case len(checks) == 0:
		return []Check{passed(fleetsCheck, "no other runner's pool shares this runner's nodes at the same rank")}
	}
	return checks
}

// listPools returns the pools of all namespaces, which the runner itself never needs, or else those of one.
// unseen names the pools that are missing.
func listPools(ctx context.Context, client *cluster.Client, namespace string) (pools []appsv1.Deployment, unseen string) {
	options := metav1.ListOptions{LabelSelector: podspec.LabelPausePod + "=true"}
	all, err := client.Apps.Deployments(metav1.NamespaceAll).List(ctx, options)
	if err == nil {
		return all.Items, ""
	}
	own, err := client.Apps.Deployments(namespace).List(ctx, options) // RBAC: list deployments.apps
	if err != nil {
		return nil, "other runners' pools"
	}
	return own.Items, "pools outside namespace " + namespace
}

// pausePodOf prefers a pod to the template, because a pod has passed admission.
func pausePodOf(ctx context.Context, client *cluster.Client, pool *appsv1.Deployment) *corev1.PodSpec {
	options := metav1.ListOptions{LabelSelector: metav1.FormatLabelSelector(pool.Spec.Selector), Limit: 1}
	pods, err := client.Core.Pods(pool.Namespace).List(ctx, options) // RBAC: list pods
	if err != nil || len(pods.Items) == 0 {
		return &pool.Spec.Template.Spec
	}
	return &pods.Items[0].Spec
}

// compareWithPool compares this runner's pods with a pause pod of another runner, whose jobs go where that goes.
// As for lint, pools of different priority classes show that someone has chosen whose pause pods go first.
func compareWithPool(own *common.KubernetesAutoscalerConfig, a *autoscaler.Admission, pool string, theirs *corev1.PodSpec) []Check {
	const fix = `give each runner its own node_selector, or see docs/guides/size-the-pool.md#fleets-that-share-nodes`
	if own.Enabled() && own.GetPausePodPriorityClassName() != theirs.PriorityClassName {
		return nil
	}
	var checks []Check
	if !placement.KeptApart(theirs, &a.Job.Spec) {
		checks = append(checks, warning(fleetsCheck,
			fmt.Sprintf("this runner's jobs can run on the nodes of the pool %s, and preempt its pause pods", pool), fix))
	}
	if a.Pause != nil && !placement.KeptApart(&a.Pause.Spec, theirs) {
		checks = append(checks, warning(fleetsCheck,
			fmt.Sprintf("the jobs of the runner with the pool %s can run on this pool's nodes, and preempt its pause pods", pool), fix))
	}
	return checks
}
