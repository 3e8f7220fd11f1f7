package store

import (
	"context"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/jobstate"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/podspec"
	"github.com/gitlabrunner/gitlab-runner/internal/driver"
	"github.com/gitlabrunner/gitlab-runner/internal/job"
	"github.com/gitlabrunner/gitlab-runner/internal/jobpod"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

// This file reads the jobs of format 1, which package jobstate describes. A takeover rewrites such a record
// in today's format. Its owner has no entry in the index: it shows itself in the record while the pod waits,
// and in the pod after that.
const (
	legacyFormat = "1"
	probeTimeout = 10 * time.Second
	// probeTrust is how long past its timeout a job's pod is believed about its owner.
	probeTrust = 2 * time.Minute
	// maxLegacyPods allows for three lost pods and for the pull policies of a few containers.
	maxLegacyPods = 10
)

// IsLegacy reports whether a manager that writes format 1 has made the pod.
func IsLegacy(pod *corev1.Pod) bool { return jobstate.Creator(pod) != "" }

func (r *Record) isLegacy() bool { return string(r.secret.Data[keyFormat]) == legacyFormat }

func (r *Record) decodeLegacy(runnerToken string) error {
	saved, err := jobstate.Open(r.secret, runnerToken)
	if err != nil {
		return err
	}
	by, err := jobstate.OwnerOf(r.secret)
	if err != nil {
		return err
	}
	r.owner = owner{SystemID: by.SystemID, Instance: by.Instance, Epoch: by.Epoch, Version: by.Heartbeat.Unix()}
	r.Assignment = saved.Assignment
	r.Assignment.Settings = &spec.Settings{BuildsDir: saved.BuildsDir}
	pod := &jobpod.Ref{
		Namespace: r.Key.Namespace, Name: strings.TrimSuffix(r.Key.Name, "-state"), Layout: driver.Layout(saved.Layout),
		Running: saved.Running, Resting: saved.Resting,
	}
	r.State = job.State{
		Phase: job.Provisioning, Pod: pod,
		Attempt: saved.Attempt, Losses: saved.Losses, PullAttempts: saved.PullAttempts, WaitUntil: saved.WaitUntil,
	}
	if payload := r.Assignment.Payload; payload != nil {
		pod.OwnNamespace = pod.Namespace == podspec.JobNamespace(payload.ID)
	}
	if owners := r.secret.OwnerReferences; len(owners) > 0 {
		// Format 1 does not say whether user code has run, so it may have, until the pod shows otherwise.
		r.State.Phase, r.State.Attached, pod.UID = job.Running, r.Assignment.Received, string(owners[0].UID)
	}
	return nil
}

// legacyOwnerOf also completes the record's state with what the pod shows.
func (s *Store) legacyOwnerOf(ctx context.Context, r *Record) (Liveness, error) {
	asked, version, ref := s.now(), r.owner.Version, r.State.Pod
	pod, err := s.opts.Client.API.Core.Pods(ref.Namespace).Get(ctx, ref.Name, metav1.GetOptions{}) // RBAC: get pods
	if err != nil && !apierrors.IsNotFound(err) {
		return Undecided, err
	}
	if err == nil && string(pod.UID) == ref.UID {
		beat, err := s.probe(ctx, r, pod)
		trusted := asked.Before(r.Assignment.Received.Add(r.Assignment.Payload.Timeout() + probeTrust))
		switch {
		case !trusted:
		case err != nil:
			// The owner of a pod that has just died needs time to report that. A version that differs from
			// the last one starts the count of its silence again, and does so only once.
			version = -version
		case beat != nil && beat.Silence >= 0:
			s.index.silence.hear(r.Key, beat.Silence)
		}
	}
	s.index.silence.seeVersion(r.Key, version)
	liveness, _ := s.index.silence.liveness(r.Key, asked)
	return liveness, nil
}

func (s *Store) probe(ctx context.Context, r *Record, pod *corev1.Pod) (beat *driver.Heartbeat, err error) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	var helper corev1.ContainerState
	for _, c := range pod.Status.ContainerStatuses {
		if c.Name == driver.Helper {
			helper = c.State
		}
	}
	if helper.Running != nil && !helper.Running.StartedAt.IsZero() {
		r.State.Attached = helper.Running.StartedAt.Time
	}
	if pod.Spec.NodeName != "" {
		beat, err = driver.Probe(ctx, s.opts.Client.Exec(pod.Namespace, pod.Name), r.State.Pod.Layout)
	}
	if beat == nil && (err == nil || helper.Running == nil && helper.Terminated == nil) {
		// No one has ever attached.
		r.State.Phase, r.State.Attached = job.Attaching, time.Time{}
		return nil, nil
	}
	return beat, err
}

// IsSuperseded reports whether the record is that of a pod which has been replaced. In format 1 each pod has
// a record of its own, which stays for as long as the pod lingers.
func (s *Store) IsSuperseded(ctx context.Context, r *Record) (bool, error) {
	if !r.isLegacy() {
		return false, nil
	}
	base := strings.TrimSuffix(r.State.Pod.Name, PodSuffix(r.Assignment, r.State.Attempt))
	for later := range maxLegacyPods {
		name := jobstate.SecretFor(base + PodSuffix(r.Assignment, r.State.Attempt+1+later))
		_, err := s.secrets(r.Key).Get(ctx, name, metav1.GetOptions{}) // RBAC: get secrets
		if !apierrors.IsNotFound(err) {
			return err == nil, err
		}
	}
	return false, nil
}

// LegacyWaiting returns the jobs that a manager of format 1 has entered as waiting for a quota.
func (s *Store) LegacyWaiting(ctx context.Context) ([]Key, error) {
	pods, err := s.roster().Pods(ctx)
	var keys []Key
	for _, pod := range pods {
		keys = append(keys, Key{Namespace: s.opts.Namespace, Name: jobstate.SecretName(pod)})
	}
	return keys, err
}

// ForgetLegacy takes a job off that list.
func (s *Store) ForgetLegacy(ctx context.Context, key Key) error {
	return s.roster().Remove(ctx, strings.TrimSuffix(key.Name, "-state"))
}

func (s *Store) roster() jobstate.Roster {
	return jobstate.RosterOf(s.opts.Client.API.Core.Secrets(s.opts.Namespace), s.token())
}
