package manager

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/pprof"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/sirupsen/logrus"
)

const defaultPort = "9252"

// withPort adds the default port to an address that has none.
func withPort(address string) string {
	if _, _, err := net.SplitHostPort(address); err != nil {
		return net.JoinHostPort(strings.Trim(address, "[]"), defaultPort)
	}
	return address
}

// listen serves the manager's routes at address until stop is called.
func (m *manager) listen(address string, gatherer prometheus.Gatherer) (stop func(), err error) {
	return startServer(m.jobsCtx, address, routes{m.snapshot, gatherer}.handler(), m.log)
}

// startServer serves handler at address until stop is called.
func startServer(ctx context.Context, address string, handler http.Handler, log logrus.FieldLogger) (stop func(), err error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", withPort(address))
	if err != nil {
		return nil, fmt.Errorf("listen_address: %w", err)
	}
	log.WithField("address", listener.Addr().String()).Info("Metrics server listening")
	server := &http.Server{Handler: handler, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 5 * time.Minute}
	done := make(chan struct{})
	go func() {
		defer close(done)
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			log.WithError(err).Error("The metrics server has stopped")
		}
	}()
	return func() {
		_ = server.Close()
		<-done
	}, nil
}

// routes serves metrics, health checks and debugging pages.
type routes struct {
	snapshot func() snapshot
	gatherer prometheus.Gatherer
}

// handler leaves out /debug/pprof/cmdline: the routes have no authentication, and a command line can hold a token.
func (r routes) handler() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("/metrics", promhttp.HandlerFor(r.gatherer, promhttp.HandlerOpts{}))
	mux.HandleFunc("/health/ready", r.readiness)
	mux.HandleFunc("/debug/process/state", r.processState)
	mux.HandleFunc("/debug/jobs/list", r.jobList)
	mux.HandleFunc("/debug/pprof/", pprof.Index)
	mux.HandleFunc("/debug/pprof/profile", pprof.Profile)
	mux.HandleFunc("/debug/pprof/symbol", pprof.Symbol)
	mux.HandleFunc("/debug/pprof/trace", pprof.Trace)
	return mux
}

func (r routes) readiness(w http.ResponseWriter, _ *http.Request) {
	switch s := r.snapshot(); {
	case s.state == starting:
		writeText(w, http.StatusServiceUnavailable, "starting\n")
	case len(s.unready) > 0:
		var problems strings.Builder
		for _, runner := range s.unready {
			fmt.Fprintf(&problems, "runner %q (%s) takes no jobs: %s\n", runner.name, runner.shortToken, runner.problem)
		}
		writeText(w, http.StatusServiceUnavailable, problems.String())
	default:
		writeText(w, http.StatusOK, "ready\n")
	}
}

func (r routes) processState(w http.ResponseWriter, _ *http.Request) {
	writeText(w, http.StatusOK, string(r.snapshot().state)+"\n")
}

func (r routes) jobList(w http.ResponseWriter, _ *http.Request) {
	var list strings.Builder
	for _, job := range r.snapshot().jobs {
		fmt.Fprintf(&list, "url=%s state=%s stage=%s executor_stage=%s duration=%s\n",
			job.payload.JobURL(), job.state, job.stage, job.executorStage, job.duration)
	}
	w.Header().Set("X-List-Version", "2")
	writeText(w, http.StatusOK, list.String())
}

func writeText(w http.ResponseWriter, status int, text string) {
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.WriteHeader(status)
	_, _ = io.WriteString(w, text)
}
