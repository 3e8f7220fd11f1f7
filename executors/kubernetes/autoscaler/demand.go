package autoscaler

import (
	"context"
	"slices"
	"sync"
	"time"

	"k8s.io/utils/clock"
)

// statusLag is how long a Deployment's status may take to show that a pause pod was preempted.
const statusLag = time.Second

// overbookedLimit outlasts the moment in which a job that is being placed and the pause pod that it took both count.
const overbookedLimit = 3 * statusLag

// demand is what the manager's jobs ask of the pool. It does no I/O, so it never holds a job up,
// and it is safe for concurrent use.
type demand struct {
	clock clock.PassiveClock

	mu       sync.Mutex
	schedule schedule
	cooldown cooldown
	quota    quotaBackoff
	jobs     int
	// arrivals counts the times that jobs rose.
	arrivals int

	// ready is the number of pause pods last seen running.
	ready int
	// broken is set while the pool cannot hold room for a reason that waiting will not mend.
	broken bool
	// reserved has every request and every job whose pod has no node, in any mode, since the mode can begin under them.
	reserved []*reservation
	// overbooked is since when there has been less room than is reserved, or zero.
	overbooked time.Time
	// placements has the time of each placement that ready may not show yet.
	placements []time.Time
	// changed is closed when a reservation may have become possible.
	changed chan struct{}
}

// reservation is room for one job.
type reservation struct{ revoke context.CancelFunc }

// need is a reading of demand.
type need struct {
	// desired is before the cooldown, and target after both the cooldown and any giving way.
	desiredSize, target int
	cooldown            cooldown
	quotaLimited        bool
	// urgent is set when the cluster should be looked at even if target has not changed.
	urgent bool
}

func newDemand(clock clock.PassiveClock) *demand {
	return &demand{clock: clock, changed: make(chan struct{})}
}

// update applies change. The cooldown advances before it, to count from the moment demand falls,
// and after it, to miss no peak.
func (d *demand) update(change func(now time.Time)) {
	d.mu.Lock()
	defer d.mu.Unlock()
	now := d.clock.Now()
	d.cooldown = d.schedule.next(d.cooldown, d.jobs, now)
	change(now)
	d.cooldown = d.schedule.next(d.cooldown, d.jobs, now)
	d.revokeIfOverbooked(now)
	close(d.changed)
	d.changed = make(chan struct{})
}

func (d *demand) setSchedule(s schedule) { d.update(func(time.Time) { d.schedule = s }) }

func (d *demand) setJobs(n int) {
	d.update(func(time.Time) {
		if n > d.jobs {
			d.arrivals++
		}
		d.jobs = n
	})
}

func (d *demand) refuse() { d.update(d.quota.refuse) }

// resume carries on with a predecessor's cooldown.
func (d *demand) resume(c cooldown) {
	d.update(func(now time.Time) {
		if c.Size > d.cooldown.Size && c.Schedule == d.schedule.digest && now.Before(c.Until) {
			d.cooldown = c
		}
	})
}

// giveWay answers a refusal, if one is due. It reports how many of the existing pods are to go.
func (d *demand) giveWay(existing int) (pods int, answered bool) {
	d.update(func(now time.Time) {
		if answered = d.quota.due(now); answered {
			d.quota.answer(existing, now)
			pods = d.quota.step
		}
	})
	return pods, answered
}

// observe takes in the ready pods of a listing that began at listed.
func (d *demand) observe(ready int, listed time.Time) {
	d.update(func(time.Time) {
		d.ready = ready
		d.placements = slices.DeleteFunc(d.placements, func(placed time.Time) bool { return listed.Sub(placed) >= statusLag })
	})
}

func (d *demand) setBroken(broken bool) { d.update(func(time.Time) { d.broken = broken }) }

func (d *demand) need() need {
	var n need
	d.update(func(now time.Time) {
		n = need{
			desiredSize:  d.schedule.desiredSize(d.jobs, now),
			target:       d.quota.limit(d.cooldown.Size, now),
			cooldown:     d.cooldown,
			quotaLimited: d.quota.active(now),
			urgent:       d.quota.due(now) || len(d.placements) > 0 && now.Sub(d.placements[0]) >= statusLag,
		}
	})
	return n
}

func (d *demand) reserve(ctx context.Context) (context.Context, func(), error) {
	held, revoke := context.WithCancel(context.WithoutCancel(ctx))
	for {
		release, changed := d.tryReserve(&reservation{revoke})
		if release != nil {
			return held, release, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			revoke()
			return nil, nil, context.Cause(ctx)
		}
	}
}

// tryReserve returns either r's release, or when to try again.
func (d *demand) tryReserve(r *reservation) (release func(), changed <-chan struct{}) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.preemptive(d.clock.Now()) && len(d.reserved) >= d.capacity() {
		return nil, d.changed
	}
	d.reserved = append(d.reserved, r)
	arrivals := d.arrivals
	return sync.OnceFunc(func() {
		r.revoke()
		d.update(func(now time.Time) {
			d.reserved = slices.DeleteFunc(d.reserved, func(other *reservation) bool { return other == r })
			if d.arrivals != arrivals && d.preemptive(now) {
				d.placements = append(d.placements, now)
			}
		})
	}), nil
}

// preemptive reports whether a job needs a pause pod. The caller holds the lock, as for the two below.
func (d *demand) preemptive(now time.Time) bool {
	return d.schedule.policyAt(now).PreemptiveMode && !d.broken
}

func (d *demand) capacity() int {
	if d.cooldown.Size == 0 {
		// No pause pod is coming, and only a job can wake the pool.
		return 1
	}
	return max(d.ready-len(d.placements), 0)
}

// revokeIfOverbooked revokes every reservation, since it cannot tell those of requests, which can be
// given back, from those of jobs. As many requests as there is room for are then made again.
func (d *demand) revokeIfOverbooked(now time.Time) {
	switch {
	case len(d.reserved) <= d.capacity() || !d.preemptive(now):
		d.overbooked = time.Time{}
	case d.overbooked.IsZero():
		d.overbooked = now
	case now.Sub(d.overbooked) >= overbookedLimit:
		for _, r := range d.reserved {
			r.revoke()
		}
	}
}
