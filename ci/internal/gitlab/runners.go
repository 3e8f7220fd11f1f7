package gitlab

import (
	"cmp"
	"crypto/rand"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"time"
)

// The credentials that every Server accepts.
const (
	RunnerToken       = "glrt-example0123456789abcd"
	RegistrationToken = "GR1348941exampleRegistration"
	PersonalToken     = "glpat-examplePersonalToken"
)

// A Runner is a runner as GitLab records it.
type Runner struct {
	ID int

	server   *Server
	token    string // empty once the runner is deleted
	lifetime time.Duration
	expires  *time.Time
	managers map[string]Info
}

// Info is what a manager says about itself.
type Info struct {
	Version  string          `json:"version"`
	Executor string          `json:"executor"`
	Features map[string]bool `json:"features"`
}

type runnerRequest struct {
	Token      string  `json:"token"`
	SystemID   string  `json:"system_id"`
	LastUpdate string  `json:"last_update"`
	Info       Info    `json:"info"`
	Session    Session `json:"session"`
}

// AddRunner creates a runner, as an administrator does before `register`.
func (s *Server) AddRunner(token string) *Runner {
	return locked(s, func() *Runner { return s.addRunner(token) })
}

func (s *Server) addRunner(token string) *Runner {
	runner := &Runner{ID: len(s.runners) + 1, server: s, token: token, managers: map[string]Info{}}
	s.runners = append(s.runners, runner)
	return runner
}

// Runner returns the runner that has this token now, or nil.
func (s *Server) Runner(token string) *Runner {
	return locked(s, func() *Runner { return s.findRunner(token) })
}

func (s *Server) findRunner(token string) *Runner {
	for _, runner := range s.runners {
		if token != "" && runner.token == token && (runner.expires == nil || time.Now().Before(*runner.expires)) {
			return runner
		}
	}
	return nil
}

// Token returns the runner's present token, or "" once it has been deleted.
func (r *Runner) Token() string { return locked(r.server, func() string { return r.token }) }

// Managers returns, by system ID, what each manager said at its first contact.
func (r *Runner) Managers() map[string]Info {
	return locked(r.server, func() map[string]Info { return maps.Clone(r.managers) })
}

// SetTokenLifetime makes the present token, and each that replaces it, expire after d.
func (r *Runner) SetTokenLifetime(d time.Duration) {
	r.server.mu.Lock()
	defer r.server.mu.Unlock()
	r.lifetime, r.expires = d, new(time.Now().Add(d))
}

// meet records a manager. Like GitLab, it keeps what the first contact said.
func (r *Runner) meet(request runnerRequest) Info {
	id := cmp.Or(request.SystemID, "<legacy>")
	if _, known := r.managers[id]; !known {
		r.managers[id] = request.Info
	}
	return r.managers[id]
}

func (r *Runner) credentials() M {
	return M{"id": r.ID, "token": r.token, "token_expires_at": r.expires}
}

func (r *Runner) rotate() M {
	r.token = "glrt-" + rand.Text()
	if r.lifetime > 0 {
		r.expires = new(time.Now().Add(r.lifetime))
	}
	return M{"token": r.token, "token_expires_at": r.expires}
}

// asRunner calls handle, under the lock, for the runner whose token is in the request's body.
func (s *Server) asRunner(w http.ResponseWriter, r *http.Request, handle func(*Runner, runnerRequest)) {
	var request runnerRequest
	if !decode(w, r, &request) {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch runner := s.findRunner(request.Token); {
	case runner == nil:
		refuse(w, http.StatusForbidden)
	case len(request.SystemID) > 64:
		refuse(w, http.StatusBadRequest)
	default:
		handle(runner, request)
	}
}

func (s *Server) verify(w http.ResponseWriter, r *http.Request) {
	s.asRunner(w, r, func(runner *Runner, request runnerRequest) {
		runner.meet(request)
		reply(w, http.StatusOK, runner.credentials())
	})
}

func (s *Server) register(w http.ResponseWriter, r *http.Request) {
	var request runnerRequest
	if !decode(w, r, &request) {
		return
	}
	if request.Token != RegistrationToken {
		refuse(w, http.StatusForbidden)
		return
	}
	reply(w, http.StatusCreated, locked(s, func() M { return s.addRunner("glrtr-" + rand.Text()).credentials() }))
}

func (s *Server) unregister(w http.ResponseWriter, r *http.Request) {
	s.asRunner(w, r, func(runner *Runner, _ runnerRequest) {
		runner.token = ""
		w.WriteHeader(http.StatusNoContent)
	})
}

func (s *Server) unregisterManager(w http.ResponseWriter, r *http.Request) {
	s.asRunner(w, r, func(runner *Runner, request runnerRequest) {
		switch _, known := runner.managers[request.SystemID]; {
		case request.SystemID == "":
			refuse(w, http.StatusBadRequest)
		case !known:
			refuse(w, http.StatusNotFound)
		default:
			delete(runner.managers, request.SystemID)
			w.WriteHeader(http.StatusNoContent)
		}
	})
}

func (s *Server) resetToken(w http.ResponseWriter, r *http.Request) {
	s.asRunner(w, r, func(runner *Runner, _ runnerRequest) { reply(w, http.StatusCreated, runner.rotate()) })
}

func (s *Server) resetTokenByID(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	i := slices.IndexFunc(s.runners, func(runner *Runner) bool {
		return runner.token != "" && strconv.Itoa(runner.ID) == r.PathValue("id")
	})
	if i < 0 || r.Header.Get("Private-Token") != PersonalToken {
		refuse(w, http.StatusForbidden)
		return
	}
	reply(w, http.StatusCreated, s.runners[i].rotate())
}

func (s *Server) requestJob(w http.ResponseWriter, r *http.Request) {
	var changed <-chan struct{}
	s.asRunner(w, r, func(runner *Runner, request runnerRequest) {
		manager, version := runner.meet(request), "v"+strconv.Itoa(s.version)
		if request.LastUpdate == version {
			changed = s.changed
		} else if job := s.assign(runner, request, manager); job != nil {
			reply(w, http.StatusCreated, job.payload)
		} else {
			w.Header().Set("X-Gitlab-Last-Update", version)
			w.WriteHeader(http.StatusNoContent)
		}
	})
	if changed == nil {
		return
	}
	// Workhorse ends the wait with a bare 204, even for a new job: that comes with the next request.
	select {
	case <-changed:
	case <-time.After(s.options.LongPoll):
	case <-r.Context().Done():
	}
	w.Header().Set("Gitlab-Ci-Builds-Polling", "yes")
	w.WriteHeader(http.StatusNoContent)
}

// assign starts the oldest job that waits for this runner. As in GitLab, a job that needs a feature
// which the manager does not advertise fails.
func (s *Server) assign(runner *Runner, request runnerRequest, manager Info) *Job {
	for _, job := range s.jobs {
		if job.status.State != Pending || job.spec.Runner != nil && job.spec.Runner != runner {
			continue
		}
		if slices.ContainsFunc(job.spec.requiredFeatures(), func(name string) bool { return !request.Info.Features[name] }) {
			job.finish(Failed, "runner_unsupported")
			continue
		}
		job.status.State, job.status.PickedAt, job.status.SystemID = Running, time.Now(), request.SystemID
		job.status.Session = request.Session
		job.cancelsGracefully = manager.Features["cancel_gracefully"]
		return job
	}
	return nil
}
