package kubernetes

import (
	"context"
	"crypto/sha256"
	"encoding/base32"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/driver"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/jobstate"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/podspec"
)

var errLeft = errors.New("the runner has let go of the pod")

// jobPod is one of a job's pods, from before its creation until we let go of it.
type jobPod struct {
	*Host

	name    string
	plan    *podspec.Plan
	state   jobstate.State
	lease   lease
	startup startup
	tracker *tracker     // nil until the pod exists
	link    *driver.Link // nil until we are attached

	// life ends when the pod is lost, with the fault as its cause.
	life  context.Context //nolint:containedctx // it is the pod's own lifetime, not a call's
	lose  context.CancelCauseFunc
	tasks sync.WaitGroup
	undo  []func()
	// stopRenewing follows attach, from when the heartbeat goes over the stream.
	stopRenewing func()

	requested   bool // the server may have the pod
	annotated   bool // the pod may have the running annotations
	enrolled    bool // the job may be on the roster, and its Secret without an owner
	looseSecret bool // the plan's Secret may exist with no owner

	// These belong to whoever is opening the stream.
	outage    bool      // the job's log has been told that the stream is broken
	blameless time.Time // until then, a broken stream was not the pod's fault

	mu        sync.Mutex
	committed bool
	lingering bool            // its job is over, and it waits for a lull
	told      map[string]bool // what the job's log has been told
	// serviceDied is closed and replaced when a service dies.
	serviceDied chan struct{}
}

func (h *Host) plan() (*podspec.Plan, error) {
	return podspec.ForJob(h.job, podspec.Options{Suffix: suffixOf(&h.next), PullAttempt: h.next.PullAttempts, DockerConfig: dockerConfig()})
}

// suffixOf ends a pod's name. Every owner of the job arrives at the same one, so that a create can be
// repeated, and two managers cannot both replace a lost pod.
func suffixOf(state *jobstate.State) string {
	a := state.Assignment
	sum := sha256.Sum256(fmt.Appendf(nil, "%d %s %d %d", a.Payload.ID, a.Payload.Token, a.Received.UnixNano(), state.Attempt))
	return strings.ToLower(base32.StdEncoding.EncodeToString(sum[:5]))
}

// dockerConfig returns the manager's own registry logins, if it has any.
func dockerConfig() []byte {
	home, err := os.UserHomeDir()
	if err != nil {
		return nil
	}
	for _, name := range []string{".docker/config.json", ".dockercfg"} {
		if content, err := os.ReadFile(filepath.Join(home, name)); err == nil { //nolint:gosec // a fixed name in our own home
			return content
		}
	}
	return nil
}

func (h *Host) newPod(plan *podspec.Plan) *jobPod {
	p := h.blankPod(plan.Pod.Name, plan)
	p.state.Layout = plan.Layout
	p.state.Running, p.state.Resting = annotationsOf(plan)
	p.lease.owner = jobstate.Owner{SystemID: h.opts.SystemID, Instance: h.instance}
	p.own()
	return p
}

func (h *Host) inheritedPod(orphan *Orphan) *jobPod {
	// A pod that exists is used, whatever today's config would make of the job.
	plan, unplanned := h.plan()
	if unplanned != nil {
		plan = &podspec.Plan{Pod: new(corev1.Pod)}
	}
	p := h.blankPod(orphan.pod.Name, plan)
	p.lease.owner, p.lease.secret = orphan.owner, orphan.secret
	if p.enrolled = len(orphan.secret.OwnerReferences) == 0; p.enrolled {
		p.lease.roster = new(jobstate.RosterOf(p.secrets(), h.config().Token))
	}
	// Until its notes have been read, a pod that has had a driver may have had user code too.
	p.committed, p.startup.inherited = orphan.Begun, true
	h.ownNamespace = plan.OwnNamespace && plan.Pod.Namespace == h.namespace
	p.own()
	switch {
	case orphan.pod.UID != "":
		p.requested, p.annotated = true, len(p.state.Running) > 0
		p.follow(orphan.pod)
	case unplanned != nil:
		p.lose(unplanned)
	default:
		// The job still waits for its quota, and its Secret has fixed the pod's name.
		plan.Pod.Name, plan.Pod.Namespace, p.state.Layout = p.name, p.namespace, plan.Layout
	}
	return p
}

func (h *Host) blankPod(name string, plan *podspec.Plan) *jobPod {
	p := &jobPod{Host: h, name: name, plan: plan, state: h.next, told: map[string]bool{}, serviceDied: make(chan struct{})}
	p.life, p.lose = context.WithCancelCause(context.Background())
	p.startup.began = h.opts.Clock.Now()
	return p
}

// own keeps others, and our own lookout, from taking the job.
func (p *jobPod) own() {
	p.undo = append(p.undo, p.hold(p))
	var waiting context.Context
	waiting, p.stopRenewing = context.WithCancel(p.life)
	p.tasks.Go(func() { p.renew(waiting) })
}

func (p *jobPod) key() string { return p.namespace + "/" + p.name }

func (p *jobPod) api() typedcorev1.PodInterface { return p.conn.Core.Pods(p.namespace) }

// follow starts to watch over the pod, which now exists.
func (p *jobPod) follow(pod *corev1.Pod) {
	w := p.watches.acquire(watchKey{p.conn, p.namespace, selectorOf(p.job.Runner)})
	p.undo = append(p.undo, func() { p.watches.release(w) })
	p.tracker = track(w, pod)
	p.tasks.Go(func() { p.tracker.run(p.life, p.opts.Clock, p.job.Runner.Kubernetes.GetPollInterval()) })
	p.tasks.Go(p.monitor)
}

// monitor loses the pod as soon as the cluster shows a fault.
func (p *jobPod) monitor() {
	for {
		pod, changed := p.tracker.current()
		p.reportServices(p.life, pod.Pod)
		p.mu.Lock()
		p.judge(pod)
		p.mu.Unlock()
		if removal := removalOf(pod.Pod); removal != "" && p.life.Err() == nil && p.isNews("removal") {
			p.log.Warnf("Pod %s %s. The job goes on for as long as its grace period lasts.", p.name, removal)
		}

		wait, cancel := p.life, func() {}
		if pod.DeletionTimestamp != nil {
			// A dead node sends no news, so look again unasked.
			wait, cancel = context.WithTimeout(p.life, deletionSlack/3)
		}
		select {
		case <-changed:
		case <-wait.Done():
		}
		cancel()
		if p.life.Err() != nil {
			return
		}
	}
}

// judge needs p.mu.
func (p *jobPod) judge(pod sighting) {
	if f := diagnose(pod, p.committed, p.opts.Clock.Now()); f != nil {
		p.lose(f)
	}
}

func (p *jobPod) commit() error {
	pod, _ := p.tracker.current()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.judge(pod)
	if p.life.Err() == nil {
		p.committed = true
	}
	return context.Cause(p.life)
}

func (p *jobPod) isCommitted() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.committed
}

// isNews reports whether the job's log has not been told of the subject yet.
func (p *jobPod) isNews(subject string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	told := p.told[subject]
	p.told[subject] = true
	return !told
}

// leave ends everything that we run for the pod.
func (p *jobPod) leave() {
	p.lose(errLeft)
	if p.link != nil {
		p.link.Close()
	}
	p.tasks.Wait()
	for _, undo := range p.undo {
		undo()
	}
	p.undo = nil
}
