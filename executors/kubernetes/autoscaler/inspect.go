package autoscaler

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	schedulinghelpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"

	"github.com/gitlabrunner/gitlab-runner/common"
)

const (
	// dryRunInterval is how often admission is tried again, as webhooks change; dryRunRetry is
	// the same after a refusal. One that got no answer is repeated sooner.
	dryRunInterval = 30 * time.Minute
	dryRunRetry    = 5 * time.Minute
	// stallLimit is how long the pool may be short before we look for the cause, and stallInterval
	// how often we look again.
	stallLimit    = 30 * time.Second
	stallInterval = 2 * time.Minute
	// inspectionTimeout leaves the rest of a pass its time when a webhook hangs.
	inspectionTimeout = 5 * time.Second
	// nodeReadLimit bounds the nodes read for one count of misplaced pods.
	nodeReadLimit = 50
	// idlePriority is below that of a pod with no class, and above -10, where cluster-autoscaler stops adding nodes.
	idlePriority = -1
)

// inspection is when to look next for faults that a Deployment's status does not show.
type inspection struct {
	dryRunAt, pendingAt time.Time
	// job is a job's pod as admission leaves it.
	job *corev1.Pod
	// counted is the number of ready pods when misplaced ones were last counted.
	counted int
}

// inspect reports what keeps the pool from holding the right room. It changes no pool.
func (k *reconciler) inspect(ctx context.Context, s survey, need need, now time.Time) {
	if k.desired == nil {
		k.problems.set(nil, KindMisplaced, KindTooSmall, KindNoPreemption, kindRefused, kindOverQuota, kindUnschedulable, kindNotStarting)
		return
	}
	ctx, cancel := context.WithTimeout(ctx, inspectionTimeout)
	defer cancel()
	if !now.Before(k.site.inspection.dryRunAt) {
		k.ensurePriorityClass(ctx)
		k.checkAdmission(ctx, now)
	}
	// A quota refuses pods for a moment whenever room changes hands.
	if !need.quotaLimited && len(s.inherited) == 0 {
		k.problems.set(replicaFailure(s.own), kindRefused, kindOverQuota)
	}
	k.checkPending(ctx, s.own, now)
	k.countMisplaced(ctx, s.own)
	refused := 0
	if k.problems.has(kindRefused, kindOverQuota) {
		refused = replicas(s.own) - existingPods(s.own)
	}
	k.metrics.showRefused(refused)
}

func (k *reconciler) ensurePriorityClass(ctx context.Context) {
	name := k.desired.Spec.Template.Spec.PriorityClassName
	if name != common.DefaultPausePodPriorityClassName {
		return
	}
	classes := k.site.client.Scheduling.PriorityClasses()
	// RBAC: get priorityclasses.scheduling.k8s.io
	_, err := classes.Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		// RBAC: create priorityclasses.scheduling.k8s.io
		_, err = classes.Create(ctx, &schedulingv1.PriorityClass{
			ObjectMeta:  metav1.ObjectMeta{Name: name},
			Value:       idlePriority,
			Description: "Pods that hold room for GitLab CI jobs and yield it to any other pod.",
		}, metav1.CreateOptions{})
	}
	if isPermanent(err) {
		k.problems.raise(Finding{kindPriorityClass, fmt.Sprintf(
			"Cannot make sure that the pause pods' priority class exists; if it does not, run `kubectl create priorityclass %s --value=%d`: %v",
			name, idlePriority, err)})
	}
}

func (k *reconciler) checkAdmission(ctx context.Context, now time.Time) {
	admission := dryRun(ctx, k.site.client, k.site.namespace, k.job, k.desired)
	if admission.Job == nil || admission.Pause == nil {
		err := cmp.Or(admission.JobErr, admission.PauseErr)
		k.log.WithError(err).Info("Cannot yet compare where admission sends pause pods and job pods")
		k.site.inspection.dryRunAt = now.Add(restInterval)
		if isPermanent(err) {
			k.site.inspection.dryRunAt = now.Add(dryRunRetry)
		}
		return
	}
	k.site.inspection.dryRunAt, k.site.inspection.job = now.Add(dryRunInterval), admission.Job
	k.problems.set(admission.Findings(), KindMisplaced, KindTooSmall, KindNoPreemption)
}

