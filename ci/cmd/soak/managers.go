package main

import (
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/harness"
)

// A manager is like a manager's pod: it has a system ID, a disk and a route to the API server.
type manager struct {
	*harness.Runner
	proxy   *harness.Proxy
	cutOff  bool
	process *process // the latest
}

// A process is one run of a manager.
type process struct {
	manager *manager
	// terminated is when it got SIGTERM. It and ended are zero until then.
	started, terminated, ended time.Time
	frozen                     bool
	// stalledUntil is when it should have noticed that its connections have gone silent.
	stalledUntil time.Time
	// logStart and logEnd bound its part of the manager's log.
	logStart, logEnd int
}

func (m *manager) name() string { return filepath.Base(m.Dir) }

// isUp says that the manager runs, perhaps frozen, and has not been told to stop.
func (m *manager) isUp() bool { return m.process.ended.IsZero() && m.process.terminated.IsZero() }

// newManager makes one with a new system ID and an empty disk.
func (s *soak) newManager() *manager {
	runner := s.NewRunner()
	s.runners = append(s.runners, runner)
	runner.Configure(harness.Config{Concurrent: *concurrent, Kubernetes: `running_pod_annotations = {"karpenter.sh/do-not-disrupt" = "true"}`})
	return &manager{Runner: runner, proxy: runner.UseProxy()}
}

func (s *soak) start(m *manager) {
	m.process = &process{manager: m, started: time.Now(), logStart: len(m.Log())}
	s.processes = append(s.processes, m.process)
	m.Start()
}

func (m *manager) kill() {
	m.Kill()
	m.process.ended, m.process.logEnd = time.Now(), len(m.Log())
}

func (s *soak) replace(m *manager) {
	successor := s.newManager()
	s.managers[slices.Index(s.managers, m)] = successor
	s.start(successor)
}

func (s *soak) checkManagers() {
	for _, m := range s.managers {
		if m.isUp() && !m.Running() {
			s.t.Errorf("%s has exited by itself, with status %d", m.name(), m.Wait())
			s.t.FailNow()
		}
	}
}

// pickedBy returns the process to which GitLab gave the job, or nil.
func (s *soak) pickedBy(job *soakJob) *process {
	status := job.Status()
	for _, p := range slices.Backward(s.processes) {
		// A request that a process sent just before its death may be answered after its successor has started.
		// The successor cannot have asked that soon.
		const soonest = 10 * time.Millisecond
		if p.manager.SystemID == status.SystemID && status.PickedAt.Sub(p.started) > soonest {
			return p
		}
	}
	return nil
}

// canWrite says that no fault keeps the process from the API server.
func (s *soak) canWrite(p *process) bool {
	return p.ended.IsZero() && !p.frozen && !p.manager.cutOff && !s.apiDown && time.Now().After(p.stalledUntil)
}

// wasTerminated says that a process which had the job, from GitLab or by a takeover, got SIGTERM before
// the job ended.
func (s *soak) wasTerminated(job *soakJob) bool {
	mention := regexp.MustCompile(`\bjob=` + strconv.FormatInt(job.ID, 10) + `\b`)
	return slices.ContainsFunc(s.processes, func(p *process) bool {
		if p.terminated.IsZero() || job.Status().FinishedAt.Before(p.terminated) {
			return false
		}
		return p == s.pickedBy(job) || mention.MatchString(p.manager.Log()[p.logStart:p.logEnd])
	})
}
