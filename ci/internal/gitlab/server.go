// Package gitlab stands in for GitLab: the runner API, git over HTTP, and switches for the ways in
// which a real instance misbehaves. All its methods are safe for concurrent use.
package gitlab

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"sync"
	"time"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/certs"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/tools"
)

// M is a JSON object.
type M = map[string]any

// Options configures a Server. The zero value serves plain HTTP on the loopback address.
type Options struct {
	// Host is the IP address to listen on.
	Host string
	// TLS serves HTTPS, signed by Server.CA.
	TLS bool
	// ClientCerts implies TLS, and demands a certificate that Server.CA has issued.
	ClientCerts bool
	// LongPoll is how long a job request is held while the queue does not change. Default: 5 s.
	LongPoll time.Duration
	// TraceInterval is the pause between log patches that runners are asked for, in whole seconds.
	// Default: 1 s. GitLab asks for 3 s while someone watches the log.
	TraceInterval time.Duration
}

// A Server is one GitLab instance, with the runner RunnerToken and the project DefaultProject.
type Server struct {
	// URL is the address for config.toml.
	URL string
	// CA signs the server's certificate; CA.Issue makes one for a client. It is nil without TLS.
	CA *certs.Pair

	options      Options
	dir          string
	git, gitCore string
	gatesURL     string
	servers      []*http.Server
	api, extra   *http.ServeMux

	mu       sync.Mutex
	runners  []*Runner
	projects map[string]*Project
	jobs     []*Job
	version  int           // of the queue
	changed  chan struct{} // closed and replaced with each new version
	faults   []*Fault
	down     bool
	calls    []*Call
}

// Start serves a new instance on a free port, until Close.
func Start(options Options) (*Server, error) {
	s := &Server{
		options: withDefaults(options), api: http.NewServeMux(), extra: http.NewServeMux(),
		projects: map[string]*Project{}, changed: make(chan struct{}),
	}
	s.AddRunner(RunnerToken)
	s.route()
	if err := s.start(); err != nil {
		s.Close()
		return nil, fmt.Errorf("starting the GitLab stand-in: %w", err)
	}
	return s, nil
}

func withDefaults(o Options) Options {
	if o.Host == "" {
		o.Host = "127.0.0.1"
	}
	if o.LongPoll == 0 {
		o.LongPoll = 5 * time.Second
	}
	o.TraceInterval = max(o.TraceInterval, time.Second)
	o.TLS = o.TLS || o.ClientCerts
	return o
}

func (s *Server) start() (err error) {
	s.git, s.gitCore, err = tools.GetGit(context.Background())
	if err != nil {
		return err
	}
	s.dir, err = os.MkdirTemp("", "gitlab-")
	if err != nil {
		return err
	}
	config, err := s.tlsConfig()
	if err != nil {
		return err
	}
	s.URL, err = s.serve(http.HandlerFunc(s.dispatch), config)
	if err != nil {
		return err
	}
	// Gates have a port of their own, which neither TLS nor an outage affects.
	gates := http.NewServeMux()
	gates.HandleFunc("GET /{id}/{name}", s.passGate)
	s.gatesURL, err = s.serve(gates, nil)
	return err
}

func (s *Server) tlsConfig() (config *tls.Config, err error) {
	if !s.options.TLS {
		return nil, nil
	}
	s.CA, err = certs.NewCA()
	if err != nil {
		return nil, err
	}
	pair, err := s.CA.Issue("gitlab", s.options.Host)
	if err != nil {
		return nil, err
	}
	certificate, err := tls.X509KeyPair(pair.Cert, pair.Key)
	if err != nil {
		return nil, err
	}
	config = &tls.Config{Certificates: []tls.Certificate{certificate}}
	if s.options.ClientCerts {
		config.ClientAuth, config.ClientCAs = tls.RequireAndVerifyClientCert, x509.NewCertPool()
		config.ClientCAs.AppendCertsFromPEM(s.CA.Cert)
	}
	return config, nil
}

