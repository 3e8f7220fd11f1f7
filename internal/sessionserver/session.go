package sessionserver

import (
	"context"
	"crypto/subtle"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gorilla/websocket"
	"github.com/sirupsen/logrus"
	"k8s.io/utils/clock"

	"github.com/gitlabrunner/gitlab-runner/internal/jobpod"
)

// podPatience is how long a connection waits for the job's pod.
const podPatience = time.Minute

var errJobEnded = errors.New("the job has ended")

// Shell runs a shell with a TTY in a pod, and returns when that exits or ctx ends.
type Shell func(ctx context.Context, pod jobpod.Ref, in io.Reader, out io.Writer) error

// Session is one job's terminal, for one person at a time. It implements job.Terminal.
type Session struct {
	token   string
	shell   Shell
	timeout time.Duration
	clock   clock.Clock
	log     logrus.FieldLogger
	forget  func()

	alive context.Context
	end   context.CancelCauseFunc

	pod    atomic.Pointer[jobpod.Ref]
	open   sync.Once
	opened chan struct{}
	// seat is full while someone is connected, and for good once Wait has taken it.
	seat chan struct{}
}

// Open lets people into the pod. A later call names the pod that has replaced it.
func (s *Session) Open(pod jobpod.Ref) {
	s.pod.Store(&pod)
	s.open.Do(func() { close(s.opened) })
}

// Wait holds the job for as long as someone stays connected, up to the timeout. It then closes the session.
func (s *Session) Wait(ctx context.Context, log jobpod.Log) {
	defer s.Close()
	if taken := s.takeSeat(); taken || ctx.Err() != nil || s.alive.Err() != nil {
		return
	}
	log.Infof("A terminal is connected. The job ends when that is closed, or in %s at the latest (session_timeout).", s.timeout)
	timer := s.clock.NewTimer(s.timeout)
	defer timer.Stop()
	select {
	case s.seat <- struct{}{}:
		log.Infof("The terminal has been closed.")
	case <-timer.C():
		s.end(fmt.Errorf("session_timeout (%s) has passed since the job's last stage", s.timeout))
		log.Warnf("Closing the terminal: %v.", context.Cause(s.alive))
	case <-ctx.Done():
	}
}

// Close disconnects whoever is there, and has the server forget the session. It may be repeated.
func (s *Session) Close() {
	s.forget()
	s.end(errJobEnded)
}

func (s *Session) takeSeat() bool {
	select {
	case s.seat <- struct{}{}:
		return true
	default:
		return false
	}
}

func (s *Session) serve(w http.ResponseWriter, r *http.Request) {
	if status := s.admit(r); status != http.StatusOK {
		http.Error(w, http.StatusText(status), status)
		return
	}
	defer func() { <-s.seat }()
	upgrader := websocket.Upgrader{Subprotocols: []string{subprotocol}, HandshakeTimeout: requestTimeout}
	conn, err := upgrader.Upgrade(w, r, nil)
	if err != nil {
		return // Upgrade has answered.
	}
	s.log.WithField("remote", r.RemoteAddr).Info("A web terminal has been opened")
	err = relay(s.alive, conn, func(ctx context.Context, in io.Reader, out io.Writer) error {
		return s.shell(ctx, *s.pod.Load(), in, out)
	})
	log := s.log
	if err != nil {
		log = log.WithField("reason", err.Error())
	}
	log.Info("The web terminal has been closed")
}

// admit returns the status of a refusal, or else takes the seat.
func (s *Session) admit(r *http.Request) int {
	if subtle.ConstantTimeCompare([]byte(r.Header.Get("Authorization")), []byte(s.token)) != 1 {
		return http.StatusUnauthorized
	}
	if !websocket.IsWebSocketUpgrade(r) {
		return http.StatusMethodNotAllowed
	}
	patience := s.clock.NewTimer(podPatience)
	defer patience.Stop()
	select {
	case <-s.opened:
	case <-s.alive.Done():
		return http.StatusNotFound
	case <-patience.C():
		return http.StatusServiceUnavailable
	case <-r.Context().Done():
		return http.StatusServiceUnavailable
	}
	if taken := s.takeSeat(); !taken {
		return http.StatusLocked
	}
	return http.StatusOK
}
