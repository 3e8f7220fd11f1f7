package manager

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/gitlabrunner/gitlab-runner/common"
)

// readinessInterval is how often a runner that is not asking looks whether its executor is ready.
const readinessInterval = 2 * time.Second

var errUnchecked = errors.New("the cluster has not been checked yet")

// runner is one [[runners]] entry, from the config that adds it until its last job after the one that drops it.
type runner struct {
	executor    executor
	stopPolling context.CancelFunc

	// The manager's monitor guards the rest.
	session  session
	log      logrus.FieldLogger
	polling  pollSchedule
	requests []*request
	jobs     []*activeJob
	// unready is why the executor cannot take a job, or nil.
	unready error
	// retired says that the runner asks for no more jobs; removed, that it has left the config.
	retired, removed bool
}

func logOf(log logrus.FieldLogger, config *common.RunnerConfig) logrus.FieldLogger {
	return log.WithFields(logrus.Fields{"runner": config.ShortToken(), "runner_name": config.Name})
}

// start adds a runner. The caller is inside update.
func (m *manager) start(s session) {
	r := &runner{session: s, log: logOf(m.log, s.config()), unready: errUnchecked}
	r.polling.reset(pollSettingsOf(m.config, s.config()))
	r.executor = m.platform.open(s, func(w work) { m.adopt(r, w) })
	var ctx context.Context
	ctx, r.stopPolling = context.WithCancel(context.Background())
	m.runners = append(m.runners, r)
	go m.serve(ctx, r)
}

// stopAsking begins the runner's end. The caller is inside update.
func (r *runner) stopAsking() {
	r.retired = true
	r.stopPolling()
	r.withdrawRequests()
}

// problem says why a runner that should ask for jobs does not, or is empty.
func (r *runner) problem(now time.Time) string {
	switch {
	case r.retired:
	case r.unready != nil:
		return r.unready.Error()
	case r.polling.unhealthy(now):
		return tokenRefused
	}
	return ""
}

// serve is a runner's whole life. The manager is done when every serve has taken its runner off the list.
func (m *manager) serve(ctx context.Context, r *runner) {
	var tasks sync.WaitGroup
	tasks.Go(func() {
		for m.checkReadiness(ctx, r); m.monitor.sleep(ctx, readinessInterval); {
			m.checkReadiness(ctx, r)
		}
	})
	for m.monitor.await(ctx, r.wantsSlot) {
		if q, release := m.prepareRequest(ctx, r); q != nil {
			tasks.Go(func() { m.ask(r, q, release) })
		}
	}

	var removed bool
	m.monitor.view(func() { removed = r.removed })
	r.executor.retire(removed)
	tasks.Wait()
	m.monitor.until(context.WithoutCancel(ctx), func() bool { return len(r.jobs) == 0 })
	r.executor.close()
	m.monitor.update(func() { m.runners = slices.DeleteFunc(m.runners, func(other *runner) bool { return other == r }) })
}

// prepareRequest gathers what a request needs: room for its job, a slot, and an executor that is still ready.
// Room comes first, since a runner that waits for it must not keep a slot from the others.
func (m *manager) prepareRequest(ctx context.Context, r *runner) (*request, func()) {
	held, release, err := r.executor.reserve(ctx)
	if err != nil {
		m.monitor.sleep(ctx, readinessInterval)
		return nil, nil
	}
	q := m.slots.take(ctx, r)
	if q != nil && m.checkReadiness(ctx, r) && held.Err() == nil {
		context.AfterFunc(held, q.withdraw)
		return q, release
	}
	release()
	if q != nil {
		m.monitor.update(func() { r.dropRequest(q) })
	}
	return nil, nil
}

// checkReadiness reports whether the executor can take a job, and says so in the log when that changes.
func (m *manager) checkReadiness(ctx context.Context, r *runner) bool {
	err := r.executor.checkReady(ctx)
	if ctx.Err() != nil {
		return false
	}
	m.monitor.update(func() {
		was := r.unready
		r.unready = err
		switch {
		case err != nil && (was == nil || was.Error() != err.Error()):
			r.log.WithError(err).Error("Not asking for jobs, since they could not run")
			r.withdrawRequests()
		case err == nil && was != nil && !errors.Is(was, errUnchecked):
			r.log.Info("Jobs can run again; asking for them")
		}
	})
	return err == nil
}
