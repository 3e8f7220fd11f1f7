package pod

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/podspec"
	"github.com/gitlabrunner/gitlab-runner/internal/kube"
)

// Keep implements job.Pod. The kubelet stops the pod at its activeDeadlineSeconds, so that needs no manager.
func (p *Pod) Keep(ctx context.Context, span time.Duration) (time.Time, error) {
	opts := p.api.opts
	if p.monitor == nil || p.alive.Err() != nil || p.monitor.buildAlive.Err() != nil {
		return time.Time{}, errors.New("its build container no longer runs")
	}
	pod, watch := p.monitor.tracker.pod().DeepCopy(), p.monitor.tracker.watch
	switch most := opts.Config.GetKeepFailedPodsMax(); {
	case !p.api.isAtHome():
		return time.Time{}, errors.New("only pods in the runner's own namespace are kept")
	case watch.IsForbidden():
		return time.Time{}, errors.New("the runner may not list and watch pods")
	case !watch.reserveKept(pod, most):
		return time.Time{}, fmt.Errorf("the runner keeps as many as its keep_failed_pods_max allows, which is %d", most)
	}

	// A deadline can only be brought forward.
	deadline := int64((max(0, opts.Owner.Now().Sub(startOf(pod))) + span + time.Second) / time.Second)
	pod.Spec.ActiveDeadlineSeconds = new(min(deadline, *cmp.Or(pod.Spec.ActiveDeadlineSeconds, &deadline)))
	err := p.api.change(ctx, func(ctx context.Context) error {
		return p.patch(ctx, opts.Client, map[string]any{
			"metadata": map[string]any{"uid": p.ref.UID, "labels": map[string]string{kube.LabelKept: "true"}},
			"spec":     map[string]any{"activeDeadlineSeconds": pod.Spec.ActiveDeadlineSeconds},
		})
	})
	if err != nil {
		return time.Time{}, err
	}
	p.ref.Kept = true
	return deadlineOf(pod), nil
}

// leave frees a kept pod from its job: from the record that owns it, from the running annotations, and from
// the disruption budget, which selects it by its name label.
func (p *Pod) leave(ctx context.Context) error {
	annotations := map[string]*string{kube.AnnotationRecord: nil}
	maps.Copy(annotations, p.ref.Resting)
	return p.api.cleanUp(ctx, "keep pod "+p.ref.Name, func(ctx context.Context, client *kube.Client) error {
		return p.patch(ctx, client, map[string]any{"metadata": map[string]any{
			"uid": p.ref.UID, "ownerReferences": nil, "annotations": annotations, "labels": map[string]string{podspec.LabelPodName: ""},
		}})
	})
}

func (p *Pod) patch(ctx context.Context, client *kube.Client, change map[string]any) error {
	patch, _ := json.Marshal(change)                                                                                           // Plain data always encodes.
	_, err := client.API.Core.Pods(p.ref.Namespace).Patch(ctx, p.ref.Name, types.MergePatchType, patch, metav1.PatchOptions{}) // RBAC: patch pods
	return err
}

// KeptUntil returns when a kept pod's time is up. It is zero for any other pod.
func KeptUntil(pod *corev1.Pod) time.Time {
	if pod.Labels[kube.LabelKept] != "true" || pod.Spec.ActiveDeadlineSeconds == nil {
		return time.Time{}
	}
	return deadlineOf(pod)
}

// IsSpent reports whether a kept pod that its job has left is due for deletion.
func IsSpent(pod *corev1.Pod, now time.Time) bool {
	until := KeptUntil(pod)
	ended := pod.Status.Phase == corev1.PodFailed || pod.Status.Phase == corev1.PodSucceeded
	return !until.IsZero() && pod.Annotations[kube.AnnotationRecord] == "" && (ended || !now.Before(until))
}

func deadlineOf(pod *corev1.Pod) time.Time {
	return startOf(pod).Add(time.Duration(*pod.Spec.ActiveDeadlineSeconds) * time.Second)
}

func startOf(pod *corev1.Pod) time.Time {
	return cmp.Or(pod.Status.StartTime, &pod.CreationTimestamp).Time
}

// reserveKept reports whether there is room for one more kept pod. The cache shows those of all managers, but
// late, so this manager's own are remembered for as long as they are in it.
func (w *Watch) reserveKept(pod *corev1.Pod, most int) bool {
	w.keptMu.Lock()
	defer w.keptMu.Unlock()
	kept := map[types.UID]bool{}
	for _, other := range w.List() {
		if other.DeletionTimestamp == nil && other.UID != pod.UID && (w.kept[other.UID] || !KeptUntil(other).IsZero()) {
			kept[other.UID] = true
		}
	}
	if len(kept) >= most {
		return false
	}
	kept[pod.UID] = true
	w.kept = kept
	return true
}
