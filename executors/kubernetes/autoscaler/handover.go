package autoscaler

import (
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/types"
)

const (
	heartbeatInterval = 20 * time.Second
	// silenceLimit is how long a holder may miss its heartbeats before its pool is taken over.
	silenceLimit = 50 * time.Second
	// doubtLimit is how long a new manager watches for a heartbeat before it shrinks the pool with its own name.
	doubtLimit = heartbeatInterval + 10*time.Second
	// upstreamSilenceLimit allows for upstream's heartbeat, which comes every 60 to 70 s.
	upstreamSilenceLimit = 80 * time.Second
	// successorsLead is how much longer a manager that has a pool waits before it clears a vacant
	// one, so that a manager that needs the pool gets there first.
	successorsLead = 20 * time.Second
	// overlapLimit is how long a new manager expects a live one to be about to leave, and
	// rolloutLimit the same where their pods' names show a rollout.
	overlapLimit = 20 * time.Second
	rolloutLimit = 5 * time.Minute
	// abandonLimit and upstreamAbandonLimit are the silence after which another runner's pool is deleted.
	abandonLimit         = 5 * time.Minute
	upstreamAbandonLimit = time.Hour
	// skewLimit is the most by which we allow for clocks to differ.
	skewLimit = 10 * time.Minute
	// moveLimit is how long inherited pods stay while their replacements do not start.
	moveLimit = time.Minute
)

// identity is what a manager tells pools apart by.
type identity struct {
	record
	name, shortToken string
	// size is how many pods it wants now, or noPool.
	size int
}

// noPool is below every size, since even a pool at zero is more than none.
const noPool = -1

// sameRunner reports whether d is a pool of our runner, under this token or an earlier one.
func (me identity) sameRunner(d *appsv1.Deployment) bool {
	return d.Labels[labelShortToken] == me.shortToken || me.Runner != "" && readRecord(d).Runner == me.Runner
}

// survey sorts a namespace's pools by what this manager should do about each.
type survey struct {
	// own has this manager's name and is ours to write. It is nil if there is none.
	own *appsv1.Deployment
	// shared has this manager's name, but another live manager holds it.
	shared *appsv1.Deployment
	// inDoubt is set while shared's holder may yet turn out to be our crashed self.
	inDoubt bool
	// inherited pools are ours to move into own.
	inherited []*appsv1.Deployment
	// awaited pools may be about to become ours, so their room is not bought again.
	awaited []*appsv1.Deployment
	// abandoned pools belong to runners that are gone.
	abandoned []*appsv1.Deployment
	// others are all the pools that someone else keeps, shared and awaited included.
	others []*appsv1.Deployment
}

// held returns the pools that are ours to write.
func (s survey) held() []*appsv1.Deployment {
	if s.own == nil {
		return s.inherited
	}
	return append([]*appsv1.Deployment{s.own}, s.inherited...)
}

// sighting is a pool's heartbeat as we have watched it, by our own clock.
type sighting struct {
	beat  string
	since time.Time
	// renewed is set once we have seen the heartbeat change.
	renewed bool
}

// lookout decides whose each pool is from a series of listings. It does no I/O.
type lookout struct {
	started   time.Time
	sightings map[types.UID]sighting
	// introduced is set once the first survey has been acted on.
	introduced bool
	// decided is set once we know whether the pool that had our name at start has a live holder.
	decided bool
	// settled is set once this manager has its pool and looks for no predecessor's.
	settled bool
}

// blink forgets what was seen: while we could not read heartbeats, holders may have been unable to write them.
func (l *lookout) blink() { l.sightings = nil }

// acted notes that s has been carried out.
func (l *lookout) acted(s survey) {
	l.introduced, l.decided = true, !s.inDoubt
	l.settled = l.settled || len(s.awaited) == 0 || len(s.inherited) > 0
}

func (l *lookout) survey(pools []appsv1.Deployment, me identity, now time.Time) survey {
	l.watch(pools, now)
	predecessor := l.predecessor(pools, me, now)
	searching := !l.settled && predecessor == ""
	var s survey
	for i := range pools {
		d := &pools[i]
		kin := l.isKin(d, me, now)
		ours := holderOf(d) == me.Holder || holderOf(d) == predecessor
		switch {
		case d.DeletionTimestamp != nil:
		case d.Name == me.name && ours:
			s.own = d
		case d.Name == me.name:
			s.shared, s.others = d, append(s.others, d)
			s.inDoubt = l.mayBeFormerSelf(d)
		case ours, kin && l.vacant(d, successorsLead, now):
			s.inherited = append(s.inherited, d)
		case kin && searching && l.mayBeLeaving(d, me, now):
			s.awaited, s.others = append(s.awaited, d), append(s.others, d)
		case !kin && l.abandoned(d, now):
			s.abandoned = append(s.abandoned, d)
		default:
			s.others = append(s.others, d)
		}
	}
	return s
}

// isKin reports whether d is a pool of our runner, under this registration or an earlier one.
func (l *lookout) isKin(d *appsv1.Deployment, me identity, now time.Time) bool {
	r := readRecord(d)
	// A live holder in our own pod is another runner with the same name.
	return me.sameRunner(d) || me.WorkloadKey != "" && r.WorkloadKey == me.WorkloadKey && (r.Pod != me.Pod || l.vacant(d, 0, now))
}

