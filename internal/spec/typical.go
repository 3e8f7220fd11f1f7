package spec

import "github.com/gitlabrunner/gitlab-runner/common"

// TypicalJob returns a made-up job that asks for nothing. Its runner allows any image.
func TypicalJob(runner *common.RunnerConfig) (*Job, error) {
	job, err := NewJob(Assignment{Payload: typicalPayload()}, runner)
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
func typicalPayload() *Payload {
	const sha = "0000000000000000000000000000000000000000"
	return &Payload{
		ID:         1,
		Info:       Info{Name: "test", Stage: "test", ProjectID: 1, ProjectName: "project", RootNamespaceID: 1},
		Git:        Git{RepoURL: "https://gitlab.example.com/group/project.git", Ref: "main", SHA: sha, BeforeSHA: sha},
		RunnerInfo: RunnerInfo{Timeout: 3600},
		Variables: ParseEnvironment([]string{
			"CI_JOB_ID=1", "CI_JOB_NAME=test", "CI_JOB_STAGE=test", "CI_PIPELINE_ID=1",
			"CI_COMMIT_REF_NAME=main", "CI_COMMIT_REF_SLUG=main", "CI_COMMIT_SHA=" + sha,
			"CI_PROJECT_ID=1", "CI_PROJECT_NAME=project", "CI_PROJECT_PATH=group/project", "CI_PROJECT_PATH_SLUG=group-project",
			"CI_PROJECT_NAMESPACE=group", "CI_PROJECT_NAMESPACE_ID=1", "CI_PROJECT_ROOT_NAMESPACE=group",
		}),
	}
}
