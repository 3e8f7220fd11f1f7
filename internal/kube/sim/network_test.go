package sim

import (
	"context"
	"errors"
	"time"

	"github.com/gitlabrunner/gitlab-runner/internal/backoff"
)

var (
	errReset = errors.New("connection reset")
	errDead  = errors.New("the process is dead")
)

type server int

const (
	apiServer server = iota
	gitLabServer
)

// awaitThaw blocks a frozen manager, whatever its context says. Its timers do fire meanwhile, as they would
// all at once after a real freeze.
func (m *manager) awaitThaw() {
	for {
		var left time.Duration
		m.world.locked(func() { left = time.Until(m.frozenUntil) })
		if left <= 0 {
			return
		}
		time.Sleep(left)
	}
}

// reachLocked says why the manager cannot reach a server now.
func (m *manager) reachLocked(to server) error {
	now := time.Now()
	switch {
	case m.dead:
		return errDead
	case now.Before(m.cutOffUntil[to]), now.Before(m.world.downUntil[to]):
		return errReset
	}
	return nil
}

// call takes one request to a server and its answer back. The request may be lost or arrive late, even after
// its sender has died, and so may the answer. A manager may die on either side of the effect. jobID names the
// job that the request changes, if any.
func (m *manager) call(ctx context.Context, to server, what string, jobID int64, effect func() error) error {
	w := m.world
	m.awaitThaw()
	var err error
	var delay time.Duration
	var hangs, answerLost bool
	w.locked(func() {
		m.countCallLocked()
		err = errors.Join(ctx.Err(), m.reachLocked(to))
		hangs = errors.Is(err, errReset) && w.silentOutages
		if err != nil {
			return
		}
		w.checkOwnerLocked(m, jobID, what)
		delay = w.between(time.Millisecond, 20*time.Millisecond)
		if time.Now().Before(m.flakyUntil) {
			answerLost = w.chance(0.2)
			if w.chance(0.15) {
				delay = w.between(time.Second, 70*time.Second)
			}
		}
	})
	if hangs {
		_ = backoff.Sleep(ctx, 20*time.Second)
	}
	if err != nil {
		return err
	}

	answer := make(chan error, 1)
	time.AfterFunc(delay, func() {
		w.locked(func() {
			w.late = delay >= time.Second
			err := effect()
			m.countCallLocked()
			if answerLost || m.dead {
				err = errReset
			}
			answer <- err
		})
	})
	select {
	case err = <-answer:
	case <-ctx.Done():
		err = ctx.Err()
	}
	m.awaitThaw()
	return err
}

// request is call for a request whose answer has a value.
func request[T any](ctx context.Context, m *manager, to server, what string, jobID int64, effect func() (T, error)) (T, error) {
	values := make(chan T, 1)
	err := m.call(ctx, to, what, jobID, func() error {
		value, err := effect()
		values <- value
		return err
	})
	if err != nil {
		var none T
		return none, err
	}
	return <-values, nil
}
