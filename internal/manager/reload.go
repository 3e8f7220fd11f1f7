package manager

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/sirupsen/logrus"
	"k8s.io/utils/clock"

	"github.com/gitlabrunner/gitlab-runner/internal/config"
)

// reloadInterval is how often the config's content is compared with what was last read. Its modification
// time would miss a ConfigMap's new symlink, and a file restored from a backup.
const reloadInterval = time.Second

// configWatcher loads the config again when it changes.
type configWatcher struct {
	source configSource
	// apply puts a config into force. After an error, the last good one still is.
	apply func(*config.Loaded) error

	clock             clock.Clock
	log               logrus.FieldLogger
	loads, loadErrors prometheus.Counter
}

// run reloads the file when it no longer has the digest seen, and at each hangup, until ctx ends.
func (w *configWatcher) run(ctx context.Context, seen string, hangup <-chan struct{}) {
	// A change is taken up once it has stood for an interval: a file that is written in place is empty,
	// and then half there, and either can be a valid config that lacks a runner.
	previous := seen
	for {
		timer := w.clock.NewTimer(reloadInterval)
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
		digest, _ := w.source.digest()
		if forced || (digest != seen && digest == previous) {
			seen = digest
			w.reload()
		}
		previous = digest
	}
}

func (w *configWatcher) reload() {
	loaded, err := w.source.load()
	if err == nil {
		err = w.apply(loaded)
	}
	if err != nil {
		w.loadErrors.Inc()
		w.log.WithError(err).Error("The changed config is not valid; keeping the last good one")
		return
	}
	w.loads.Inc()
	w.log.Info("Configuration loaded")
}
