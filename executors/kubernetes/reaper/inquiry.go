package reaper

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/driver"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/jobstate"
)

// ownerSilence is how long a manager must have been silent to count as gone. It is longer than the 40 s
// after which the executor takes a job over, so that a successor saves the job before the reaper can end it.
const ownerSilence = time.Minute

// GitLab is what the reaper asks of GitLab, with a job's token.
type GitLab interface {
	JobIsLive(ctx context.Context, jobToken string) (bool, error)
	FailJob(ctx context.Context, id int64, token, message string) error
}

// inquiry is the informant that reads a job's saved state, and asks GitLab and the pod.
type inquiry struct {
	*Options

	secrets corev1client.SecretsGetter
	limits  *common.KubernetesReaperConfig
	probe   func(context.Context, podFacts, driver.Layout) (*driver.Pulse, error)
}

func (q inquiry) inquire(ctx context.Context, pod podFacts) evidence {
	switch {
	case q.Owns != nil && q.Owns(pod.jobID):
		return evidence{status: jobLive, owner: thisProcess}
	case pod.secret == "":
		return evidence{status: jobUnrecorded}
	}
	secret, state, err := q.open(ctx, pod)
	if apierrors.IsNotFound(err) {
		return evidence{status: jobUnrecorded}
	}
	if err != nil {
		return evidence{fault: err}
	}
	switch live, err := q.GitLab.JobIsLive(ctx, state.Assignment.Payload.Token); {
	case err != nil:
		return evidence{fault: err}
	case !live:
		return evidence{status: jobOver}
	case !overdue(pod, q.limits, q.Clock.Now()):
		// Who drives it matters only past a threshold, and costs an exec to find out.
		return evidence{status: jobLive}
	}
	by, err := q.ownerOf(ctx, pod, secret, state.Layout)
	if err != nil {
		return evidence{fault: err}
	}
	return evidence{status: jobLive, owner: by}
}

func (q inquiry) open(ctx context.Context, pod podFacts) (*corev1.Secret, *jobstate.State, error) {
	secret, err := q.secrets.Secrets(pod.Namespace).Get(ctx, pod.secret, metav1.GetOptions{}) // RBAC: get secrets
	if err != nil {
		return nil, nil, err
	}
	state, err := jobstate.Open(secret, q.Runner.Token)
	if err != nil {
		return nil, nil, err
	}
	// Anyone who may edit the pod can have it name another job's Secret.
	if payload := state.Assignment.Payload; payload == nil || payload.ID != pod.jobID {
		return nil, nil, fmt.Errorf("the state in Secret %s is not that of job %d", secret.Name, pod.jobID)
	}
	return secret, state, nil
}

// ownerOf goes by signs of life alone, since live managers can share a system ID.
func (q inquiry) ownerOf(ctx context.Context, pod podFacts, secret *corev1.Secret, layout driver.Layout) (owner, error) {
	saved, err := jobstate.OwnerOf(secret)
	if err != nil {
		return anotherManager, err
	}
	switch {
	case q.Clock.Since(saved.Heartbeat) < ownerSilence:
		return anotherManager, nil
	case pod.started.IsZero(), !pod.stopped.IsZero() && q.Clock.Since(pod.stopped) >= ownerSilence:
		// There is no driver to ask.
		return nobody, nil
	}
	pulse, err := q.probe(ctx, pod, layout)
	if err != nil || (pulse != nil && pulse.Silence < ownerSilence) {
		return anotherManager, err
	}
	return nobody, nil
}

func (q inquiry) endJob(ctx context.Context, pod podFacts, why string) error {
	_, state, err := q.open(ctx, pod)
	if err != nil {
		return err
	}
	return q.GitLab.FailJob(ctx, pod.jobID, state.Assignment.Payload.Token, why)
}
