package driver

import (
	"cmp"
	"context"
	"strings"
)

// Usage holds the line that usage.sh has last written in each container. A job can write anything there.
type Usage struct{ Build, Helper string }

// Usage returns the figures that came with the last heartbeat, or with Measure.
func (l *Link) Usage() Usage { return *l.usage.Load() }

// Measure asks for the latest figures, and waits for them. Only its first call does anything.
func (l *Link) Measure(ctx context.Context) {
	l.update(func(d *desiredState) { d.measure = true })
	select {
	case <-l.measured:
	case <-l.done:
	case <-ctx.Done():
	}
}

// takeUsage reads "OCCASION;HELPER;BUILD". A job that deletes a container's file leaves its last figures standing.
func (l *Link) takeUsage(reply string) {
	occasion, lines, _ := strings.Cut(reply, ";")
	helper, build, _ := strings.Cut(lines, ";")
	last := l.Usage()
	l.usage.Store(&Usage{Build: cmp.Or(build, last.Build), Helper: cmp.Or(helper, last.Helper)})
	if occasion == "measured" {
		l.onMeasured()
	}
}