// predecessor returns the holder whose place this manager now takes, if any.
//
// A manager takes the pool with its own name at start, which is right after a restart. If that
// pool's holder was in fact alive it then stands by, so the two never fight. To shrink the pool
// it first waits for a heartbeat to fail, by when it has also adopted its former self's jobs.
func (l *lookout) predecessor(pools []appsv1.Deployment, me identity, now time.Time) string {
	found := ""
	for i := range pools {
		d := &pools[i]
		switch {
		case holderOf(d) == me.Holder:
		case d.Name == me.name && (!readRecord(d).known() || l.vacant(d, 0, now)):
			return holderOf(d)
		case d.Name == me.name && l.mayBeFormerSelf(d) && (me.size >= replicas(d) || now.Sub(l.sightings[d.UID].since) >= doubtLimit):
			return holderOf(d)
		case !l.settled && l.isKin(d, me, now) && l.vacant(d, 0, now):
			found = holderOf(d)
		}
	}
	return found
}

func (l *lookout) mayBeFormerSelf(d *appsv1.Deployment) bool {
	return !l.decided && !l.sightings[d.UID].renewed
}

func (l *lookout) watch(pools []appsv1.Deployment, now time.Time) {
	if l.started.IsZero() {
		l.started = now
	}
	sightings := make(map[types.UID]sighting, len(pools))
	for i := range pools {
		beat := pools[i].Annotations[annotationHeartbeat] + pools[i].Annotations[annotationRecord]
		last, seen := l.sightings[pools[i].UID]
		if !seen || last.beat != beat {
			last = sighting{beat: beat, since: now, renewed: seen}
		}
		sightings[pools[i].UID] = last
	}
	l.sightings = sightings
}

// vacant reports whether d has had no holder for at least lead.
func (l *lookout) vacant(d *appsv1.Deployment, lead time.Duration, now time.Time) bool {
	r := readRecord(d)
	switch {
	case !r.known():
		return l.silent(d, upstreamSilenceLimit, now)
	case r.Released:
		return now.Sub(l.sightings[d.UID].since) >= lead
	default:
		return l.silent(d, silenceLimit+lead, now)
	}
}

func (l *lookout) abandoned(d *appsv1.Deployment, now time.Time) bool {
	if readRecord(d).known() {
		return l.silent(d, abandonLimit, now)
	}
	return heartbeatAge(d, now) > 0 && l.silent(d, upstreamAbandonLimit, now)
}

// silent reports whether d has had no heartbeat for limit. The holder's clock may be behind ours,
// so an old timestamp counts only once we have watched a heartbeat fail to come.
func (l *lookout) silent(d *appsv1.Deployment, limit time.Duration, now time.Time) bool {
	const missedBeat = heartbeatInterval + 5*time.Second
	watched, age := now.Sub(l.sightings[d.UID].since), heartbeatAge(d, now)
	return watched >= limit || age >= limit && (watched >= missedBeat || !l.introduced && age >= skewLimit)
}

// mayBeLeaving reports whether d's holder could still turn out to be our predecessor, not our peer.
func (l *lookout) mayBeLeaving(d *appsv1.Deployment, me identity, now time.Time) bool {
	waited := now.Sub(l.started)
	if waited >= rolloutLimit {
		return false
	}
	return waited < overlapLimit || !l.sightings[d.UID].renewed || otherRevision(me.Pod, readRecord(d).Pod)
}

// otherRevision reports whether two pods, named <deployment>-<template hash>-<suffix>, come from
// different revisions of one Deployment.
func otherRevision(a, b string) bool {
	as, bs := strings.Split(a, "-"), strings.Split(b, "-")
	hash := len(as) - 2
	return len(as) == len(bs) && hash > 0 && slices.Equal(as[:hash], bs[:hash]) && as[hash] != bs[hash]
}

// sizes splits target between our own pool and each inherited one. A selector cannot change, so
// room moves as in a rollout with no surge: some old pods go, and more follow as new ones start.
// moving is how long that has taken so far.
func (s survey) sizes(target int, moving time.Duration) (own int, inherited []int) {
	own = target
	if len(s.inherited) == 0 {
		own = max(target-largest(s.awaited, replicas), 0)
	}
	keep := max(target-max(target*rollPercent/100, 1)-readyPods(s.own), 0)
	if moving >= moveLimit {
		keep = 0
	}
	for _, d := range s.inherited {
		size := min(readyPods(d), keep)
		keep, own = keep-size, own-size
		inherited = append(inherited, size)
	}
	return own, inherited
}

// ready counts the pause pods that hold room on behalf of this manager.
func (s survey) ready() int {
	return sum(s.held(), readyPods) + max(readyPods(s.shared), largest(s.awaited, readyPods))
}

// largest returns the highest count that any one manager has among pools.
func largest(pools []*appsv1.Deployment, count func(*appsv1.Deployment) int) int {
	most, totals := 0, map[string]int{}
	for _, d := range pools {
		totals[holderOf(d)] += count(d)
		most = max(most, totals[holderOf(d)])
	}
	return most
}

func sum(pools []*appsv1.Deployment, count func(*appsv1.Deployment) int) int {
	total := 0
	for _, d := range pools {
		total += count(d)
	}
	return total
}
