package store

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/cluster"
	"github.com/gitlabrunner/gitlab-runner/internal/backoff"
	"github.com/gitlabrunner/gitlab-runner/internal/job"
	"github.com/gitlabrunner/gitlab-runner/internal/kube"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

const (
	// renewBefore is how long before its expiry a lease that no heartbeat has extended is renewed in the record.
	renewBefore = 12 * time.Second
	// maxLapse is how long a manager keeps a job without proof. It can then take the job over like any other.
	maxLapse  = 10 * time.Minute
	saveDelay = 2 * time.Second
	// minSkew is the least difference between two managers' clocks that is not put down to rounding.
	minSkew = 5 * time.Second
)

// Claim implements job.Claim.
type Claim struct {
	store  *Store
	lease  *lease
	writer *writer
	// skew is what to add to this manager's clock to get that of the job's first manager.
	skew  time.Duration
	epoch int
	wake  chan struct{}
	stop  context.CancelFunc

	mu    sync.Mutex
	state job.State
	// labels are for the record that Create makes.
	labels map[string]string
	// saveBy is when the state must be written, or zero if the record has it.
	saveBy time.Time
}

// NewClaim returns the claim on a job that has no record yet.
func (s *Store) NewClaim() *Claim {
	l := newLease(s.now)
	return &Claim{store: s, lease: l, writer: &writer{store: s, lease: l, turn: newTurn()}, wake: make(chan struct{}, 1), stop: func() {}}
}

// TakeOver claims a job whose owner is Gone. It fails if the record has changed since it was read.
func (s *Store) TakeOver(ctx context.Context, r *Record) (*Claim, error) {
	c := s.NewClaim()
	c.state = r.State
	c.lease.set(lapsed)
	secret, err := c.writer.takeOver(ctx, r)
	if err != nil {
		return nil, fmt.Errorf("claiming the job: %w", err)
	}
	c.epoch, c.skew = r.owner.Epoch+1, skewOf(secret, r.owner.Created, s.now())
	c.start()
	return c, nil
}

// skewOf compares two clocks by way of the server's, which has stamped both the record's creation and the
// write that has just been made.
func skewOf(secret *corev1.Secret, created, now time.Time) time.Duration {
	var written time.Time
	for _, write := range secret.ManagedFields {
		if write.Time != nil && write.Time.After(written) {
			written = write.Time.Time
		}
	}
	skew := written.Sub(now)
	if !created.IsZero() {
		skew += created.Sub(secret.CreationTimestamp.Time)
	}
	if written.IsZero() || skew.Abs() < minSkew {
		return 0
	}
	return skew
}

// SetLabels gives the labels of the job's pod to a record that has yet to be created.
func (c *Claim) SetLabels(labels map[string]string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.labels = maps.Clone(labels)
}

// Create implements job.Claim.
func (c *Claim) Create(ctx context.Context, a spec.Assignment, state job.State) error {
	opts := &c.store.opts
	if need := (cluster.Access{Verb: "update", Resource: "secrets", Namespace: opts.Namespace}); !opts.Client.May(ctx, need) {
		opts.WarnOnce(fmt.Sprintf("The runner may not %s, so no job can be taken over", need))
		return fmt.Errorf("%w: the runner may not %s", job.ErrNotSaved, need)
	}
	c.setState(state, time.Time{})
	c.mu.Lock()
	labels := maps.Clone(c.labels)
	c.mu.Unlock()
	err := c.writer.create(ctx, a, state, labels)
	if c.IsSaved() {
		// A creation that was cut short may have worked, so the job needs its lease until it has ended.
		c.start()
	}
	if err == nil {
		c.indexIfHidden(ctx, state)
	}
	return err
}

func (c *Claim) start() {
	ctx, stop := context.WithCancel(context.Background())
	c.stop = stop
	c.store.index.add(c)
	c.store.tasks.Go(func() { c.maintain(ctx) })
}

// maintain writes the record when the lease needs that, or the state is due.
func (c *Claim) maintain(ctx context.Context) {
	waits := backoff.New(250*time.Millisecond, 4*time.Second)
	for !c.lease.is(lost) && !c.lease.is(unsaved) && ctx.Err() == nil {
		now := c.store.now()
		expiry, _ := c.lease.times()
		due := expiry.Add(-renewBefore)
		renewal := !now.Before(due) || c.writer.last().token != c.store.token()
		if _, saveBy := c.pending(); !saveBy.IsZero() && saveBy.Before(due) {
			due = saveBy
		}
		if !renewal && now.Before(due) {
			select {
			case <-time.After(due.Sub(now)):
			case <-c.wake:
			case <-ctx.Done():
			}
			continue
		}
		err := c.write(ctx, renewal)
		switch {
		case err == nil:
			waits.Reset()
		case now.Sub(expiry) > maxLapse:
			c.lease.set(lost)
		default:
			_ = waits.Wait(ctx)
		}
	}
}

