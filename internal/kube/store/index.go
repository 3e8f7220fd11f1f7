package store

import (
	"context"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gitlabrunner/gitlab-runner/internal/backoff"
	"github.com/gitlabrunner/gitlab-runner/internal/kube"
)

const (
	writeTimeout = 15 * time.Second
	// maxTidyTries bounds the tries at removing entries once there is no job. Others remove what is left.
	maxTidyTries = 3
)

// index is the Secret that all managers of a runner share. It has an entry for each job that has lasted a
// heartbeat, so it is also how a job with no pod is found where Secrets may not be listed. An entry's key is
// NAMESPACE_NAME of the job's record, and its value is "VERSION INSTANCE COUNT": the owner's version in the
// record, and what makes each heartbeat differ. With no entry, the Secret is deleted.
type index struct {
	store   *Store
	silence *silence
	woken   chan struct{}

	// turn guards these, and lets one call on the Secret be made at a time.
	turn   turn
	secret *corev1.Secret // as last seen; it has no UID if there was none
	token  string         // that gave the Secret its name
	seenAt time.Time
	beats  int
	unsure bool // the last write has failed, but may have arrived

	mu      sync.Mutex
	claims  map[Key]*Claim
	stale   sets.Set[Key] // entries to remove
	running bool
}

func newIndex(s *Store) *index {
	return &index{
		store: s, silence: newSilence(s.now), woken: make(chan struct{}, 1), turn: newTurn(),
		claims: map[Key]*Claim{}, stale: sets.New[Key](),
	}
}

func entryName(key Key) string { return key.Namespace + "_" + key.Name }

func parseEntry(name string, value []byte) (key Key, version int64) {
	key.Namespace, key.Name, _ = strings.Cut(name, "_")
	number, _, _ := strings.Cut(string(value), " ")
	version, _ = strconv.ParseInt(number, 10, 64)
	return key, version
}

func (x *index) wake() { signal(x.woken) }

func (x *index) claim(key Key) *Claim {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.claims[key]
}

func (x *index) add(c *Claim) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.claims[c.writer.last().key] = c
	x.startLocked()
}

// drop ends the heartbeat for a claim, and leaves its entry for a successor to find.
func (x *index) drop(c *Claim) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if key := c.writer.last().key; x.claims[key] == c {
		delete(x.claims, key)
		x.silence.restart(key)
	}
	if len(x.claims) == 0 && x.running {
		x.wake()
	}
}

// remove has the entry of a record that has gone taken out. c is the claim on it, if there is one.
func (x *index) remove(key Key, c *Claim) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if c != nil && x.claims[key] != c {
		return
	}
	delete(x.claims, key)
	x.stale.Insert(key)
	x.startLocked()
	if len(x.claims) == 0 {
		x.wake()
	}
}

func (x *index) startLocked() {
	if !x.running {
		x.running = true
		// A signal that was meant for the last run would give a short job a heartbeat that it does not need.
		select {
		case <-x.woken:
		default:
		}
		x.store.tasks.Go(x.run)
	}
}

// run sends heartbeats until there is no claim and no stale entry.
func (x *index) run() {
	retries, failures := backoff.New(time.Second, HeartbeatInterval), 0
	for wait := HeartbeatInterval; ; {
		select {
		case <-time.After(wait):
		case <-x.woken:
		}
		err := x.beat(context.Background(), nil)
		x.store.reportIfOutage(err)
		switch {
		case err == nil:
			retries.Reset()
			wait, failures = HeartbeatInterval, 0
		case kube.KindOf(err) != kube.Unavailable && failures == maxTidyTries:
			x.store.opts.WarnOnce("The cluster refuses the runner's heartbeat, so each job costs a write of its own: " + err.Error())
			fallthrough
		default:
			wait, failures = retries.Next(), failures+1
		}
		x.mu.Lock()
		if failures >= maxTidyTries {
			clear(x.stale)
		}
		idle := len(x.claims) == 0 && len(x.stale) == 0
		x.running = !idle
		x.mu.Unlock()
		if idle {
			return
		}
	}
}

// publish sends a heartbeat now, unless the claim has its entry. If that fails, a later heartbeat makes up for it.
func (x *index) publish(ctx context.Context, c *Claim) {
	if !c.IsSaved() {
		return
	}
	if err := x.beat(ctx, c); err != nil {
		x.wake()
	}
}