func (s *Server) serve(handler http.Handler, config *tls.Config) (url string, err error) {
	listener, err := net.Listen("tcp", net.JoinHostPort(s.options.Host, "0"))
	if err != nil {
		return "", err
	}
	url = "http://" + listener.Addr().String()
	if config != nil {
		listener, url = tls.NewListener(listener, config), "https://"+listener.Addr().String()
	}
	server := &http.Server{Handler: handler, ErrorLog: log.New(io.Discard, "", 0)}
	s.servers = append(s.servers, server)
	go func() { _ = server.Serve(listener) }()
	return url, nil
}

// Close stops the server, drops its connections and removes its files.
func (s *Server) Close() {
	for _, server := range s.servers {
		server.Close()
	}
	os.RemoveAll(s.dir)
}

// Handle mounts a handler, by http.ServeMux's patterns, ahead of GitLab's own routes. Faults and
// outages do not apply to it.
func (s *Server) Handle(pattern string, handler http.Handler) { s.extra.Handle(pattern, handler) }

func (s *Server) dispatch(w http.ResponseWriter, r *http.Request) {
	if _, pattern := s.extra.Handler(r); pattern != "" {
		s.extra.ServeHTTP(w, r)
		return
	}
	s.api.ServeHTTP(w, r)
}

// A Route is a kind of call.
type Route string

// The routes, for Calls and Fault. AnyRoute stands for all of the API, which Git is not part of.
const (
	AnyRoute          Route = ""
	Verify            Route = "POST /api/v4/runners/verify"
	Register          Route = "POST /api/v4/runners"
	Unregister        Route = "DELETE /api/v4/runners"
	UnregisterManager Route = "DELETE /api/v4/runners/managers"
	ResetToken        Route = "POST /api/v4/runners/reset_authentication_token"
	ResetTokenByID    Route = "POST /api/v4/runners/{id}/reset_authentication_token"
	RequestJob        Route = "POST /api/v4/jobs/request"
	UpdateJob         Route = "PUT /api/v4/jobs/{id}"
	PatchTrace        Route = "PATCH /api/v4/jobs/{id}/trace"
	UploadArtifact    Route = "POST /api/v4/jobs/{id}/artifacts"
	DownloadArtifact  Route = "GET /api/v4/jobs/{id}/artifacts"
	CurrentJob        Route = "GET /api/v4/job"
	Git               Route = "/"
)

func (s *Server) route() {
	for route, handler := range map[Route]http.HandlerFunc{
		Verify: s.verify, Register: s.register, Unregister: s.unregister, UnregisterManager: s.unregisterManager,
		ResetToken: s.resetToken, ResetTokenByID: s.resetTokenByID, RequestJob: s.requestJob,
		UpdateJob: s.updateJob, PatchTrace: s.patchTrace, CurrentJob: s.currentJob,
		UploadArtifact: s.uploadArtifact, DownloadArtifact: s.downloadArtifact, Git: s.serveGit,
	} {
		s.api.Handle(string(route), s.intercept(route, handler))
	}
	s.api.HandleFunc("GET /object-store/{id}", s.serveStoredArtifact)
}

func reply(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body)
}

func refuse(w http.ResponseWriter, status int) {
	reply(w, status, M{"message": fmt.Sprintf("%d %s", status, http.StatusText(status))})
}

// decode answers 400 itself when it returns false.
func decode(w http.ResponseWriter, r *http.Request, into any) bool {
	if err := json.NewDecoder(r.Body).Decode(into); err != nil {
		reply(w, http.StatusBadRequest, M{"error": err.Error()})
		return false
	}
	return true
}

// locked returns what get yields while the server's lock is held.
func locked[V any](s *Server, get func() V) V {
	s.mu.Lock()
	defer s.mu.Unlock()
	return get()
}
