package job

import (
	"cmp"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/gitlabrunner/gitlab-runner/internal/jobpod"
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
	waitForPorts:                 "Waiting for services to listen",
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

func (l *jobLog) greet() {
	l.trace.Infof("Running with %s %s (%s)", version.Name, version.Version, version.Revision)
	l.trace.Infof("  on %s", l.manager())
	if policy := l.payload.Policy; policy.IsPolicyJob {
		l.trace.Infof("Job triggered by policy %q.", policy.Name)
	}
}

func (l *jobLog) sayTakenOver() {
	l.trace.Infof("The job's manager has gone. This one has taken over: %s", l.manager())
}

func (l *jobLog) manager() string {
	return fmt.Sprintf("%s %s, system ID: %s", l.deps.Runner.Name, l.deps.Runner.ShortToken(), l.deps.SystemID)
}

func (l *jobLog) sayReplaced(fault *jobpod.Fault, losses int) {
	switch fault.Remedy {
	case jobpod.NextPullPolicy:
		l.trace.Warnf("%s. Trying again with pull policy %s.", fault, fault.PullPolicy)
	case jobpod.NewPod:
		l.trace.Warnf("%s. None of the job's own code has run, so the pod is replaced (%d of at most %d times).", fault, losses, maxLosses)
	default:
		l.trace.Warnf("%s. It is removed, and the job gets a new one.", fault)
	}
}

// openSection begins a section that comes before the pod's stages, unless it is open already.
func (l *jobLog) openSection(name shells.Stage) {
	l.deps.OnStage(string(name))
	if l.section != name {
		l.closeSection()
		l.section = name
		l.trace.Advance(l.cursor, l.heading(stage{name: name}, l.deps.Claim.Now())...)
	}
}

func (l *jobLog) closeSection() {
	if l.section != "" {
		l.trace.Advance(l.cursor, l.sectionMarker("end", l.section, l.deps.Claim.Now()))
		l.section = ""
	}
}

// openStage and closeStage frame the output of the stage that has the number seq.
func (l *jobLog) openStage(seq int, s stage, started time.Time) {
	l.deps.OnStage(string(s.name))
	if !l.cursor.Open || l.cursor.Stage != seq {
		l.cursor.Stage, l.cursor.Open = seq, true
		l.trace.Advance(l.cursor, l.heading(s, started)...)
	}
}

func (l *jobLog) closeStage(seq int, s stage, o outcome) {
	l.cursor.Stage, l.cursor.Open = seq+1, false
	l.trace.Advance(l.cursor, warningLine(s, o), l.sectionMarker("end", s.name, l.deps.Claim.Now()))
}

// sectionMarker is where GitLab folds the log.
func (l *jobLog) sectionMarker(edge string, name shells.Stage, at time.Time) string {
	if !l.payload.Features.TraceSections {
		return ""
	}
	return fmt.Sprintf("section_%s:%d:%s\r%s", edge, at.Unix(), name, trace.Plain)
}

func (l *jobLog) heading(s stage, started time.Time) []string {
	title := cmp.Or(titles[s.name], fmt.Sprintf("Executing %q stage of the job script", s.name))
	if s.attempt > 0 {
		title += fmt.Sprintf(" (attempt %d)", s.attempt+1)
	}
	lines := []string{l.sectionMarker("start", s.name, started), trace.Line(trace.Cyan, title)}
	if s.name == shells.PrepareScript {
		lines = append(lines, runningOn(l.pod, hostname()))
	}
	return lines
}

func runningOn(pod, manager string) string {
	if manager == "" {
		return "Running on " + pod + "...\n"
	}
	return "Running on " + pod + " via " + manager + "...\n"
}

func warningLine(s stage, o outcome) string {
	switch {
	case o.Failure == nil, o.Fatal:
	case s.optional:
		return trace.Line(trace.Yellow, fmt.Sprintf("WARNING: %s failed, but job will continue unaffected: %s", s.name, o.Failure))
	case o.Failure.Reason == spec.Canceled:
		return trace.Line(trace.Yellow, "WARNING: script canceled externally (UI, API)")
	case o.Failure.Reason == spec.ExecutionTimeout:
		return trace.Line(trace.Yellow, fmt.Sprintf("WARNING: %s was stopped: %s", s.name, o.Failure))
	}
	return ""
}

func resultLine(failure *spec.Failure) string {
	switch {
	case failure == nil:
		return trace.Line(trace.Green, "Job succeeded")
	case failure.Reason == spec.SystemFailure:
		return trace.Line(trace.Red, "ERROR: Job failed (system failure): "+failure.Message)
	}
	return trace.Line(trace.Red, "ERROR: Job failed: "+failure.Message)
}
