package store

import (
	"context"
	"maps"
	"sync"
	"time"
)

// Liveness is what a manager can tell about the owner of a job.
type Liveness int

// The answers. Only Gone allows anything to be done to the job.
const (
	// Undecided is an owner that has been watched for less than TakeoverAfter, and has not shown itself.
	Undecided Liveness = iota
	Alive
	Gone
)

// Watch starts the count of each job's silence, unless it is running, and drops the count of all other jobs.
func (s *Store) Watch(keys []Key) { s.index.silence.watch(keys) }

// DueIn says how much longer a job's owner must stay silent before it can be Gone. It makes no call.
func (s *Store) DueIn(key Key) time.Duration {
	_, left := s.index.silence.liveness(key, s.now())
	return left
}

// OwnerOf tells whether a record's owner is alive. An owner that comes back after the record was read has
// to write the record before it acts, so a conditional write of r is safe after Gone.
func (s *Store) OwnerOf(ctx context.Context, r *Record) (Liveness, error) {
	switch {
	case s.Held(r.Key) != nil:
		return Alive, nil
	case r.owner.SystemID == s.opts.SystemID && s.opts.Process.HasExited(r.owner.Process):
		return Gone, nil
	case r.isLegacy():
		return s.legacyOwnerOf(ctx, r)
	}
	asked := s.now()
	if _, err := s.index.keys(ctx, 0); err != nil {
		return Undecided, err
	}
	s.index.silence.seeVersion(r.Key, r.owner.Version)
	liveness, _ := s.index.silence.liveness(r.Key, asked)
	return liveness, nil
}

// silence counts, for each job, how long this manager has seen no sign of its owner. It is safe for
// concurrent use.
type silence struct {
	now func() time.Time

	mu   sync.Mutex
	jobs map[Key]*signs
}

// signs is what has been seen of one job's owner.
type signs struct {
	heartbeat string
	// version is the owner's last known version. That of a new record is 0.
	version int64
	// since is when the count began. The owner's lease was last extended before then.
	since time.Time
	// heard says that the count began with a change in the index or the pod, and not with a first look.
	heard bool
}

func newSilence(now func() time.Time) *silence { return &silence{now: now, jobs: map[Key]*signs{}} }

func (s *silence) ofLocked(key Key) *signs {
	if s.jobs[key] == nil {
		s.jobs[key] = &signs{since: s.now()}
	}
	return s.jobs[key]
}

func (s *silence) watch(keys []Key) {
	s.mu.Lock()
	defer s.mu.Unlock()
	jobs := make(map[Key]*signs, len(keys))
	for _, key := range keys {
		jobs[key] = s.ofLocked(key)
	}
	s.jobs = jobs
}

func (s *silence) seeIndex(entries map[string][]byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	// A job that has left the index is over.
	maps.DeleteFunc(s.jobs, func(key Key, seen *signs) bool { return seen.heartbeat != "" && entries[entryName(key)] == nil })
	for name, value := range entries {
		key, version := parseEntry(name, value)
		before := s.jobs[key]
		if before == nil || before.heartbeat != string(value) {
			s.jobs[key] = &signs{heartbeat: string(value), version: version, since: s.now(), heard: before != nil}
		}
	}
}

func (s *silence) seeVersion(key Key, version int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if seen := s.ofLocked(key); seen.version != version {
		seen.version, seen.since = version, s.now()
	}
}

// hear records a sign of life from that long ago.
func (s *silence) hear(key Key, ago time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if seen, at := s.ofLocked(key), s.now().Add(-ago); at.After(seen.since) {
		seen.since, seen.heard = at, true
	}
}

// restart begins a job's count anew, if it is being counted.
func (s *silence) restart(key Key) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if seen := s.jobs[key]; seen != nil {
		seen.since = s.now()
	}
}

// liveness counts up to the time at which the last look began, since its answer may be older than it seems.
func (s *silence) liveness(key Key, asked time.Time) (liveness Liveness, left time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	seen := s.ofLocked(key)
	left = TakeoverAfter - asked.Sub(seen.since)
	switch {
	case left <= 0:
		return Gone, 0
	case seen.heard:
		return Alive, left
	}
	return Undecided, left
}
