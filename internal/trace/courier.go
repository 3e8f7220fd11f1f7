package trace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/sirupsen/logrus"
	"k8s.io/utils/clock"

	"github.com/gitlabrunner/gitlab-runner/internal/network"
)

const (
	defaultInterval = 3 * time.Second
	maxInterval     = 15 * time.Minute
	// maxQuiet is the longest that GitLab goes without a call, since only an answer brings news of a cancel.
	maxQuiet    = 30 * time.Second
	callTimeout = time.Minute
)

// ErrGone means that GitLab no longer takes anything for the job.
var ErrGone = errors.New("GitLab has ended the job")

// GitLab makes one attempt at each call. Only a fault in transport is an error.
type GitLab interface {
	UpdateJob(ctx context.Context, id int64, token string, u network.Update) (network.Reply, error)
	PatchTrace(ctx context.Context, id int64, token string, offset int64, data []byte, debug bool) (network.Reply, error)
}

// Route says where a trace goes.
type Route struct {
	GitLab GitLab
	ID     int64
	Token  string
	Debug  bool
	Clock  clock.Clock
	Log    logrus.FieldLogger
	// RetryLimit sets how long the result waits for GitLab: as long as that many waits that double from 1 s.
	RetryLimit int
	// Checkpoint stores the lengths that GitLab may have once the next patch has been tried, for a
	// successor. A patch with output from the pod waits until that has worked, except at the job's end.
	Checkpoint func(ctx context.Context, marks []Mark) error
}

// Courier takes a trace and the job's result to GitLab, and brings back its news. Resume, Deliver and
// Finish are called in that order and never at once.
type Courier struct {
	route Route
	trace *Trace

	greeted   chan struct{}
	canceling chan struct{}
	cancel    func()

	sent      int64 // what GitLab holds; below confirmed.Size after it has lost some
	confirmed Mark
	interval  time.Duration
	notBefore time.Time // GitLab has asked for no call until then
	accepted  time.Time // the last call that GitLab accepted
	patchedAt time.Time
	failing   bool
}

// NewCourier returns a Courier for the trace.
func NewCourier(trace *Trace, route Route) *Courier {
	c := &Courier{route: route, trace: trace, interval: defaultInterval, greeted: make(chan struct{}), canceling: make(chan struct{})}
	c.cancel = sync.OnceFunc(func() { close(c.canceling) })
	return c
}

// Greeted is closed once Deliver has tried to tell GitLab that the job runs, and was not refused.
func (c *Courier) Greeted() <-chan struct{} { return c.greeted }

// Canceling is closed when someone has asked GitLab to cancel the job.
func (c *Courier) Canceling() <-chan struct{} { return c.canceling }

// Deliver sends the trace as it grows, until ctx ends or GitLab ends the job, which is ErrGone.
func (c *Courier) Deliver(ctx context.Context) error {
	err := c.keepAlive(ctx)
	if !errors.Is(err, ErrGone) {
		close(c.greeted)
	}
	for !errors.Is(err, ErrGone) {
		ripe := c.trace.ripe
		if err != nil {
			ripe = nil
		}
		c.notice(err)
		tick := c.route.Clock.NewTimer(max(c.pause(), min(c.interval, maxQuiet)))
		select {
		case <-ctx.Done():
			tick.Stop()
			return nil
		case <-ripe:
			tick.Stop()
			err = c.patchAll(ctx, false)
		case <-tick.C():
			err = c.tick(ctx)
		}
	}
	return err
}

// tick sends what is due: the trace at GitLab's interval, and else a sign of life.
func (c *Courier) tick(ctx context.Context) error {
	before := c.accepted
	if c.interval <= maxQuiet || c.route.Clock.Since(c.patchedAt) >= c.interval {
		c.trace.stopHere(false)
		if err := c.patchAll(ctx, false); err != nil && !errors.Is(err, errUnnoted) {
			return err
		}
	}
	if c.accepted.Equal(before) {
		return c.keepAlive(ctx)
	}
	return nil
}

func (c *Courier) keepAlive(ctx context.Context) error {
	reply, err := c.update(ctx, network.Update{State: network.Running})
	if err == nil && reply.Status != http.StatusOK && reply.Status != http.StatusAccepted {
		return &network.StatusError{Status: reply.Status}
	}
	return err
}

