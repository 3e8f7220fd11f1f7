package manager

import (
	"context"
	"sync"
	"time"

	"k8s.io/utils/clock"
)

// monitor is a lock whose users can wait for a change in what it guards. It is not reentrant: a function
// that runs under the lock must not call the monitor.
type monitor struct {
	clock clock.Clock

	mu sync.Mutex
	// changed is closed and replaced at each update.
	changed chan struct{}
}

func newMonitor(clk clock.Clock) *monitor {
	return &monitor{clock: clk, changed: make(chan struct{})}
}

// update makes a change under the lock, and has every await look again.
func (m *monitor) update(change func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change()
	close(m.changed)
	m.changed = make(chan struct{})
}

// view runs read under the lock, and wakes no await. It may change only what no await looks at.
func (m *monitor) view(read func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	read()
}

// await blocks until ready, which runs under the lock, says yes; or returns false when ctx ends. It asks
// again after each update, and at the time that ready gives, if that is not zero.
func (m *monitor) await(ctx context.Context, ready func(now time.Time) (yes bool, again time.Time)) bool {
	for ctx.Err() == nil {
		m.mu.Lock()
		yes, again := ready(m.clock.Now())
		changed := m.changed
		m.mu.Unlock()
		if yes {
			return true
		}
		m.pause(ctx, changed, again)
	}
	return false
}

// pause returns when ctx ends, when changed is closed, or at until if that is not zero.
func (m *monitor) pause(ctx context.Context, changed <-chan struct{}, until time.Time) {
	var alarm <-chan time.Time
	if !until.IsZero() {
		timer := m.clock.NewTimer(until.Sub(m.clock.Now()))
		defer timer.Stop()
		alarm = timer.C()
	}
	select {
	case <-ctx.Done():
	case <-changed:
	case <-alarm:
	}
}

// sleep reports whether ctx outlasted the wait.
func (m *monitor) sleep(ctx context.Context, d time.Duration) bool {
	m.pause(ctx, nil, m.clock.Now().Add(d))
	return ctx.Err() == nil
}

// until is await for a condition that time alone does not change.
func (m *monitor) until(ctx context.Context, condition func() bool) bool {
	return m.await(ctx, func(time.Time) (bool, time.Time) { return condition(), time.Time{} })
}
