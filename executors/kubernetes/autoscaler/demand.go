package autoscaler

import (
	"context"
	"slices"
	"sync"
	"time"

	"k8s.io/utils/clock"

	"github.com/gitlabrunner/gitlab-runner/internal/poolrecord"
)

const (
	// statusLag is how long a Deployment's status may take to show that a pause pod was preempted.
	statusLag = time.Second
	// overbookedLimit is how long reservations may exceed capacity. They do so for a moment whenever
	// a job has preempted a pause pod but has not yet released its reservation.
	overbookedLimit = 3 * statusLag
)

// demand is what the manager's jobs ask of the pool. It does no I/O, so it never holds a job up,
// and it is safe for concurrent use.
type demand struct {
	clock clock.PassiveClock

	mu       sync.Mutex
	schedule schedule
	cooldown poolrecord.Cooldown
	quota    quotaBackoff
	health   health
	// arrivals counts the times that jobs rose, and ready is the number of pause pods last seen running.
	jobs, arrivals, ready int
	// reserved has an entry for each open request and each job whose pod has no node. It is kept in
	// every mode, because a period with preemptive_mode can begin at any time.
	reserved []*reservation
	// overbookedSince is zero unless reservations exceed capacity.
	overbookedSince time.Time
	// placements has the times at which jobs took pause pods that ready may still count.
	placements []time.Time
	// changed is closed when a reservation may have become possible.
	changed chan struct{}
}

// reservation is room for one job.
type reservation struct{ revoke context.CancelFunc }

// need is what demand amounts to at one moment.
type need struct {
	// desiredSize is what the policy asks for. target is that size after the cooldown and the quota back-off.
	desiredSize, target int
	cooldown            poolrecord.Cooldown
	health              health
	quotaLimited        bool
	// urgent is set when a pass is needed even if target has not changed.
	urgent bool
}

func newDemand(clock clock.PassiveClock) *demand {
	return &demand{clock: clock, changed: make(chan struct{})}
}

// update applies change and wakes those who wait for a reservation. The cooldown advances before the
// change, so that idle_time counts from the moment demand falls, and after it, so that no peak is missed.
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

// tick applies the changes that time alone brings, such as the end of a period.
func (d *demand) tick()                  { d.update(func(time.Time) {}) }
func (d *demand) setSchedule(s schedule) { d.update(func(time.Time) { d.schedule = s }) }
func (d *demand) setHealth(h health)     { d.update(func(time.Time) { d.health = h }) }
func (d *demand) recordQuotaRefusal()    { d.update(d.quota.recordRefusal) }

func (d *demand) setJobs(n int) {
	d.update(func(time.Time) {
		if n > d.jobs {
			d.arrivals++
		}
		d.jobs = n
	})
}

// setReady records the number of ready pods in a listing that began at listed.
func (d *demand) setReady(ready int, listed time.Time) {
	d.update(func(time.Time) {
		d.ready = ready
		d.placements = slices.DeleteFunc(d.placements, func(at time.Time) bool { return listed.Sub(at) >= statusLag })
	})
}

// inheritCooldown carries on with a predecessor's cooldown, if that keeps more pods under the same policies.
func (d *demand) inheritCooldown(c poolrecord.Cooldown) {
	d.update(func(now time.Time) {
		if c.Size > d.cooldown.Size && c.Schedule == d.schedule.digest && now.Before(c.Until) {
			d.cooldown = c
		}
	})
}

// stepQuota takes a step of the quota back-off if one is due, and returns how many existing pods are to go.
func (d *demand) stepQuota(existing int) (removed int, stepped bool) {
	d.update(func(now time.Time) {
		if d.quota.due(now) {
			removed, stepped = d.quota.step(existing, now), true
		}
	})
	return removed, stepped
}

func (d *demand) need() need {
	d.mu.Lock()
	defer d.mu.Unlock()
	now := d.clock.Now()
	n := need{
		desiredSize:  d.schedule.desiredSize(d.jobs, now),
		cooldown:     d.schedule.next(d.cooldown, d.jobs, now),
		health:       d.health,
		quotaLimited: d.quota.active(now),
		urgent:       d.quota.due(now) || len(d.placements) > 0 && now.Sub(d.placements[0]) >= statusLag,
	}
	n.target = n.cooldown.Size
	if n.quotaLimited {
		n.target = min(n.target, d.quota.ceiling)
	}
	return n
}

// tryReserve returns either the function that releases r, or a channel that says when to try again.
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

// preemptive reports whether each job needs a pause pod. Callers of this and the next two methods hold mu.
func (d *demand) preemptive(now time.Time) bool {
	return d.schedule.rules.RuleAt(now).Policy.PreemptiveMode && d.health.worthWaiting()
}

func (d *demand) capacity() int {
	if d.cooldown.Size == 0 {
		return 1 // No pause pod is coming, and only a job can make the pool grow.
	}
	return max(d.ready-len(d.placements), 0)
}

// revokeIfOverbooked revokes every reservation, because it cannot tell which belong to open requests.
// Jobs ignore this. Requests are withdrawn, and as many as there is capacity for are made again.
func (d *demand) revokeIfOverbooked(now time.Time) {
	switch {
	case len(d.reserved) <= d.capacity() || !d.preemptive(now):
		d.overbookedSince = time.Time{}
	case d.overbookedSince.IsZero():
		d.overbookedSince = now
	case now.Sub(d.overbookedSince) >= overbookedLimit:
		for _, r := range d.reserved {
			r.revoke()
		}
	}
}
