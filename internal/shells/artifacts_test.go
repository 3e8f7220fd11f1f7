package shells

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

const uploader = jobToken + "|artifacts-uploader|--url|https://gitlab.example.com|--id|812|"

func TestUploadsFollowTheResult(t *testing.T) {
	inEveryShell(t, func(p *pod) {
		calls := p.installHelper(flagsOf16, "CI_JOB_TOKEN")
		p.set("CI_JOB_TOKEN=overridden by the pipeline")
		p.payload.Artifacts = []spec.Artifact{
			{Name: "it's $NAME", Paths: []string{"out/**", "a b"}, Exclude: []string{"*.tmp"}, ExpireIn: "1 day", Format: "zip", Type: "archive"},
			{Untracked: true, When: "on_failure"},
			{Paths: []string{"junit.xml"}, When: "always", Format: "gzip", Type: "junit"},
		}
		report := uploader + "--path|junit.xml|--artifact-format|gzip|--artifact-type|junit"
		p.run(UploadOnSuccess)
		assert.Equal(p, []string{
			uploader + "--path|out/**|--path|a b|--exclude|*.tmp|--name|it's $NAME|--expire-in|1 day|--artifact-format|zip|--artifact-type|archive",
			report,
		}, calls())
		p.run(UploadOnFailure)
		assert.Equal(p, []string{uploader + "--untracked", report}, calls())
	})
}

func TestUploadTimeoutsGoToAHelperThatTakesThem(t *testing.T) {
	p := newPod(t, "bash")
	p.runner.Kubernetes.HelperImage = "example.com/helper:pinned"
	p.runner.Artifact.UploadTimeout, p.runner.Artifact.ResponseHeaderTimeout = new(2*time.Hour), new(time.Minute)
	p.payload.Artifacts = []spec.Artifact{{Untracked: true}}
	for name, tc := range map[string]struct{ flags, want string }{
		"an old helper":   {flags: flagsOf16, want: ""},
		"a recent helper": {flags: flagsOf19, want: "|--timeout|2h0m0s|--response-header-timeout|1m0s"},
	} {
		p.subtest(name, func(p *pod) {
			calls := p.installHelper(tc.flags, "CI_JOB_TOKEN")
			p.run(UploadOnSuccess)
			assert.Equal(p, []string{uploader + "--untracked" + tc.want}, calls())
		})
	}
}

func TestProvenance(t *testing.T) {
	p := newPod(t, "bash")
	calls := p.installHelper(flagsOf16, "CI_JOB_TOKEN")
	p.set("RUNNER_GENERATE_ARTIFACTS_METADATA=true", "CI_RUNNER_ID=5")
	p.payload.Git.SHA = "abc"
	p.input.Started = time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)
	p.input.Now = p.input.Started.Add(time.Minute)
	p.payload.Artifacts = []spec.Artifact{{Untracked: true, Format: "zip"}, {Untracked: true, Format: "raw"}}
	p.run(UploadOnSuccess)
	assert.Equal(t, []string{
		uploader + "--untracked|--artifact-format|zip|--generate-artifacts-metadata|--runner-id|5|--runner-name|test runner|" +
			"--executor-name|kubernetes|--job-name|test|--repo-url|https://gitlab.example.com/group/project|--repo-digest|abc|" +
			"--started-at|2026-01-02T03:04:05Z|--ended-at|2026-01-02T03:05:05Z|--metadata-parameter|CI_JOB_TOKEN|" +
			"--metadata-parameter|RUNNER_GENERATE_ARTIFACTS_METADATA|--metadata-parameter|CI_RUNNER_ID",
		uploader + "--untracked|--artifact-format|raw",
	}, calls())
}

func TestDownloadsUseEachDependencysToken(t *testing.T) {
	inEveryShell(t, func(p *pod) {
		calls := p.installHelper(flagsOf16, "CI_JOB_TOKEN")
		p.set("CI_DEBUG_TRACE=true")
		archive := spec.ArtifactFile{Filename: "artifacts.zip"}
		p.payload.Dependencies = []spec.Dependency{
			{ID: 1, Name: "build", Token: "token-1", File: archive}, {ID: 2, Token: "token-2"}, {ID: 3, Token: "token-3", File: archive},
		}
		output := p.run(DownloadArtifacts)
		assert.Contains(p, output, "Downloading artifacts for build (1)...")
		assert.NotContains(p, output, "token-1")
		assert.Equal(p, []string{
			"token-1|artifacts-downloader|--url|https://gitlab.example.com|--id|1",
			"token-3|artifacts-downloader|--url|https://gitlab.example.com|--id|3",
		}, calls())
	})
}

func TestAFailedTransferEndsTheStage(t *testing.T) {
	inEveryShell(t, func(p *pod) {
		calls := p.installHelper(flagsOf16, "CI_JOB_TOKEN")
		p.payload.Artifacts = []spec.Artifact{{Paths: []string{"miss"}}, {Paths: []string{"next"}}}
		_, code := p.try(UploadOnSuccess)
		assert.Equal(p, 3, code)
		assert.Len(p, calls(), 1)
	})
}

func TestAHelperImageWithoutTheProgramWarns(t *testing.T) {
	p := newPod(t, "bash")
	p.withoutGit()
	p.env = append(p.env, "PATH="+filepath.Join(p.root, "bin"))
	p.payload.Artifacts = []spec.Artifact{{Untracked: true}}
	assert.Contains(t, p.run(UploadOnSuccess), "Missing gitlab-runner-helper. Uploading artifacts is disabled.")
}
