package autoscaler

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/cluster"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/podspec"
	"github.com/gitlabrunner/gitlab-runner/internal/pausepod"
	"github.com/gitlabrunner/gitlab-runner/internal/placement"
)

// Admission is what the API server, with its webhooks and policies, would make of a runner's pods.
// A pod that it would refuse is nil and has an error. Without a pool, Pause and PauseErr are both nil.
type Admission struct {
	Job, Pause       *corev1.Pod
	JobErr, PauseErr error
}

// DryRun submits a job's pod and a pause pod without storing them. It answers as if the default
// priority class existed, since the runner creates that when it starts.
func DryRun(ctx context.Context, client *cluster.Client, runner *common.RunnerConfig, systemID string) (*Admission, error) {
	job, jobErr := podspec.Typical(runner)
	pool, poolErr := Deployment(runner, systemID, time.Time{})
	if err := errors.Join(jobErr, poolErr); err != nil {
		return nil, err
	}
	a := dryRun(ctx, client, runner.Kubernetes.GetNamespace(), job, pool)
	const missingClass = "no PriorityClass with name " + common.DefaultPausePodPriorityClassName + " "
	if a.PauseErr == nil || !strings.Contains(a.PauseErr.Error(), missingClass) {
		return a, nil
	}
	pool.Spec.Template.Spec.PriorityClassName = ""
	a = dryRun(ctx, client, runner.Kubernetes.GetNamespace(), job, pool)
	if a.Pause != nil {
		a.Pause.Spec.Priority = new(int32(pausepod.DefaultPriority))
	}
	return a, nil
}

func dryRun(ctx context.Context, client *cluster.Client, namespace string, job *corev1.Pod, pool *appsv1.Deployment) *Admission {
	submit := func(prefix string, meta metav1.ObjectMeta, spec corev1.PodSpec) (*corev1.Pod, error) {
		pod := &corev1.Pod{Spec: spec}
		pod.GenerateName, pod.Labels, pod.Annotations = prefix, meta.Labels, meta.Annotations
		// RBAC: create pods
		admitted, err := client.Core.Pods(namespace).Create(ctx, pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		if err != nil {
			return nil, err
		}
		return admitted, nil
	}
	var a Admission
	a.Job, a.JobErr = submit("runner-dry-run-", job.ObjectMeta, job.Spec)
	if pool != nil {
		a.Pause, a.PauseErr = submit(pool.Name+"-", pool.Spec.Template.ObjectMeta, pool.Spec.Template.Spec)
	}
	return &a
}

// Findings lists the ways in which the pause pod fails to hold room for the job's. It is empty
// unless both were admitted.
func (a *Admission) Findings() []Finding {
	if a.Job == nil || a.Pause == nil {
		return nil
	}
	var findings []Finding
	job, pause := &a.Job.Spec, &a.Pause.Spec
	if gaps := placementGaps(job, pause); len(gaps) > 0 {
		findings = append(findings, Finding{KindMisplaced, "Pause pods may land where a job's pod could not: " +
			"after admission, " + strings.Join(gaps, "; ") + ". " + pausepod.MetadataHint(a.Job, a.Pause)})
	}
	if gaps := sizeGaps(job, pause); len(gaps) > 0 {
		findings = append(findings, Finding{KindTooSmall, "Pause pods hold too little room: after admission, " +
			strings.Join(gaps, "; ") + ". Set the requests of build, helper and services in config.toml"})
	}
	if reason := preemptionGap(job, pause); reason != "" {
		findings = append(findings, Finding{KindNoPreemption, "Jobs cannot preempt pause pods: " + reason})
	}
	return findings
}

// placementGaps lists the constraints that job has and pause lacks. The reverse does no harm.
func placementGaps(job, pause *corev1.PodSpec) []string {
	var gaps []string
	for _, key := range slices.Sorted(maps.Keys(job.NodeSelector)) {
		if value, ok := pause.NodeSelector[key]; !ok || value != job.NodeSelector[key] {
			gaps = append(gaps, fmt.Sprintf("only the job's pod selects nodes with %s=%s", key, job.NodeSelector[key]))
		}
	}
	if required := placement.RequiredNodes(job); required != nil && !equality.Semantic.DeepEqual(required, placement.RequiredNodes(pause)) {
		gaps = append(gaps, "the job's pod requires another node affinity")
	}
	for _, toleration := range pause.Tolerations {
		if !slices.ContainsFunc(job.Tolerations, func(t corev1.Toleration) bool { return t.MatchToleration(&toleration) }) {
			gaps = append(gaps, fmt.Sprintf("only pause pods tolerate the taint %q", toleration.Key))
		}
	}
	if job.SchedulerName != pause.SchedulerName {
		gaps = append(gaps, fmt.Sprintf("the job's pod has the scheduler %q and pause pods %q",
			job.SchedulerName, pause.SchedulerName))
	}
	return gaps
}

func sizeGaps(job, pause *corev1.PodSpec) []string {
	var gaps []string
	needs, holds := podspec.Requests(job), podspec.Requests(pause)
	for _, name := range slices.Sorted(maps.Keys(needs)) {
		if need, held := needs[name], holds[name]; need.Cmp(held) > 0 {
			gaps = append(gaps, fmt.Sprintf("a job's pod requests %s of %s and a pause pod %s", &need, name, &held))
		}
	}
	return gaps
}

func preemptionGap(job, pause *corev1.PodSpec) string {
	jobPriority, pausePriority := ptr.Deref(job.Priority, 0), ptr.Deref(pause.Priority, 0)
	if jobPriority <= pausePriority {
		return fmt.Sprintf("their priority, %d, is not above the pool's, %d. "+
			"Change priority_class_name or pause_pod_priority_class_name", jobPriority, pausePriority)
	}
	if ptr.Deref(job.PreemptionPolicy, "") == corev1.PreemptNever {
		return fmt.Sprintf("their priority class %q has preemptionPolicy Never. Change priority_class_name",
			job.PriorityClassName)
	}
	return ""
}
