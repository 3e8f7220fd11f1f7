package kubernetes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/driver"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/podspec"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

var errWaitedTooLong = errors.New("the wait for the pod is over")

// waitLimit returns how long a job waits for a pod, and the setting that says so.
func waitLimit(k *common.KubernetesConfig) (limit time.Duration, setting string) {
	if r := k.Reaper; r != nil && !r.DryRun && r.GetPendingMaxAge() < k.GetPollTimeout() {
		return r.GetPendingMaxAge(), "pending_max_age"
	}
	return k.GetPollTimeout(), "poll_timeout"
}

// startup is where a pod's start-up time went. jobPod.mu guards node, reason and cold.
type startup struct {
	began, placed, running time.Time
	node                   string
	inherited              bool
	cold                   bool   // no node had room, not even in a pause pod's place
	reason                 string // what the job waits for, as last told to its log
}

// announce tells the job's log what is asked for, and for how long.
func (p *jobPod) announce() {
	if p.state.Attempt == 0 {
		for _, note := range p.plan.Notes {
			p.log.Infof("%s", note)
		}
		for _, warning := range p.plan.Warnings {
			p.log.Warnf("%s", warning)
		}
	}
	deadline := p.state.WaitUntil
	_, setting := waitLimit(&p.job.Runner.Kubernetes)
	if end := p.job.Assignment.Received.Add(p.job.Timeout()); end.Before(deadline) {
		deadline, setting = end, "the job's timeout"
	}
	p.log.Infof("Waiting for pod %s with image %s, which asks for %s, until %s (%s)", p.key(), containerOf(p.plan.Pod, driver.Build).Image,
		describeSize(podspec.Requests(&p.plan.Pod.Spec)), deadline.UTC().Format(time.RFC3339), setting)
}

func describeSize(requests corev1.ResourceList) string {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(requests)) {
		parts = append(parts, fmt.Sprintf("%s %s", name, new(requests[name])))
	}
	return cmp.Or(strings.Join(parts, ", "), "no set amount of CPU or memory")
}

// start returns once the pod exists, we are attached to it and it is protected.
func (p *jobPod) start(ctx context.Context) error {
	defer p.stopRenewing()
	if p.isCommitted() {
		p.settle(ctx, p.tracker.pod())
		p.placed()
		return p.rejoin(ctx)
	}
	if p.life.Err() != nil {
		return context.Cause(p.life)
	}
	ctx, lose := context.WithCancelCause(ctx)
	defer lose(nil)
	defer context.AfterFunc(p.life, func() { lose(context.Cause(p.life)) })()
	ctx, cancel := context.WithTimeoutCause(ctx, p.state.WaitUntil.Sub(p.opts.Clock.Now()), errWaitedTooLong)
	var waiting sync.WaitGroup
	defer waiting.Wait()
	defer cancel()

	var err error
	if p.tracker == nil {
		err = p.create(ctx)
	}
	if err == nil {
		// These can be repeated, which mends what a predecessor did not get to.
		p.settle(ctx, p.tracker.pod())
		p.createCompanions(ctx, p.tracker.pod())
		err = p.awaitNode(ctx)
	}
	if err == nil {
		waiting.Go(func() { p.reportStart(ctx) })
		err = p.attach(ctx)
	}
	if err == nil {
		err = p.protect(ctx)
	}
	if err != nil {
		return p.whyNotStarted(ctx, err)
	}
	p.reportStartup(ctx)
	p.streamLogs(ctx)
	return nil
}

func (p *jobPod) awaitNode(ctx context.Context) error {
	for {
		pod, changed := p.tracker.current()
		if p.tracker.watch.forbidden.Load() {
			p.sayOnce(noWatch)
		}
		if pod.Spec.NodeName != "" {
			p.mu.Lock()
			p.startup.node, p.startup.placed = pod.Spec.NodeName, p.opts.Clock.Now()
			p.mu.Unlock()
			p.placed()
			p.waitsFor("", false)
			return nil
		}
		p.waitsFor(schedulersReason(pod.Pod))
		select {
		case <-changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

const noWatch = "The runner may not list and watch pods, so it polls each pod, notices faults later and cannot take over another manager's jobs."

// schedulersReason says why a pod has no node, and whether that will take a new one or another pod's end.
func schedulersReason(pod *corev1.Pod) (reason string, cold bool) {
	scheduled := condition(pod, corev1.PodScheduled)
	switch {
	case scheduled.Status != corev1.ConditionFalse:
		return "", false
	case pod.Status.NominatedNodeName != "":
		return "the scheduler is making room on node " + pod.Status.NominatedNodeName, false
	}
	return "the scheduler says: " + detail(scheduled.Reason, scheduled.Message), true
}

// waitsFor tells the job's log the reason, if it is a new one.
func (p *jobPod) waitsFor(reason string, cold bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.startup.cold = p.startup.cold || cold
	if reason != "" && reason != p.startup.reason {
		p.log.Infof("Waiting: %s", reason)
	}
	p.startup.reason = reason
}

// whyNotStarted gives a wait that was cut short its cause, and what it was waiting for.
func (p *jobPod) whyNotStarted(ctx context.Context, err error) error {
	cause := context.Cause(ctx)
	if cause == nil {
		return err
	}
	p.mu.Lock()
	reason := p.startup.reason
	p.mu.Unlock()
	if reason == "" && p.tracker != nil {
		reason = lastResort(p.tracker.pod())
	}
	if failure, ok := errors.AsType[*spec.Failure](cause); ok && failure.Reason == spec.ExecutionTimeout {
		return fmt.Errorf("%w, while still waiting for its pod: %s", cause, reason)
	}
	if errors.Is(cause, errWaitedTooLong) {
		limit, setting := waitLimit(&p.job.Runner.Kubernetes)
		return spec.Fail(spec.SystemFailure, "timed out waiting for pod to start after %s (%s): %s", setting, limit, reason)
	}
	return cause
}

// lastResort says where a pod stands of which the cluster has given no reason.
func lastResort(pod *corev1.Pod) string {
	switch {
	case pod.Spec.NodeName == "":
		return fmt.Sprintf("scheduler %q has not looked at the pod", pod.Spec.SchedulerName)
	case isUp(pod):
		return "the containers run, but the runner's driver in them has not answered; an entrypoint must end by running its arguments"
	}
	return fmt.Sprintf("node %s has not started the containers", pod.Spec.NodeName)
}

// reportStartup says in one line where the time went.
func (p *jobPod) reportStartup(ctx context.Context) {
	p.mu.Lock()
	s, now := p.startup, p.opts.Clock.Now()
	p.mu.Unlock()
	if p.printsAllEvents() {
		p.reportEvents(ctx, func(*corev1.Event) bool { return true })
	}
	kind := "warm"
	if s.cold {
		kind = "cold"
	}
	room, pulling, attaching := s.placed.Sub(s.began), s.running.Sub(s.placed), now.Sub(s.running)
	p.log.Infof("Pod ready on node %s after %.1fs, a %s start: %.1fs waiting for room, %.1fs pulling images and starting containers, %.1fs attaching",
		p.tracker.pod().Spec.NodeName, now.Sub(s.began).Seconds(), kind, room.Seconds(), pulling.Seconds(), attaching.Seconds())
	if !s.inherited {
		p.count(p.opts.Metrics.starts, kind)
		p.observe("waiting_for_room", room)
		p.observe("pulling", pulling)
		p.observe("attaching", attaching)
	}
}
