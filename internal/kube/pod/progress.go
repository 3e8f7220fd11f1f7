package pod

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gitlabrunner/gitlab-runner/internal/backoff"
	"github.com/gitlabrunner/gitlab-runner/internal/jobpod"
	"github.com/gitlabrunner/gitlab-runner/internal/summary"
)

// When the events of a pod that is slow to start are read.
const (
	mountCheckAfter  = 1500 * time.Millisecond
	startCheckAfter  = 10 * time.Second
	maxEventInterval = 20 * time.Second
)

// Startup is where a pod's start-up time went.
type Startup struct {
	// Kind is "cold" if no node had room, not even in a pause pod's place, and else "warm".
	Kind string
	// Attaching lies within Pulling if the helper was attached to while other containers were starting.
	Waiting, Pulling, Attaching time.Duration
}

// progress tells the job's log how the pod's start goes. It is safe for concurrent use.
type progress struct {
	log jobpod.Log

	mu            sync.Mutex
	began, placed time.Time
	attaching     time.Duration
	attachedAt    time.Time
	seen          jobpod.Start
	inherited     bool
	waitReason    string
	logged        sets.Set[string]
}

func newProgress(log jobpod.Log) *progress {
	return &progress{log: log, began: time.Now(), logged: sets.New[string]()}
}

func (p *progress) update(change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change()
}

func (p *progress) inherit() { p.update(func() { p.inherited = true }) }

func (p *progress) place() {
	p.update(func() {
		p.placed, p.waitReason = time.Now(), ""
		if !p.inherited {
			p.seen.Room = cmp.Or(p.seen.Room, summary.RoomFree)
		}
	})
}

// isYoungerThan reports whether this manager has made the pod, and less than age ago.
func (p *progress) isYoungerThan(age time.Duration) (young bool) {
	p.update(func() { young = !p.inherited && time.Since(p.began) < age })
	return young
}

func (p *progress) setPulled(pulled *bool) {
	p.update(func() { p.seen.Pulled = cmp.Or(p.seen.Pulled, pulled) })
}

func (p *progress) start() (seen jobpod.Start) {
	p.update(func() { seen = p.seen })
	return seen
}

func (p *progress) waitedInVain() (waited time.Duration, inVain bool) {
	p.update(func() { waited, inVain = time.Since(p.began), p.placed.IsZero() && p.seen.Room != "" })
	return waited, inVain
}

func (p *progress) attachTook(d time.Duration) {
	p.update(func() { p.attaching, p.waitReason = d, "" })
}

func (p *progress) reason() (reason string) {
	p.update(func() { reason = p.waitReason })
	return reason
}

// waitFor logs the reason for a wait, if it is a new one.
func (p *progress) waitFor(reason string) {
	p.update(func() {
		if reason != p.waitReason {
			p.log.Infof("Waiting: %s", reason)
		}
		p.waitReason = reason
	})
}

// waitForRoom is waitFor before the pod has a node. A pod that has had to wait has done so, whatever follows.
func (p *progress) waitForRoom(reason string, room summary.Room) {
	p.update(func() {
		if p.seen.Room != summary.RoomWaited {
			p.seen.Room = room
		}
	})
	p.waitFor(reason)
}

// once calls report the first time that a subject comes up.
func (p *progress) once(subject string, report func()) {
	var seen bool
	p.update(func() {
		seen = p.logged.Has(subject)
		p.logged.Insert(subject)
	})
	if !seen {
		report()
	}
}

// buildDriverStart is how long a build container that is already waiting may take to start the driver, which it
// gets only at attach. For a pod that is ready so soon, attaching was the last thing that its start waited for.
const buildDriverStart = 200 * time.Millisecond

func (p *progress) attached() { p.update(func() { p.attachedAt = time.Now() }) }

// finish says in one line where the time went, and reports whether all of that was under this manager.
func (p *progress) finish(node string, now time.Time) (s Startup, whole bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	s = Startup{Kind: "warm", Waiting: p.placed.Sub(p.began), Pulling: time.Since(p.placed), Attaching: p.attaching}
	p.seen.Ready = now
	if p.seen.Room == summary.RoomWaited {
		s.Kind = "cold"
	}
	when := " meanwhile"
	if time.Since(p.attachedAt) < buildDriverStart {
		s.Pulling, when = s.Pulling-s.Attaching, ""
	}
	p.log.Infof("Pod ready on node %s after %.1fs, a %s start: %.1fs waiting for room, %.1fs pulling images and starting containers, %.1fs attaching%s",
		node, time.Since(p.began).Seconds(), s.Kind, s.Waiting.Seconds(), s.Pulling.Seconds(), s.Attaching.Seconds(), when)
	return s, !p.inherited
}

// printEvents logs the events of one type, or with "" of all types, that are new.
func (p *progress) printEvents(events []corev1.Event, eventType string) {
	for _, event := range events {
		text := event.Type + " " + detail(event.Reason, event.Message)
		if cmp.Or(eventType, event.Type) == event.Type {
			p.once(text, func() { p.log.Infof("Pod event: %s", text) })
		}
	}
}

// explainSlowStart logs why a pod with a node does not start, until ctx ends. Only events say that a volume
// will not mount, and each look costs a call, so a pod that has no such volume is given longer.
func (p *progress) explainSlowStart(ctx context.Context, api api, tracker *tracker) {
	tracker.await(ctx, func(pod *corev1.Pod) bool { return pod.Spec.NodeName != "" })
	if ctx.Err() != nil {
		return
	}
	first := startCheckAfter
	if api.opts.PrintEvents || slices.ContainsFunc(tracker.pod().Spec.Volumes, canFailToMount) {
		first = mountCheckAfter
	}
	for waits := backoff.New(first, maxEventInterval); waits.Wait(ctx) == nil; {
		events := api.events(ctx, tracker.pod())
		if api.opts.PrintEvents {
			p.printEvents(events, "")
		}
		if reason := startReason(tracker.pod(), events); reason != "" && ctx.Err() == nil {
			p.waitFor(reason)
		}
	}
}

func canFailToMount(v corev1.Volume) bool {
	return v.EmptyDir == nil && !strings.HasPrefix(v.Name, "kube-api-access-")
}

// schedulersReason says why a pod has no node, and how it will come by one.
func schedulersReason(pod *corev1.Pod) (reason string, room summary.Room) {
	scheduled := condition(pod, corev1.PodScheduled)
	switch {
	case scheduled.Status != corev1.ConditionFalse:
		return "", ""
	case pod.Status.NominatedNodeName != "":
		return "the scheduler is making room on node " + pod.Status.NominatedNodeName, summary.RoomPausePod
	}
	return "the scheduler says: " + detail(scheduled.Reason, scheduled.Message), summary.RoomWaited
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

// standstill says where a pod stands for which the cluster has given no reason.
func standstill(pod *corev1.Pod) string {
	switch {
	case pod.Spec.NodeName == "":
		return fmt.Sprintf("scheduler %q has not looked at the pod", pod.Spec.SchedulerName)
	case isUp(pod) && awaitsProbe(pod):
		return `container "build" has not passed its readiness or start-up probe`
	case isUp(pod):
		return "the containers run, but the runner's driver in them has not answered; an entrypoint must end by running its arguments or a shell"
	}
	return fmt.Sprintf("node %s has not started the containers", pod.Spec.NodeName)
}

func describeSize(requests corev1.ResourceList) string {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(requests)) {
		parts = append(parts, fmt.Sprintf("%s %s", name, new(requests[name])))
	}
	return cmp.Or(strings.Join(parts, ", "), "no set amount of CPU or memory")
}
