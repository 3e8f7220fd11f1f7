// Package backoff gives the waits between the tries of a call. They double up to a limit, and each is
// moved at random by up to a fifth, so that callers who failed together do not come back together.
package backoff

import (
	"context"
	"time"

	"github.com/cenkalti/backoff/v5"
	"k8s.io/utils/clock"
)

const jitter = 0.2

// Backoff is one caller's series of waits. It is not safe for concurrent use.
type Backoff struct{ waits backoff.ExponentialBackOff }

// New returns waits that begin near first, and stop growing near limit.
func New(first, limit time.Duration) *Backoff {
	return &Backoff{backoff.ExponentialBackOff{
		InitialInterval: min(first, limit), MaxInterval: limit, Multiplier: 2, RandomizationFactor: jitter,
	}}
}

// Next returns the next wait.
func (b *Backoff) Next() time.Duration { return b.waits.NextBackOff() }

// Reset starts the series again, as after a call that worked.
func (b *Backoff) Reset() { b.waits.Reset() }

// Wait sleeps for the next wait.
func (b *Backoff) Wait(ctx context.Context) error { return Sleep(ctx, b.Next()) }

// Sleep waits for d. If ctx ends first, it returns the cause.
func Sleep(ctx context.Context, d time.Duration) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-ctx.Done():
	}
	return context.Cause(ctx)
}

// SleepOrWake waits for d on the clock, unless ctx ends or wake is signalled first. wake may be nil.
func SleepOrWake(ctx context.Context, clock clock.Clock, d time.Duration, wake <-chan struct{}) {
	select {
	case <-clock.After(d):
	case <-wake:
	case <-ctx.Done():
	}
}
