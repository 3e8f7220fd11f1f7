package kubernetes

import (
	"context"
	"errors"
	"io"
	"maps"
	"time"

	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/driver"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/jobstate"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/podspec"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

// maxLosses is how many lost pods of one job are replaced.
const maxLosses = 3

// JobLog is the log that the job's author reads. It masks what it is given.
type JobLog interface {
	Infof(format string, args ...any)
	Warnf(format string, args ...any)
	// Container takes a container's own output, and puts prefix before each line.
	Container(prefix string) io.WriteCloser
}

// Host keeps one job supplied with a pod. Its methods are for one goroutine. Any of its errors may be
// driver.ErrSuperseded, after which only Leave may be called.
type Host struct {
	*Executor

	job    *spec.Job
	log    JobLog
	placed func()

	conn         *connection
	namespace    string
	ownToken     bool // conn has the job's credentials, not the runner's
	ownNamespace bool // we have made the namespace, or tried to
	next         jobstate.State
	pod          *jobPod
}

// NewHost returns a Host with no pod yet. placed is called, perhaps more than once, when a pod of the
// job has a node.
func (e *Executor) NewHost(job *spec.Job, log JobLog, placed func()) *Host {
	return &Host{Executor: e, job: job, log: log, placed: placed, next: jobstate.State{Assignment: job.Assignment, BuildsDir: job.BuildsDir}}
}

// Inherit makes the orphan's pod the job's, for Start to go on with or for Release to remove.
func (h *Host) Inherit(orphan *Orphan) {
	h.next, h.conn, h.namespace = *orphan.state, orphan.conn, orphan.pod.Namespace
	if _, token, err := podspec.Target(h.job); err == nil && token != "" {
		if conn, err := h.conn.withToken(token, h.opts.Clock); err == nil {
			h.conn, h.ownToken = conn, true
		}
	}
	h.pod = h.inheritedPod(orphan)
}

// Start returns once the job has a pod that is ready for its stages.
func (h *Host) Start(ctx context.Context) error {
	if h.pod != nil {
		return h.retry(ctx, h.pod.start(ctx))
	}
	if err := h.target(); err != nil {
		return err
	}
	return h.retry(ctx, h.startPod(ctx))
}

// Replace gives the job a new pod in place of one that is Lost, or returns why it cannot.
func (h *Host) Replace(ctx context.Context) error { return h.retry(ctx, h.Fault()) }

// retry starts pods for as long as each fails in a way that the next could escape.
func (h *Host) retry(ctx context.Context, err error) error {
	for err != nil {
		f, isFault := errors.AsType[*fault](err)
		if !isFault || ctx.Err() != nil || h.pod.isCommitted() || !h.planEscape(f) {
			return err
		}
		h.pod.remove(ctx)
		h.pod = nil
		h.next.Attempt++
		err = h.startPod(ctx)
	}
	return nil
}

// planEscape changes the next pod so that it may escape the fault, and reports whether there is a way.
func (h *Host) planEscape(f *fault) bool {
	policies, tried := h.pod.plan.PullPolicies[f.unpulled], h.next.PullAttempts[f.unpulled]
	switch {
	case tried+1 < len(policies):
		h.next.PullAttempts = maps.Collect(maps.All(h.next.PullAttempts))
		h.next.PullAttempts[f.unpulled]++
		h.log.Warnf("%s. Trying again with pull policy %s.", f, policies[tried+1])
		h.count(h.opts.Metrics.replaced, "pull_policy")
	case f.escapable && h.next.Losses < maxLosses:
		h.next.Losses++
		h.next.WaitUntil = time.Time{}
		h.log.Warnf("%s. None of the job's own code has run, so the pod is replaced (%d of at most %d times).", f, h.next.Losses, maxLosses)
		h.count(h.opts.Metrics.replaced, "lost")
	default:
		return false
	}
	return true
}

// target settles where the job's pods go, and with whose credentials.
func (h *Host) target() error {
	namespace, token, err := podspec.Target(h.job)
	if err != nil {
		return err
	}
	conn, _, err := h.connect()
	if err == nil && token != "" {
		conn, err = conn.withToken(token, h.opts.Clock)
	}
	if err != nil {
		return spec.Fail(spec.ConfigurationError, "%v", err)
	}
	h.conn, h.namespace, h.ownToken = conn, namespace, token != ""
	h.log.Infof("Using Kubernetes namespace: %s", namespace)
	return nil
}

func (h *Host) startPod(ctx context.Context) error {
	if h.next.WaitUntil.IsZero() {
		limit, _ := waitLimit(&h.job.Runner.Kubernetes)
		h.next.WaitUntil = h.opts.Clock.Now().Add(limit)
	}
	plan, err := h.plan()
	if err != nil {
		return err
	}
	h.pod = h.newPod(plan)
	return h.pod.start(ctx)
}

// Attempt counts the job's earlier pods.
func (h *Host) Attempt() int { return h.next.Attempt }

// Link leads to the pod's driver.
func (h *Host) Link() *driver.Link { return h.pod.link }

// HealthPorts returns the ports that must answer before the first stage, of those services that still
// run, and a channel that is closed when one of those dies.
func (h *Host) HealthPorts() (ports []int, outdated <-chan struct{}) { return h.pod.healthPorts() }

// Lost is closed when the pod can run nothing more. Its log may still have more to give.
func (h *Host) Lost() <-chan struct{} { return h.pod.life.Done() }

// Fault says why the pod is Lost, or is nil.
func (h *Host) Fault() error { return context.Cause(h.pod.life) }

// Commit comes before user code is sent. From then on the pod is never replaced, so that user code
// runs at most once. It fails, with the pod Lost, if the pod is about to go away.
func (h *Host) Commit() error { return h.pod.commit() }

// OutOfMemory describes an OOM kill in the container.
func (h *Host) OutOfMemory(container string) string {
	return outOfMemory(h.pod.tracker.pod(), container)
}

// Explain adds to the log what the cluster knows about a job that has ended: dead services, and with events
// the pod's warnings.
func (h *Host) Explain(ctx context.Context, events bool) {
	if h.pod != nil && h.pod.tracker != nil {
		h.pod.explain(ctx, events)
	}
}

// Release removes all that the job has in the cluster, perhaps a moment after it has returned. It may
// follow a failed Start. If ctx has ended, the job may still be running, and is removed at once.
func (h *Host) Release(ctx context.Context) {
	remove := func() {
		if h.pod != nil {
			h.pod.remove(ctx)
		}
		if h.ownNamespace {
			h.removeNamespace(ctx)
		}
	}
	if ctx.Err() != nil || h.pod == nil || !h.pod.isCommitted() || h.Fault() != nil {
		remove()
		return
	}
	node := h.pod.tracker.pod().Spec.NodeName
	if !h.trafficOn(node).isBusy() {
		remove()
		return
	}
	h.tasks.Go(func() {
		h.pod.unprotect(ctx)
		h.pod.awaitLull(node)
		remove()
	})
}

// Leave lets go of the job and leaves its pod to another manager.
func (h *Host) Leave() {
	if h.pod != nil {
		h.pod.leave()
	}
}