// write makes one try at bringing the record up to date.
func (c *Claim) write(ctx context.Context, renewal bool) error {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	var saveBy time.Time
	err := c.writer.update(ctx, renewal, func() (state job.State) {
		state, saveBy = c.pending()
		return state
	})
	c.mu.Lock()
	defer c.mu.Unlock()
	if err == nil && c.saveBy.Equal(saveBy) {
		c.saveBy = time.Time{}
	}
	return err
}

func (c *Claim) setState(state job.State, saveBy time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.state, c.saveBy = state, saveBy
	signal(c.wake)
}

func (c *Claim) pending() (job.State, time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.state, c.saveBy
}

// State returns the last state that the claim was given.
func (c *Claim) State() job.State {
	state, _ := c.pending()
	return state
}

// SaveSoon implements job.Claim.
func (c *Claim) SaveSoon(state job.State) { c.setState(state, c.store.now().Add(saveDelay)) }

// Save implements job.Claim.
func (c *Claim) Save(ctx context.Context, state job.State) error {
	c.setState(state, time.Time{})
	err := c.retry(ctx, func(ctx context.Context) error { return c.writer.update(ctx, false, c.State) })
	if err != nil {
		return fmt.Errorf("saving the job's record: %w", err)
	}
	c.indexIfHidden(ctx, state)
	return nil
}

// Delete implements job.Claim.
func (c *Claim) Delete(ctx context.Context) error {
	if err := c.retry(ctx, c.writer.delete); err != nil && !errors.Is(err, job.ErrNotOwner) {
		return fmt.Errorf("deleting the job's record: %w", err)
	}
	c.store.index.remove(c.writer.last().key, c)
	return nil
}

// retry needs no lease, since each write of the record holds only if this manager is still its owner.
func (c *Claim) retry(ctx context.Context, write kube.Call) error {
	err := kube.Retry(ctx, &c.store.opts.Runner().Kubernetes, func(err error, _ int) bool {
		// A manager whose credentials have been withdrawn waits, like one that is cut off.
		kind := kube.KindOf(err)
		return !c.lease.is(lost) && (kind == kube.Unavailable || kind == kube.Unauthorized || kind == kube.NotReady)
	}, write)
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// Publish is for a job that has to wait. It makes sure that a successor can find the job, and keep its pod.
func (c *Claim) Publish(ctx context.Context) {
	state, saveBy := c.pending()
	switch {
	case state.Pod == nil || state.Pod.UID == "":
		c.store.index.publish(ctx, c)
	case !saveBy.IsZero():
		c.mu.Lock()
		c.saveBy = c.store.now()
		c.mu.Unlock()
		signal(c.wake)
	}
}

// indexIfHidden enters a job in the index now if no pod in the runner's namespace will lead a successor
// to it. Any other job is entered with the next heartbeat.
func (c *Claim) indexIfHidden(ctx context.Context, state job.State) {
	if state.Phase == job.Provisioning && (state.OldPod != nil || state.Pod.Namespace != c.store.opts.Namespace) {
		c.store.index.publish(ctx, c)
	}
}

// SetOwner marks an object as the job's. It reports whether the cluster will delete the object with the
// job's record, which takes a record in the same namespace.
func (c *Claim) SetOwner(object *metav1.ObjectMeta) bool {
	record := c.writer.last()
	if !c.IsSaved() {
		return false
	}
	metav1.SetMetaDataAnnotation(object, kube.AnnotationRecord, record.key.Name)
	if object.Namespace != record.key.Namespace {
		return false
	}
	object.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Secret", Name: record.key.Name, UID: record.uid}}
	return true
}

// Close implements job.Claim.
func (c *Claim) Close() {
	c.stop()
	c.lease.set(lost)
	c.store.index.drop(c)
}

// Do implements job.Claim.
func (c *Claim) Do(ctx context.Context, act func(context.Context) error) error {
	return c.lease.do(ctx, act)
}

// Lost implements job.Claim.
func (c *Claim) Lost() <-chan struct{} { return c.lease.done }

// IsSaved implements job.Claim.
func (c *Claim) IsSaved() bool { return !c.lease.is(unsaved) }

// Now implements job.Claim.
func (c *Claim) Now() time.Time { return c.store.now().Add(c.skew) }

// Resumed implements job.Claim.
func (c *Claim) Resumed() time.Time {
	_, resumed := c.lease.times()
	if resumed.IsZero() {
		return resumed
	}
	return resumed.Add(c.skew)
}

// Epoch counts the job's earlier owners.
func (c *Claim) Epoch() int { return c.epoch }