// replicaFailure reads the one place where refused pods show.
func replicaFailure(d *appsv1.Deployment) []Finding {
	if d == nil || int(d.Status.UpdatedReplicas) >= replicas(d) {
		return nil
	}
	for _, c := range d.Status.Conditions {
		if c.Type != appsv1.DeploymentReplicaFailure || c.Status != corev1.ConditionTrue {
			continue
		}
		kind := kindRefused
		if strings.Contains(c.Message, "exceeded quota") {
			kind = kindOverQuota
		}
		return []Finding{{kind, "Pause pods are refused: " + c.Message}}
	}
	return nil
}

func (k *reconciler) checkPending(ctx context.Context, own *appsv1.Deployment, now time.Time) {
	at := &k.site.inspection.pendingAt
	switch {
	case readyPods(own) >= existingPods(own):
		*at = time.Time{}
		k.problems.set(nil, kindUnschedulable, kindNotStarting)
	case at.IsZero():
		*at = now.Add(stallLimit)
	case !now.Before(*at):
		*at = now.Add(stallInterval)
		pods, err := k.pods(ctx, corev1.PodPending)
		if err != nil {
			k.problems.raise(Finding{kindUnschedulable, "Pause pods do not start, and we cannot see why: " + err.Error()})
			return
		}
		k.problems.set(whyPending(pods), kindUnschedulable, kindNotStarting)
	}
}

func whyPending(pods []corev1.Pod) []Finding {
	var findings []Finding
	for i := range pods {
		for _, c := range pods[i].Status.Conditions {
			if c.Type == corev1.PodScheduled && c.Status == corev1.ConditionFalse {
				findings = append(findings, Finding{kindUnschedulable, "Pause pods are waiting for a node: " + c.Message})
			}
		}
		for _, c := range pods[i].Status.ContainerStatuses {
			if waiting := c.State.Waiting; waiting != nil && waiting.Message != "" {
				findings = append(findings, Finding{kindNotStarting, fmt.Sprintf("Pause pods do not start: %s: %s", waiting.Reason, waiting.Message)})
			}
		}
	}
	return findings
}

// countMisplaced counts the pods on nodes that a job's pod could not use. Where the two pods are
// bound alike the scheduler sees to it that there are none, and where we cannot look, all count.
func (k *reconciler) countMisplaced(ctx context.Context, own *appsv1.Deployment) {
	in, ready := &k.site.inspection, readyPods(own)
	if !k.problems.has(KindMisplaced) || ready == 0 {
		in.counted = 0
		k.metrics.showMisplaced(0)
		return
	}
	if ready == in.counted || in.job == nil {
		return
	}
	in.counted = ready
	pods, err := k.pods(ctx, corev1.PodRunning)
	if err != nil {
		k.metrics.showMisplaced(ready)
		return
	}
	misplaced, usable := 0, map[string]bool{}
	for i := range pods {
		name := pods[i].Spec.NodeName
		if _, seen := usable[name]; !seen && len(usable) < nodeReadLimit {
			// RBAC: get nodes
			node, err := k.site.client.Core.Nodes().Get(ctx, name, metav1.GetOptions{})
			usable[name] = err == nil && fits(in.job, node)
		}
		if !usable[name] {
			misplaced++
		}
	}
	k.metrics.showMisplaced(misplaced)
}

func fits(pod *corev1.Pod, node *corev1.Node) bool {
	selected, err := nodeaffinity.GetRequiredNodeAffinity(pod).Match(node)
	_, tainted := schedulinghelpers.FindMatchingUntoleratedTaint(klog.Background(), node.Spec.Taints, pod.Spec.Tolerations,
		func(t *corev1.Taint) bool { return t.Effect != corev1.TaintEffectPreferNoSchedule }, true)
	return err == nil && selected && !tainted
}

func (k *reconciler) pods(ctx context.Context, phase corev1.PodPhase) ([]corev1.Pod, error) {
	// RBAC: list pods
	list, err := k.site.client.Core.Pods(k.site.namespace).List(ctx, metav1.ListOptions{
		LabelSelector: labels.Set(k.desired.Spec.Selector.MatchLabels).String(),
		FieldSelector: "status.phase=" + string(phase),
	})
	if err != nil {
		return nil, fmt.Errorf("listing pause pods: %w", err)
	}
	return list.Items, nil
}