func (c *Courier) update(ctx context.Context, u network.Update) (network.Reply, error) {
	if !c.confirmed.NoCRC && c.sent == c.confirmed.Size {
		u.Checksum, u.Size = fmt.Sprintf("crc32:%08x", c.confirmed.CRC), c.confirmed.Size
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	reply, err := c.route.GitLab.UpdateJob(ctx, c.route.ID, c.route.Token, u)
	if err != nil {
		return reply, err
	}
	if u.State != network.Running {
		// The answer to a result names that result, which is no news.
		reply.JobStatus = ""
	}
	return reply, c.heed(reply)
}

var errUnnoted = errors.New("the pod has not confirmed the log's checkpoint")

// patchAll sends every patch that is waiting.
func (c *Courier) patchAll(ctx context.Context, ending bool) error {
	noted := true
	for misses := 0; ; {
		stop := c.confirmed
		if c.sent >= c.confirmed.Size {
			var found bool
			if stop, found = c.trace.nextStop(c.sent); !found {
				return nil
			}
			noted = noted && c.route.Checkpoint(ctx, []Mark{c.confirmed, stop}) == nil
			if !noted && !ending && stop.Cursor != c.confirmed.Cursor {
				return errUnnoted
			}
		}
		before := c.sent
		if err := c.patch(ctx, stop); err != nil {
			return err
		}
		if c.sent <= before {
			if misses++; misses > 3 {
				return errors.New("GitLab keeps asking for other parts of the log")
			}
		}
	}
}

// patch sends the next bytes towards stop.
func (c *Courier) patch(ctx context.Context, stop Mark) error {
	end := min(stop.Size, c.sent+maxPatch)
	data, err := c.trace.read(c.sent, end)
	if err != nil {
		return err
	}
	reply, err := c.send(ctx, c.sent, data)
	switch size := reply.TraceSize; {
	case err != nil:
		return err
	case reply.Status == http.StatusAccepted:
		c.sent, c.patchedAt = end, c.route.Clock.Now()
	case reply.Status != http.StatusRequestedRangeNotSatisfiable || size < 0:
		return &network.StatusError{Status: reply.Status}
	case c.trace.first() <= size && size <= stop.Size:
		c.sent = size
	default:
		// GitLab holds bytes that we never sent, or has lost a predecessor's. Go on behind what it has.
		c.trace.shift(size - c.sent)
		c.confirmed.Size, c.confirmed.NoCRC = c.confirmed.Size+size-c.sent, true
		c.sent = size
		return nil
	}
	if c.sent == stop.Size {
		c.confirmed = stop
	}
	return nil
}

func (c *Courier) send(ctx context.Context, offset int64, data []byte) (network.Reply, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	reply, err := c.route.GitLab.PatchTrace(ctx, c.route.ID, c.route.Token, offset, data, c.route.Debug)
	if err != nil {
		return reply, err
	}
	return reply, c.heed(reply)
}

// heed takes the news from a reply.
func (c *Courier) heed(reply network.Reply) error {
	c.holdFor(reply.RetryAfter)
	c.interval = min(cmp.Or(reply.Interval, c.interval), maxInterval)
	if reply.Status/100 == 2 {
		c.accepted = c.route.Clock.Now()
	}
	switch {
	case reply.Status == http.StatusForbidden, reply.JobStatus == "canceled", reply.JobStatus == "failed":
		return ErrGone
	case reply.JobStatus == "canceling":
		c.cancel()
	}
	return nil
}

func (c *Courier) holdFor(d time.Duration) {
	c.notBefore = c.route.Clock.Now().Add(min(d, maxInterval))
}

func (c *Courier) pause() time.Duration { return c.notBefore.Sub(c.route.Clock.Now()) }

// notice logs the start and the end of a run of faults.
func (c *Courier) notice(err error) {
	switch {
	case errors.Is(err, errUnnoted), errors.Is(err, context.Canceled):
		return
	case err != nil && !c.failing:
		c.route.Log.WithError(err).Warn("GitLab does not take the job's log; it is kept, and sent when GitLab is back")
	case err == nil && c.failing:
		c.route.Log.Info("GitLab takes the job's log again")
	}
	c.failing = err != nil
}
