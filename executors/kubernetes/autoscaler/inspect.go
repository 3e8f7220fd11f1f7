package autoscaler

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/sirupsen/logrus"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/cluster"
	"github.com/gitlabrunner/gitlab-runner/internal/pausepod"
	"github.com/gitlabrunner/gitlab-runner/internal/placement"
)

const (
	// The dry run is repeated every dryRunInterval, because webhooks change, and dryRunRetry after a refusal.
	dryRunInterval, dryRunRetry = 30 * time.Minute, 5 * time.Minute
	// We look for the cause once pods have been pending for pendingLimit, and then every pendingInterval.
	pendingLimit, pendingInterval = 30 * time.Second, 2 * time.Minute
	// inspectionTimeout keeps a webhook that hangs from using up the whole pass.
	inspectionTimeout = 5 * time.Second
	// nodeReadLimit bounds the nodes read for one count of misplaced pods.
	nodeReadLimit = 50
)

// inspectedKinds are the problems that an inspector raises and clears.
var inspectedKinds = []Kind{
	KindMisplaced, KindTooSmall, KindNoPreemption, kindRefused, kindOverQuota, kindUnschedulable, kindNotStarting,
}

// inspector reports what keeps a pool from holding the right room. It is replaced whenever desired changes.
type inspector struct {
	log      logrus.FieldLogger
	metrics  *poolMetrics
	problems *problems
	desired  *appsv1.Deployment
	// job is the pod that desired holds room for, and admittedJob is the same pod after a dry run.
	job, admittedJob *corev1.Pod

	nextDryRun, nextPendingCheck time.Time
	// countedAt is the number of ready pods at which the misplaced ones were last counted.
	countedAt int
}

func (in *inspector) inspect(ctx context.Context, client *cluster.Client, pools classification, n need, now time.Time) {
	ctx, cancel := context.WithTimeout(ctx, inspectionTimeout)
	defer cancel()
	if !now.Before(in.nextDryRun) {
		in.ensurePriorityClass(ctx, client)
		in.nextDryRun = now.Add(in.checkAdmission(ctx, client))
	}
	// A quota refuses pause pods for a moment whenever they move, or make way for a job. That is no problem.
	if !n.quotaLimited && !pools.has(inherited) {
		in.problems.set([]Finding{replicaFailure(pools[owned]...)}, kindRefused, kindOverQuota)
	}
	own, refused := countPods(pools[owned]...), 0
	if in.problems.has(kindRefused, kindOverQuota) {
		refused = own.replicas - own.existing
	}
	in.metrics.set(in.metrics.all.refused, refused)
	in.checkPending(ctx, client, own, now)

	switch {
	case !in.problems.has(KindMisplaced) || own.ready == 0:
		// If both kinds of pod have the same constraints, the scheduler misplaces none.
		in.countedAt = 0
		in.metrics.set(in.metrics.all.misplaced, 0)
	case own.ready != in.countedAt && in.admittedJob != nil:
		in.countedAt = own.ready
		in.metrics.set(in.metrics.all.misplaced, in.countMisplaced(ctx, client, own.ready))
	}
}

func (in *inspector) ensurePriorityClass(ctx context.Context, client *cluster.Client) {
	name := in.desired.Spec.Template.Spec.PriorityClassName
	if name != common.DefaultPausePodPriorityClassName {
		return
	}
	// RBAC: get priorityclasses.scheduling.k8s.io
	_, err := client.Scheduling.PriorityClasses().Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		// RBAC: create priorityclasses.scheduling.k8s.io
		_, err = client.Scheduling.PriorityClasses().Create(ctx, pausepod.DefaultPriorityClass(in.desired), metav1.CreateOptions{})
	}
	if isPermanent(err) {
		in.problems.raise(kindPriorityClass, "Cannot make sure that the pause pods' priority class exists; "+
			"if it does not, run `kubectl create priorityclass %s --value=%d`: %v", name, pausepod.DefaultPriority, err)
	}
}

