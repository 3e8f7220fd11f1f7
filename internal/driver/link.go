package driver

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/utils/clock"
)

// These errors end a Link, since a new session would meet them again.
var (
	ErrSuperseded = errors.New("another manager has taken the job over")
	ErrWiped      = errors.New("the runner's own folder in the helper container has been emptied")
	ErrOverrun    = errors.New("the job has written past the limit of the runner's own log in the helper container")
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
	// HelperOnly has Dial return before the build container's driver is ready. See Link.Ready.
	HelperOnly bool
	// OutputLimit is what HelperCommand was given. Zero leaves the log's length unchecked.
	OutputLimit int64
	// CheckOwner is called when the pod says that a later epoch has come, which a job can fake. If it
	// returns nil, the Link goes on and ignores the pod's epochs. Without it, the pod is believed.
	CheckOwner func(ctx context.Context) error
	// Verify is called when a session has opened, before any script or note is sent. Exec goes by the
	// pod's name, so this is where to check that the name is still that of the same pod. It may be nil.
	Verify func(ctx context.Context) error
	// OnDisconnect is called each time that a session ends or fails to open, with how long there has
	// been none. It returns when the next try is due. An error from it ends the Link.
	OnDisconnect func(ctx context.Context, err error, since time.Duration) error
	// OnReconnect is called when a session opens after OnDisconnect.
	OnReconnect func()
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
	ready   chan struct{}
	onReady func()

	usage      atomic.Pointer[Usage]
	measured   chan struct{}
	onMeasured func()

	sizeAtStop  atomic.Int64
	connectedAt atomic.Pointer[time.Time]
	// unfenced is set once the pod has lied about the epoch. Only the opener of sessions uses it.
	unfenced bool

	mu           sync.Mutex
	want         desiredState
	decoder      *decoder
	noted        int           // the last note that the pod has confirmed
	notedChanged chan struct{} // closed and replaced when noted rises
}

// desiredState is all that a session has to bring about in the pod.
type desiredState struct {
	follow  bool
	note    *note
	stage   *Stage
	stop    *stop
	abort   *int // the stage's number
	measure bool
	exit    bool
}

type note struct {
	number int
	data   []byte
}

type stop struct {
	seq   int
	grace time.Duration
}

// Dial opens a first session, and returns once the drivers are ready. ctx bounds only that.
func Dial(ctx context.Context, config Config) (*Link, error) {
	life, cancel := context.WithCancel(context.WithoutCancel(ctx))
	l := &Link{
		config: config, cancel: cancel, events: make(chan Event), wake: make(chan struct{}, 1),
		done: make(chan struct{}), discard: make(chan struct{}), notedChanged: make(chan struct{}), ready: make(chan struct{}),
	}
	l.onReady = sync.OnceFunc(func() { close(l.ready) })
	l.measured = make(chan struct{})
	l.onMeasured = sync.OnceFunc(func() { close(l.measured) })
	l.usage.Store(new(Usage))
	l.sizeAtStop.Store(math.MaxInt64)
	first, err := l.open(life, ctx, false)
	if errors.Is(err, ErrSuperseded) {
		err = l.checkOwner(ctx)
		if err == nil {
			first, err = l.open(life, ctx, false)
		}
	}
	if err != nil {
		cancel()
		return nil, err
	}
	l.found, l.noted = first.found, first.found.number
	go l.run(life, first)
	return l, nil
}

func (l *Link) run(ctx context.Context, current *session) {
	defer close(l.done)
	for l.err == nil {
		current, l.err = l.reopen(ctx, current.serve())
	}
}

func (l *Link) reopen(ctx context.Context, cause error) (*session, error) {
	for broke := l.config.Clock.Now(); ; {
		switch {
		case ctx.Err() != nil, l.desired().exit:
			return nil, errClosed
		case errors.Is(cause, ErrWiped), errors.Is(cause, ErrOverrun):
			return nil, cause
		case errors.Is(cause, ErrSuperseded):
			if err := l.checkOwner(ctx); err != nil {
				return nil, err
			}
		}
		if err := l.config.OnDisconnect(ctx, cause, l.config.Clock.Since(broke)); err != nil {
			return nil, err
		}
		limit, cancel := context.WithTimeoutCause(ctx, helloTimeout, errSilent)
		next, err := l.open(ctx, limit, true)
		cancel()
		if err == nil {
			l.config.OnReconnect()
			return next, nil
		}
		cause = err
	}
}

