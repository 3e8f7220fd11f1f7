// Package shells turns a job into the scripts of its stages.
//
// A script is POSIX sh that also runs in bash, to be run as a file with no input. Scripts sit on the
// path from pickup to a job's first line, so they do with builtins whatever builtins can do. Those for
// the helper container use only what the official helper image has.
package shells

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

// Stage is one script of a job. Its value is the name of its section in the job's log.
type Stage string

// The stages that every job may have. Step gives the others.
const (
	PrepareScript         Stage = "prepare_script"
	GetSources            Stage = "get_sources"
	ClearWorktree         Stage = "clear_worktree"
	RestoreCache          Stage = "restore_cache"
	DownloadArtifacts     Stage = "download_artifacts"
	AfterScript           Stage = "after_script"
	ArchiveCache          Stage = "archive_cache"
	ArchiveCacheOnFailure Stage = "archive_cache_on_failure"
	UploadOnSuccess       Stage = "upload_artifacts_on_success"
	UploadOnFailure       Stage = "upload_artifacts_on_failure"
	CleanupFileVariables  Stage = "cleanup_file_variables"
)

const stepPrefix = "step_"

// Step returns the stage that runs the payload's step of that name.
func Step(name string) Stage {
	if name == string(AfterScript) {
		return AfterScript
	}
	return Stage(stepPrefix + strings.ToLower(name))
}

// InBuildContainer reports whether stage runs in the job's own image, and not in the helper's.
func InBuildContainer(stage Stage) bool {
	return stage == AfterScript || strings.HasPrefix(string(stage), stepPrefix)
}

// RunsUserCode reports whether stage holds commands that a pipeline or a config wrote, which must not
// run twice.
func RunsUserCode(stage Stage, job *spec.Job) bool {
	if stage == GetSources {
		pre, post := sourceHooks(job)
		return len(pre)+len(post) > 0
	}
	return InBuildContainer(stage)
}

// Input is what a script is made from.
type Input struct {
	Job    *spec.Job
	Status string           // CI_JOB_STATUS; empty means running
	Cache  spec.CacheSigner // nil without a remote store
	// Scratch says that the job's folders are empty when the pod starts, and are removed with it.
	Scratch bool

	// Started and Now are the ends of the build, for an artifact's provenance. A zero Now is the present.
	Started, Now time.Time
}

// Script returns the script of stage, or "" if the stage has nothing to do. A fault in the job's own
// settings is a *spec.Failure.
func Script(ctx context.Context, stage Stage, in Input) (string, error) {
	s := &script{Input: in, stage: stage, traced: in.Job.DebugTrace()}
	if err := s.writeStage(ctx); err != nil {
		return "", err
	}
	return s.text.String(), nil
}

func (s *script) writeStage(ctx context.Context) error {
	switch s.stage {
	case PrepareScript:
		s.prepare()
	case GetSources:
		return s.getSources()
	case ClearWorktree:
		s.clearWorktree()
	case RestoreCache:
		return s.restoreCaches(ctx)
	case DownloadArtifacts:
		s.downloadArtifacts()
	case ArchiveCache, ArchiveCacheOnFailure:
		return s.archiveCaches(ctx, s.stage == ArchiveCache)
	case UploadOnSuccess, UploadOnFailure:
		s.uploadArtifacts(s.stage == UploadOnSuccess)
	case CleanupFileVariables:
		s.cleanup()
	default:
		if !InBuildContainer(s.stage) {
			return fmt.Errorf("no script for the stage %q", s.stage)
		}
		s.step()
	}
	return nil
}
