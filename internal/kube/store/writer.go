package store

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"
	"syscall"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/podspec"
	"github.com/gitlabrunner/gitlab-runner/internal/job"
	"github.com/gitlabrunner/gitlab-runner/internal/kube"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

// writer makes the calls on one job's record, and tells the lease what they show. Each call carries the
// version of the record in which this manager was last seen to be the owner.
type writer struct {
	store *Store
	lease *lease

	written atomic.Pointer[written]
	// turn guards the rest.
	turn       turn
	assignment spec.Assignment
	secret     *corev1.Secret
	owner      owner
}

// written is what others may know of the record without waiting for a call.
type written struct {
	key     Key
	uid     types.UID
	version int64
	token   string // the runner token that the job is sealed with
}

func (w *writer) last() written {
	if last := w.written.Load(); last != nil {
		return *last
	}
	return written{}
}

func (w *writer) remember(secret *corev1.Secret, o owner, token string) {
	w.secret, w.owner = secret, o
	w.written.Store(&written{key: keyOf(secret), uid: secret.UID, version: o.Version, token: token})
}

// stamp makes the Secret a record in today's format, for the runner that has the token.
func (w *writer) stamp(secret *corev1.Secret, token string) error {
	metav1.SetMetaDataLabel(&secret.ObjectMeta, labelRunner, tokenHash(token))
	metav1.SetMetaDataAnnotation(&secret.ObjectMeta, podspec.AnnotationJobID, strconv.FormatInt(w.assignment.Payload.ID, 10))
	secret.Data[keyFormat] = []byte(format)
	return seal(secret, token, w.assignment)
}

// newRecord returns the job's first record, but for its owner.
func (w *writer) newRecord(state job.State, podLabels map[string]string, token string) (*corev1.Secret, error) {
	secret := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: w.store.opts.Namespace, Name: state.Pod.Name + "-state", Labels: podLabels},
		Data:       map[string][]byte{keyState: encode(state)},
	}
	return secret, w.stamp(secret, token)
}

// create waits out an outage. From the first try that may have arrived, the job is held by lease.
func (w *writer) create(ctx context.Context, a spec.Assignment, state job.State, podLabels map[string]string) error {
	s, token := w.store, w.store.token()
	w.assignment = a
	secret, err := w.newRecord(state, podLabels, token)
	if len(secret.Data[keyAssignment])+2*len(secret.Data[keyState])+stateRoom > corev1.MaxSecretSize {
		err = errTooLarge
	}
	if err != nil {
		return fmt.Errorf("%w: %w", job.ErrNotSaved, err)
	}
	w.remember(secret, owner{}, token)

	err = kube.Retry(ctx, &s.opts.Runner().Kubernetes, func(err error, _ int) bool {
		return !w.lease.is(lost) && (kube.KindOf(err) == kube.Unavailable || !w.lease.is(unsaved))
	}, func(ctx context.Context) error { return w.tryCreate(ctx, secret, token) })
	if err != nil && ctx.Err() == nil && w.lease.is(unsaved) {
		return fmt.Errorf("%w: %w", job.ErrNotSaved, err)
	}
	return err
}

func (w *writer) tryCreate(ctx context.Context, secret *corev1.Secret, token string) error {
	s, sent, first := w.store, w.store.now(), w.lease.is(unsaved)
	if expiry, _ := w.lease.times(); !first && sent.Sub(expiry) > maxLapse {
		w.lease.set(lost)
		return job.ErrNotOwner
	}
	o := s.asOwner(owner{Created: sent})
	secret.Data[keyOwner] = encode(o)
	if first {
		w.lease.renew(sent)
	}
	created, err := s.secrets(keyOf(secret)).Create(ctx, secret, metav1.CreateOptions{}) // RBAC: create secrets
	s.reportIfOutage(err)
	switch kind := kube.KindOf(err); {
	case err == nil:
		w.remember(created, o, token)
		w.lease.renew(sent)
	case apierrors.IsAlreadyExists(err):
		return w.reload(ctx)
	case first && (kind != kube.Unavailable || errors.Is(err, syscall.ECONNREFUSED) || apierrors.IsTooManyRequests(err)):
		w.lease.set(unsaved)
	case kind != kube.Unavailable && kind != kube.Unauthorized:
		// The refusal says nothing about an earlier try, which the server may have taken.
		if reloadErr := w.reload(ctx); !apierrors.IsNotFound(reloadErr) {
			return reloadErr
		}
		w.lease.set(unsaved)
	}
	return err
}

