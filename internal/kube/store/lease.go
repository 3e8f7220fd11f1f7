package store

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/gitlabrunner/gitlab-runner/internal/job"
)

// leaseState is what a manager knows about its ownership of a job.
type leaseState int

const (
	// unsaved is a job with no record, which no one else can claim.
	unsaved leaseState = iota
	// held lasts until the lease's expiry.
	held
	// lapsed follows the expiry. The job may have a new owner, or may not.
	lapsed
	// lost is final.
	lost
)

// lease is the proof that a manager owns a job. It makes no call, and is safe for concurrent use.
type lease struct {
	now  func() time.Time
	done chan struct{} // closed when it is lost

	mu      sync.Mutex
	state   leaseState
	expiry  time.Time
	resumed time.Time
	// term ends when the state changes, except between unsaved and held.
	term    context.Context
	endTerm context.CancelFunc
	timer   *time.Timer
}

func newLease(now func() time.Time) *lease {
	l := &lease{now: now, done: make(chan struct{})}
	l.term, l.endTerm = context.WithCancel(context.Background())
	l.timer = time.AfterFunc(leaseDuration, func() { l.current() })
	l.timer.Stop()
	return l
}

// do implements job.Claim's Do.
func (l *lease) do(ctx context.Context, act func(context.Context) error) error {
	state, term := l.current()
	for state == lapsed {
		select {
		case <-term.Done():
			state, term = l.current()
		case <-ctx.Done():
			return fmt.Errorf("%w: %w", job.ErrUnconfirmed, context.Cause(ctx))
		}
	}
	if state == lost {
		return job.ErrNotOwner
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(term, cancel)()
	err := act(ctx)
	if err != nil && term.Err() != nil {
		return fmt.Errorf("%w: %w", job.ErrUnconfirmed, err)
	}
	return err
}

// current reads the clock itself, since a process that was frozen runs on before its timers fire.
func (l *lease) current() (leaseState, context.Context) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.expireLocked()
	return l.state, l.term
}

func (l *lease) is(state leaseState) bool {
	current, _ := l.current()
	return current == state
}

func (l *lease) times() (expiry, resumed time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.expiry, l.resumed
}

// renew follows a write of the record that was sent at that time, and that found this manager its owner.
func (l *lease) renew(sent time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.expireLocked()
	switch l.state {
	case lost:
		return
	case lapsed:
		l.newTermLocked(held)
	default:
		l.state = held
	}
	l.extendLocked(sent)
}

// extend follows a heartbeat that was sent at that time. One that comes after the expiry proves nothing,
// since the job may have been claimed in the gap.
func (l *lease) extend(sent time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.expireLocked()
	if l.state == held {
		l.extendLocked(sent)
	}
}

// set moves to a state that does not depend on time.
func (l *lease) set(state leaseState) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.state == lost {
		return
	}
	if l.state == held && state == unsaved {
		l.state = unsaved
	} else {
		l.newTermLocked(state)
	}
	l.timer.Stop()
	if state == lost {
		close(l.done)
	}
}

func (l *lease) extendLocked(sent time.Time) {
	if expiry := sent.Add(leaseDuration); expiry.After(l.expiry) {
		l.expiry = expiry
	}
	l.timer.Reset(l.expiry.Sub(l.now()))
}

func (l *lease) expireLocked() {
	if l.state == held && !l.now().Before(l.expiry) {
		l.newTermLocked(lapsed)
	}
}

func (l *lease) newTermLocked(state leaseState) {
	if l.state == lapsed {
		l.resumed = l.now()
	}
	l.endTerm()
	l.state = state
	l.term, l.endTerm = context.WithCancel(context.Background())
}
