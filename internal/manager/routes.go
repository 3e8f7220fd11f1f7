package manager

import (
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

	"github.com/gitlabrunner/gitlab-runner/common"
)

const defaultPort = "9252"

// withPort adds the default port to an address that has none.
func withPort(address string) string {
	if _, _, err := net.SplitHostPort(address); err != nil {
		return net.JoinHostPort(strings.Trim(address, "[]"), defaultPort)
	}
	return address
}

// listen serves the routes at address until stop is called.
func (m *manager) listen(address string, gatherer prometheus.Gatherer) (stop func(), err error) {
	listener, err := new(net.ListenConfig).Listen(m.jobsCtx, "tcp", withPort(address))
	if err != nil {
		return nil, fmt.Errorf("listen_address: %w", err)
	}
	m.log.WithField("address", listener.Addr().String()).Info("Metrics server listening")
	server := &http.Server{Handler: m.routes(gatherer), ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 5 * time.Minute}
	done := make(chan struct{})
	go func() {
		defer close(done)
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			m.log.WithError(err).Error("The metrics server has stopped")
		}
	}()
	return func() {
		_ = server.Close()
		<-done
	}, nil
}

// routes leaves out /debug/pprof/cmdline: they have no authentication, and a command line can hold a token.
func (m *manager) routes(gatherer prometheus.Gatherer) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("/metrics", promhttp.HandlerFor(gatherer, promhttp.HandlerOpts{}))
	mux.HandleFunc("/health/ready", m.page(m.readiness))
	mux.HandleFunc("/debug/process/state", m.page(func(http.Header) (int, string) { return http.StatusOK, string(m.state) + "\n" }))
	mux.HandleFunc("/debug/jobs/list", m.page(m.jobList))
	mux.HandleFunc("/debug/pprof/", pprof.Index)
	mux.HandleFunc("/debug/pprof/profile", pprof.Profile)
	mux.HandleFunc("/debug/pprof/symbol", pprof.Symbol)
	mux.HandleFunc("/debug/pprof/trace", pprof.Trace)
	return mux
}

// page renders text under the lock and sends it outside, so that a slow reader holds up no job.
func (m *manager) page(render func(http.Header) (status int, text string)) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		var (
			status int
			text   string
		)
		m.monitor.view(func() { status, text = render(w.Header()) })
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		w.WriteHeader(status)
		_, _ = io.WriteString(w, text)
	}
}

func (m *manager) readiness(http.Header) (int, string) {
	if m.state == starting {
		return http.StatusServiceUnavailable, "starting\n"
	}
	var problems strings.Builder
	report := func(runner *common.RunnerConfig, problem string) {
		fmt.Fprintf(&problems, "runner %q (%s) takes no jobs: %s\n", runner.Name, runner.ShortToken(), problem)
	}
	for _, r := range m.runners {
		if problem := r.problem(m.clock.Now()); problem != "" {
			report(r.session.config(), problem)
		}
	}
	for _, entry := range m.status.entries {
		// This page has no authentication, and a fault's message may quote the config.
		if entry.settings == nil {
			report(entry.Runner, "its entry in the config is refused; the log says why")
		}
	}
	if problems.Len() > 0 {
		return http.StatusServiceUnavailable, problems.String()
	}
	return http.StatusOK, "ready\n"
}

// problem says why a runner that should ask for jobs does not, or is empty.
func (r *runner) problem(now time.Time) string {
	switch {
	case r.retired:
	case r.unready != nil:
		return r.unready.Error()
	case r.polling.unhealthy(now):
		return tokenRefused
	}
	return ""
}

func (m *manager) jobList(header http.Header) (int, string) {
	header.Set("X-List-Version", "2")
	var list strings.Builder
	for _, r := range m.runners {
		for _, job := range r.jobs {
			state, stage, executorStage := job.status()
			fmt.Fprintf(&list, "url=%s state=%s stage=%s executor_stage=%s duration=%s\n",
				job.assignment.Payload.JobURL(), state, stage, executorStage, m.clock.Since(job.assignment.Received))
		}
	}
	return http.StatusOK, list.String()
}
