package kubernetes

import (
	"context"
	"math/rand/v2"
	"time"
)

// Tearing a pod down costs its node about as much as starting one. So while a burst of jobs is starting
// on a node, a finished pod there waits for a lull, unless any job wants its room.
const (
	minBurst     = 5
	maxLullWait  = 10 * time.Second
	lullInterval = 500 * time.Millisecond
	// lullSpread keeps the pods that have waited from all being torn down at once.
	lullSpread = 3 * time.Second
)

// traffic is what the runner's other jobs are doing.
type traffic struct {
	starting   int  // on one node, and not yet at their own code
	waiting    int  // finished, and waiting for a lull there
	wantedRoom bool // a job waits for a node or a quota
}

// isBusy reports whether a finished pod should wait. A burst lasts until its last job has started.
func (t traffic) isBusy() bool {
	return !t.wantedRoom && (t.starting >= minBurst || t.waiting > 0 && t.starting > 0)
}

func (e *Executor) trafficOn(node string) (t traffic) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, p := range e.pods {
		p.mu.Lock()
		switch {
		case p.startup.node != node:
		case p.lingering:
			t.waiting++
		case !p.committed && p.life.Err() == nil:
			t.starting++
		}
		t.wantedRoom = t.wantedRoom || p.startup.node == "" && p.startup.reason != ""
		p.mu.Unlock()
	}
	return t
}

// awaitLull returns when the pod's node is no longer busy, or the Executor is closing.
func (p *jobPod) awaitLull(node string) {
	p.mu.Lock()
	p.lingering = true
	p.mu.Unlock()
	ctx, cancel := context.WithTimeout(p.open, maxLullWait)
	defer cancel()
	for turn := rand.N(lullSpread); turn > 0 && p.sleep(ctx, lullInterval) == nil; { //nolint:gosec // only a spread
		switch t := p.trafficOn(node); {
		case t.wantedRoom:
			return
		case !t.isBusy():
			turn -= lullInterval
		}
	}
}