// beat writes an entry for each claim that holds, and removes the stale ones.
func (x *index) beat(ctx context.Context, unlessListed *Claim) error {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	if err := x.turn.take(ctx); err != nil {
		return err
	}
	defer x.turn.release()
	x.mu.Lock()
	claims, stale := maps.Clone(x.claims), x.stale.Clone()
	x.mu.Unlock()
	x.followToken(ctx)
	if unlessListed != nil && x.secret.Data[entryName(unlessListed.writer.last().key)] != nil {
		return nil
	}

	x.beats++
	sent, entries := x.store.now(), map[Key][]byte{}
	for key, c := range claims {
		if !c.lease.is(held) {
			// The job may have a new owner, and only its record can tell.
			delete(claims, key)
			continue
		}
		record := c.writer.last()
		if record.token != x.token {
			// The record is still sealed with the old token. Managers with that token watch the old index,
			// so this heartbeat must not extend the lease.
			signal(c.wake)
			delete(claims, key)
		}
		entries[key] = fmt.Appendf(nil, "%d %s %d", record.version, x.store.instance, x.beats)
	}
	if err := x.write(ctx, entries, stale); err != nil {
		return err
	}
	for _, c := range claims {
		c.lease.extend(sent)
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	x.stale = x.stale.Difference(stale)
	return nil
}

// followToken turns to the index of the runner's present token. The claims' entries are written there before they
// leave the last one, since nothing else may lead to a job with no pod.
func (x *index) followToken(ctx context.Context) {
	token := x.store.token()
	if x.secret != nil && token == x.token {
		return
	}
	last := &index{store: x.store, silence: newSilence(x.store.now), secret: x.secret, token: x.token}
	x.token, x.seenAt = token, time.Time{}
	x.secret = x.blank()
	if last.secret == nil {
		return
	}
	x.mu.Lock()
	claims, stale := sets.KeySet(x.claims), x.stale.Clone()
	x.mu.Unlock()
	entries := map[Key][]byte{}
	for key := range claims {
		if entry := last.secret.Data[entryName(key)]; entry != nil {
			entries[key] = entry
		}
	}
	if x.write(ctx, entries, nil) == nil {
		_ = last.write(ctx, nil, claims.Union(stale)) // No manager with the new token reads what is left there.
	}
}

// write changes the Secret as it was last seen. It reads the Secret only if someone else has changed it
// since, or if a write of ours may have.
func (x *index) write(ctx context.Context, entries map[Key][]byte, stale sets.Set[Key]) (err error) {
	if x.unsure || x.seenAt.IsZero() {
		err = x.read(ctx)
	}
	for err == nil {
		err = x.tryWrite(ctx, entries, stale)
		if !apierrors.IsConflict(err) && !apierrors.IsAlreadyExists(err) && !(apierrors.IsNotFound(err) && x.secret.UID != "") {
			break
		}
		err = x.read(ctx)
	}
	x.unsure = err != nil
	return err
}

func (x *index) tryWrite(ctx context.Context, entries map[Key][]byte, stale sets.Set[Key]) (err error) {
	next := x.secret.DeepCopy()
	next.Labels = labels.Merge(next.Labels, x.store.indexLabels())
	next.Data = maps.Collect(maps.All(next.Data))
	for key := range stale {
		delete(next.Data, entryName(key))
	}
	for key, value := range entries {
		next.Data[entryName(key)] = value
	}
	secrets, sent := x.store.secrets(keyOf(next)), x.store.now()
	switch {
	case len(entries) == 0 && len(next.Data) == len(x.secret.Data):
		return nil
	case len(next.Data) == 0:
		next, err = x.blank(), x.store.delete(ctx, x.secret)
	case next.UID != "":
		next, err = secrets.Update(ctx, next, metav1.UpdateOptions{}) // RBAC: update secrets
	default:
		next, err = secrets.Create(ctx, next, metav1.CreateOptions{}) // RBAC: create secrets
	}
	if err == nil {
		x.see(next, sent)
	}
	return err
}

func (x *index) read(ctx context.Context) error {
	sent := x.store.now()
	secret, err := x.store.secrets(keyOf(x.secret)).Get(ctx, x.secret.Name, metav1.GetOptions{}) // RBAC: get secrets
	if apierrors.IsNotFound(err) {
		secret, err = x.blank(), nil
	}
	if err == nil {
		x.see(secret, sent)
	}
	return err
}

func (x *index) see(secret *corev1.Secret, asked time.Time) {
	x.secret, x.seenAt = secret, asked
	x.silence.seeIndex(secret.Data)
}

func (x *index) blank() *corev1.Secret {
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: x.store.opts.Namespace, Name: "runner-jobs-" + tokenHash(x.token)}}
}

// keys returns the index's jobs, as seen by a call that was made no longer ago than maxAge.
func (x *index) keys(ctx context.Context, maxAge time.Duration) ([]Key, error) {
	oldest := x.store.now().Add(-maxAge)
	if err := x.turn.take(ctx); err != nil {
		return nil, err
	}
	defer x.turn.release()
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	x.followToken(ctx)
	if !x.seenAt.After(oldest) {
		if err := x.read(ctx); err != nil {
			return nil, err
		}
	}
	var keys []Key
	for name, value := range x.secret.Data {
		key, _ := parseEntry(name, value)
		keys = append(keys, key)
	}
	return keys, nil
}
