// Package manager takes jobs from GitLab for every runner of a config, within its limits, until it is told
// to stop. It reloads the config, rotates tokens, and serves metrics and health checks.
package manager

import (
	"context"
	"os"
	"sync"
	"time"

	"github.com/sirupsen/logrus"
	"k8s.io/utils/clock"

	"github.com/gitlabrunner/gitlab-runner/common"
)

// state is where the process is in its life. The names are those of upstream's metric.
type state string

const (
	starting state = "starting"
	running  state = "running"
	draining state = "graceful-shutdown"
	aborting state = "forceful-shutdown"
)

type manager struct {
	platform platform
	systemID string
	log      logrus.FieldLogger
	clock    clock.Clock
	metrics  *metrics
	slots    *slots
	// maxJobs is how many jobs to take before draining, and idleLimit how long to wait for one. Zero is no end.
	maxJobs   int
	idleLimit time.Duration

	// jobsCtx ends when running jobs must be aborted.
	jobsCtx   context.Context
	abortJobs context.CancelFunc

	// applying lets one config be taken up at a time. It is taken before the monitor's lock.
	applying sync.Mutex

	// monitor guards what follows, and the changing fields of every runner, request and job.
	monitor *monitor
	state   state
	config  *common.Config
	status  configStatus
	// rotated maps each token that this process traded in to its successor.
	rotated map[string]issuedToken
	// runners includes those that have left the config and still have jobs.
	runners []*runner
	taken   int
	lastJob time.Time
}

func newManager(p platform, systemID string, log logrus.FieldLogger, clk clock.Clock, metrics *metrics) *manager {
	m := &manager{
		platform: p, systemID: systemID, log: log, clock: clk, metrics: metrics,
		monitor: newMonitor(clk), state: starting, config: &common.Config{},
		rotated: map[string]issuedToken{}, lastJob: clk.Now(),
	}
	m.slots = &slots{
		monitor:    m.monitor,
		concurrent: func() int { return m.config.GetConcurrent() },
		runners:    func() []*runner { return m.runners },
	}
	m.jobsCtx, m.abortJobs = context.WithCancel(context.Background())
	return m
}

// run follows the signals, and the file if there is one, until the last runner has stopped. The first config
// has been applied, and had the digest given.
func (m *manager) run(ctx context.Context, signals <-chan os.Signal, file configFile, digest string) error {
	upkeep, stopUpkeep := context.WithCancel(context.WithoutCancel(ctx))
	defer stopUpkeep()
	var tasks sync.WaitGroup
	tasks.Go(func() {
		m.monitor.until(upkeep, m.stopping)
		stopUpkeep()
	})
	hangup := make(chan struct{}, 1)
	if file != nil {
		watcher := &configWatcher{
			source: file, apply: m.apply,
			clock: m.clock, log: m.log, loads: m.metrics.configLoads, loadErrors: m.metrics.configLoadErrors,
		}
		tasks.Go(func() { watcher.run(upkeep, digest, hangup) })
		rotator := &tokenRotator{
			monitor: m.monitor, sessions: m.activeSessions, apply: m.applyToken, store: file,
			clock: m.clock, log: m.log, saves: m.metrics.configSaves, saveErrors: m.metrics.configSaveErrors,
		}
		tasks.Go(func() { rotator.run(upkeep) })
	}
	if m.idleLimit > 0 {
		tasks.Go(func() { m.drainWhenIdle(upkeep) })
	}
	if err := m.supervise(ctx, signals, hangup); err != nil {
		return err
	}
	tasks.Wait()
	return nil
}

// activeSessions returns the session of each runner that has not retired. The caller holds the lock.
func (m *manager) activeSessions() (sessions []session) {
	for _, r := range m.runners {
		if !r.retired {
			sessions = append(sessions, r.session)
		}
	}
	return sessions
}

// stopping reports whether a drain or an abort has begun. The caller holds the lock.
func (m *manager) stopping() bool { return m.state == draining || m.state == aborting }

// drain stops asking for jobs and lets the running ones finish. The caller is inside update.
func (m *manager) drain() {
	if m.stopping() {
		return
	}
	m.state = draining
	for _, r := range m.runners {
		r.stopAsking()
	}
}

// abort also ends the running jobs. The caller is inside update.
func (m *manager) abort() {
	m.drain()
	m.state = aborting
	m.abortJobs()
}
