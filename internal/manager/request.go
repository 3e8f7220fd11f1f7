package manager

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/gitlabrunner/gitlab-runner/internal/network"
)

// GitLab assigns a job before it answers, so a request that is cut while GitLab works on it loses that job.
// A request that is no longer wanted therefore stays open until it has reached one of these ages. A long poll
// that has been silent so long is waiting for the queue to change, and would end with no job.
const (
	longPollSettles = 3 * time.Second
	requestSettles  = 15 * time.Second
)

// request is one open request for a job.
type request struct {
	session    session
	lastUpdate string
	opened     time.Time
	// wanted ends at withdraw.
	wanted   context.Context
	withdraw context.CancelFunc
}

func (q *request) isLongPoll() bool { return q.lastUpdate != "" }

// newRequest enters a request; the caller holds the lock. Unless it may be held, it leaves out the queue's
// version, so that GitLab answers at once and the slot passes to the next runner.
func (r *runner) newRequest(now time.Time, mayBeHeld bool) *request {
	q := &request{session: r.session, opened: now}
	if mayBeHeld {
		q.lastUpdate = r.polling.lastUpdate
	}
	q.wanted, q.withdraw = context.WithCancel(context.Background())
	r.requests = append(r.requests, q)
	r.polling.opened(now)
	return q
}

func (r *runner) withdrawRequests() {
	for _, q := range r.requests {
		q.withdraw()
	}
}

func (r *runner) dropRequest(q *request) {
	q.withdraw()
	r.requests = slices.DeleteFunc(r.requests, func(other *request) bool { return other == q })
}

// send makes the request, and reports whether it was cut short for having been withdrawn.
func (m *manager) send(q *request, now time.Time) (offer network.Offer, cut bool, err error) {
	if q.wanted.Err() != nil {
		return network.Offer{}, true, nil
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	settles := requestSettles
	if q.isLongPoll() {
		settles = longPollSettles
	}
	defer context.AfterFunc(q.wanted, func() {
		m.monitor.pause(ctx, nil, now.Add(settles))
		cancel()
	})()
	offer, err = q.session.RequestJob(ctx, q.lastUpdate)
	return offer, ctx.Err() != nil && errors.Is(err, context.Canceled), err
}

// ask makes a request, and runs the job that it brings. The slot passes from the one to the other.
func (m *manager) ask(r *runner, q *request, release func()) {
	defer release()
	// The slot was taken earlier, by as long as the last look at the cluster took.
	sent := m.clock.Now()
	offer, cut, err := m.send(q, sent)
	if unusable, ok := errors.AsType[*network.UnusableJobError](err); ok {
		m.reject(r, q, unusable)
		return
	}
	var job *activeJob
	m.monitor.update(func() {
		r.dropRequest(q)
		switch {
		case offer.Job != nil:
			m.noteJob(r)
			job = m.admit(r, q.session, offer.Job)
		case cut, q.session != r.session:
			// What GitLab says of settings that have since changed, a rotated token above all, is no news.
		case err != nil:
			m.noteFailure(r, err)
		default:
			r.noteContact()
			r.polling.gotNothing(offer, sent, m.clock.Now())
		}
	})
	if job != nil {
		placed := func() {
			m.notePlaced(job)
			release()
		}
		m.execute(r, job, placed, func(ctx context.Context, p progress) outcome {
			return r.executor.run(ctx, q.session, *offer.Job, p)
		})
	}
}

// reject fails a job that cannot be read, so that its author learns why.
func (m *manager) reject(r *runner, q *request, job *network.UnusableJobError) {
	log := logOf(m.log, q.session.config()).WithField("job", job.ID)
	log.WithError(job.Cause).Error("Failing a job that cannot be read")
	m.failJob(q.session, log, job.ID, job.Token, job.Cause.Error())
	m.monitor.update(func() {
		r.dropRequest(q)
		m.noteJob(r)
		m.metrics.jobRejected(q.session.config())
		m.countTaken()
	})
}

func (m *manager) noteJob(r *runner) {
	if r.polling.flowing && r.polling.window() == r.polling.maxRequests {
		m.metrics.requestsCapped(r.session.config())
	}
	r.noteContact()
	r.polling.gotJob(m.clock.Now())
}

func (r *runner) noteContact() {
	if r.polling.failures > 0 {
		r.log.Info("GitLab answers requests for jobs again")
	}
}

func (m *manager) noteFailure(r *runner, err error) {
	now := m.clock.Now()
	r.polling.failed(err, now)
	log := r.log.WithError(err).WithField("retry_in", r.polling.due().Sub(now).Round(time.Second).String())
	switch {
	case !errors.Is(err, network.ErrForbidden):
		log.Warn("Checking for jobs... failed")
	case r.polling.unhealthy(now):
		log.Error("Runner is unhealthy and pauses its requests: " + tokenRefused)
	default:
		log.Error("Checking for jobs... forbidden: " + tokenRefused)
	}
}

const tokenRefused = "GitLab refuses the token, which has expired or been revoked, or is for another GitLab; " +
	"put a valid token in the config, or register the runner again"
