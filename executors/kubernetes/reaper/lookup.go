package reaper

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/utils/clock"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/internal/kube"
	"github.com/gitlabrunner/gitlab-runner/internal/kube/store"
)

// GitLab is what the reaper asks of GitLab, with a job's token.
type GitLab interface {
	JobIsLive(ctx context.Context, jobToken string) (bool, error)
	FailJob(ctx context.Context, id int64, token, message string) error
}

// jobStore is what the reaper needs of store.Store.
type jobStore interface {
	Read(context.Context, store.Key) (*store.Record, error)
	OwnerOf(context.Context, *store.Record) (store.Liveness, error)
	TakeOver(context.Context, *store.Record) (*store.Claim, error)
}

// lookup is the jobStatusSource that asks the job store and GitLab.
type lookup struct {
	jobs   jobStore
	gitlab GitLab
	owns   func(jobID int64) bool
	limits *common.KubernetesReaperConfig
	clock  clock.PassiveClock
}

func (l lookup) lookUp(ctx context.Context, pod podFacts) jobStatus {
	switch {
	case l.owns != nil && l.owns(pod.jobID):
		return jobStatus{phase: jobLive, owner: ownerAlive}
	case pod.record.Name == "":
		return jobStatus{phase: jobUnrecorded}
	}
	record, err := l.jobs.Read(ctx, pod.record)
	switch {
	case apierrors.IsNotFound(err):
		return jobStatus{phase: jobUnrecorded}
	case err != nil:
		return jobStatus{fault: err}
	case record.Assignment.Payload.ID != pod.jobID:
		return jobStatus{fault: fmt.Errorf("the record in Secret %s is not that of job %d", pod.record, pod.jobID)}
	}
	live, err := l.gitlab.JobIsLive(ctx, record.Assignment.Payload.Token)
	if err != nil {
		return jobStatus{fault: err}
	}

	status := jobStatus{phase: jobOver}
	// Anyone who may create pods can have one name a job's record, so only the record's own pod speaks for the job.
	if ref := record.State.Pod; ref != nil && ref.Name == pod.Name && (ref.UID == "" || ref.UID == string(pod.uid)) {
		status.record = record
	}
	if live {
		status.phase = jobLive
		if status.record == nil || !overdue(pod, l.limits, l.clock.Now()) {
			return status
		}
	}
	status.owner, err = l.jobs.OwnerOf(ctx, record)
	if err != nil {
		return jobStatus{fault: err}
	}
	return status
}

func (l lookup) endJob(ctx context.Context, pod podFacts, status jobStatus, why string) error {
	return l.gitlab.FailJob(ctx, pod.jobID, status.record.Assignment.Payload.Token, why)
}

// whileOwning claims the job, so that neither its last owner nor a successor can act beside remove. The record
// is deleted if remove reports that the pod was.
func (l lookup) whileOwning(ctx context.Context, status jobStatus, remove func(context.Context) bool) error {
	if status.record == nil {
		remove(ctx)
		return nil
	}
	claim, err := l.jobs.TakeOver(ctx, status.record)
	if kube.IsDenied(err) {
		// A reaper that may only read Secrets leaves the record to a manager.
		remove(ctx)
		return nil
	}
	if err != nil {
		return err
	}
	defer claim.Close()
	return claim.Do(ctx, func(ctx context.Context) error {
		if deleted := remove(ctx); deleted {
			_ = claim.Delete(ctx) // If this fails, a manager finds the record with no pod and removes it.
		}
		return nil
	})
}
