// Package store keeps one record for each job in the cluster, and alone decides who owns a job.
//
// Ownership is a lease, as in Kubernetes' leader election. An owner acts for leaseDuration after the last
// time that it showed itself, and another manager claims the job only after it has itself watched
// TakeoverAfter pass with no sign of the owner. Neither reads the other's clock.
//
// An owner shows itself for all of its jobs at once, by a heartbeat in the runner's index (index.go). If
// that does not come in time, it renews each claim in the job's own record (claim.go), which also tells it
// whether the job is still its own.
package store

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base32"
	"fmt"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/utils/clock"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/internal/kube"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

const (
	// HeartbeatInterval is how often an owner writes the index.
	HeartbeatInterval = 10 * time.Second
	leaseDuration     = 30 * time.Second
	// TakeoverAfter is longer than leaseDuration by the time that an owner's last call may take to arrive.
	TakeoverAfter = 40 * time.Second

	// labelRunner is on each record, and holds a hash of the runner's token.
	labelRunner = "runner.gitlab.com/job-of"
)

// Options are what a Store works with.
type Options struct {
	Client *kube.Client
	// Namespace holds the records and the index, wherever the jobs' pods go.
	Namespace string
	// Runner returns the present config, whose token may change.
	Runner   func() *common.RunnerConfig
	SystemID string
	Process  Process
	Clock    clock.PassiveClock
	WarnOnce func(message string)
	// OnOutage, if not nil, is called when the cluster does not answer a heartbeat or the creation of a record.
	OnOutage func()
}

// Store is one manager's access to a runner's records. It is safe for concurrent use.
type Store struct {
	opts     Options
	instance string
	index    *index
	tasks    sync.WaitGroup
}

// New returns a Store. It makes no call, and runs nothing while it has no claim.
func New(opts Options) *Store {
	s := &Store{opts: opts, instance: strings.ToLower(rand.Text()[:12])}
	s.index = newIndex(s)
	return s
}

// Wait returns when every claim is closed, and the index has been told.
func (s *Store) Wait() { s.tasks.Wait() }

// Refresh has the claims follow a change of the runner's token now.
func (s *Store) Refresh() { s.index.wake() }

// KeyFor returns the record that a pod says it belongs to. Only the record can confirm that.
// namespace is the runner's own.
func KeyFor(pod *corev1.Pod, namespace string) (key Key, ok bool) {
	key = Key{Namespace: namespace, Name: pod.Annotations[kube.AnnotationRecord]}
	if IsLegacy(pod) {
		key.Namespace = pod.Namespace
	}
	return key, key.Name != ""
}

// Read returns a job's record.
func (s *Store) Read(ctx context.Context, key Key) (*Record, error) {
	secret, err := s.secrets(key).Get(ctx, key.Name, metav1.GetOptions{}) // RBAC: get secrets
	if err != nil {
		return nil, err
	}
	return decode(secret, s.token())
}

// List returns the runner's records. It needs a permission that the runner can do without.
func (s *Store) List(ctx context.Context) ([]Key, error) {
	names, err := s.opts.Client.ListSecrets(ctx, s.opts.Namespace, labelRunner+"="+tokenHash(s.token()))
	keys := make([]Key, len(names))
	for i, name := range names {
		keys[i] = Key{Namespace: s.opts.Namespace, Name: name}
	}
	return keys, err
}

// Indexed returns the jobs in the index. It reads the index only if it has not seen it for maxAge.
func (s *Store) Indexed(ctx context.Context, maxAge time.Duration) ([]Key, error) {
	return s.index.keys(ctx, maxAge)
}

// Held returns this Store's claim on a job, or nil.
func (s *Store) Held(key Key) *Claim { return s.index.claim(key) }

// Forget takes a job whose record has gone out of the index.
func (s *Store) Forget(key Key) { s.index.remove(key, nil) }

// Remove deletes the record of a job with no owner, unless that has changed since it was read.
func (s *Store) Remove(ctx context.Context, r *Record) error {
	if err := s.delete(ctx, r.secret); err != nil && !apierrors.IsNotFound(err) {
		return err
	}
	s.Forget(r.Key)
	return nil
}

func (s *Store) delete(ctx context.Context, secret *corev1.Secret) error {
	return s.secrets(keyOf(secret)).Delete(ctx, secret.Name, metav1.DeleteOptions{ // RBAC: delete secrets
		Preconditions: &metav1.Preconditions{UID: &secret.UID, ResourceVersion: &secret.ResourceVersion},
	})
}

func (s *Store) reportIfOutage(err error) {
	if err != nil && kube.KindOf(err) == kube.Unavailable && s.opts.OnOutage != nil {
		s.opts.OnOutage()
	}
}

func (s *Store) secrets(key Key) typedcorev1.SecretInterface {
	return s.opts.Client.API.Core.Secrets(key.Namespace)
}

func (s *Store) token() string { return s.opts.Runner().Token }

func (s *Store) now() time.Time { return s.opts.Clock.Now() }

func (s *Store) asOwner(o owner) owner {
	o.SystemID, o.Instance, o.Process = s.opts.SystemID, s.instance, s.opts.Process.Name()
	return o
}

// PodSuffix ends the name of one of a job's pods. No one can foresee it without the job's token. It is the
// same in format 1, where it is the only way from one of a job's records to the next.
func PodSuffix(a spec.Assignment, attempt int) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%d %s %d %d", a.Payload.ID, a.Payload.Token, a.Received.UnixNano(), attempt))
	return strings.ToLower(base32.StdEncoding.EncodeToString(sum[:5]))
}

func tokenHash(token string) string {
	sum := sha256.Sum256([]byte("gitlab-runner jobs " + token))
	return fmt.Sprintf("%x", sum[:8])
}

// turn is a lock that may be held across a call, since a wait for it can be given up.
type turn chan struct{}

func newTurn() turn { return make(turn, 1) }

func (t turn) take(ctx context.Context) error {
	select {
	case t <- struct{}{}:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (t turn) release() { <-t }

// signal wakes whoever waits on a channel with a buffer of one.
func signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
