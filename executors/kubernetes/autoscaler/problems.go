package autoscaler

import (
	"slices"

	"github.com/sirupsen/logrus"
	"k8s.io/apimachinery/pkg/util/sets"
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

// Finding is one fault of a pool, with advice on how to fix it.
type Finding struct {
	Kind    Kind
	Message string
}

// problems logs each kind of fault once when it begins, and once when it ends.
type problems struct {
	log    logrus.FieldLogger
	active sets.Set[Kind]
}

func (p *problems) has(kinds ...Kind) bool { return p.active.HasAny(kinds...) }

func (p *problems) raise(kind Kind, format string, args ...any) {
	if !p.has(kind) {
		p.active.Insert(kind)
		p.log.WithField("problem", kind).Warnf(format, args...)
	}
}

func (p *problems) clear(kinds ...Kind) {
	for _, kind := range kinds {
		if p.has(kind) {
			p.active.Delete(kind)
			p.log.WithField("problem", kind).Info("A problem with the pause pods is over")
		}
	}
}

// set raises each checked kind that has a finding, and clears the others.
func (p *problems) set(findings []Finding, checked ...Kind) {
	for _, kind := range checked {
		if i := slices.IndexFunc(findings, func(f Finding) bool { return f.Kind == kind }); i >= 0 {
			p.raise(kind, "%s", findings[i].Message)
		} else {
			p.clear(kind)
		}
	}
}
