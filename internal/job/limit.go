package job

import (
	"time"

	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

// A job is not charged for the time in which no manager could drive it. When one can again, a pod gets
// at least waitGrace to be ready, and the stages that follow the job's steps get at least wrapUpGrace.
const (
	waitGrace   = 30 * time.Second
	wrapUpGrace = 5 * time.Minute
)

// limit is a span of time that one or more stages share. A nil limit is none.
type limit struct {
	setting string
	span    time.Duration
	start   time.Time // zero until the first of its stages starts
	grace   time.Duration
	failure *spec.Failure
	fatal   bool // no stage may follow
}

func newLimit(span time.Duration, setting string, fatal bool) *limit {
	if span <= 0 {
		return nil
	}
	failure := spec.Fail(spec.ExecutionTimeout, "execution took longer than %s (%s)", span, setting)
	return &limit{setting: setting, span: span, fatal: fatal, failure: failure}
}

// from returns a copy of the limit that counts from start.
func (l *limit) from(start time.Time) *limit {
	if l == nil {
		return nil
	}
	started := *l
	started.start = start
	return &started
}

// unstarted returns a copy of the limit that has not begun to count, for the stages of a new pod.
func (l *limit) unstarted() *limit { return l.from(time.Time{}) }

// withGrace returns a copy of the limit that leaves at least grace after an outage.
func (l *limit) withGrace(grace time.Duration) *limit {
	if l == nil {
		return nil
	}
	lenient := *l
	lenient.grace = grace
	return &lenient
}

// earliest returns the limit that ends first, and its end. resumed is when the last outage ended.
func earliest(resumed time.Time, limits ...*limit) (first *limit, end time.Time) {
	for _, l := range limits {
		if l == nil {
			continue
		}
		own := l.start.Add(l.span)
		if l.grace > 0 {
			own = later(own, resumed.Add(l.grace))
		}
		if first == nil || own.Before(end) {
			first, end = l, own
		}
	}
	return first, end
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
