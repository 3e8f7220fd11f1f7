package autoscaler

import (
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gitlabrunner/gitlab-runner/internal/poolrecord"
)

const (
	heartbeatInterval = 20 * time.Second
	// A pool is vacant after this long without a heartbeat. Upstream's runner writes one every 60 to 70 s.
	vacantAfter, upstreamVacantAfter = 50 * time.Second, 80 * time.Second
	// Another runner's pool is deleted after this long without a heartbeat.
	abandonedAfter, upstreamAbandonedAfter = 5 * time.Minute, time.Hour
	// confirmTimeout is how long a new manager waits for a heartbeat before it shrinks the pool with its name.
	confirmTimeout = heartbeatInterval + 10*time.Second
	// peerDelay holds back a manager that has a pool from a vacant one, so that a successor gets there first.
	peerDelay = 20 * time.Second
	// A new manager expects a live one to leave within overlapTimeout, or within rolloutTimeout in a rollout.
	overlapTimeout, rolloutTimeout = 20 * time.Second, 5 * time.Minute
	maxClockSkew                   = 10 * time.Minute
)

// ownership is what a pool is to this manager.
type ownership string

const (
	owned       ownership = "owned"       // It has our name, and is ours to write.
	shared      ownership = "shared"      // It has our name, but another live manager holds it.
	unconfirmed ownership = "unconfirmed" // It has our name, and we do not know yet whether its holder lives.
	inherited   ownership = "inherited"   // It is ours under another name, so its pods move to the owned pool.
	awaited     ownership = "awaited"     // Its holder may be about to leave it to us, so we count its pods.
	abandoned   ownership = "abandoned"   // It belongs to another runner, which is gone.
	foreign     ownership = "foreign"     // Another manager holds it.
	terminating ownership = "terminating" // It is being deleted.
)

// phase is how far this manager is with the hand-over. It moves only after a pass whose writes all succeeded.
type phase int

const (
	phaseStarting              phase = iota // No pass has succeeded yet.
	phaseConfirmingAndAwaiting              // Both of the next two apply.
	phaseConfirming                         // The pool with our name is unconfirmed.
	phaseAwaiting                           // Some pool is awaited, and we have inherited none.
	phaseSteady                             // Every other manager is a peer, not a predecessor.
)

func (p phase) confirming() bool { return p != phaseAwaiting && p != phaseSteady }
func (p phase) awaiting() bool   { return p != phaseConfirming && p != phaseSteady }

// snapshot is everything that the hand-over is decided from. Its methods are pure functions.
type snapshot struct {
	phase phase
	me    identity
	// target is the size that this manager wants its pool to have, or noPool.
	target int
	// started is the time of the first listing, and now is the time of this one.
	started, now time.Time
	pools        []observation
}

// noPool is less than any size, because deleting a pool of zero pods also counts as shrinking it.
const noPool = -1

// observation is a listed pool, with the history of its heartbeat.
type observation struct {
	deployment *appsv1.Deployment
	heartbeat  string
	// since is when we first saw this heartbeat, by our own clock. renewed is set if we saw another before it.
	since   time.Time
	renewed bool
}

// observe returns the snapshot that follows s after a new listing.
func (s snapshot) observe(listing []appsv1.Deployment, me identity, target int, now time.Time) snapshot {
	next := snapshot{phase: s.phase, me: me, target: target, started: s.started, now: now}
	if s.started.IsZero() {
		next.started = now
	}
	previous := make(map[types.UID]observation, len(s.pools))
	for _, p := range s.pools {
		previous[p.deployment.UID] = p
	}
	for i := range listing {
		d := &listing[i]
		heartbeat := d.Annotations[poolrecord.AnnotationHeartbeat] + d.Annotations[poolrecord.AnnotationRecord]
		p, seen := previous[d.UID]
		if !seen || p.heartbeat != heartbeat {
			p = observation{heartbeat: heartbeat, since: now, renewed: seen}
		}
		p.deployment = d
		next.pools = append(next.pools, p)
	}
	return next
}

// classify returns the ownership of each pool, and the phase that follows once that has been acted on.
func (s snapshot) classify() (classification, phase) {
	pools, predecessor := classification{}, s.predecessor()
	for _, p := range s.pools {
		state := s.ownershipOf(p, predecessor)
		pools[state] = append(pools[state], p.deployment)
	}
	confirming, awaiting := pools.has(unconfirmed), pools.has(awaited) && !pools.has(inherited)
	switch {
	case confirming && awaiting:
		return pools, phaseConfirmingAndAwaiting
	case confirming:
		return pools, phaseConfirming
	case awaiting:
		return pools, phaseAwaiting
	default:
		return pools, phaseSteady
	}
}

