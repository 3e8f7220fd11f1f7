// Package sessionserver serves GitLab's web terminal.
//
// Each request for a job announces an address and a token. GitLab keeps them with the job that it assigns, and
// its Workhorse later opens a WebSocket there on a user's behalf.
package sessionserver

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	stdlog "log"
	"net"
	"net/http"
	"net/url"
	"path"
	"sync"
	"time"

	"github.com/sirupsen/logrus"
	"k8s.io/client-go/util/cert"
	"k8s.io/utils/clock"

	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

const (
	// certificateLife outlasts any process. The key never leaves this one.
	certificateLife = 10 * 365 * 24 * time.Hour
	requestTimeout  = 10 * time.Second
	maxHeaderBytes  = 16 << 10
)

// Options are what a Server works with.
type Options struct {
	// ListenAddress is where to listen, and PublicAddress the host and port at which GitLab gets there.
	ListenAddress, PublicAddress string
	// Timeout is how long a job whose stages have ended waits for someone who is connected.
	Timeout time.Duration
	Log     logrus.FieldLogger
	Clock   clock.Clock
}

// Server is safe for concurrent use.
type Server struct {
	opts        Options
	certificate string
	http        *http.Server
	serving     sync.WaitGroup
	sessions    sync.Map // *Session by ID
}

// Listen starts a server, with a certificate that it signs itself.
func Listen(ctx context.Context, opts Options) (*Server, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", opts.ListenAddress)
	if err != nil {
		return nil, err
	}
	s, err := serve(listener, opts)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("making a certificate: %w", err), listener.Close())
	}
	return s, nil
}

func serve(listener net.Listener, opts Options) (*Server, error) {
	host := (&url.URL{Host: opts.PublicAddress}).Hostname()
	chain, key, err := cert.GenerateSelfSignedCertKeyWithOptions(cert.SelfSignedCertKeyOptions{Host: host, MaxAge: certificateLife})
	if err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair(chain, key)
	if err != nil {
		return nil, err
	}
	s, mux := &Server{opts: opts, certificate: string(chain)}, http.NewServeMux()
	mux.HandleFunc("GET /session/{id}/exec", s.route)
	// Port scans and health checks of load balancers would fill the log with failed handshakes.
	debugLog := opts.Log.WithField("server", "session").WriterLevel(logrus.DebugLevel)
	s.http = &http.Server{
		Handler: mux, ReadTimeout: requestTimeout, IdleTimeout: requestTimeout, MaxHeaderBytes: maxHeaderBytes, ErrorLog: stdlog.New(debugLog, "", 0),
	}
	s.serving.Go(func() {
		defer debugLog.Close()
		err := s.http.Serve(tls.NewListener(listener, &tls.Config{Certificates: []tls.Certificate{pair}, MinVersion: tls.VersionTLS12}))
		if !errors.Is(err, http.ErrServerClosed) {
			opts.Log.WithError(err).Error("The session server has stopped")
		}
	})
	return s, nil
}

// Close stops listening. Each session ends its own terminal.
func (s *Server) Close() {
	_ = s.http.Close()
	s.serving.Wait()
}

// Announce returns a new address and token for one request for a job. The server remembers nothing of it, so a
// request that brings no job leaves nothing behind.
func (s *Server) Announce() *spec.Session {
	return &spec.Session{URL: "https://" + s.opts.PublicAddress + "/session/" + rand.Text(), Certificate: s.certificate, Authorization: rand.Text()}
}

// Start serves an announcement that has brought a job, until the session is closed.
func (s *Server) Start(announced *spec.Session, shell Shell, log logrus.FieldLogger) *Session {
	id := path.Base(announced.URL)
	session := &Session{
		token: announced.Authorization, shell: shell, timeout: s.opts.Timeout, clock: s.opts.Clock, log: log,
		opened: make(chan struct{}), seat: make(chan struct{}, 1), forget: func() { s.sessions.Delete(id) },
	}
	session.alive, session.end = context.WithCancelCause(context.Background())
	s.sessions.Store(id, session)
	return session
}

func (s *Server) route(w http.ResponseWriter, r *http.Request) {
	session, known := s.sessions.Load(r.PathValue("id"))
	if !known {
		http.NotFound(w, r)
		return
	}
	session.(*Session).serve(w, r)
}
