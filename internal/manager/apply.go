package manager

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/gitlabrunner/gitlab-runner/common"
)

// change is what a config means for one of its entries.
type change struct {
	// runner is nil for an entry that is new.
	runner  *runner
	session session
}

// apply takes up a config whole, or not at all. Running jobs keep the settings that they began with.
func (m *manager) apply(config *common.Config) error {
	m.applying.Lock()
	defer m.applying.Unlock()
	return m.applyLocked(config)
}

// applyLocked is apply for a caller that holds m.applying. That lock alone is enough to read m.config,
// m.rotated and the runners' sessions, since nothing else writes them.
func (m *manager) applyLocked(config *common.Config) error {
	config = withLatestTokens(config, m.rotated)
	changes, err := m.plan(config)
	if err != nil {
		return err
	}
	m.update(func() {
		if m.stopping() {
			return
		}
		if m.state == running && config.ListenAddress != m.config.ListenAddress {
			m.log.Warn("The changed listen_address takes effect at the next start")
		}
		m.state, m.config = running, config
		m.platform.configured(config.Runners)
		for _, r := range m.runners {
			if !r.retired && !slices.ContainsFunc(changes, func(c change) bool { return c.runner == r }) {
				r.log.WithField("jobs", len(r.jobs)).Info("Runner has left the config; its jobs will finish")
				r.removed = true
				r.stopAsking()
			}
		}
		for _, c := range changes {
			m.commit(c)
		}
	})
	return nil
}

func (m *manager) commit(c change) {
	r := c.runner
	m.metrics.expect(c.session.config())
	if r == nil {
		m.start(c.session)
		return
	}
	r.pace.reset(pacingOf(m.config, c.session.config()))
	if r.session != c.session {
		r.session, r.log = c.session, logOf(m.log, c.session.config())
		r.executor.reconfigure(c.session)
		r.withdrawRequests()
	}
}

// plan finds each entry's runner, and prepares the sessions that are new. It changes nothing.
func (m *manager) plan(config *common.Config) ([]change, error) {
	var (
		runners []*runner
		before  []*common.RunnerConfig
	)
	m.view(func() {
		for _, r := range m.runners {
			if !r.retired {
				runners, before = append(runners, r), append(before, r.session.config())
			}
		}
	})
	sameGlobals := maps.Equal(m.config.Labels, config.Labels) && m.config.GetConnectionMaxAge() == config.GetConnectionMaxAge()
	changes := make([]change, len(config.Runners))
	var faults []error
	for i, origin := range match(before, config.Runners) {
		entry := config.Runners[i]
		if origin >= 0 {
			changes[i] = change{runner: runners[origin], session: runners[origin].session}
			if sameGlobals && reflect.DeepEqual(before[origin], entry) {
				continue
			}
		}
		var err error
		if changes[i].session, err = m.platform.connect(config, entry); err != nil {
			faults = append(faults, fmt.Errorf("runner %q: %w", entry.Name, err))
		}
	}
	return changes, errors.Join(faults...)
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
