package backoff

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestWaitsDoubleUpToTheLimitAndDiffer(t *testing.T) {
	b := New(time.Second, 5*time.Second)
	seen := map[time.Duration]bool{}
	for range 20 {
		for _, want := range []float64{1, 2, 4, 5, 5} {
			wait := b.Next()
			assert.InEpsilon(t, want, wait.Seconds(), jitter+0.001)
			seen[wait] = true
		}
		b.Reset()
	}
	assert.Greater(t, len(seen), 50)
}

func TestSleepEndsWithItsContext(t *testing.T) {
	cause := errors.New("stop")
	ctx, cancel := context.WithCancelCause(t.Context())
	assert.NoError(t, Sleep(ctx, 0))
	cancel(cause)
	assert.ErrorIs(t, Sleep(ctx, time.Hour), cause)
}
