package kubernetes

import (
	"context"
	"time"
)

// Tearing a pod down costs its node about as much as starting one. So while a burst of jobs is starting
// on a node, a finished pod there waits for a lull, unless any job wants its room.
const (
	minBurst     = 5
	maxLullWait  = 10 * time.Second
	lullInterval = 100 * time.Millisecond
)

// traffic is what the runner's other jobs are doing.
type traffic struct {
	starting   int  // on one node, and not yet at their own code
	wantedRoom bool // a job waits for a node or a quota
}

// isBusy reports whether a pod should begin to wait, or go on waiting.
func (t traffic) isBusy(waiting bool) bool {
	return !t.wantedRoom && (t.starting >= minBurst || waiting && t.starting > 0)
}

func (e *Executor) trafficOn(node string) (t traffic) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, p := range e.pods {
		p.mu.Lock()
		if !p.committed && p.life.Err() == nil && p.startup.node == node {
			t.starting++
		}
		t.wantedRoom = t.wantedRoom || p.startup.node == "" && p.startup.reason != ""
		p.mu.Unlock()
	}
	return t
}

// awaitLull returns when the pod's node is no longer busy, or the Executor is closing.
func (p *jobPod) awaitLull(node string) {
	ctx, cancel := context.WithTimeout(p.open, maxLullWait)
	defer cancel()
	for p.sleep(ctx, lullInterval) == nil && p.trafficOn(node).isBusy(true) {
		continue
	}
}
