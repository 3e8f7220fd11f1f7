package manager

import (
	"context"
	"slices"
	"time"
)

// A job, and a request that may bring one, each fill a slot of `concurrent` and of the runner's `limit`.
// The functions here that take no context run under the monitor's lock.

func (r *runner) slotsUsed() int { return len(r.jobs) + len(r.requests) }

// canAsk reports whether nothing but its poll schedule and `concurrent` keeps the runner from asking.
func (r *runner) canAsk(now time.Time) bool {
	limit := r.session.config().Limit
	return !r.retired && r.unready == nil && !r.polling.unhealthy(now) && (limit <= 0 || r.slotsUsed() < limit)
}

// wantsSlot says whether the runner would ask now; and if only time is in the way, when it would.
func (r *runner) wantsSlot(now time.Time) (yes bool, again time.Time) {
	if due := r.polling.due(); due.After(now) {
		return false, due
	}
	return r.canAsk(now) && len(r.requests) < r.polling.window(), time.Time{}
}

// slots shares the `concurrent` slots among the runners, in the order that they ask for one.
type slots struct {
	monitor *monitor
	// concurrent and runners are called under the monitor's lock.
	concurrent func() int
	runners    func() []*runner

	// queue holds the runners that wait for a slot. The monitor guards it.
	queue []*runner
}

func (s *slots) free() int {
	n := s.concurrent()
	for _, r := range s.runners() {
		n -= r.slotsUsed()
	}
	return n
}

// take waits for the runner's turn, and enters a request in its slot. It returns nil if the runner
// stops wanting one first.
func (s *slots) take(ctx context.Context, r *runner) (taken *request) {
	s.monitor.update(func() { s.queue = append(s.queue, r) })
	leave := func() { s.queue = slices.DeleteFunc(s.queue, func(other *runner) bool { return other == r }) }
	defer s.monitor.update(leave)

	s.monitor.await(ctx, func(now time.Time) (bool, time.Time) {
		if yes, _ := r.wantsSlot(now); !yes {
			return true, time.Time{}
		}
		if short := slices.Index(s.queue, r) + 1 - s.free(); short > 0 {
			if len(r.requests) == 0 {
				s.reclaim(short)
			}
			return false, time.Time{}
		}
		leave()
		taken = r.newRequest(now, s.free() > s.competingRunners(r, now))
		return true, time.Time{}
	})
	return taken
}

// competingRunners counts the other runners that will need a slot to ask in.
func (s *slots) competingRunners(r *runner, now time.Time) (n int) {
	for _, other := range s.runners() {
		if other != r && len(other.requests) == 0 && other.canAsk(now) {
			n++
		}
	}
	return n
}

// reclaim sees to it that the n oldest long polls are being withdrawn. They were opened while slots were plenty.
func (s *slots) reclaim(n int) {
	var polls []*request
	for _, r := range s.runners() {
		for _, request := range r.requests {
			if request.isLongPoll() {
				polls = append(polls, request)
			}
		}
	}
	slices.SortStableFunc(polls, func(a, b *request) int { return a.opened.Compare(b.opened) })
	for _, poll := range polls[:min(n, len(polls))] {
		poll.withdraw()
	}
}