func (s snapshot) ownershipOf(p observation, predecessor string) ownership {
	d, sameRunner := p.deployment, s.sameRunner(p)
	ours := poolrecord.HolderOf(d) == s.me.record.Holder || poolrecord.HolderOf(d) == predecessor
	switch {
	case d.DeletionTimestamp != nil:
		return terminating
	case d.Name == s.me.name && ours:
		return owned
	case d.Name == s.me.name && s.mayBeFormerSelf(p):
		return unconfirmed
	case d.Name == s.me.name:
		return shared
	case ours, sameRunner && s.isVacant(p, peerDelay):
		return inherited
	case sameRunner && s.phase.awaiting() && predecessor == "" && s.mayBeLeaving(p):
		return awaited
	case !sameRunner && s.isAbandoned(p):
		return abandoned
	default:
		return foreign
	}
}

// predecessor returns the holder whose pools this manager now takes, or "" if there is none.
//
// A new manager takes the pool with its own name at once, because that usually means a restart. If
// the holder was alive after all, it finds the pool shared and stands by, so the two never fight.
// If the new manager would shrink the pool, it first waits for a heartbeat. By the end of that wait
// it has also adopted the jobs of its former self, which count towards the size.
func (s snapshot) predecessor() string {
	found := ""
	for _, p := range s.pools {
		d := p.deployment
		mayResize := s.target >= replicas(d) || s.now.Sub(p.since) >= confirmTimeout
		switch {
		case poolrecord.HolderOf(d) == s.me.record.Holder:
		case d.Name == s.me.name && (!poolrecord.Read(d).Known() || s.isVacant(p, 0) || s.mayBeFormerSelf(p) && mayResize):
			return poolrecord.HolderOf(d)
		case s.phase.awaiting() && s.sameRunner(p) && s.isVacant(p, 0):
			found = poolrecord.HolderOf(d)
		}
	}
	return found
}

// sameRunner reports whether p belongs to our runner, under this registration or an earlier one.
func (s snapshot) sameRunner(p observation) bool {
	ours, theirs := s.me.record, poolrecord.Read(p.deployment)
	sameWorkload := ours.WorkloadKey != "" && theirs.WorkloadKey == ours.WorkloadKey
	// A live holder in our own pod is a second runner with the same name, not an earlier registration.
	return s.me.sameRegistration(p.deployment) || sameWorkload && (theirs.Pod != ours.Pod || s.isVacant(p, 0))
}

// mayBeFormerSelf reports whether the holder of p, which has our name, may be this manager before a crash.
func (s snapshot) mayBeFormerSelf(p observation) bool { return s.phase.confirming() && !p.renewed }

// mayBeLeaving reports whether the holder of p could still turn out to be our predecessor.
func (s snapshot) mayBeLeaving(p observation) bool {
	waited, rollout := s.now.Sub(s.started), otherRevision(s.me.record.Pod, poolrecord.Read(p.deployment).Pod)
	return waited < overlapTimeout || waited < rolloutTimeout && (rollout || !p.renewed)
}

// isVacant reports whether p has had no holder for at least delay.
func (s snapshot) isVacant(p observation, delay time.Duration) bool {
	switch r := poolrecord.Read(p.deployment); {
	case !r.Known():
		return s.isSilent(p, upstreamVacantAfter)
	case r.Released:
		return s.now.Sub(p.since) >= delay
	default:
		return s.isSilent(p, vacantAfter+delay)
	}
}

func (s snapshot) isAbandoned(p observation) bool {
	if poolrecord.Read(p.deployment).Known() {
		return s.isSilent(p, abandonedAfter)
	}
	return poolrecord.HeartbeatAge(p.deployment, s.now) > 0 && s.isSilent(p, upstreamAbandonedAfter)
}

// isSilent reports whether p has had no heartbeat for limit. The holder's clock may be behind ours, so an old
// timestamp counts only once we have seen a heartbeat missed, or at start if skew cannot explain it.
func (s snapshot) isSilent(p observation, limit time.Duration) bool {
	watched, age := s.now.Sub(p.since), poolrecord.HeartbeatAge(p.deployment, s.now)
	trustAge := watched >= heartbeatInterval+5*time.Second || s.phase == phaseStarting && age >= maxClockSkew
	return watched >= limit || trustAge && age >= limit
}

// otherRevision reports whether two pods, named <deployment>-<template hash>-<suffix>, come from
// different revisions of one Deployment.
func otherRevision(a, b string) bool {
	as, bs := strings.Split(a, "-"), strings.Split(b, "-")
	hash := len(as) - 2
	return len(as) == len(bs) && hash > 0 && slices.Equal(as[:hash], bs[:hash]) && as[hash] != bs[hash]
}
