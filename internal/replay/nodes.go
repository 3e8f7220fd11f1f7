package replay

import (
	"math"
	"time"
)

// never is the time of an event that will not come. A simulation's times count from its first job.
const never = time.Duration(math.MaxInt64)

// Model describes the cluster and its node autoscaler.
type Model struct {
	// NodeBoot is the time from a pod becoming unschedulable until a new node is ready. It must be positive.
	NodeBoot time.Duration
	// NodeLinger is how long a node stays once no pod needs it.
	NodeLinger time.Duration
	// JobsPerNode is how many jobs, or pause pods, fit on a node. It must be positive.
	JobsPerNode int
	// MinNodes is the number of nodes that are never removed.
	MinNodes int
}

func (m Model) nodesFor(pods int) int {
	return max((pods+m.JobsPerNode-1)/m.JobsPerNode, m.MinNodes)
}

// nodes plays the node autoscaler. It counts nodes and places no pods, as if these were always packed tightly.
type nodes struct {
	model Model
	ready int
	// booting has the times at which nodes become ready, and unneeded those at which ready nodes are removed.
	booting, unneeded deadlines
}

// capacity returns how many jobs fit on the ready nodes.
func (n *nodes) capacity() int { return n.ready * n.model.JobsPerNode }

func (n *nodes) nextEvent() time.Duration { return min(n.booting.first(), n.unneeded.first()) }

// advance adds and removes the nodes whose time has come.
func (n *nodes) advance(now time.Duration) {
	n.ready += n.booting.takeDue(now) - n.unneeded.takeDue(now)
}

// scaleTo orders the nodes that so many pods lack, and starts or stops the timers of nodes that they do not need.
func (n *nodes) scaleTo(pods int, now time.Duration) {
	needed := n.model.nodesFor(pods)
	n.booting.add(needed-n.ready-n.booting.count, now+n.model.NodeBoot)
	surplus := max(n.ready-needed, 0)
	n.unneeded.add(surplus-n.unneeded.count, now+n.model.NodeLinger)
	n.unneeded.dropLatest(n.unneeded.count - surplus)
}

// deadlines is a queue of nodes, each with a time. They must be added in the order of their times.
type deadlines struct {
	batches []batch
	count   int
}

type batch struct {
	at    time.Duration
	count int
}

func (d *deadlines) first() time.Duration {
	if d.count == 0 {
		return never
	}
	return d.batches[0].at
}

// add does nothing unless count is positive.
func (d *deadlines) add(count int, at time.Duration) {
	if count > 0 {
		d.batches, d.count = append(d.batches, batch{at, count}), d.count+count
	}
}

func (d *deadlines) takeDue(now time.Duration) (taken int) {
	for d.first() <= now {
		count := d.batches[0].count
		d.batches, d.count, taken = d.batches[1:], d.count-count, taken+count
	}
	return taken
}

func (d *deadlines) dropLatest(count int) {
	for count > 0 {
		last := &d.batches[len(d.batches)-1]
		dropped := min(count, last.count)
		last.count, d.count, count = last.count-dropped, d.count-dropped, count-dropped
		if last.count == 0 {
			d.batches = d.batches[:len(d.batches)-1]
		}
	}
}
