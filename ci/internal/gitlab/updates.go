package gitlab

import (
	"bytes"
	"cmp"
	"fmt"
	"hash/crc32"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

const intervalHeader = "X-Gitlab-Trace-Update-Interval"

func jobToken(r *http.Request) string {
	return cmp.Or(r.URL.Query().Get("token"), r.URL.Query().Get("job_token"), r.Header.Get("Job-Token"))
}

// liveJob returns the job in the request's path if the token is its own and it still runs. Otherwise
// it answers 403, never 404.
func (s *Server) liveJob(w http.ResponseWriter, r *http.Request, token string) *Job {
	job := s.findJob(r)
	if job != nil && job.Token == token {
		w.Header().Set("Job-Status", string(job.status.State))
		if job.status.State.live() {
			return job
		}
	}
	refuse(w, http.StatusForbidden)
	return nil
}

type update struct {
	Token         string `json:"token"`
	State         State  `json:"state"`
	FailureReason string `json:"failure_reason"`
	ExitCode      int    `json:"exit_code"`
	Checksum      string `json:"checksum"`
	Output        struct {
		Checksum string `json:"checksum"`
		Size     int    `json:"bytesize"`
	} `json:"output"`
}

func (s *Server) updateJob(w http.ResponseWriter, r *http.Request) {
	var u update
	if !decode(w, r, &u) {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	final := u.State == Success || u.State == Failed
	if job := s.findJob(r); final && job != nil && job.status.Finished() {
		job.status.LateResults++
	}
	job := s.liveJob(w, r, u.Token)
	switch {
	case job == nil:
	case !final && u.State != Running && u.State != Pending && u.State != "":
		refuse(w, http.StatusBadRequest)
	case final && job.deferrals > 0 && u.checksum() != "":
		job.deferrals--
		w.Header().Set(intervalHeader, "1")
		reply(w, http.StatusAccepted, http.StatusAccepted)
	default:
		if final {
			job.conclude(u)
		}
		w.Header().Set("Job-Status", string(job.status.State))
		reply(w, http.StatusOK, http.StatusOK)
	}
}

func (u update) checksum() string { return cmp.Or(u.Output.Checksum, u.Checksum) }

// conclude applies a final update. Like GitLab, it only notes a checksum that is wrong.
func (j *Job) conclude(u update) {
	j.status.ExitCode, j.status.Checksum = u.ExitCode, u.checksum()
	j.status.ChecksumOK = u.checksum() == "" ||
		u.checksum() == fmt.Sprintf("crc32:%08x", crc32.ChecksumIEEE(j.trace)) && u.Output.Size == len(j.trace)
	switch {
	case j.status.State == Canceling:
		j.finish(Canceled, u.FailureReason)
	case u.State == Failed:
		j.finish(Failed, cmp.Or(u.FailureReason, "unknown_failure"))
	default:
		j.finish(Success, "")
	}
}

func (s *Server) patchTrace(w http.ResponseWriter, r *http.Request) {
	body := bytes.NewBuffer(make([]byte, 0, max(r.ContentLength, 0)+bytes.MinRead))
	_, err := body.ReadFrom(r.Body)
	chunk := body.Bytes()
	first, _, _ := strings.Cut(r.Header.Get("Content-Range"), "-")
	offset, rangeErr := strconv.Atoi(first)
	if err != nil || rangeErr != nil {
		refuse(w, http.StatusBadRequest)
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	job := s.liveJob(w, r, jobToken(r))
	if job == nil {
		return
	}
	status := http.StatusAccepted
	switch {
	case offset == len(job.trace):
		// Doubling keeps the copying of a long log out of the benchmark's figure.
		if cap(job.trace)-len(job.trace) < len(chunk) {
			job.trace = slices.Grow(job.trace, 2*len(job.trace)+len(chunk))
		}
		job.trace = append(job.trace, chunk...)
	case offset < len(job.trace) && bytes.Equal(job.trace[offset:], chunk):
		// The chunk that was just stored, sent again because its answer was lost.
	default:
		status = http.StatusRequestedRangeNotSatisfiable
	}
	w.Header().Set("Range", fmt.Sprintf("0-%d", len(job.trace)))
	if status != http.StatusAccepted {
		w.Header().Del("Job-Status")
		refuse(w, status)
		return
	}
	job.status.DebugTrace = job.status.DebugTrace || r.URL.Query().Get("debug_trace") == "true"
	w.Header().Set(intervalHeader, seconds(s.options.TraceInterval))
	w.WriteHeader(status)
}

func (s *Server) currentJob(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if job := s.findLiveJob(jobToken(r)); job != nil {
		reply(w, http.StatusOK, M{"id": job.ID, "status": job.status.State})
	} else {
		refuse(w, http.StatusUnauthorized)
	}
}
