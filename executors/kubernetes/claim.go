package kubernetes

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/driver"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/jobstate"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

const (
	// maxSilence is how long an owner may go unheard before its jobs are taken over.
	maxSilence = 40 * time.Second
	// restartWindow is how long after its start a manager takes a silent owner with its own system ID
	// for its former self.
	restartWindow = 20 * time.Second
	probeTimeout  = 10 * time.Second
	// recheckAfter follows a look that gave no answer.
	recheckAfter = 3 * time.Second
)

// Orphan is a job that this manager has claimed from another.
type Orphan struct {
	// Begun means that stages may have been sent to its pod.
	Begun bool

	conn   *connection
	pod    *corev1.Pod // only an outline, with no UID, if a quota still refuses it
	secret *corev1.Secret
	state  *jobstate.State
	owner  jobstate.Owner
}

// Assignment is the job as its first manager took it.
func (o *Orphan) Assignment() spec.Assignment { return o.state.Assignment }

// BuildsDir is the builds_dir that the job's pod was made with.
func (o *Orphan) BuildsDir() string { return o.state.BuildsDir }

// signs is what a look at a pod shows of its owner.
type signs struct {
	heartbeat time.Time     // in the Secret
	pulse     *driver.Pulse // in the pod, if anyone has attached
	mute      time.Time     // since when the pod's driver cannot be asked, if it has run
	restarted time.Time     // when we started, if the owner has our system ID
}

// verdict returns the owner's last sign of life, and whether its job may be taken.
func (s signs) verdict(now time.Time) (heard time.Time, abandoned bool) {
	// An owner whose pod has died needs a moment to report that.
	heard = later(s.heartbeat, s.mute)
	if s.pulse != nil {
		heard = later(heard, now.Add(-s.pulse.Silence))
	}
	formerSelf := now.Sub(s.restarted) < restartWindow && s.heartbeat.Before(s.restarted) && (s.pulse == nil || !s.pulse.Connected)
	return heard, formerSelf || now.Sub(heard) >= maxSilence
}

// question looks at one suspect, and adopts it if its owner has gone.
func (l *lookout) question(ctx context.Context, conn *connection, s *suspect) {
	s.due = l.opts.Clock.Now().Add(recheckAfter)
	orphan, err := l.claim(ctx, conn, s)
	switch {
	case orphan != nil:
		if s.due = l.opts.Clock.Now().Add(maxSilence); s.pod.DeletionTimestamp != nil {
			s.due = never(s.due) // there is nothing more that we could do to it
		}
		l.count(l.opts.Metrics.takeovers)
		l.adopt(orphan)
	case isDenial(err):
		l.sayOnce("The runner may not get and update secrets, so it cannot take over another manager's jobs")
		s.due = s.due.Add(maxSilence)
	case apierrors.IsNotFound(err) && s.pod.UID == "" && l.opts.Clock.Since(s.pod.CreationTimestamp.Time) > maxSilence:
		// If this fails, the next look tries again.
		_ = jobstate.RosterOf(conn.Core.Secrets(s.pod.Namespace), l.config().Token).Remove(ctx, s.pod.Name)
	case apierrors.IsNotFound(err):
		// The Secret is being made, or never will be.
		s.due = s.due.Add(min(l.opts.Clock.Since(s.pod.CreationTimestamp.Time), 10*maxSilence))
	case err != nil:
		l.opts.Log.WithError(err).Debugf("Cannot tell who drives pod %s/%s", s.pod.Namespace, s.pod.Name)
	}
}

func (l *lookout) claim(ctx context.Context, conn *connection, s *suspect) (*Orphan, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	secrets := conn.Core.Secrets(s.pod.Namespace)
	secret, err := secrets.Get(ctx, jobstate.SecretName(s.pod), metav1.GetOptions{}) // RBAC: get secrets
	if err != nil {
		return nil, err
	}
	if s.pod.UID == "" && len(secret.OwnerReferences) > 0 {
		return nil, nil //nolint:nilnil // the pod exists by now, and is looked at in its own right
	}
	state, err := jobstate.Open(secret, l.config().Token)
	if err != nil {
		s.due = s.due.Add(10 * maxSilence)
		l.opts.Log.WithError(err).Warnf("Pod %s/%s cannot be taken over", s.pod.Namespace, s.pod.Name)
		return nil, err
	}
	owner, err := jobstate.OwnerOf(secret)
	if err != nil {
		return nil, err
	}
	s.owner = owner.Instance
	seen := l.look(ctx, conn, s, state.Layout)
	seen.heartbeat = owner.Heartbeat
	if owner.SystemID == l.opts.SystemID {
		seen.restarted = l.started
	}

	now := l.opts.Clock.Now()
	if heard, abandoned := seen.verdict(now); !abandoned {
		// The stream of our former self may take a moment to close, so that is looked at again soon.
		if seen.mute.IsZero() && now.Sub(seen.restarted) >= restartWindow {
			l.hear(owner.Instance, heard)
		}
		return nil, nil //nolint:nilnil // the job has an owner
	}
	if l.isForTheReaper(ctx, s.pod, state) {
		s.due = never(now)
		return nil, unpin(ctx, conn, s.pod, state)
	}
	owner = jobstate.Owner{SystemID: l.opts.SystemID, Instance: l.instance, Epoch: owner.Epoch + 1, Heartbeat: now}
	jobstate.SetOwner(secret, owner)
	// The update carries the version that we read, so of two claimants one loses.
	if secret, err = secrets.Update(ctx, secret, metav1.UpdateOptions{}); err != nil { // RBAC: update secrets
		return nil, fmt.Errorf("claiming the job: %w", err)
	}
	s.owner = l.instance
	return &Orphan{Begun: seen.pulse != nil || !seen.mute.IsZero(), conn: conn, pod: s.pod, secret: secret, state: state, owner: owner}, nil
}

// isForTheReaper reports whether the pod is a zombie under a config that says what becomes of those.
func (l *lookout) isForTheReaper(ctx context.Context, pod *corev1.Pod, state *jobstate.State) bool {
	if l.config().Kubernetes.Reaper == nil || pod.UID == "" {
		return false
	}
	live, err := l.opts.JobIsLive(ctx, state.Assignment.Payload.Token)
	return err == nil && !live
}

// unpin takes the running annotations off a pod that has outlived its job.
func unpin(ctx context.Context, conn *connection, pod *corev1.Pod, state *jobstate.State) error {
	if len(state.Resting) == 0 {
		return nil
	}
	return patchMetadata(ctx, conn.Core.Pods(pod.Namespace), pod.Name, "annotations", state.Resting)
}

func never(now time.Time) time.Time { return now.AddDate(1, 0, 0) }

// look asks the pod's driver for its owner's pulse.
func (l *lookout) look(ctx context.Context, conn *connection, s *suspect, layout driver.Layout) signs {
	if s.pod.Spec.NodeName == "" {
		return signs{}
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	pulse, err := driver.Probe(ctx, conn.execIn(s.pod.Namespace, s.pod.Name), layout)
	switch helper := statusOf(s.pod, driver.Helper).State; {
	case err == nil, helper.Running == nil && helper.Terminated == nil:
		s.mute = time.Time{}
	case s.mute.IsZero():
		s.mute = l.opts.Clock.Now()
	}
	return signs{pulse: pulse, mute: s.mute}
}
