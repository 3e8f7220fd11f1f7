package store

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/clock"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/internal/job"
	"github.com/gitlabrunner/gitlab-runner/internal/jobpod"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

// Samples returns the record that a manager would create for a job with this pod, and an index that lists
// it. They are for a dry run.
func Samples(j *spec.Job, pod *corev1.Pod) (record, index *corev1.Secret, err error) {
	s := New(Options{
		Namespace: j.Runner.Kubernetes.GetNamespace(), Runner: func() *common.RunnerConfig { return j.Runner }, Clock: clock.RealClock{},
	})
	w := &writer{store: s, assignment: j.Assignment}
	record, err = w.newRecord(job.State{Pod: &jobpod.Ref{Namespace: pod.Namespace, Name: pod.Name}}, pod.Labels, s.token())
	if err != nil {
		return nil, nil, err
	}
	record.Data[keyOwner] = encode(owner{Instance: s.instance})

	s.index.token = s.token()
	index = s.index.blank()
	index.Labels, index.Data = s.indexLabels(), map[string][]byte{entryName(keyOf(record)): {}}
	return record, index, nil
}
