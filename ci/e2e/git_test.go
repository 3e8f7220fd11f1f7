package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/gitlab"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/harness"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/images"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/tools"
)

func gitCommitLFS(project *gitlab.Project, file, content string) {
	project.Commit(map[string]string{".gitattributes": "*.bin filter=lfs -text\n", file: project.StoreLFS(content)})
}

// GitLab has a private CA and demands a client certificate. The job runs under a UID that owns nothing.
func TestGitWithSubmodulesAndLFSOverMutualTLS(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.UseGitLab(gitlab.Options{ClientCerts: true})
	client, err := w.GitLab.CA.Issue("runner")
	require.NoError(t, err)
	w.Program(tools.GitLFS)
	helper := images.Helper(harness.Binary())
	helper.Programs = append(helper.Programs, tools.GitLFS)
	w.Start(harness.Config{
		Runner: fmt.Sprintf("tls-ca-file = %q\ntls-cert-file = %q\ntls-key-file = %q", w.WriteFile("ca.crt", string(w.GitLab.CA.Cert)),
			w.WriteFile("client.crt", string(client.Cert)), w.WriteFile("client.key", string(client.Key))),
		Kubernetes: fmt.Sprintf("helper_image = %q", w.Image("helper-lfs", helper)),
	})

	project, lib, nested := w.GitLab.Project(gitlab.DefaultProject), w.GitLab.Project("group/lib"), w.GitLab.Project("other/nested")
	gitCommitLFS(nested, "nested.bin", "large and nested\n")
	lib.AddSubmodule("nested", "git@ssh.invalid:other/nested.git", nested)
	project.AddSubmodule("lib", "../lib.git", lib)
	gitCommitLFS(project, "model.bin", "large at the top\n")

	job := w.Submit(gitlab.JobSpec{
		Image: w.Image("git-nonroot", images.Spec{Programs: []tools.Program{tools.Git}, User: "4321:4321"}),
		Vars: map[string]string{
			"GIT_SUBMODULE_STRATEGY": "recursive", "GIT_SUBMODULE_FORCE_HTTPS": "true", "CI_SERVER_SHELL_SSH_HOST": "ssh.invalid",
		},
		Script: []string{
			"cat model.bin lib/nested/nested.bin", `echo "uid=$(id -u) origin=$(git config remote.origin.url)"`,
			"git fetch", "git -C lib/nested fetch", `git ls-remote "$CI_SERVER_URL/group/lib.git"`,
			`test -z "$(grep -rlF "$CI_JOB_TOKEN" .)"`,
		},
		Artifacts: []gitlab.M{{"paths": []string{"model.bin"}, "artifact_type": "archive", "artifact_format": "zip"}},
	})
	w.Finish(job, gitlab.Success)
	assert.Subset(t, job.Lines(), []string{"large at the top", "large and nested", "uid=4321 origin=" + project.URL()})
	assert.NotNil(t, job.Artifact("archive"), "the helper's upload has the certificates too")
	assert.NotContains(t, job.Log(), job.Token)
}

func TestGitMergeRequestFromACloneURLWithHooksAndASecondAttempt(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Start(harness.Config{Runner: fmt.Sprintf(`clone_url = %q
pre_get_sources_script = "order=config"
post_get_sources_script = 'echo "ORDER=$order config" >>"$GITLAB_ENV"'`, w.GitLab.URL)})
	project := w.GitLab.Project(gitlab.DefaultProject)
	project.Git("checkout", "--detach")
	project.Git("update-ref", "refs/merge-requests/3/merge", project.Commit(map[string]string{"change": "from the merge request\n"}))
	w.GitLab.Inject(gitlab.Fault{Route: gitlab.Git, Status: http.StatusBadGateway, Times: 1})

	job := w.Submit(gitlab.JobSpec{
		Image:  harness.GitImage,
		Vars:   map[string]string{"GET_SOURCES_ATTEMPTS": "2", "GIT_STRATEGY": "clone", "GIT_CLONE_PATH": "$CI_BUILDS_DIR/my path"},
		Script: []string{"cat change", `echo "in=$PWD commits=$(git rev-list --count HEAD)"`, `echo "order=$ORDER"`},
		Payload: gitlab.M{
			"git_info": gitlab.M{
				"repo_url": "http://gitlab.invalid/group/project.git", "depth": 1, "ref": "refs/merge-requests/3/merge",
				"refspecs": []string{"+refs/merge-requests/3/merge:refs/remotes/origin/merge-requests/3/merge"},
			},
			"hooks": []gitlab.M{
				{"name": "pre_get_sources_script", "script": []string{`order="$order pre"`}},
				{"name": "post_get_sources_script", "script": []string{`order="$order post"`}},
			},
		},
	})
	w.Finish(job, gitlab.Success)
	assert.Subset(t, job.Lines(), []string{
		"Deleting tracked and untracked files...", "from the merge request", "in=/builds/my path commits=1", "order=config pre post config",
	})
}

func TestGitFailureAndNoRepository(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Start(harness.Config{})
	missing := gitlab.M{"git_info": gitlab.M{"sha": strings.Repeat("1", 40)}}
	failed := w.Submit(gitlab.JobSpec{Script: []string{"@script"}, After: []string{"@after"}, Payload: missing})
	none := w.Submit(gitlab.JobSpec{Script: []string{`test -z "$(ls -A)"`}, Vars: map[string]string{"GIT_STRATEGY": "none"}, Payload: missing})

	assert.Equal(t, "script_failure", w.Finish(failed, gitlab.Failed).FailureReason)
	assert.Contains(t, failed.Log(), "fatal: ")
	assert.Empty(t, append(failed.Reached("script"), failed.Reached("after")...))
	w.Finish(none, gitlab.Success)
}

func TestGitCheckoutBelongsToTheBuildUserWithoutUmask(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Start(harness.Config{Runner: "feature_flags = {FF_DISABLE_UMASK_FOR_KUBERNETES_EXECUTOR = true}"})
	job := w.Submit(gitlab.JobSpec{Image: harness.NonRootImage, Script: []string{"stat -c '%u %a %n' . README.md", `echo A=1 >>"$GITLAB_ENV"`}})
	w.Finish(job, gitlab.Success)
	assert.Subset(t, job.Lines(), []string{"1000 755 .", "1000 644 README.md"})
}
