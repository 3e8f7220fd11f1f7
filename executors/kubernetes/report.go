package kubernetes

import (
	"context"
	"slices"
	"strings"
	"time"

	"gitlab.com/gitlab-org/gitlab-runner/helpers/featureflags"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
)

// When the events of a pod that is slow to start are read.
const (
	mountCheckAfter  = 1500 * time.Millisecond
	startCheckAfter  = 10 * time.Second
	maxEventInterval = 20 * time.Second
	maxEvents        = 100
)

// reportStart tells the job's log why a pod with a node does not start. Only events say that a volume
// will not mount, and each look costs a call, so a pod that has no such volume is given longer.
func (p *jobPod) reportStart(ctx context.Context) {
	wait := startCheckAfter
	if p.printsAllEvents() || slices.ContainsFunc(p.tracker.pod().Spec.Volumes, canFailToMount) {
		wait = mountCheckAfter
	}
	for ; p.sleep(ctx, wait) == nil; wait = min(2*wait, maxEventInterval) {
		events := p.events(ctx)
		for _, event := range events {
			if p.printsAllEvents() {
				p.reportEvent(&event)
			}
		}
		if reason := startReason(p.tracker.pod(), events); reason != "" && ctx.Err() == nil {
			p.waitsFor(reason, false)
		}
	}
}

func canFailToMount(v corev1.Volume) bool {
	return v.EmptyDir == nil && !strings.HasPrefix(v.Name, "kube-api-access-")
}

// startReason picks the latest news from a pod's kubelet that explains a slow start.
func startReason(pod *corev1.Pod, events []corev1.Event) string {
	if isUp(pod) {
		return ""
	}
	for _, event := range slices.Backward(events) {
		if event.Reason == "Pulling" || event.Type == corev1.EventTypeWarning && event.Reason != "FailedScheduling" {
			return detail(event.Reason, event.Message)
		}
	}
	for _, status := range pod.Status.ContainerStatuses {
		if waiting := status.State.Waiting; waiting != nil && waiting.Message != "" {
			return detail(waiting.Reason, waiting.Message)
		}
	}
	return ""
}

func (p *jobPod) printsAllEvents() bool { return p.job.Flag(featureflags.PrintPodEvents) }

// events returns the pod's events, the oldest first, or none if they cannot be had.
func (p *jobPod) events(ctx context.Context) []corev1.Event {
	ctx, cancel := context.WithTimeout(ctx, callTimeout/10)
	defer cancel()
	selector := fields.OneTermEqualSelector("involvedObject.uid", string(p.tracker.pod().UID)).String()
	list, err := p.conn.Core.Events(p.namespace).List(ctx, metav1.ListOptions{FieldSelector: selector, Limit: maxEvents}) // RBAC: list events
	if isDenial(err) {
		p.sayOnce("The runner may not list events, so a job's log cannot say why its pod is slow to start, as when a volume will not mount")
	}
	if err != nil {
		return nil
	}
	slices.SortStableFunc(list.Items, func(a, b corev1.Event) int { return a.LastTimestamp.Compare(b.LastTimestamp.Time) })
	return list.Items
}

func (p *jobPod) reportEvents(ctx context.Context, wanted func(*corev1.Event) bool) {
	for _, event := range p.events(ctx) {
		if wanted(&event) {
			p.reportEvent(&event)
		}
	}
}

func (p *jobPod) reportEvent(event *corev1.Event) {
	if text := event.Type + " " + detail(event.Reason, event.Message); p.isNews(text) {
		p.log.Infof("Pod event: %s", text)
	}
}

func (p *jobPod) explain(ctx context.Context, events bool) {
	if len(p.plan.ServiceContainers) > 0 && p.tracker.refresh(ctx) == nil {
		p.reportServices(ctx, p.tracker.pod())
	}
	if events && p.job.Runner.Kubernetes.GetPrintPodWarningEvents() {
		p.reportEvents(ctx, func(event *corev1.Event) bool { return event.Type == corev1.EventTypeWarning })
	}
}
