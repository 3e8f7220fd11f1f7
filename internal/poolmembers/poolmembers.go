// Package poolmembers passes from a pool to its image puller which pause pods hold room for this manager's jobs.
// After a crash and in a rollout, those of the earlier manager do.
package poolmembers

import (
	"slices"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/labels"
)

// Set is safe for concurrent use. Its zero value contains no pod.
type Set struct {
	selectors atomic.Pointer[[]labels.Selector]
}

// Replace makes the set the pods that any of the selectors matches.
func (s *Set) Replace(selectors []labels.Selector) { s.selectors.Store(&selectors) }

// Contains reports whether a pause pod with these labels is in the set.
func (s *Set) Contains(pod labels.Set) bool {
	selectors := s.selectors.Load()
	return selectors != nil && slices.ContainsFunc(*selectors, func(s labels.Selector) bool { return s.Matches(pod) })
}
