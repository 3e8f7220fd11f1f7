package pod

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/gitlabrunner/gitlab-runner/internal/driver"
	"github.com/gitlabrunner/gitlab-runner/internal/kube"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

// NoWatch is what the runner's log says when pods may not be watched.
const NoWatch = "The runner may not list and watch pods, so it polls each pod and notices faults later."

func helperRuns(pod *corev1.Pod) bool { return statusOf(pod, driver.Helper).State.Running != nil }

// isUp reports whether the kubelet has started every container.
func isUp(pod *corev1.Pod) bool { return pod.Status.Phase == corev1.PodRunning && helperRuns(pod) }

func hasPostStart(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.Containers, func(c corev1.Container) bool { return c.Lifecycle != nil && c.Lifecycle.PostStart != nil })
}

// awaitsProbe reports whether the build container has a probe that has not passed yet.
func awaitsProbe(pod *corev1.Pod) bool {
	build := containerOf(pod, driver.Build)
	return (build.ReadinessProbe != nil || build.StartupProbe != nil) && !statusOf(pod, driver.Build).Ready
}

// hasAllStarted reports whether a pod whose build driver runs is ready for user code. Without services,
// hooks or probes that needs no word from the kubelet, which comes up to a second late.
func hasAllStarted(pod *corev1.Pod) bool {
	return !awaitsProbe(pod) && (isUp(pod) || len(pod.Spec.Containers) == 2 && !hasPostStart(pod))
}

// Attach implements job.Pod.
func (p *Pod) Attach(ctx context.Context) error {
	return p.whileAlive(ctx, func(ctx context.Context) error {
		if err := p.awaitNode(ctx); err != nil {
			return err
		}
		if p.stream == nil {
			s := p.newStream()
			if err := s.attach(ctx); err != nil {
				return err
			}
			p.attached(s)
		}
		if err := p.annotate(ctx); err != nil {
			return err
		}
		if err := p.checkNode(ctx); err != nil {
			return err
		}
		p.progress.attached()
		if p.isReady() {
			p.announce(ctx)
		} else {
			p.tasks.Go(func() { _ = p.whileAlive(p.alive, p.announceWhenReady) })
		}
		return nil
	})
}

func (p *Pod) announceWhenReady(ctx context.Context) error {
	for buildReady := p.stream.link.Ready(); ; {
		_, changed := p.monitor.tracker.current()
		if p.isReady() {
			p.announce(ctx)
			return nil
		}
		select {
		case <-buildReady:
			buildReady = nil
		case <-changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// AwaitReady implements job.Pod.
func (p *Pod) AwaitReady(ctx context.Context) error {
	select {
	case <-p.ready:
	case <-p.alive.Done():
	case <-ctx.Done():
	}
	select {
	case <-p.ready:
		return nil
	default:
		return cmp.Or(context.Cause(p.alive), context.Cause(ctx))
	}
}

func (p *Pod) isReady() bool {
	select {
	case <-p.stream.link.Ready():
		return hasAllStarted(p.monitor.tracker.pod())
	default:
		return false
	}
}

// whileAlive waits for a pod until it is lost, and meanwhile tells the job's log why it is slow.
func (p *Pod) whileAlive(ctx context.Context, wait kube.Call) error {
	var reporting sync.WaitGroup
	defer reporting.Wait()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(p.alive, func() { cancel(context.Cause(p.alive)) })()
	reporting.Go(func() { p.progress.explainSlowStart(ctx, p.api, p.monitor.tracker) })
	err := wait(ctx)
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

func (p *Pod) awaitNode(ctx context.Context) error {
	opts, tracker := p.api.opts, p.monitor.tracker
	for {
		pod, changed := tracker.current()
		if tracker.watch.IsForbidden() {
			opts.WarnOnce(NoWatch)
		}
		if pod.Spec.NodeName != "" {
			p.progress.place()
			opts.Observer.Placed()
			if _, ran := opts.Recent.Get(buildImageOf(pod.Pod)); ran {
				p.progress.setPulled(new(false))
			}
			return nil
		}
		if reason, room := schedulersReason(pod.Pod); reason != "" {
			opts.Owner.Publish(ctx)
			p.progress.waitForRoom(reason, room)
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// annotate puts the running annotations on.
func (p *Pod) annotate(ctx context.Context) error {
	opts := p.api.opts
	if len(p.ref.Running) == 0 {
		return nil
	}
	err := p.api.change(ctx, func(ctx context.Context) error { return Annotate(ctx, opts.Client, p.ref, p.ref.Running) })
	switch {
	case err == nil, ctx.Err() != nil:
		return context.Cause(ctx)
	case kube.IsDenied(err):
		// The permission has gone since we asked. The next pod gets the annotations at its creation.
		opts.Client.SetDenied(p.api.patchAccess())
		if opts.Replaceable {
			return lost(spec.CauseSystem, "the runner may no longer patch pod %s to protect it", p.ref.Name)
		}
	}
	opts.Log.Warnf("The job runs without running_pod_annotations: %v", err)
	return nil
}

// checkNode makes sure that the running annotations did not come too late. An autoscaler that has tainted
// the node does not read them again.
func (p *Pod) checkNode(ctx context.Context) error {
	if !p.api.opts.Replaceable {
		return nil
	}
	pod := p.monitor.tracker.pod()
	// A pod with no such annotations can lose its node at any time, so a recent look is as good as a new one.
	// The scheduler's own look will do, unless we also want to know whether the node had the image.
	protected := len(p.ref.Running) > 0
	if !protected && p.progress.isYoungerThan(recentNodeAge) && !mayTolerateDisruption(pod) && p.progress.start().Pulled != nil {
		return nil
	}
	node := p.api.recentNode(pod.Spec.NodeName)
	if node == nil || protected {
		node, _ = p.api.node(ctx, pod.Spec.NodeName)
	}
	if node == nil {
		return nil // The job is likelier to be safe than not.
	}
	if taints := taintsOf(node, disruptionTaints...); len(taints) > 0 {
		return lost(spec.CauseNodeLost, "node %s is being removed (taint %s)", node.Name, taints[0])
	}
	if listsImage(node, containerOf(pod, driver.Build).Image) {
		p.progress.setPulled(new(false))
	}
	return nil
}

// announce says that the pod is ready. It then copies into the job's log what an honoured entrypoint prints,
// and what services print if the job asks for that.
func (p *Pod) announce(ctx context.Context) {
	opts, pod := p.api.opts, p.monitor.tracker.pod()
	defer close(p.ready)
	p.readyAt = time.Now()
	if opts.PrintEvents {
		p.progress.printEvents(p.api.events(ctx, pod), "")
	}
	startup, whole := p.progress.finish(pod.Spec.NodeName, opts.Owner.Now())
	if whole {
		opts.Observer.Started(startup)
	}
	p.watchPull(pod)
	if opts.Plan.HonorsEntrypoint {
		p.api.streamLog(ctx, p.alive, &p.tasks, driver.Build, "")
	}
	if opts.ServiceLogs {
		for _, name := range opts.Plan.ServiceContainers {
			p.api.streamLog(ctx, p.alive, &p.tasks, name, "[service:"+name+"] ")
		}
	}
}
