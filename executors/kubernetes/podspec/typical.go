package podspec

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

// Typical returns the pod of a job that asks for nothing.
func Typical(runner *common.RunnerConfig) (*corev1.Pod, error) {
	plan, err := TypicalPlan(runner)
	if err != nil {
		return nil, err
	}
	return plan.Pod, nil
}

// TypicalPlan plans a made-up job that asks for nothing. The same config always gives the same plan.
func TypicalPlan(runner *common.RunnerConfig) (*Plan, error) {
	job, err := spec.TypicalJob(runner)
	if err != nil {
		return nil, err
	}
	return ForJob(job, Options{Suffix: "00000000"})
}
