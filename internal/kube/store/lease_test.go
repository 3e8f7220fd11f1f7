package store

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gitlabrunner/gitlab-runner/internal/job"
)

func TestLease(t *testing.T) {
	const almost = leaseDuration - time.Second
	for name, c := range map[string]struct {
		steps   func(*lease)
		want    error
		resumed bool
	}{
		"holds for a job with no record": {steps: func(l *lease) { l.set(unsaved); time.Sleep(time.Hour) }},
		"holds until its expiry":         {steps: func(*lease) { time.Sleep(almost) }},
		"lapses then":                    {steps: func(*lease) { time.Sleep(leaseDuration) }, want: job.ErrUnconfirmed},
		"is extended by a heartbeat":     {steps: func(l *lease) { time.Sleep(almost); l.extend(time.Now()); time.Sleep(almost) }},
		"counts from when that was sent": {steps: func(l *lease) { l.extend(time.Now().Add(-almost)); time.Sleep(leaseDuration) }, want: job.ErrUnconfirmed},
		"is not revived by a heartbeat":  {steps: func(l *lease) { time.Sleep(leaseDuration); l.extend(time.Now()) }, want: job.ErrUnconfirmed},
		"is revived by the record":       {steps: func(l *lease) { time.Sleep(time.Hour); l.renew(time.Now()) }, resumed: true},
		"stays lost":                     {steps: func(l *lease) { l.set(lost); l.renew(time.Now()) }, want: job.ErrNotOwner},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				l := newLease(time.Now)
				l.renew(time.Now())
				c.steps(l)
				ctx, cancel := context.WithTimeout(t.Context(), time.Second)
				defer cancel()
				require.ErrorIs(t, l.do(ctx, func(context.Context) error { return nil }), c.want)
				_, resumed := l.times()
				assert.Equal(t, c.resumed, !resumed.IsZero())
			})
		})
	}
}

func TestACallEndsWithItsLease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, began := newLease(time.Now), time.Now()
		l.renew(began)
		err := l.do(t.Context(), func(ctx context.Context) error {
			<-ctx.Done()
			return ctx.Err()
		})
		require.ErrorIs(t, err, job.ErrUnconfirmed)
		assert.Equal(t, leaseDuration, time.Since(began))
	})
}

// A process that was frozen reads the clock before its timers have fired.
func TestALeaseDoesNotWaitForItsTimer(t *testing.T) {
	now := time.Now()
	l := newLease(func() time.Time { return now })
	l.renew(now)
	now = now.Add(leaseDuration)
	assert.True(t, l.is(lapsed))
	l.set(lost)
}

func TestSilence(t *testing.T) {
	key := Key{Namespace: "ci", Name: "a-state"}
	beat := func(s *silence, value string) { s.seeIndex(map[string][]byte{entryName(key): []byte(value)}) }
	for name, c := range map[string]struct {
		// later comes 30 s after the first look, and the answer is asked for 20 s after that.
		later func(*silence)
		want  Liveness
	}{
		"no change":                {func(s *silence) { beat(s, "1 x 1"); s.seeVersion(key, 1) }, Gone},
		"a heartbeat":              {func(s *silence) { beat(s, "1 x 2") }, Alive},
		"a renewal in the record":  {func(s *silence) { s.seeVersion(key, 2) }, Undecided},
		"a heartbeat in the pod":   {func(s *silence) { s.hear(key, time.Second) }, Alive},
		"an old one in the pod":    {func(s *silence) { s.hear(key, time.Hour) }, Gone},
		"a job that was forgotten": {func(s *silence) { s.watch(nil) }, Undecided},
	} {
		t.Run(name, func(t *testing.T) {
			now := noon
			s := newSilence(func() time.Time { return now })
			beat(s, "1 x 1")
			now = now.Add(30 * time.Second)
			c.later(s)
			now = now.Add(20 * time.Second)
			got, _ := s.liveness(key, now)
			assert.Equal(t, c.want, got)
		})
	}
}

func TestOnlyAProcessThatHasEndedHereHasExited(t *testing.T) {
	self := ThisProcess()
	place, _, found := strings.Cut(self.Name(), "/")
	require.True(t, found)
	other, err := bind(place + "/other")
	require.NoError(t, err)
	assert.False(t, self.HasExited(place+"/other"))
	require.NoError(t, other.Close())
	assert.True(t, self.HasExited(place+"/other"))
	for _, name := range []string{self.Name(), "elsewhere/other", ""} {
		assert.False(t, self.HasExited(name), name)
	}
}
