package pod

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestAttachBudget(t *testing.T) {
	const pods, took = 100, time.Second
	for name, tc := range map[string]struct {
		result error
		within time.Duration
		want   int32
	}{
		"tries that fail are held to two a second": {result: errors.New("no such container"), within: 10 * time.Second, want: 24},
		"each success makes way for four tries":    {within: 1500 * time.Millisecond, want: 6 + 24},
		"a burst that succeeds is soon through":    {within: 2500 * time.Millisecond, want: pods},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithTimeout(t.Context(), tc.within)
				defer cancel()
				var (
					budget = NewAttachBudget()
					tries  atomic.Int32
					all    sync.WaitGroup
				)
				for range pods {
					all.Go(func() {
						budget.try(ctx, func() error {
							tries.Add(1)
							time.Sleep(took)
							return tc.result
						})
					})
				}
				all.Wait()
				assert.Equal(t, tc.want, tries.Load())

				time.Sleep(ticketReturnsAfter)
				synctest.Wait()
				assert.Len(t, budget.tickets, attachTickets, "every ticket has come back")
			})
		})
	}
}
