package driver

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"k8s.io/utils/clock"
)

// Errors that no further session can mend.
var (
	ErrSuperseded = errors.New("another manager has taken the job over")
	ErrWiped      = errors.New("the runner's own folder in the helper container has been emptied")
)

var errClosed = errors.New("the connection to the pod is closed")

// Exec runs argv in the helper container until it ends or ctx does.
type Exec func(ctx context.Context, argv []string, stdin io.Reader, stdout, stderr io.Writer) error

// Config says how to reach one pod's driver.
type Config struct {
	Exec   Exec
	Layout Layout
	Clock  clock.WithTicker
	// Nonce tells markers from output. It is the same for every owner of the pod.
	Nonce string
	// Epoch rises with each owner of the job. A session ends those of all lower epochs.
	Epoch int
	// Broken is called each time that a session ends or fails to open, with how long there has been
	// none. It waits for as long as it sees fit; an error from it ends the Link.
	Broken func(ctx context.Context, err error, since time.Duration) error
	// Mended is called when a session opens after Broken.
	Mended func()
}

// Stage is one script to run. Seq rises from stage to stage.
type Stage struct {
	Seq       int
	Container string
	Script    string
}

// Link is a connection to a pod's driver that outlasts broken streams. Its methods only record what
// is wanted; each session then sends whatever it has not sent yet, and the pod ignores repeats.
// A note always goes out before a stage or a stop that was asked for after it.
type Link struct {
	config  Config
	events  chan Event
	wake    chan struct{}
	cancel  context.CancelFunc
	done    chan struct{}
	err     error // set before done is closed
	found   note  // what the first session found
	discard chan struct{}

	mu      sync.Mutex
	want    wishes
	decoder *decoder
	noted   int           // the last note that the pod has confirmed
	news    chan struct{} // closed and replaced when noted rises
}

// wishes is all that a session has to bring about.
type wishes struct {
	follow bool
	note   *note
	stage  *Stage
	stop   *stop
	exit   bool
}

type note struct {
	number int
	data   []byte
}

type stop struct {
	seq   int
	grace time.Duration
}

// Dial opens a first session, and returns once both drivers are ready. ctx bounds only that.
func Dial(ctx context.Context, config Config) (*Link, error) {
	life, cancel := context.WithCancel(context.WithoutCancel(ctx))
	l := &Link{
		config: config, cancel: cancel, events: make(chan Event), wake: make(chan struct{}, 1),
		done: make(chan struct{}), discard: make(chan struct{}), news: make(chan struct{}),
	}
	first := l.open(life, false)
	if err := first.greeted(ctx); err != nil {
		cancel()
		return nil, err
	}
	l.found, l.noted = first.found, first.found.number
	go l.keep(life, first)
	return l, nil
}

func (l *Link) keep(ctx context.Context, current *session) {
	defer close(l.done)
	for l.err == nil {
		current, l.err = l.reopen(ctx, current.serve())
	}
}

func (l *Link) reopen(ctx context.Context, cause error) (*session, error) {
	for broke := l.config.Clock.Now(); ; {
		switch {
		case ctx.Err() != nil, l.wishes().exit:
			return nil, errClosed
		case errors.Is(cause, ErrSuperseded), errors.Is(cause, ErrWiped):
			return nil, cause
		}
		if err := l.config.Broken(ctx, cause, l.config.Clock.Since(broke)); err != nil {
			return nil, err
		}
		next := l.open(ctx, true)
		limit, cancel := context.WithTimeoutCause(ctx, silenceLimit, errSilent)
		cause = next.greeted(limit)
		cancel()
		if cause == nil {
			l.config.Mended()
			return next, nil
		}
	}
}

// LastNote returns the note that an earlier owner left, if any.
func (l *Link) LastNote() []byte { return l.found.data }

// Follow starts Events at the log's offset. Call it once.
func (l *Link) Follow(offset int64) {
	l.wish(func(w *wishes) {
		w.follow = true
		l.decoder = newDecoder(l.config.Nonce, offset)
	})
}

// Events delivers the log, each byte once. Replies wait behind unread output: see Discard.
func (l *Link) Events() <-chan Event { return l.events }

// Discard drops all further events, for a caller that has stopped reading them. Call it once.
func (l *Link) Discard() { close(l.discard) }

// Start runs a stage, unless it or a later one has been started before.
func (l *Link) Start(stage Stage) { l.wish(func(w *wishes) { w.stage = &stage }) }

// Stop sends SIGTERM to a stage's process group, and SIGKILL to what is left of it after grace. The
// stage's marker follows.
func (l *Link) Stop(seq int, grace time.Duration) {
	l.wish(func(w *wishes) { w.stop = &stop{seq, grace} })
}

// Note replaces the note in the pod with one line of text, and returns a ticket for Noted.
func (l *Link) Note(data []byte) (ticket int) {
	l.wish(func(w *wishes) {
		ticket = l.found.number + 1
		if w.note != nil {
			ticket = w.note.number + 1
		}
		w.note = &note{ticket, data}
	})
	return ticket
}

// Noted waits until the pod holds that note or a later one.
func (l *Link) Noted(ctx context.Context, ticket int) error {
	for {
		l.mu.Lock()
		noted, news := l.noted, l.news
		l.mu.Unlock()
		if noted >= ticket {
			return nil
		}
		select {
		case <-news:
		case <-l.done:
			return l.err
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// Exit tells both drivers to end, which ends their containers and then the Link.
func (l *Link) Exit() { l.wish(func(w *wishes) { w.exit = true }) }

// Done is closed when the Link has ended for good.
func (l *Link) Done() <-chan struct{} { return l.done }

// Err says why the Link ended. It is valid once Done is closed.
func (l *Link) Err() error { return l.err }

// Close ends the Link and leaves the pod as it is.
func (l *Link) Close() {
	l.cancel()
	<-l.done
}

func (l *Link) wish(change func(*wishes)) {
	l.mu.Lock()
	change(&l.want)
	l.mu.Unlock()
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

func (l *Link) wishes() wishes {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.want
}

func (l *Link) confirm(number int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.noted = max(l.noted, number)
	close(l.news)
	l.news = make(chan struct{})
}
