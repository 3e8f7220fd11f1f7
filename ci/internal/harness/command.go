package harness

import (
	"fmt"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
)

// T is the part of testing.T that the harness needs. It also satisfies testify.
type T interface {
	Helper()
	Name() string
	Logf(format string, args ...any)
	Errorf(format string, args ...any)
	FailNow()
	Failed() bool
	Cleanup(func())
}

// Command is the main function of a program that works with worlds. It calls body on the cluster's
// network and exits, with status 1 after a failure.
func Command(body func(t T)) {
	if err := enter(); err != nil {
		fmt.Fprintln(os.Stderr, "Cannot run:", err)
		os.Exit(1)
	}
	if !Scope("main", body) {
		os.Exit(1)
	}
	os.Exit(0)
}

// Scope is to a Command what t.Run is to a test: it calls body, then the clean-ups, and reports success.
func Scope(name string, body func(t T)) bool {
	t := &console{name: name}
	isolate(func() { body(t) })
	for _, cleanup := range slices.Backward(t.cleanups) {
		isolate(cleanup)
	}
	return !t.Failed()
}

// isolate gives work a goroutine of its own, which FailNow may end.
func isolate(work func()) {
	var done sync.WaitGroup
	done.Go(work)
	done.Wait()
}

type console struct {
	name     string
	failed   atomic.Bool
	cleanups []func()
}

func (c *console) Helper()          {}
func (c *console) Name() string     { return c.name }
func (c *console) Failed() bool     { return c.failed.Load() }
func (c *console) Cleanup(f func()) { c.cleanups = append(c.cleanups, f) }

func (c *console) Logf(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) }

func (c *console) Errorf(format string, args ...any) {
	c.failed.Store(true)
	c.Logf(format, args...)
}

func (c *console) FailNow() {
	c.failed.Store(true)
	runtime.Goexit()
}
