package autoscaler

import (
	"slices"

	"github.com/sirupsen/logrus"
)

// Kind names a way in which a pool can fail its jobs.
type Kind string

// The kinds that a dry run can show.
const (
	// KindMisplaced means that pause pods may land where a job's pod could not.
	KindMisplaced Kind = "misplaced"
	// KindTooSmall means that a job's pod, once admitted, requests more than a pause pod.
	KindTooSmall Kind = "too_small"
	// KindNoPreemption means that a job's pod cannot take a pause pod's place.
	KindNoPreemption Kind = "no_preemption"
)

const (
	kindUnmanaged     Kind = "unmanaged"
	kindOutdated      Kind = "outdated"
	kindShared        Kind = "shared"
	kindLeftOver      Kind = "left_over"
	kindPriorityClass Kind = "priority_class"
	kindRefused       Kind = "refused"
	kindOverQuota     Kind = "over_quota"
	kindUnschedulable Kind = "unschedulable"
	kindNotStarting   Kind = "not_starting"
)

// Finding is one fault of a pool, with its mend.
type Finding struct {
	Kind    Kind
	Message string
}

// problems says each kind of fault once when it begins, and once when it ends.
type problems struct {
	log    logrus.FieldLogger
	raised map[Kind]bool
}

func (n *problems) raise(f Finding) {
	if n.raised[f.Kind] {
		return
	}
	if n.raised == nil {
		n.raised = map[Kind]bool{}
	}
	n.raised[f.Kind] = true
	n.log.WithField("problem", f.Kind).Warn(f.Message)
}

func (n *problems) clear(kind Kind) {
	if n.raised[kind] {
		delete(n.raised, kind)
		n.log.WithField("problem", kind).Info("A problem with the pause pods is over")
	}
}

// set raises findings, and clears the rest of the kinds that were checked.
func (n *problems) set(findings []Finding, checked ...Kind) {
	for _, kind := range checked {
		if i := slices.IndexFunc(findings, func(f Finding) bool { return f.Kind == kind }); i >= 0 {
			n.raise(findings[i])
		} else {
			n.clear(kind)
		}
	}
}

func (n *problems) has(kinds ...Kind) bool {
	return slices.ContainsFunc(kinds, func(kind Kind) bool { return n.raised[kind] })
}
