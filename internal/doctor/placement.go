package doctor

import (
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/autoscaler"
	"github.com/gitlabrunner/gitlab-runner/internal/pausepod"
	"github.com/gitlabrunner/gitlab-runner/internal/placement"
)

const placementCheck = "placement"

// checkPlacement says whether each admitted pod can get a node, and whether a job can take a pause pod's place.
func checkPlacement(a *autoscaler.Admission, view nodeView) []Check {
	checks := checkSchedulable("a job's pod", a.Job, "compare node_selector and affinity with what the cluster's webhooks add; "+
		"if a webhook goes by metadata, set that in pod_annotations or pod_labels")
	if a.Pause == nil && a.PauseErr == nil {
		return checks
	}
	if a.Job == nil || a.Pause == nil {
		return append(checks, warning(placementCheck, "cannot compare the two pods until both are admitted", ""))
	}
	for _, finding := range a.Findings() {
		check := fault(placementCheck, finding.Message, "")
		if finding.Kind == autoscaler.KindTooSmall {
			check.Status = Warning // The pool still brings nodes, and a job can preempt two pods.
		}
		checks = append(checks, check)
	}
	checks = append(checks, checkPauseConstraints(a, view)...)
	if len(checks) == 0 {
		return []Check{passed(placementCheck, "pause pods go where jobs go, hold enough room, and yield it")}
	}
	return checks
}

// checkSchedulable returns a fault if pod is admitted, but with constraints that no node can meet.
func checkSchedulable(what string, pod *corev1.Pod, fix string) []Check {
	if pod == nil {
		return nil
	}
	label, found := placement.Contradiction(&pod.Spec)
	if !found {
		return nil
	}
	return []Check{fault(placementCheck, "no node can take "+what+": after admission, its node selector and affinity allow no value of "+label, fix)}
}

// checkPauseConstraints looks for what admission asks of pause pods alone. That leaves the pool working only
// if some node takes both kinds of pod.
func checkPauseConstraints(a *autoscaler.Admission, view nodeView) []Check {
	extra := placement.ExtraConstraints(&a.Pause.Spec, &a.Job.Spec)
	if len(extra) == 0 {
		return nil
	}
	message, fix := "after admission, only the pause pod "+strings.Join(extra, " and "), pausepod.MetadataHint(a.Job, a.Pause)
	label, contradicts := placement.Contradiction(&a.Pause.Spec)
	switch {
	case contradicts:
		return []Check{fault(placementCheck, message+", so no node can take it: its node selector and affinity allow no value of "+label, fix)}
	case len(view.openTo(a.Job).openTo(a.Pause).nodes) == 0:
		return []Check{fault(placementCheck, message+", and doctor sees no node that takes both it and a job's pod", fix)}
	}
	return []Check{warning(placementCheck, message+", so the pool holds room on only some of the nodes that jobs may use", fix)}
}
