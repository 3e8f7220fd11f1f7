package manager

import (
	"time"

	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

// snapshot is the manager's state at one moment. It is read without the lock, so that a slow HTTP client
// holds up no job.
type snapshot struct {
	state   state
	unready []unreadyRunner
	jobs    []jobSnapshot
}

// unreadyRunner is an entry of the config that should take jobs and does not.
type unreadyRunner struct {
	name, shortToken, problem string
}

// jobSnapshot is where a job is, and how long ago it was received.
type jobSnapshot struct {
	payload                     *spec.Payload
	state, stage, executorStage string
	duration                    time.Duration
}

func (m *manager) snapshot() (s snapshot) {
	m.monitor.view(func() {
		now := m.clock.Now()
		s.state = m.state
		for _, r := range m.runners {
			if problem := r.problem(now); problem != "" {
				settings := r.session.config()
				s.unready = append(s.unready, unreadyRunner{settings.Name, settings.ShortToken(), problem})
			}
			for _, job := range r.jobs {
				state, stage, executorStage := job.status()
				s.jobs = append(s.jobs, jobSnapshot{
					payload: job.assignment.Payload, state: state, stage: stage, executorStage: executorStage,
					duration: now.Sub(job.assignment.Received),
				})
			}
		}
		for _, entry := range m.status.entries {
			if entry.settings == nil {
				// The routes have no authentication, and a fault's message may quote the config.
				const problem = "its entry in the config is refused; the log says why"
				s.unready = append(s.unready, unreadyRunner{entry.Runner.Name, entry.Runner.ShortToken(), problem})
			}
		}
	})
	return s
}
