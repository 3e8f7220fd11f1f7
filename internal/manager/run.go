package manager

import (
	"cmp"
	"context"
	"os"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/sirupsen/logrus"
	"k8s.io/utils/clock"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/reaper"
	"github.com/gitlabrunner/gitlab-runner/internal/config"
)

// singleUnhealthyInterval is how long RunSingle waits after GitLab has refused the token.
const singleUnhealthyInterval = 5 * time.Minute

// Process is what a manager needs from the process that it runs in.
type Process struct {
	SystemID string
	Log      *logrus.Logger
	// Signals delivers SIGQUIT (drain), SIGTERM and SIGINT (abort), and SIGHUP (reload).
	Signals <-chan os.Signal
}

// File is a config file.
type File struct {
	Path string
	// Loaded is what it holds at the start.
	Loaded *config.Loaded
	Reload func(path string) (*config.Loaded, error)
}

// Run serves the runners of a config until a signal, or the end of ctx, stops it. A listenAddress beats the config's.
func Run(ctx context.Context, process Process, file File, listenAddress string) error {
	loaded := file.Loaded
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	m, p := assemble(process, registry)
	p.configPath = file.Path

	if address := cmp.Or(listenAddress, loaded.Config.ListenAddress); address != "" {
		stop, err := m.listen(address, registry)
		if err != nil {
			return err
		}
		defer stop()
	}
	defer p.serveTerminals(ctx, loaded.Config.SessionServer)()
	if err := m.apply(loaded); err != nil {
		return err
	}
	defer background(p.guard.Run)()
	m.metrics.configLoads.Inc()
	if len(loaded.Config.Runners) == 0 {
		m.log.Warnf("%s has no runner to serve; `gitlab-runner register` adds one, which is taken up without a restart", file.Path)
	}
	return m.run(ctx, process.Signals, diskFile{file}, loaded.Digest)
}

// RunSingle runs one runner's jobs, one at a time, until it has had maxJobs or none for idleLimit. Zero is no
// limit. It keeps no pool, reaps nothing and takes no job over, so that it can run beside other managers.
func RunSingle(ctx context.Context, process Process, runner *common.RunnerConfig, maxJobs int, idleLimit time.Duration) error {
	m, p := assemble(process, prometheus.NewRegistry())
	m.maxJobs, m.idleLimit, p.ownJobsOnly = maxJobs, idleLimit, true

	single := *runner
	single.UnhealthyRequestsLimit, single.UnhealthyInterval = 1, new(singleUnhealthyInterval)
	loaded := asLoaded(&common.Config{Concurrent: 1, Runners: []*common.RunnerConfig{&single}})
	loaded.Source = "the runner's configuration"
	if err := m.apply(loaded); err != nil {
		return err
	}
	defer background(p.guard.Run)()
	return m.run(ctx, process.Signals, nil, "")
}

// Reap makes one sweep of the reaper for a runner of the config.
func Reap(ctx context.Context, process Process, global *common.Config, runner *common.RunnerConfig, dryRun bool) (reaper.Report, error) {
	p := newKubernetesPlatform(process, prometheus.NewRegistry())
	client, err := p.gitlab(global, runner)
	if err != nil {
		return reaper.Report{}, err
	}
	return p.reaper(runner, client, nil).Sweep(ctx, dryRun)
}

// assemble makes a manager for Kubernetes, and registers every metric of the program.
func assemble(process Process, registerer prometheus.Registerer) (*manager, *kubernetesPlatform) {
	metrics := newMetrics(registerer, process.SystemID)
	process.Log.AddHook(metrics)
	p := newKubernetesPlatform(process, registerer)
	m := newManager(p, process.SystemID, process.Log, clock.RealClock{}, metrics)
	registerer.MustRegister(gauges{m})
	return m, p
}

// diskFile is the configFile of a real run.
type diskFile struct{ File }

func (f diskFile) digest() (string, error) { return config.Digest(f.Path) }

func (f diskFile) load() (*config.Loaded, error) { return f.Reload(f.Path) }

func (f diskFile) canSaveToken(token string) error { return config.CanSaveToken(f.Path, token) }

func (f diskFile) saveToken(old string, t issuedToken) error {
	return config.SaveToken(f.Path, old, config.Token{Value: t.value, ObtainedAt: t.obtained, ExpiresAt: t.expires})
}
