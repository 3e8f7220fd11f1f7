package reaper

import (
	"fmt"

	"github.com/sirupsen/logrus"
)

// Report is the outcome of a sweep.
type Report struct {
	// DryRun says that nothing was deleted, whatever the verdicts.
	DryRun bool
	// Findings has each pod that carries the runner's label, oldest first.
	Findings []Finding
}

func (r Report) count(matches func(Finding) bool) (n int) {
	for _, finding := range r.Findings {
		if matches(finding) {
			n++
		}
	}
	return n
}

// Summary counts the verdicts in one line.
func (r Report) Summary() string {
	with := func(action Action) int { return r.count(func(f Finding) bool { return f.Action == action }) }
	deleted, words := r.count(func(f Finding) bool { return f.Action == Delete && f.Err == nil }), "deleted"
	if r.DryRun {
		words = "to delete (dry run)"
	}
	return fmt.Sprintf("%d %s, %d kept, %d protected, %d ignored", deleted, words, with(Keep), with(Protect), with(Ignore))
}

// Err tells of the reads and deletions that failed, or is nil.
func (r Report) Err() error {
	for _, first := range r.Findings {
		if first.Err != nil {
			failed := r.count(func(f Finding) bool { return f.Err != nil })
			return fmt.Errorf("%d of %d pods could not be judged or deleted; the first is %s: %w", failed, len(r.Findings), first.Pod, first.Err)
		}
	}
	return nil
}

// log has a line for each deletion, and one for all faults: an outage of GitLab protects every pod.
func (r Report) log(log logrus.FieldLogger) {
	for _, finding := range r.Findings {
		line := log.WithFields(logrus.Fields{"pod": finding.Pod.String(), "job": finding.JobID, "reason": finding.Reason})
		switch {
		case finding.Action != Delete || finding.Err != nil:
			line.Debugf("Reaper: %s: %s", finding.Action, finding.Detail)
		case r.DryRun:
			line.Info("Reaper would delete a pod (dry_run): " + finding.Detail)
		default:
			line.Info("Reaper deleted a pod: " + finding.Detail)
		}
	}
	if err := r.Err(); err != nil {
		log.WithError(err).Warn("Reaper left pods alone")
	}
	if deferred := r.count(func(f Finding) bool { return f.Reason == Deferred }); deferred > 0 {
		log.Warnf("Reaper met its limit on deletions, and leaves %d pods for later sweeps", deferred)
	}
	log.Debug("Reaper has swept: " + r.Summary())
}
