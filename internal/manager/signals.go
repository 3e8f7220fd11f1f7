package manager

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"
)

// supervise turns signals into a drain, an abort or a hangup, and returns when the last runner has stopped.
// The end of ctx counts as SIGTERM. An error means that jobs were left behind.
func (m *manager) supervise(ctx context.Context, signals <-chan os.Signal, hangup chan<- struct{}) error {
	waiting, stopWaiting := context.WithCancel(context.WithoutCancel(ctx))
	defer stopWaiting()
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		m.monitor.until(waiting, func() bool { return m.stopping() && len(m.runners) == 0 })
	}()

	var overdue <-chan time.Time
	for cancelled := ctx.Done(); ; {
		var signal os.Signal
		select {
		case <-stopped:
			return nil
		case <-overdue:
			return fmt.Errorf("shutdown_timeout passed with %d jobs not cleaned up", m.jobCount())
		case <-cancelled:
			signal, cancelled = syscall.SIGTERM, nil
		case signal = <-signals:
		}

		switch {
		case signal == syscall.SIGHUP:
			select {
			case hangup <- struct{}{}:
			default:
			}
		case signal == syscall.SIGQUIT:
			m.log.WithField("jobs", m.jobCount()).Info("Stopping: no new jobs are taken, and running ones may finish")
			m.monitor.update(m.drain)
		case overdue != nil:
			return errors.New("stopped at once by a second signal; pods of running jobs may remain")
		default:
			m.log.WithField("jobs", m.jobCount()).Warn("Stopping: aborting running jobs; SIGQUIT would have let them finish")
			m.monitor.update(func() {
				overdue = m.clock.After(m.config.GetShutdownTimeout())
				m.abort()
			})
		}
	}
}

func (m *manager) jobCount() (n int) {
	m.monitor.view(func() {
		for _, r := range m.runners {
			n += len(r.jobs)
		}
	})
	return n
}

// drainWhenIdle stops the manager once it has had no job for its idleLimit.
func (m *manager) drainWhenIdle(ctx context.Context) {
	idle := func(now time.Time) (bool, time.Time) {
		for _, r := range m.runners {
			if len(r.jobs) > 0 {
				return false, time.Time{}
			}
		}
		deadline := m.lastJob.Add(m.idleLimit)
		return !deadline.After(now), deadline
	}
	if m.monitor.await(ctx, idle) {
		m.log.Infof("Stopping: no job has come for %s", m.idleLimit)
		m.monitor.update(m.drain)
	}
}
