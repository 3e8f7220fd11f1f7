package job

import (
	"cmp"

	"github.com/gitlabrunner/gitlab-runner/internal/shells"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
	"github.com/gitlabrunner/gitlab-runner/internal/summary"
)

// stage is one run of a script, with the terms on which it runs.
type stage struct {
	name       shells.Stage
	status     string // CI_JOB_STATUS, which only the stages that follow the job's steps have
	limit      *limit
	cancelable bool
	optional   bool // its failure is only a warning
	skipped    bool // it is followed only if a predecessor has begun it
	shown      bool // the log has its section even if it has nothing to do, as upstream's does
	attempt    int  // from 0
}

// outcome is how a stage ended. It is part of the journal's format.
type outcome struct {
	Failure *spec.Failure `json:"failure,omitempty"`
	Ran     bool          `json:"ran,omitempty"`   // it was sent to the pod
	Fatal   bool          `json:"fatal,omitempty"` // no further stage may run
	Again   bool          `json:"again,omitempty"` // it waited for a service that has died, and starts anew without

	OutOfMemory bool                `json:"out_of_memory,omitempty"` // the kernel killed one of its processes
	Cache       summary.CacheResult `json:"cache,omitempty"`
}

// flow takes a job through its stages and returns its result. What it asks of run depends on nothing
// but the plan and the earlier outcomes, so a successor that replays those arrives at the same place.
func flow(p *plan, run func(stage) outcome) *spec.Failure {
	result := run(stage{name: shells.PrepareScript, limit: p.prepareLimit, cancelable: true, shown: true})
	if result.Failure == nil {
		result = awaitServices(p, run, p.hasHooks)
	}
	if result.Failure != nil {
		return result.Failure
	}
	result = fetch(p, run)
	if result.Failure == nil {
		result = awaitServices(p, run, !p.hasHooks)
	}
	if result.Failure == nil {
		result = build(p, run)
	}
	if result.Fatal {
		return result.Failure
	}
	return wrapUp(result.Failure, run)
}

// awaitServices comes before the first user code: the clone's hooks if it has any, and else the script.
// At the other place it is not due.
func awaitServices(p *plan, run func(stage) outcome, due bool) outcome {
	for _, s := range []stage{{name: waitForServices, limit: p.servicesLimit}, {name: waitForPorts, limit: p.portsLimit, optional: true}} {
		s.limit, s.cancelable, s.skipped = s.limit.unstarted(), true, !due
		o := run(s)
		for o.Again {
			o = run(s)
		}
		if o.Failure != nil && (!s.optional || o.Fatal || o.Failure.Reason == spec.Canceled) {
			o.Fatal = true
			return o
		}
	}
	return outcome{}
}

// fetch brings sources, caches and artifacts into the pod.
func fetch(p *plan, run func(stage) outcome) (o outcome) {
	for _, name := range []shells.Stage{shells.GetSources, shells.RestoreCache, shells.DownloadArtifacts} {
		s := stage{name: name, cancelable: true}
		if name == shells.GetSources {
			s.limit = p.sourcesLimit.unstarted()
		}
		for o = run(s); isWorthRetrying(o) && s.attempt+1 < p.attempts[name]; o = run(s) {
			s.attempt++
			if name == shells.GetSources && s.attempt == 1 {
				cleared := run(stage{name: shells.ClearWorktree, limit: s.limit, optional: true})
				if cleared.Fatal {
					return cleared
				}
			}
		}
		if o.Failure != nil {
			o.Fatal = o.Fatal || o.Failure.Reason == spec.Canceled
			return o
		}
	}
	return o
}

func isWorthRetrying(o outcome) bool {
	return o.Failure != nil && !o.Fatal && o.Failure.Reason == spec.ScriptFailure
}

// build runs the job's own steps, and then after_script if any of them was started.
func build(p *plan, run func(stage) outcome) (o outcome) {
	for i, name := range p.steps {
		o = run(stage{name: name, limit: p.scriptLimit, cancelable: true})
		if o.Fatal || o.Failure != nil && !o.Ran && i == 0 {
			o.Fatal = true
			return o
		}
		if o.Failure != nil {
			break
		}
	}
	after := run(stage{name: shells.AfterScript, status: statusOf(o.Failure), limit: p.afterLimit, optional: p.ignoreAfterScript})
	if after.Fatal {
		return after
	}
	if !p.ignoreAfterScript {
		o.Failure = cmp.Or(o.Failure, after.Failure)
	}
	return o
}

// wrapUp saves caches and uploads artifacts. Only a missing upload, or a cache that the pipeline
// describes wrongly, fails a job that had passed.
func wrapUp(failure *spec.Failure, run func(stage) outcome) *spec.Failure {
	archive, upload, status := shells.ArchiveCache, shells.UploadOnSuccess, statusOf(failure)
	if failure != nil {
		archive, upload = shells.ArchiveCacheOnFailure, shells.UploadOnFailure
	}
	cached := run(stage{name: archive, status: status, optional: true})
	if cached.Fatal {
		return cmp.Or(failure, cached.Failure)
	}
	uploaded := run(stage{name: upload, status: status, optional: failure != nil})
	if !uploaded.Fatal {
		run(stage{name: shells.CleanupFileVariables, status: status, optional: true, shown: true})
	}
	if cached.Failure != nil && cached.Failure.Reason == spec.ConfigurationError {
		failure = cmp.Or(failure, cached.Failure)
	}
	return cmp.Or(failure, uploaded.Failure)
}

func statusOf(failure *spec.Failure) string {
	switch {
	case failure == nil:
		return "success"
	case failure.Reason == spec.Canceled:
		return "canceled"
	case failure.Reason == spec.ExecutionTimeout:
		return "timedout"
	}
	return "failed"
}
