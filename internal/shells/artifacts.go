package shells

import (
	"cmp"
	"slices"
	"strconv"
	"time"

	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

func (s *script) downloadArtifacts() {
	dependencies := slices.DeleteFunc(slices.Clone(s.Job.Dependencies), func(d spec.Dependency) bool {
		return d.File.Filename == ""
	})
	if len(dependencies) == 0 {
		return
	}
	s.enterProject()
	s.requireHelper("Artifacts downloading")
	for _, dependency := range dependencies {
		s.noticef("Downloading artifacts for %s (%d)...", dependency.Name, dependency.ID)
		s.callHelper(s.artifactCall("artifacts-downloader", dependency.ID, dependency.Token))
	}
	s.handOver()
}

func (s *script) uploadArtifacts(succeeded bool) {
	artifacts := slices.DeleteFunc(slices.Clone(s.Job.Artifacts), func(a spec.Artifact) bool {
		return !a.When.Fits(succeeded) || len(selection(a.Paths, a.Untracked)) == 0
	})
	if len(artifacts) == 0 {
		return
	}
	s.enterProject()
	s.requireHelper("Uploading artifacts")
	timeouts := s.uploadTimeouts()
	if len(timeouts) > 0 {
		s.probeHelper("artifacts-uploader", "--timeout=1s", "--response-header-timeout=1s")
	}
	for _, artifact := range artifacts {
		call := s.artifactCall("artifacts-uploader", s.Job.ID, s.Job.Token)
		call.addOptional(timeouts)
		call.add(selection(artifact.Paths, artifact.Untracked), each("--exclude", artifact.Exclude...),
			each("--name", artifact.Name), each("--expire-in", artifact.ExpireIn),
			each("--artifact-format", artifact.Format), each("--artifact-type", artifact.Type))
		if artifact.Format == "zip" && s.Job.Env.Bool("RUNNER_GENERATE_ARTIFACTS_METADATA", false) {
			call.add(s.provenance())
		}
		s.noticef("Uploading artifacts...")
		s.callHelper(call)
	}
}

func (s *script) artifactCall(command string, id int64, token string) helperCall {
	return helperCall{
		env:       map[string]string{"CI_JOB_TOKEN": token},
		arguments: quoteAll([]string{command, "--url", s.Job.Runner.URL, "--id", strconv.FormatInt(id, 10)}),
	}
}

// uploadTimeouts are the flags for those limits that the config sets. The helper has the same defaults.
func (s *script) uploadTimeouts() []string {
	var flags []string
	if limit := s.Job.Runner.Artifact.UploadTimeout; limit != nil {
		flags = append(flags, "--timeout", limit.String())
	}
	if limit := s.Job.Runner.Artifact.ResponseHeaderTimeout; limit != nil {
		flags = append(flags, "--response-header-timeout", limit.String())
	}
	return flags
}

// provenance are the flags that have the helper add an SLSA statement to an archive.
func (s *script) provenance() []string {
	job := s.Job
	keys := make([]string, len(job.Variables))
	for i, variable := range job.Variables {
		keys[i] = variable.Key
	}
	return slices.Concat([]string{"--generate-artifacts-metadata"},
		each("--runner-id", job.Get("CI_RUNNER_ID")), each("--runner-name", job.Runner.Name),
		each("--executor-name", job.Runner.Executor), each("--job-name", job.Info.Name),
		each("--repo-url", job.ProjectURL()), each("--repo-digest", job.Git.SHA),
		each("--started-at", s.Started.Format(time.RFC3339)),
		each("--ended-at", cmp.Or(s.Now, time.Now()).Format(time.RFC3339)),
		each("--schema-version", job.Get("SLSA_PROVENANCE_SCHEMA_VERSION")),
		each("--metadata-parameter", keys...))
}