func (w *writer) takeOver(ctx context.Context, r *Record) (*corev1.Secret, error) {
	s, secret, token := w.store, r.secret.DeepCopy(), w.store.token()
	o := s.asOwner(r.owner)
	o.Epoch++
	o.Version++
	// In format 1 the pod owns the record, which would then go with it.
	w.assignment, secret.OwnerReferences = r.Assignment, nil
	// An earlier release's record lacks its pod's labels, without which a label policy may refuse this write.
	secret.Labels = labels.Merge(s.indexLabels(), secret.Labels)
	secret.Data[keyOwner], secret.Data[keyState] = encode(o), encode(r.State)
	if err := w.stamp(secret, token); err != nil {
		return nil, err
	}
	// A field manager of its own has the server stamp this write with its time.
	sent, options := s.now(), metav1.UpdateOptions{FieldManager: fmt.Sprint("gitlab-runner-epoch-", o.Epoch)}
	secret, err := s.secrets(r.Key).Update(ctx, secret, options) // RBAC: update secrets
	if err != nil {
		return nil, err
	}
	w.remember(secret, o, token)
	w.lease.renew(sent)
	return secret, nil
}

// update writes the latest state. A renewal also raises the version, which starts every other manager's
// wait afresh, and so renews the lease.
func (w *writer) update(ctx context.Context, renewal bool, latest func() job.State) error {
	return w.asOwner(ctx, func() error {
		secret, o, token := w.secret.DeepCopy(), w.owner, w.store.token()
		if renewal {
			o.Version++
		}
		secret.Data[keyOwner], secret.Data[keyState] = encode(o), encode(latest())
		if token != w.last().token {
			if err := w.stamp(secret, token); err != nil {
				return err
			}
		}
		sent := w.store.now()
		secret, err := w.store.secrets(keyOf(secret)).Update(ctx, secret, metav1.UpdateOptions{}) // RBAC: update secrets
		if err != nil {
			return err
		}
		w.remember(secret, o, token)
		if renewal {
			w.lease.renew(sent)
		}
		return nil
	})
}

func (w *writer) delete(ctx context.Context) error {
	return w.asOwner(ctx, func() error { return w.store.delete(ctx, w.secret) })
}

// asOwner makes a conditional call, and again after a conflict that leaves this manager the owner.
func (w *writer) asOwner(ctx context.Context, call func() error) error {
	if err := w.turn.take(ctx); err != nil {
		return err
	}
	defer w.turn.release()
	switch state, _ := w.lease.current(); state {
	case unsaved:
		return nil
	case lost:
		return job.ErrNotOwner
	default:
	}
	var err error
	// A creation that was cut short has left no version, and a write without one would be unconditional.
	for stale := w.secret.ResourceVersion == ""; ; stale = true {
		if stale {
			err = w.reload(ctx)
		}
		if err == nil {
			err = call()
		}
		if !apierrors.IsConflict(err) {
			break
		}
	}
	switch {
	case !apierrors.IsNotFound(err):
		return err
	case w.lease.is(held), w.secret.ResourceVersion == "":
		// Someone has deleted the record, since no one can have claimed the job, or it was never created.
		// The job goes on without one.
		w.lease.set(unsaved)
		return nil
	}
	w.lease.set(lost)
	return job.ErrNotOwner
}

// reload reads the record after a write whose answer was lost, or after someone else's.
func (w *writer) reload(ctx context.Context) error {
	last := w.last()
	secret, err := w.store.secrets(last.key).Get(ctx, last.key.Name, metav1.GetOptions{}) // RBAC: get secrets
	if err != nil {
		return err
	}
	var found owner
	if json.Unmarshal(secret.Data[keyOwner], &found) != nil || found.Instance != w.store.instance || found.Epoch != w.owner.Epoch {
		w.lease.set(lost)
		return job.ErrNotOwner
	}
	w.remember(secret, found, last.token)
	return nil
}