func (l *Link) checkOwner(ctx context.Context) error {
	if l.config.CheckOwner == nil {
		return ErrSuperseded
	}
	err := l.config.CheckOwner(ctx)
	l.unfenced = err == nil
	return err
}

// Ready is closed once the build container's driver has started. If that is after Dial, it takes Follow.
func (l *Link) Ready() <-chan struct{} { return l.ready }

// LastNote returns the note that an earlier owner left, if any.
func (l *Link) LastNote() []byte { return l.found.data }

// Follow starts Events at the log's offset. Call it once.
func (l *Link) Follow(offset int64) {
	l.update(func(d *desiredState) {
		d.follow = true
		l.decoder = newDecoder(l.config.Nonce, offset)
	})
}

// Events delivers the log, each byte once. Replies wait behind unread output: see Discard.
func (l *Link) Events() <-chan Event { return l.events }

// Discard drops all further events, for a caller that has stopped reading them. Call it once.
func (l *Link) Discard() { close(l.discard) }

// Start runs a stage, unless it or a later one has been started before.
func (l *Link) Start(stage Stage) { l.update(func(d *desiredState) { d.stage = &stage }) }

// Stop sends SIGTERM to a stage's process group, and SIGKILL to what is left of it after grace. The
// stage's marker follows.
func (l *Link) Stop(seq int, grace time.Duration) {
	l.sizeAtStop.Store(math.MaxInt64)
	l.update(func(d *desiredState) { d.stop = &stop{seq, grace} })
}

// SizeAtStop is the length that the pod's log had when the last Stop arrived. Until the pod has said, it is
// the largest int64.
func (l *Link) SizeAtStop() int64 { return l.sizeAtStop.Load() }

// ConnectedFor is how long the present session has been open, or zero between sessions.
func (l *Link) ConnectedFor() time.Duration {
	if at := l.connectedAt.Load(); at != nil {
		return l.config.Clock.Since(*at)
	}
	return 0
}

// Abort ends a stage whose container has died. Its marker follows all that the stage has printed.
func (l *Link) Abort(seq int) { l.update(func(d *desiredState) { d.abort = &seq }) }

// Note replaces the note in the pod with one line of text, and returns a ticket for Noted. The same
// text gets the same ticket, so a caller on a slow link can ask again without starting over.
func (l *Link) Note(data []byte) (ticket int) {
	l.update(func(d *desiredState) {
		switch {
		case d.note == nil:
			d.note = &note{l.found.number + 1, data}
		case !bytes.Equal(d.note.data, data):
			d.note = &note{d.note.number + 1, data}
		}
		ticket = d.note.number
	})
	return ticket
}

// Noted waits until the pod holds that note or a later one.
func (l *Link) Noted(ctx context.Context, ticket int) error {
	for {
		l.mu.Lock()
		noted, notedChanged := l.noted, l.notedChanged
		l.mu.Unlock()
		if noted >= ticket {
			return nil
		}
		select {
		case <-notedChanged:
		case <-l.done:
			return l.err
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// Exit tells both drivers to end, which ends their containers and then the Link.
func (l *Link) Exit() { l.update(func(d *desiredState) { d.exit = true }) }

// Done is closed when the Link has ended for good.
func (l *Link) Done() <-chan struct{} { return l.done }

// Err says why the Link ended. It is valid once Done is closed.
func (l *Link) Err() error { return l.err }

// Close ends the Link and leaves the pod as it is.
func (l *Link) Close() {
	l.cancel()
	<-l.done
}

func (l *Link) update(change func(*desiredState)) {
	l.mu.Lock()
	change(&l.want)
	l.mu.Unlock()
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

func (l *Link) desired() desiredState {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.want
}

func (l *Link) confirm(number int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.noted = max(l.noted, number)
	close(l.notedChanged)
	l.notedChanged = make(chan struct{})
}
