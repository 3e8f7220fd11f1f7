package manager

import (
	"context"
	"time"
)

// reloadInterval is how often the config's content is compared with what was last read. Its modification
// time would miss a ConfigMap's new symlink, and a file restored from a backup.
const reloadInterval = time.Second

// watchConfig reloads the file when it no longer has the digest seen, and at each hangup.
func (m *manager) watchConfig(ctx context.Context, file configFile, seen string, hangup <-chan struct{}) {
	// A change is taken up once it has stood for an interval: a file that is written in place is empty,
	// and then half there, and either can be a valid config that lacks a runner.
	previous := seen
	for {
		timer := m.clock.NewTimer(reloadInterval)
		forced := false
		select {
		case <-ctx.Done():
			timer.Stop()
			return
		case <-hangup:
			timer.Stop()
			forced = true
		case <-timer.C():
		}
		// A file that cannot be read has the empty digest, and reload says why, once.
		digest, _ := file.digest()
		if forced || (digest != seen && digest == previous) {
			seen = digest
			m.reload(file)
		}
		previous = digest
	}
}

func (m *manager) reload(file configFile) {
	loaded, err := file.load()
	if err == nil {
		err = m.apply(loaded)
	}
	if err != nil {
		m.metrics.configLoadErrors.Inc()
		m.log.WithError(err).Error("The changed config is not valid; keeping the last good one")
		return
	}
	m.metrics.configLoads.Inc()
	m.log.Info("Configuration loaded")
}
