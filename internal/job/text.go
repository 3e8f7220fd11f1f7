package job

import (
	"cmp"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/gitlabrunner/gitlab-runner/internal/shells"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
	"github.com/gitlabrunner/gitlab-runner/internal/trace"
	"github.com/gitlabrunner/gitlab-runner/internal/version"
)

// The sections that come before the pod's stages.
const (
	resolveSecrets  shells.Stage = "resolve_secrets"
	prepareExecutor shells.Stage = "prepare_executor"
)

// titles are upstream's, since people search their logs for them.
var titles = map[shells.Stage]string{
	resolveSecrets:               "Resolving secrets",
	prepareExecutor:              `Preparing the "kubernetes" executor`,
	shells.PrepareScript:         "Preparing environment",
	waitForServices:              "Waiting for services",
	shells.GetSources:            "Getting source from Git repository",
	shells.ClearWorktree:         "Deleting all tracked and untracked files due to source fetch failure",
	shells.RestoreCache:          "Restoring cache",
	shells.DownloadArtifacts:     "Downloading artifacts",
	shells.AfterScript:           "Running after_script",
	shells.ArchiveCache:          "Saving cache for successful job",
	shells.ArchiveCacheOnFailure: "Saving cache for failed job",
	shells.UploadOnSuccess:       "Uploading artifacts for successful job",
	shells.UploadOnFailure:       "Uploading artifacts for failed job",
	shells.CleanupFileVariables:  "Cleaning up project directory and file based variables",
}

var hostname = sync.OnceValue(func() string {
	name, _ := os.Hostname() // the log can do without
	return name
})

func (r *run) greet() {
	r.trace.Infof("Running with %s %s (%s)", version.Name, version.Version, version.Revision)
	r.trace.Infof("  on %s %s, system ID: %s", r.Runner.Name, r.Runner.ShortToken(), r.SystemID)
	if policy := r.payload.Policy; policy.IsPolicyJob {
		r.trace.Infof("Job triggered by policy %q.", policy.Name)
	}
}

// section is the marker at which GitLab folds the log.
func (r *run) section(edge string, stage shells.Stage, at time.Time) string {
	if !r.payload.Features.TraceSections {
		return ""
	}
	return fmt.Sprintf("section_%s:%d:%s\r%s", edge, at.Unix(), stage, trace.Plain)
}

func (r *run) heading(s step, started time.Time) []string {
	title := cmp.Or(titles[s.stage], fmt.Sprintf("Executing %q stage of the job script", s.stage))
	if s.attempt > 0 {
		title += fmt.Sprintf(" (attempt %d)", s.attempt+1)
	}
	return []string{r.section("start", s.stage, started), trace.Line(trace.Cyan, title)}
}

func (r *run) footing(s step, o outcome) []string {
	warning := ""
	switch {
	case o.Failure == nil, o.Fatal:
	case s.optional:
		warning = trace.Line(trace.Yellow, fmt.Sprintf("WARNING: %s failed, but job will continue unaffected: %s", s.stage, o.Failure))
	case o.Failure.Reason == spec.Canceled:
		warning = trace.Line(trace.Yellow, "WARNING: script canceled externally (UI, API)")
	case o.Failure.Reason == spec.ExecutionTimeout:
		warning = trace.Line(trace.Yellow, fmt.Sprintf("WARNING: %s was stopped: %s", s.stage, o.Failure))
	}
	return []string{warning, r.section("end", s.stage, r.Clock.Now())}
}

func verdict(failure *spec.Failure) string {
	switch {
	case failure == nil:
		return trace.Line(trace.Green, "Job succeeded")
	case failure.Reason == spec.SystemFailure:
		return trace.Line(trace.Red, "ERROR: Job failed (system failure): "+failure.Message)
	}
	return trace.Line(trace.Red, "ERROR: Job failed: "+failure.Message)
}
