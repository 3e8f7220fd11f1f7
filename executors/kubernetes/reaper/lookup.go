package reaper

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/utils/clock"

	"github.com/gitlabrunner/gitlab-runner/common"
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
	Remove(context.Context, *store.Record) error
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

func (l lookup) removeRecord(ctx context.Context, status jobStatus) {
	if status.record != nil {
		// If this fails, a manager finds the record with no pod and removes it.
		_ = l.jobs.Remove(ctx, status.record)
	}
}
