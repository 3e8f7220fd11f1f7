package pod

import (
	"context"
	"sync"
	"time"

	"github.com/gitlabrunner/gitlab-runner/internal/driver"
	"github.com/gitlabrunner/gitlab-runner/internal/jobpod"
)

// monitor turns what the cluster shows of a pod into its fault, and into news of its services. It is safe
// for concurrent use.
type monitor struct {
	api      api
	tracker  *tracker
	progress *progress
	lose     context.CancelCauseFunc

	buildAlive context.Context
	loseBuild  context.CancelCauseFunc

	mu        sync.Mutex
	committed bool
	// terminatingSince is when we first saw that the pod is being deleted.
	terminatingSince time.Time
	// serviceDied is closed and replaced when a service that has a check dies.
	serviceDied chan struct{}
}

func newMonitor(api api, tracker *tracker, progress *progress, lose context.CancelCauseFunc) *monitor {
	m := &monitor{api: api, tracker: tracker, progress: progress, lose: lose, committed: api.opts.Committed, serviceDied: make(chan struct{})}
	m.buildAlive, m.loseBuild = context.WithCancelCause(context.Background())
	return m
}

// run lasts until the pod is lost.
func (m *monitor) run(alive context.Context) {
	pulls := pullWatch{api: m.api, outages: map[string]*outage{}}
	for alive.Err() == nil {
		pod, changed := m.tracker.current()
		m.reportServices(alive, pod.Pod)
		m.mu.Lock()
		fault, starting := m.checkLocked(pod), !m.committed
		m.mu.Unlock()
		if fault == nil && starting {
			fault = pulls.check(alive, pod.Pod)
		}
		switch build := containerFault(pod.Pod, driver.Build); {
		case fault != nil:
			m.lose(m.api.explainLoss(alive, pod.Spec.NodeName, fault))
		case build != nil && m.buildAlive.Err() == nil:
			m.loseBuild(m.api.explainLoss(alive, pod.Spec.NodeName, build))
		}
		if removal := removalOf(pod.Pod); removal != "" && alive.Err() == nil {
			m.progress.once("removal", func() {
				m.api.opts.Log.Warnf("Pod %s %s. The job goes on for as long as its grace period lasts.", pod.Name, removal)
			})
		}
		var again <-chan time.Time
		if pod.DeletionTimestamp != nil || len(pulls.outages) > 0 && !isUp(pod.Pod) {
			// A dead node sends no news, nor does a kubelet between two tries at a pull.
			again = time.After(deletionSlack / 3)
		}
		select {
		case <-changed:
		case <-again:
		case <-alive.Done():
		}
	}
}

// checkLocked returns why the pod is lost, or nil.
func (m *monitor) checkLocked(pod snapshot) *jobpod.Fault {
	var terminating time.Duration
	if pod.DeletionTimestamp != nil {
		if m.terminatingSince.IsZero() {
			m.terminatingSince = time.Now()
		}
		terminating = time.Since(m.terminatingSince)
	}
	return diagnose(pod, m.committed, terminating)
}

// commit gives the pod a last check as one that could be replaced.
func (m *monitor) commit() {
	pod, _ := m.tracker.current()
	m.mu.Lock()
	defer m.mu.Unlock()
	if fault := m.checkLocked(pod); fault != nil {
		m.lose(fault)
	}
	m.committed = true
}
