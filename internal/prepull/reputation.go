package prepull

import (
	"maps"
	"slices"
	"time"
)

// slownessLasts is how long an image counts as slow. It spans a weekend for which the pool scales to zero.
const slownessLasts = 72 * time.Hour

// reputations has what the whole pool has learnt of each wanted image. It outlasts the nodes, so that each new node
// does not have to find out anew that an image holds up its pulls.
type reputations map[string]*reputation

type reputation struct {
	// slowAt and pulledAt are when a node was last seen to be slow at the image, and last pulled it.
	slowAt, pulledAt time.Time
	// hang is set from when a pull has timed out until one works. Meanwhile one node at a time tries the image.
	hang *Failure
	// nextTry is when the next node may do that.
	nextTry time.Time
}

func (rs reputations) of(image string) *reputation {
	if rs[image] == nil {
		rs[image] = &reputation{}
	}
	return rs[image]
}

// keepOnly forgets the images that are no longer wanted.
func (rs reputations) keepOnly(wanted []string) {
	maps.DeleteFunc(rs, func(image string, _ *reputation) bool { return !slices.Contains(wanted, image) })
}

// record takes in the end of a pull. A timeout is put down to the node if another has pulled the image meanwhile.
func (r *reputation) record(node string, result result, now time.Time) {
	switch {
	case result.failure == "":
		r.pulledAt, r.hang = now, nil
	case result.took >= timeLimit && r.pulledAt.Before(now.Add(-result.took)):
		r.hang = &Failure{Image: result.image, Node: node, Cause: result.failure}
		r.postponeNextTry(now)
	case result.took < slowAfter:
		// A pull that fails at once holds nothing up.
		r.hang = nil
	}
}

// postponeNextTry keeps the nodes off a hanging image, after a timeout and while one of them tries it.
func (r *reputation) postponeNextTry(now time.Time) {
	r.nextTry = now.Add(slowFailureFactor * timeLimit)
}

func (r *reputation) isSlow(now time.Time) bool { return now.Sub(r.slowAt) < slownessLasts }

// isHeldBack reports whether no node may begin to pull the image.
func (r *reputation) isHeldBack(now time.Time) bool { return r.hang != nil && now.Before(r.nextTry) }
