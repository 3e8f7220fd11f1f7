package manager

import (
	"context"
	"runtime/debug"
	"slices"
	"time"

	"github.com/sirupsen/logrus"

	lifecycle "github.com/gitlabrunner/gitlab-runner/internal/job"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
	"github.com/gitlabrunner/gitlab-runner/internal/summary"
)

// failJobTimeout bounds the report on a job that could not report for itself.
const failJobTimeout = 2 * time.Minute

// activeJob is what the manager knows of a job that it runs.
type activeJob struct {
	session    session
	assignment spec.Assignment
	log        logrus.FieldLogger

	// The manager's monitor guards these. Nothing waits for them to change.
	stage      string
	stageBegan time.Time
	// waited is the time from pickup until the job's first pod had a node. It is nil before that, and after a takeover.
	waited *time.Duration
}

// admit gives a new job its concurrency IDs and its slot. The caller is inside update.
func (m *manager) admit(r *runner, s session, a *spec.Assignment) *activeJob {
	a.ConcurrentID, a.ProjectConcurrentID = concurrencyIDs(r.jobs, a.Payload.Info.ProjectID)
	job := m.enter(r, s, *a)
	job.log.WithField("repo_url", a.Payload.ProjectURL()).Info("Checking for jobs... received")
	m.metrics.jobReceived(s.config(), a.Payload.Info, m.clock.Now())
	m.countTaken()
	return job
}

func (m *manager) countTaken() {
	m.taken++
	if m.taken == m.maxJobs {
		m.drain()
	}
}

// adopt runs a job that another manager began. It counts like any other, but no limit turns it away: it is
// running already.
func (m *manager) adopt(r *runner, w work) {
	var job *activeJob
	m.monitor.update(func() { job = m.enter(r, r.session, w.assignment) })
	go m.execute(r, job, func() {}, w.run)
}

func (m *manager) enter(r *runner, s session, a spec.Assignment) *activeJob {
	log := logOf(m.log, s.config()).WithFields(logrus.Fields{"job": a.Payload.ID, "project": a.Payload.Info.ProjectID})
	job := &activeJob{session: s, assignment: a, log: log}
	r.jobs = append(r.jobs, job)
	r.executor.setJobs(len(r.jobs))
	return job
}

// concurrencyIDs returns the lowest numbers that none of a runner's jobs has, and none of those of one project.
func concurrencyIDs(jobs []*activeJob, project int64) (inRunner, inProject int) {
	runnerIDs, projectIDs := map[int]bool{}, map[int]bool{}
	for _, job := range jobs {
		runnerIDs[job.assignment.ConcurrentID] = true
		if job.assignment.Payload.Info.ProjectID == project {
			projectIDs[job.assignment.ProjectConcurrentID] = true
		}
	}
	for runnerIDs[inRunner] {
		inRunner++
	}
	for projectIDs[inProject] {
		inProject++
	}
	return inRunner, inProject
}

// execute runs a job that has been entered, and frees its slot.
func (m *manager) execute(r *runner, job *activeJob, placed func(), run func(context.Context, progress) outcome) {
	result := m.recoverPanic(job, func() outcome {
		return run(m.jobsCtx, progress{placed: placed, stage: func(name string) { m.setStage(job, name) }})
	})
	m.setStage(job, "")
	took := m.clock.Since(job.assignment.Received)
	switch s := m.summarize(job, result, took); {
	case result.handedOver:
		job.log.WithField("duration_s", s.Duration).Info("Another manager has taken the job over")
	case result.failure != nil:
		m.metrics.jobEnded(job.session.config(), s)
		job.log.WithFields(s.Fields()).Warn("Job failed: " + result.failure.Message)
	default:
		m.metrics.jobEnded(job.session.config(), s)
		job.log.WithFields(s.Fields()).Info("Job succeeded")
	}
	m.monitor.update(func() {
		r.jobs = slices.DeleteFunc(r.jobs, func(other *activeJob) bool { return other == job })
		r.executor.setJobs(len(r.jobs))
		m.lastJob = m.clock.Now()
	})
}

func (m *manager) notePlaced(job *activeJob) {
	m.monitor.view(func() {
		if job.waited == nil {
			job.waited = new(m.clock.Since(job.assignment.Received))
		}
	})
}

// summarize completes a job's summary with the times that the manager has measured.
func (m *manager) summarize(job *activeJob, result outcome, took time.Duration) summary.Summary {
	s := result.summary
	if s.Cause == "" {
		s = lifecycle.Summarize(job.assignment, lifecycle.State{Failure: result.failure})
	}
	s.Duration = summary.Seconds(took)
	m.monitor.view(func() {
		if job.waited != nil {
			s.Waiting = new(summary.Seconds(*job.waited))
		}
	})
	return s
}

// recoverPanic calls run, and turns a panic into the failure of this one job.
func (m *manager) recoverPanic(job *activeJob, run func() outcome) (result outcome) {
	defer func() {
		cause := recover()
		if cause == nil {
			return
		}
		job.log.WithField("stack", string(debug.Stack())).Errorf("The job met a bug in the runner: %v", cause)
		// The panic's value stays out of the job's log, where nothing would mask it.
		result.failure = spec.Fail(spec.SystemFailure, "the job met a bug in the runner; the runner's own log has the details")
		m.failJob(job.session, job.log, job.assignment.Payload.ID, job.assignment.Payload.Token, result.failure.Message)
	}()
	return run()
}

func (m *manager) failJob(s session, log logrus.FieldLogger, id int64, token, message string) {
	ctx, cancel := context.WithTimeout(context.Background(), failJobTimeout)
	defer cancel()
	if err := s.FailJob(ctx, id, token, message); err != nil {
		log.WithError(err).Error("Could not tell GitLab that the job failed")
	}
}

func (m *manager) setStage(job *activeJob, name string) {
	m.monitor.view(func() {
		now := m.clock.Now()
		if job.stage != "" {
			m.metrics.stageEnded(job.session.config(), job.stage, now.Sub(job.stageBegan))
		}
		job.stage, job.stageBegan = name, now
	})
}

// status names where a job is, in the words of upstream's metrics. The caller holds the lock.
func (j *activeJob) status() (state, stage, executorStage string) {
	switch j.stage {
	case "", "resolve_secrets", "prepare_executor":
		return "pending", j.stage, "prepare"
	}
	return "running", j.stage, "run"
}
