package doctor

import (
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/autoscaler"
	"github.com/gitlabrunner/gitlab-runner/internal/placement"
)

// judgePlacement says whether each admitted pod can get a node, and whether the one holds room for the other.
func judgePlacement(a *autoscaler.Admission, view nodeView) []Check {
	const name = "placement"
	checks := contradictions("a job's pod", a.Job, "compare node_selector and affinity with what the cluster's webhooks add; "+
		"if a webhook goes by metadata, set that in pod_annotations or pod_labels")
	if a.Pause == nil && a.PauseErr == nil {
		return checks
	}
	if a.Job == nil || a.Pause == nil {
		return append(checks, warning(name, "cannot compare the two pods until both are admitted", ""))
	}
	for _, finding := range a.Findings() {
		verdict := fault
		if finding.Kind == autoscaler.KindTooSmall {
			verdict = warning // the pool still brings nodes, and a job can preempt two pods
		}
		checks = append(checks, verdict(name, finding.Message, ""))
	}
	checks = append(checks, judgePauseConstraints(a, view)...)
	if len(checks) == 0 {
		return []Check{passed(name, "pause pods go where jobs go, hold enough room, and yield it")}
	}
	return checks
}

// contradictions has a fault if pod is admitted, but with constraints that no node can meet.
func contradictions(what string, pod *corev1.Pod, mend string) []Check {
	if pod == nil {
		return nil
	}
	label, found := placement.Contradiction(&pod.Spec)
	if !found {
		return nil
	}
	return []Check{fault("placement", "no node can take "+what+": after admission, its node selector and affinity allow no value of "+label, mend)}
}

// judgePauseConstraints looks for what admission asks of pause pods alone. That leaves the pool working only
// if some node takes both kinds of pod.
func judgePauseConstraints(a *autoscaler.Admission, view nodeView) []Check {
	extra := placement.ExtraConstraints(&a.Pause.Spec, &a.Job.Spec)
	if len(extra) == 0 {
		return nil
	}
	message, mend := "after admission, only the pause pod "+strings.Join(extra, " and "), a.MetadataHint()
	label, contradicts := placement.Contradiction(&a.Pause.Spec)
	switch {
	case contradicts:
		return []Check{fault("placement", message+", so no node can take it: its node selector and affinity allow no value of "+label, mend)}
	case len(view.openTo(a.Job).openTo(a.Pause).nodes) == 0:
		return []Check{fault("placement", message+", and doctor sees no node that takes both it and a job's pod", mend)}
	}
	return []Check{warning("placement", message+", so the pool holds room on only some of the nodes that jobs may use", mend)}
}
