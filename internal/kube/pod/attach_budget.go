package pod

import (
	"context"
	"sync"
	"time"
)

const (
	attachTickets      = 6
	ticketReturnsAfter = 3 * time.Second
	// freeTurns is how many waiting tries each success lets go ahead without a ticket.
	freeTurns = 3
)

// AttachBudget paces the tries at attaching to pods that their kubelet has not yet reported running. In a burst that
// report is seconds late, so a try that succeeds saves much time, and only those that fail are a cost.
//
// While tries fail, the tickets allow two a second. A success shows that the nodes are catching up: it returns its
// ticket at once and lets more tries go ahead, so their number grows as in TCP's slow start.
type AttachBudget struct {
	tickets chan struct{}
	// turns has no buffer, so a free turn that no one waits for is lost.
	turns chan struct{}
}

// NewAttachBudget returns a budget for all pods of one runner.
func NewAttachBudget() *AttachBudget {
	b := &AttachBudget{tickets: make(chan struct{}, attachTickets), turns: make(chan struct{})}
	for range attachTickets {
		b.tickets <- struct{}{}
	}
	return b
}

// try waits for its turn, in the order of asking, and reports whether attach succeeded. ctx bounds only the wait.
func (b *AttachBudget) try(ctx context.Context, attach func() error) bool {
	returnTicket := func() {}
	select {
	case <-b.tickets:
		returnTicket = sync.OnceFunc(func() { b.tickets <- struct{}{} })
		time.AfterFunc(ticketReturnsAfter, returnTicket)
	case <-b.turns:
	case <-ctx.Done():
		return false
	}
	if attach() != nil {
		return false
	}
	returnTicket()
	for range freeTurns {
		select {
		case b.turns <- struct{}{}:
		default:
		}
	}
	return true
}