// checkAdmission makes a dry run of both pods, and returns the time until the next one.
func (in *inspector) checkAdmission(ctx context.Context, client *cluster.Client) time.Duration {
	admission := dryRun(ctx, client, in.desired.Namespace, in.job, in.desired)
	err := cmp.Or(admission.JobErr, admission.PauseErr)
	if err == nil {
		in.admittedJob = admission.Job
		in.problems.set(admission.Findings(), KindMisplaced, KindTooSmall, KindNoPreemption)
		return dryRunInterval
	}
	in.log.WithError(err).Info("Cannot yet compare where admission sends pause pods and job pods")
	if isPermanent(err) {
		return dryRunRetry
	}
	return steadyInterval
}

// replicaFailure returns why admission refuses the pods of any of the pools, or the zero Finding.
func replicaFailure(pools ...*appsv1.Deployment) Finding {
	for _, d := range pools {
		for _, c := range d.Status.Conditions {
			failing := c.Type == appsv1.DeploymentReplicaFailure && c.Status == corev1.ConditionTrue
			if !failing || int(d.Status.UpdatedReplicas) >= replicas(d) {
				continue
			}
			if strings.Contains(c.Message, "exceeded quota") {
				return Finding{kindOverQuota, "Pause pods are refused: " + c.Message}
			}
			return Finding{kindRefused, "Pause pods are refused: " + c.Message}
		}
	}
	return Finding{}
}

func (in *inspector) checkPending(ctx context.Context, client *cluster.Client, own podCounts, now time.Time) {
	switch {
	case own.ready >= own.existing:
		in.nextPendingCheck = time.Time{}
		in.problems.clear(kindUnschedulable, kindNotStarting)
	case in.nextPendingCheck.IsZero():
		in.nextPendingCheck = now.Add(pendingLimit)
	case !now.Before(in.nextPendingCheck):
		in.nextPendingCheck = now.Add(pendingInterval)
		pods, err := in.listPods(ctx, client, "status.phase=Pending")
		if err != nil {
			in.problems.raise(kindUnschedulable, "Pause pods do not start, and we cannot see why: %v", err)
			return
		}
		in.problems.set(whyPending(pods), kindUnschedulable, kindNotStarting)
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
			if w := c.State.Waiting; w != nil && w.Message != "" {
				findings = append(findings, Finding{kindNotStarting, "Pause pods do not start: " + w.Reason + ": " + w.Message})
			}
		}
	}
	return findings
}

// countMisplaced counts the pause pods on nodes that a job's pod could not use. A pod that we cannot check counts.
func (in *inspector) countMisplaced(ctx context.Context, client *cluster.Client, ready int) int {
	pods, err := in.listPods(ctx, client, "status.phase=Running")
	if err != nil {
		return ready
	}
	misplaced, usable := 0, map[string]bool{}
	for i := range pods {
		name := pods[i].Spec.NodeName
		if _, seen := usable[name]; !seen && len(usable) < nodeReadLimit {
			// RBAC: get nodes
			node, err := client.Core.Nodes().Get(ctx, name, metav1.GetOptions{})
			usable[name] = err == nil && placement.MayRunOn(in.admittedJob, node)
		}
		if !usable[name] {
			misplaced++
		}
	}
	return misplaced
}

func (in *inspector) listPods(ctx context.Context, client *cluster.Client, fieldSelector string) ([]corev1.Pod, error) {
	// RBAC: list pods
	list, err := client.Core.Pods(in.desired.Namespace).List(ctx, metav1.ListOptions{
		LabelSelector: labels.Set(in.desired.Spec.Selector.MatchLabels).String(),
		FieldSelector: fieldSelector,
	})
	if err != nil {
		return nil, fmt.Errorf("listing pause pods: %w", err)
	}
	return list.Items, nil
}
