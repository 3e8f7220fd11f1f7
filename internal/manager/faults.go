package manager

import (
	"slices"

	"github.com/sirupsen/logrus"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/internal/config"
)

// entryStatus is what has come of one entry of the config.
type entryStatus struct {
	config.Checked

	// settings are those in force. They are nil for a refused entry that never ran.
	settings *common.RunnerConfig
	// kept lists the faulty parts that go on with their last good settings.
	kept []config.Severity
}

// statusOf decides which settings an entry runs with. last is what it has run with so far, or nil.
//
// A slip in an edit must not cost a runner its pool or its way to GitLab, so these stay as they were. A cache
// store does not stay: the edit may have been meant to encrypt it or to move it.
func statusOf(entry config.Checked, last *common.RunnerConfig) entryStatus {
	switch {
	case entry.Refused() && last == nil:
		return entryStatus{Checked: entry}
	case entry.Refused():
		return entryStatus{Checked: entry, settings: last, kept: []config.Severity{config.EntryRefused}}
	case last == nil:
		return entryStatus{Checked: entry, settings: entry.Runner}
	}
	settings := *entry.Runner
	status := entryStatus{Checked: entry, settings: &settings}
	if entry.Faults.Has(config.PoolOff) && last.Kubernetes.Autoscaler.Enabled() {
		settings.Kubernetes.Autoscaler = last.Kubernetes.Autoscaler
		status.kept = append(status.kept, config.PoolOff)
	}
	if entry.Faults.Has(config.TLSFileIgnored) && settings.URL == last.URL && tlsFiles(&settings) != tlsFiles(last) {
		settings.TLSCAFile, settings.TLSCertFile, settings.TLSKeyFile = last.TLSCAFile, last.TLSCertFile, last.TLSKeyFile
		status.kept = append(status.kept, config.TLSFileIgnored)
	}
	return status
}

func tlsFiles(runner *common.RunnerConfig) [3]string {
	return [3]string{runner.TLSCAFile, runner.TLSCertFile, runner.TLSKeyFile}
}

// identity returns the settings whose name and token stand for the entry in logs and metrics.
func (s entryStatus) identity() *common.RunnerConfig {
	if s.settings != nil {
		return s.settings
	}
	return s.Runner
}

var keptParts = map[config.Severity]string{
	config.TLSFileIgnored: "The runner keeps its last good TLS files until the manager restarts",
	config.PoolOff:        "The pool of pause pods keeps its last good settings until the manager restarts",
	config.EntryRefused:   "The entry is refused, and the runner keeps its last good settings until the manager restarts",
}

// consequence says what one of the entry's faults has led to.
func (s entryStatus) consequence(fault config.Problem) string {
	effect := s.Effect(fault)
	if slices.Contains(s.kept, effect) {
		return keptParts[effect]
	}
	return effect.Consequence()
}

// configStatus is what has come of the config that is in force.
type configStatus struct {
	global  config.Faults
	entries []entryStatus
}

// faults returns those of all entries.
func (s configStatus) faults() (all config.Faults) {
	for _, entry := range s.entries {
		all = append(all, entry.Faults...)
	}
	return all
}

// allRefused reports whether there are entries, and none of them can be taken up.
func (s configStatus) allRefused() bool {
	return len(s.entries) > 0 && !slices.ContainsFunc(s.entries, func(e entryStatus) bool { return !e.Refused() })
}

func (s configStatus) logFaults(log logrus.FieldLogger, source string) {
	for _, fault := range s.global {
		log.Errorf("%s: %s. %s", source, fault, fault.Severity.Consequence())
	}
	for _, entry := range s.entries {
		for _, fault := range entry.Faults {
			logOf(log, entry.identity()).Errorf("%s: %s. %s", source, fault, entry.consequence(fault))
		}
	}
}
