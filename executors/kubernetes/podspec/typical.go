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
	job, err := TypicalJob(runner)
	if err != nil {
		return nil, err
	}
	return ForJob(job, Options{Suffix: "00000000"})
}

// TypicalJob returns the job that TypicalPlan plans. Its runner allows any image.
func TypicalJob(runner *common.RunnerConfig) (*spec.Job, error) {
	job, err := spec.NewJob(spec.Assignment{Payload: typicalPayload()}, runner)
	if err != nil {
		return nil, err
	}
	// An image that real jobs complete with their variables would not pass the lists here.
	lenient := *runner
	lenient.Kubernetes.AllowedImages, lenient.Kubernetes.AllowedServices = nil, nil
	if job.Expand(runner.Kubernetes.Image) == "" {
		lenient.Kubernetes.Image = "busybox:1"
	}
	job.Runner = &lenient
	return job, nil
}

// typicalPayload has the variables that configs most often use in labels, claims and paths.
func typicalPayload() *spec.Payload {
	const sha = "0000000000000000000000000000000000000000"
	return &spec.Payload{
		ID:         1,
		Info:       spec.Info{Name: "test", Stage: "test", ProjectID: 1, ProjectName: "project", RootNamespaceID: 1},
		Git:        spec.Git{RepoURL: "https://gitlab.example.com/group/project.git", Ref: "main", SHA: sha, BeforeSHA: sha},
		RunnerInfo: spec.RunnerInfo{Timeout: 3600},
		Variables: spec.ParseEnvironment([]string{
			"CI_JOB_ID=1", "CI_JOB_NAME=test", "CI_JOB_STAGE=test", "CI_PIPELINE_ID=1",
			"CI_COMMIT_REF_NAME=main", "CI_COMMIT_REF_SLUG=main", "CI_COMMIT_SHA=" + sha,
			"CI_PROJECT_ID=1", "CI_PROJECT_NAME=project", "CI_PROJECT_PATH=group/project", "CI_PROJECT_PATH_SLUG=group-project",
			"CI_PROJECT_NAMESPACE=group", "CI_PROJECT_NAMESPACE_ID=1", "CI_PROJECT_ROOT_NAMESPACE=group",
		}),
	}
}
