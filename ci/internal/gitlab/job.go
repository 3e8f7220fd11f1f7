package gitlab

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
)

// A State is where a job stands in GitLab.
type State string

// The states of a job.
const (
	Pending   State = "pending"
	Running   State = "running"
	Canceling State = "canceling"
	Success   State = "success"
	Failed    State = "failed"
	Canceled  State = "canceled"
)

func (s State) live() bool { return s == Running || s == Canceling }

// Status is what GitLab knows of a job at one moment.
type Status struct {
	State         State
	FailureReason string
	ExitCode      int
	// Checksum came with the final update, and ChecksumOK says whether it and the size fit the log.
	// An update with no checksum counts as fitting.
	Checksum   string
	ChecksumOK bool
	// LateResults counts the final updates that came after the job had ended.
	LateResults int
	// DebugTrace says that a log patch was marked as debug output.
	DebugTrace bool
	// Session is what the manager that picked the job up announced.
	Session Session
	// SystemID is that of the manager that picked the job up.
	SystemID             string
	PickedAt, FinishedAt time.Time
}

// Finished says whether the job has ended.
func (s Status) Finished() bool { return !s.FinishedAt.IsZero() }

// A Job is a submitted job.
type Job struct {
	ID    int64
	Token string

	server            *Server
	spec              JobSpec
	payload           M
	status            Status
	trace             []byte
	artifacts         map[string]*Artifact
	reached           map[string][]time.Time
	held              map[string]chan struct{}
	cancelsGracefully bool
	deferrals         int
}

// jobCount makes IDs unique among the servers of a process.
var jobCount atomic.Int64

// Submit queues a job.
func (s *Server) Submit(spec JobSpec) *Job { return s.add(spec, Pending) }

// Unqueued returns a job that no runner will get, for a pod of the caller's own to use its gates.
func (s *Server) Unqueued(spec JobSpec) *Job { return s.add(spec, "created") }

func (s *Server) add(spec JobSpec, state State) *Job {
	spec.Timeout = cmp.Or(spec.Timeout, 10*time.Minute)
	if spec.Project == nil {
		spec.Project = s.Project(DefaultProject)
	}
	job := &Job{
		ID: 1000 + jobCount.Add(1), Token: "glcbt-64_" + rand.Text(), server: s, spec: spec, status: Status{State: state},
		artifacts: map[string]*Artifact{}, reached: map[string][]time.Time{}, held: map[string]chan struct{}{},
	}
	for _, name := range spec.Hold {
		job.held[name] = make(chan struct{})
	}
	job.payload = job.buildPayload()

	s.mu.Lock()
	defer s.mu.Unlock()
	s.jobs = append(s.jobs, job)
	s.version++
	close(s.changed)
	s.changed = make(chan struct{})
	return job
}

// Jobs returns all jobs, oldest first.
func (s *Server) Jobs() []*Job { return locked(s, func() []*Job { return slices.Clone(s.jobs) }) }

func (s *Server) findJob(r *http.Request) *Job {
	id, _ := strconv.ParseInt(r.PathValue("id"), 10, 64)
	if i := slices.IndexFunc(s.jobs, func(job *Job) bool { return job.ID == id }); i >= 0 {
		return s.jobs[i]
	}
	return nil
}

func (s *Server) findLiveJob(token string) *Job {
	if i := slices.IndexFunc(s.jobs, func(job *Job) bool { return job.Token == token && job.status.State.live() }); i >= 0 {
		return s.jobs[i]
	}
	return nil
}

// Status returns where the job stands now.
func (j *Job) Status() Status { return locked(j.server, func() Status { return j.status }) }

func (j *Job) change(apply func()) {
	j.server.mu.Lock()
	defer j.server.mu.Unlock()
	apply()
}

func (j *Job) finish(state State, reason string) {
	if !j.status.Finished() {
		j.status.State, j.status.FailureReason, j.status.FinishedAt = state, reason, time.Now()
	}
}

// Cancel presses the cancel button. A manager that advertised cancel_gracefully may then finish the
// job itself; otherwise the job is over at once.
func (j *Job) Cancel() {
	j.change(func() {
		if j.status.State == Running && j.cancelsGracefully {
			j.status.State = Canceling
		} else {
			j.finish(Canceled, "")
		}
	})
}

// Abort fails the job on GitLab's side, as for one that is stuck. Its token stops working.
func (j *Job) Abort() { j.change(func() { j.finish(Failed, "stuck_or_timeout_failure") }) }

// DeferResult answers the next final updates with 202, as GitLab does while it stores the log.
func (j *Job) DeferResult(times int) { j.change(func() { j.deferrals = times }) }

// TruncateTrace forgets the log past size bytes, so that the next patch is answered with 416.
func (j *Job) TruncateTrace(size int) {
	j.change(func() { j.trace = slices.Clip(j.trace[:min(size, len(j.trace))]) })
}

// Trace returns the log's bytes as they were sent. The caller must not change them.
func (j *Job) Trace() []byte { return locked(j.server, func() []byte { return slices.Clip(j.trace) }) }

var (
	timestamp  = regexp.MustCompile(`^\d{4}-\d\d-\d\dT[\d:.]+Z [0-9a-f]{2}[OE][ +]`)
	decoration = regexp.MustCompile(`\x1b\[[0-9;]*[a-zA-Z]|section_(start|end):\d+:[^\r\n]*\r`)
)

// Log returns the log as a person reads it: without timestamps, colours and section markers.
func (j *Job) Log() string {
	var text strings.Builder
	for i, line := range strings.Split(string(j.Trace()), "\n") {
		stamp := timestamp.FindString(line)
		if i > 0 && !strings.HasSuffix(stamp, "+") {
			text.WriteByte('\n')
		}
		text.WriteString(line[len(stamp):])
	}
	return decoration.ReplaceAllString(text.String(), "")
}

// Lines returns the lines of Log, without the space around them.
func (j *Job) Lines() []string {
	lines := strings.Split(j.Log(), "\n")
	for i, line := range lines {
		lines[i] = strings.TrimSpace(line)
	}
	return lines
}

// GateCommand returns the shell command that a script line "@name" stands for.
func (j *Job) GateCommand(name string) string {
	return fmt.Sprintf("wget -qO /dev/null %s/%d/%s", j.server.gatesURL, j.ID, url.PathEscape(name))
}

// Reached returns each time at which the script has arrived at a gate.
func (j *Job) Reached(gate string) []time.Time {
	return locked(j.server, func() []time.Time { return slices.Clone(j.reached[gate]) })
}

// Release opens a held gate for good.
func (j *Job) Release(gate string) {
	j.change(func() {
		if held, isHeld := j.held[gate]; isHeld {
			close(held)
			delete(j.held, gate)
		}
	})
}

func (s *Server) passGate(w http.ResponseWriter, r *http.Request) {
	job, name := locked(s, func() *Job { return s.findJob(r) }), r.PathValue("name")
	if job == nil {
		http.NotFound(w, r)
		return
	}
	held := locked(s, func() chan struct{} {
		job.reached[name] = append(job.reached[name], time.Now())
		return job.held[name]
	})
	if held != nil {
		select {
		case <-held:
		case <-r.Context().Done():
		}
	}
}
