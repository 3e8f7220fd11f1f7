package jobstate

import (
	"context"
	"crypto/sha256"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/util/retry"
)

// contention outlasts a burst of jobs that all meet a full quota.
var contention = wait.Backoff{Steps: 30, Duration: 10 * time.Millisecond, Factor: 1.2, Jitter: 2}

// Roster lists a runner's jobs whose pods a quota keeps from being created. No pod names their
// Secrets, and stock RBAC cannot list Secrets, so the roster is a Secret with a name that the runner's
// token gives. Each key is the name of a pod that has yet to be created, and its value the time of entry. A roster with no
// entry is deleted.
type Roster struct {
	secrets typedcorev1.SecretInterface
	name    string
}

// RosterOf returns the runner's roster among the Secrets of one namespace.
func RosterOf(secrets typedcorev1.SecretInterface, runnerToken string) Roster {
	sum := sha256.Sum256([]byte("gitlab-runner roster " + runnerToken))
	return Roster{secrets, fmt.Sprintf("runner-waiting-%x", sum[:8])}
}

// Pods returns an outline of each listed pod: it names its Secret, and has no UID.
func (r Roster) Pods(ctx context.Context) ([]*corev1.Pod, error) {
	roster, err := r.secrets.Get(ctx, r.name, metav1.GetOptions{}) // RBAC: get secrets
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	var pods []*corev1.Pod
	for name, value := range roster.Data {
		entered, _ := time.Parse(time.RFC3339, string(value)) // an entry that does not read is an old one
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: roster.Namespace, CreationTimestamp: metav1.NewTime(entered)}}
		Mark(pod, "")
		pods = append(pods, pod)
	}
	return pods, nil
}

// Add lists a pod that has yet to be created.
func (r Roster) Add(ctx context.Context, pod string, now time.Time) error {
	return r.edit(ctx, func(entries map[string][]byte) { entries[pod] = now.UTC().AppendFormat(nil, time.RFC3339) })
}

// Remove takes a pod off the list, if it is there.
func (r Roster) Remove(ctx context.Context, pod string) error {
	return r.edit(ctx, func(entries map[string][]byte) { delete(entries, pod) })
}

func (r Roster) edit(ctx context.Context, change func(map[string][]byte)) error {
	raced := func(err error) bool {
		return ctx.Err() == nil && (apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || apierrors.IsNotFound(err))
	}
	return retry.OnError(contention, raced, func() error {
		roster, err := r.secrets.Get(ctx, r.name, metav1.GetOptions{}) // RBAC: get secrets
		exists := !apierrors.IsNotFound(err)
		if exists && err != nil {
			return err
		}
		if !exists || roster.Data == nil {
			roster.Name, roster.Data = r.name, map[string][]byte{}
		}
		change(roster.Data)
		switch {
		case exists && len(roster.Data) > 0:
			_, err = r.secrets.Update(ctx, roster, metav1.UpdateOptions{}) // RBAC: update secrets
		case exists:
			err = r.secrets.Delete(ctx, r.name, *metav1.NewRVDeletionPrecondition(roster.ResourceVersion)) // RBAC: delete secrets
		case len(roster.Data) > 0:
			_, err = r.secrets.Create(ctx, roster, metav1.CreateOptions{}) // RBAC: create secrets
		default:
			return nil
		}
		return err
	})
}
