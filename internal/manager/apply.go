package manager

import (
	"maps"
	"reflect"
	"slices"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/internal/config"
)

// change is what a config means for one of its entries.
type change struct {
	// runner is nil for an entry that is new.
	runner  *runner
	session session
}

// plan is what a config means for the manager.
type plan struct {
	// config has the settings that will be in force.
	config  *common.Config
	changes []change
	status  configStatus
}

// apply takes up each entry of a config that is not refused. A refused one goes on as it was, if it has been
// running. If all are refused, nothing changes. Running jobs keep the settings that they began with.
func (m *manager) apply(loaded *config.Loaded) error {
	m.applying.Lock()
	defer m.applying.Unlock()
	p := m.plan(loaded)
	if p.status.allRefused() {
		return &config.Error{Source: loaded.Source, Faults: slices.Concat(p.status.global, p.status.faults())}
	}
	p.status.logFaults(m.log, loaded.Source)
	m.carryOut(p)
	return nil
}

// applyToken puts a token that was traded in to use. What the config's faults are does not change.
func (m *manager) applyToken(old string, token issuedToken) error {
	m.applying.Lock()
	defer m.applying.Unlock()
	m.rotated[old] = token
	p := m.plan(asLoaded(m.config))
	if faults := p.status.faults(); len(faults) > 0 {
		return &config.Error{Source: "the settings in force", Faults: faults}
	}
	p.status = m.status
	m.carryOut(p)
	return nil
}

// asLoaded presents settings that have been checked as a loaded config.
func asLoaded(settings *common.Config) *config.Loaded {
	loaded := &config.Loaded{Config: settings}
	for _, runner := range settings.Runners {
		loaded.Entries = append(loaded.Entries, config.Checked{Runner: runner})
	}
	return loaded
}

// carryOut puts a plan into force. Like plan, it needs m.applying to be held. That lock alone is enough to
// read m.config, m.status, m.rotated and the runners' sessions, since nothing else writes them.
func (m *manager) carryOut(p plan) {
	m.monitor.update(func() {
		if m.stopping() {
			return
		}
		if m.state == running && p.config.ListenAddress != m.config.ListenAddress {
			m.log.Warn("The changed listen_address takes effect at the next start")
		}
		if m.state == running && p.config.SessionServer != m.config.SessionServer {
			m.log.Warn("The changed [session_server] takes effect at the next start")
		}
		m.state, m.config, m.status = running, p.config, p.status
		m.platform.configured(p.config.Runners)
		for _, r := range m.runners {
			if !r.retired && !slices.ContainsFunc(p.changes, func(c change) bool { return c.runner == r }) {
				r.log.WithField("jobs", len(r.jobs)).Info("Runner has left the config; its jobs will finish")
				r.removed = true
				r.stopAsking()
			}
		}
		for _, c := range p.changes {
			m.commit(c)
		}
	})
}

func (m *manager) commit(c change) {
	r := c.runner
	m.metrics.expect(c.session.config())
	if r == nil {
		m.start(c.session)
		return
	}
	r.polling.reset(pollSettingsOf(m.config, c.session.config()))
	if r.session != c.session {
		r.session, r.log = c.session, logOf(m.log, c.session.config())
		r.executor.reconfigure(c.session)
		r.withdrawRequests()
	}
}

// plan finds each entry's runner, and prepares the sessions that are new. It changes nothing.
func (m *manager) plan(loaded *config.Loaded) plan {
	var (
		runners       []*runner
		before, after []*common.RunnerConfig
		indexes       []int
	)
	m.monitor.view(func() {
		for _, r := range m.runners {
			if !r.retired {
				runners, before = append(runners, r), append(before, r.session.config())
			}
		}
	})
	for i, entry := range loaded.Entries {
		if !entry.Skipped {
			indexes, after = append(indexes, i), append(after, withLatestToken(entry.Runner, m.rotated))
		}
	}

	settings := *loaded.Config
	settings.Runners = nil
	p := plan{config: &settings, status: configStatus{global: loaded.GlobalFaults}}
	for i, origin := range match(before, after) {
		var (
			c    change
			last *common.RunnerConfig
		)
		if origin >= 0 {
			c, last = change{runner: runners[origin], session: runners[origin].session}, withLatestToken(before[origin], m.rotated)
		}
		entry := config.Checked{Runner: after[i], Faults: loaded.Entries[indexes[i]].Faults}
		status := statusOf(entry, last)
		next, err := m.sessionFor(loaded.Config, status.settings, c.session)
		if err == nil {
			c.session = next
		} else {
			fault := loaded.ProblemAt(indexes[i], "", err.Error())
			fault.Severity = config.EntryRefused
			entry.Faults = append(slices.Clone(entry.Faults), fault)
			status = statusOf(entry, last)
		}
		p.status.entries = append(p.status.entries, status)
		if c.session != nil {
			p.changes, settings.Runners = append(p.changes, c), append(settings.Runners, c.session.config())
		}
	}
	return p
}

// sessionFor returns the current session if it has these settings, and else a new one. Nil settings have none.
func (m *manager) sessionFor(global *common.Config, settings *common.RunnerConfig, current session) (session, error) {
	sameGlobals := maps.Equal(m.config.Labels, global.Labels) && m.config.GetConnectionMaxAge() == global.GetConnectionMaxAge()
	if settings == nil || (current != nil && sameGlobals && reflect.DeepEqual(current.config(), settings)) {
		return current, nil
	}
	return m.platform.connect(global, settings)
}

// match returns, for each entry of after, the index of the same runner in before, or -1. A runner stays the
// same when its token changes, if its ID or else its name says so.
func match(before, after []*common.RunnerConfig) []int {
	origins := slices.Repeat([]int{-1}, len(after))
	for _, same := range []func(a, b *common.RunnerConfig) bool{
		func(a, b *common.RunnerConfig) bool { return a.Token == b.Token },
		func(a, b *common.RunnerConfig) bool { return a.URL == b.URL && a.ID != 0 && a.ID == b.ID },
		func(a, b *common.RunnerConfig) bool {
			return a.URL == b.URL && a.Name == b.Name && (a.ID == 0 || b.ID == 0)
		},
	} {
		for i, entry := range after {
			for j, old := range before {
				if origins[i] < 0 && same(old, entry) && !slices.Contains(origins, j) {
					origins[i] = j
				}
			}
		}
	}
	return origins
}
