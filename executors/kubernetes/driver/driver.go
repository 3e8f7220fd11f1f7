// Package driver is the released interface to the program that runs stages inside a job's pod. The
// program, and the interface that the runner itself uses, are in internal/driver.
package driver

import (
	"context"
	"time"

	"k8s.io/utils/clock"

	"github.com/gitlabrunner/gitlab-runner/internal/driver"
)

// The containers that run stages.
const (
	Build  = driver.Build
	Helper = driver.Helper
)

// Remark is what the driver noticed about a stage beside its exit code.
type Remark string

// The remarks.
const (
	OutOfMemory = Remark(driver.OutOfMemory)
	Stopped     = Remark(driver.Stopped)
	Unwritten   = Remark(driver.Unwritten)
	Wiped       = Remark(driver.Wiped)
	LogFull     = Remark(driver.LogFull)
)

// These errors end a Link.
var (
	ErrSuperseded = driver.ErrSuperseded
	ErrWiped      = driver.ErrWiped
)

type (
	// Exec runs a program in the helper container.
	Exec driver.Exec
	// Layout says where the driver's two volumes are mounted.
	Layout driver.Layout
	// Pulse is what a pod says of its owner.
	Pulse driver.Heartbeat
	// Stage is one script to run.
	Stage driver.Stage
)

// BuildCommand is the main process of the build container.
func (l Layout) BuildCommand() []string {
	// The limit that HelperCommand is given still holds for the log.
	const noLimit = 1 << 38
	return driver.Layout(l).BuildCommand(noLimit)
}

// HelperCommand is the main process of the helper container.
func (l Layout) HelperCommand(outputLimit int64) []string {
	return driver.Layout(l).HelperCommand(outputLimit)
}

// Event is the next piece of the pod's log: output, or a marker.
type Event struct {
	Output []byte
	Marker *Marker
	End    int64
}

// Marker ends a stage.
type Marker struct {
	Seq      int
	ExitCode int
	Remark   Remark
}

// Config says how to reach one pod's driver.
type Config struct {
	Exec   Exec
	Layout Layout
	Clock  clock.WithTicker
	Nonce  string
	Epoch  int
	// Broken is called when the stream is lost, and returns when the next try is due. Its error ends the Link.
	Broken func(ctx context.Context, err error, since time.Duration) error
	// Mended is called when the stream is back.
	Mended func()
}

// Link is a connection to a pod's driver that outlasts broken streams.
type Link struct {
	link
	start     func(driver.Stage)
	events    chan Event
	discarded chan struct{}
}

// link holds the methods that need no conversion.
type link interface {
	LastNote() []byte
	Follow(offset int64)
	Stop(seq int, grace time.Duration)
	Note(data []byte) (ticket int)
	Noted(ctx context.Context, ticket int) error
	Exit()
	Done() <-chan struct{}
	Err() error
	Close()
}

// Dial returns once both of a pod's drivers are ready.
func Dial(ctx context.Context, c Config) (*Link, error) {
	inner, err := driver.Dial(ctx, driver.Config{
		Exec: driver.Exec(c.Exec), Layout: driver.Layout(c.Layout), Clock: c.Clock, Nonce: c.Nonce, Epoch: c.Epoch,
		OnDisconnect: c.Broken, OnReconnect: c.Mended,
	})
	if err != nil {
		return nil, err
	}
	l := &Link{link: inner, start: inner.Start, events: make(chan Event), discarded: make(chan struct{})}
	go l.convert(inner.Events())
	return l, nil
}

func (l *Link) convert(events <-chan driver.Event) {
	for {
		var event Event
		select {
		case e := <-events:
			event = Event{Output: e.Output, End: e.End}
			if m := e.Marker; m != nil {
				event.Marker = &Marker{m.Seq, m.ExitCode, Remark(m.Reason)}
			}
		case <-l.Done():
			return
		}
		select {
		case l.events <- event:
		case <-l.discarded:
		case <-l.Done():
		}
	}
}

// Start runs a stage, unless it or a later one has been started before.
func (l *Link) Start(stage Stage) { l.start(driver.Stage(stage)) }

// Events delivers the log, each byte once.
func (l *Link) Events() <-chan Event { return l.events }

// Discard drops all further events. Call it once.
func (l *Link) Discard() { close(l.discarded) }

// Probe asks a pod about its owner. It returns nil if no one has ever attached.
func Probe(ctx context.Context, exec Exec, layout Layout) (*Pulse, error) {
	beat, err := driver.Probe(ctx, driver.Exec(exec), driver.Layout(layout))
	return (*Pulse)(beat), err
}
