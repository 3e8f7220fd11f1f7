package store

import (
	"context"
	"encoding/json"
	"errors"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/pager"
	"k8s.io/utils/clock"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/podspec"
	"github.com/gitlabrunner/gitlab-runner/internal/job"
	"github.com/gitlabrunner/gitlab-runner/internal/kube"
)

// recordsPerPage bounds a Reader's memory, since a record may take a megabyte.
const recordsPerPage = 50

// Reader shows records to people. It owns no job, and writes nothing.
type Reader struct {
	Client *kube.Client
	// Tokens are those of the runners whose records it can unseal. It may have none.
	Tokens []string
}

// Summary is what a Reader can tell of a record.
type Summary struct {
	Key     Key
	JobID   int64
	Created time.Time
	Labels  map[string]string
	// State has no phase if the record is in format 1.
	State job.State
	// Project and Name are empty unless one of the Reader's tokens unseals the record.
	Project, Name string
}

// List returns the records of all runners in a namespace, or with "" in the cluster. It misses those in format 1.
func (r Reader) List(ctx context.Context, namespace string) (summaries []Summary, err error) {
	pages := pager.New(func(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
		return r.Client.API.Core.Secrets(namespace).List(ctx, opts) // RBAC: list secrets
	})
	pages.PageSize, pages.PageBufferSize = recordsPerPage, 0
	err = pages.EachListItem(ctx, metav1.ListOptions{LabelSelector: labelRunner}, func(item runtime.Object) error {
		summaries = append(summaries, r.summarize(item.(*corev1.Secret)))
		return nil
	})
	return summaries, err
}

// Read returns one record.
func (r Reader) Read(ctx context.Context, key Key) (Summary, error) {
	secret, err := r.Client.API.Core.Secrets(key.Namespace).Get(ctx, key.Name, metav1.GetOptions{}) // RBAC: get secrets
	if err != nil {
		return Summary{}, err
	}
	return r.summarize(secret), nil
}

// Indexed returns the records that the runners have entered in their indexes, in either format.
func (r Reader) Indexed(ctx context.Context, namespace string) (keys []Key, err error) {
	for _, token := range r.Tokens {
		runner := &common.RunnerConfig{Token: token}
		s := New(Options{Client: r.Client, Namespace: namespace, Runner: func() *common.RunnerConfig { return runner }, Clock: clock.RealClock{}})
		indexed, indexErr := s.Indexed(ctx, 0)
		waiting, legacyErr := s.LegacyWaiting(ctx)
		if err := errors.Join(indexErr, legacyErr); err != nil {
			return nil, err
		}
		keys = append(append(keys, indexed...), waiting...)
	}
	return keys, nil
}

// summarize leaves out whatever does not read.
func (r Reader) summarize(secret *corev1.Secret) Summary {
	s := Summary{Key: keyOf(secret), Created: secret.CreationTimestamp.Time, Labels: secret.Labels}
	s.JobID, _ = strconv.ParseInt(secret.Annotations[podspec.AnnotationJobID], 10, 64)
	_ = json.Unmarshal(secret.Data[keyState], &s.State)
	for _, token := range r.Tokens {
		record, err := decode(secret, token)
		if err != nil {
			continue
		}
		payload := record.Assignment.Payload
		s.JobID, s.Project, s.Name, s.State.Pod = payload.ID, payload.ProjectPath(), payload.Info.Name, record.State.Pod
		break
	}
	return s
}
