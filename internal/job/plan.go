package job

import (
	"fmt"
	"strconv"
	"time"

	"gitlab.com/gitlab-org/gitlab-runner/helpers/featureflags"

	"github.com/gitlabrunner/gitlab-runner/internal/config"
	"github.com/gitlabrunner/gitlab-runner/internal/shells"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

const (
	defaultAfterScriptTimeout = 5 * time.Minute
	maxAttempts               = 10
	firstRetryDelay           = 5 * time.Second
	maxRetryDelay             = 5 * time.Minute
	busyMaxAge                = "the runner's busy_max_age; the job is presumed hung"
)

// plan is what a job's variables and its runner's config say about the running of stages.
type plan struct {
	steps             []shells.Stage
	attempts          map[shells.Stage]int
	backoff           bool
	ignoreAfterScript bool
	// hasHooks says that user code runs around the clone.
	hasHooks bool
	// keepFor is how long the pod stays after a failure.
	keepFor time.Duration

	// jobLimit and busyLimit hold for every stage. A nil limit is none.
	jobLimit, busyLimit *limit
	// podLimit is the wait for one pod.
	podLimit                                                                       *limit
	prepareLimit, servicesLimit, portsLimit, sourcesLimit, scriptLimit, afterLimit *limit

	warnings []string
}

func newPlan(job *spec.Job) *plan {
	p := &plan{
		attempts:          map[shells.Stage]int{},
		backoff:           job.Flag(featureflags.UseExponentialBackoffStageRetry),
		ignoreAfterScript: job.Env.Bool("AFTER_SCRIPT_IGNORE_ERRORS", true),
		hasHooks:          shells.RunsUserCode(shells.GetSources, job),
		warnings:          shells.Warnings(job),
	}
	for _, s := range job.Steps {
		if stage := shells.Step(s.Name); stage != shells.AfterScript {
			p.steps = append(p.steps, stage)
		}
	}
	p.attempts[shells.GetSources] = p.count(job, "GET_SOURCES_ATTEMPTS")
	p.attempts[shells.RestoreCache] = p.count(job, "RESTORE_CACHE_ATTEMPTS")
	p.attempts[shells.DownloadArtifacts] = p.count(job, "ARTIFACT_DOWNLOAD_ATTEMPTS")
	p.setLimits(job)

	var warning string
	p.keepFor, warning = job.KeepFor()
	if warning != "" {
		p.warnf("%s", warning)
	}
	if job.Env.Bool("CI_DEBUG_TRACE", false) && !job.DebugTrace() {
		p.warnf("CI_DEBUG_TRACE is disabled on this runner (debug_trace_disabled)")
	}
	for _, flag := range config.InertFlags(job.Flag) {
		p.warnf("%s has no effect on this runner: %s", flag.Name, flag.Reason)
	}
	return p
}

func (p *plan) setLimits(job *spec.Job) {
	settings, k := job.Assignment.Settings, &job.Runner.Kubernetes
	p.jobLimit = newLimit(job.Timeout(), "the job's timeout", true).from(job.Assignment.Received)
	p.busyLimit = newLimit(settings.BusyMaxAge, busyMaxAge, true)
	p.prepareLimit = newLimit(settings.PrepareTimeout, "prepare_timeout", true).from(job.Assignment.Received).withGrace(waitGrace)
	p.sourcesLimit = newLimit(settings.GetSourcesTimeout, "get_sources_timeout", true)
	p.scriptLimit = newLimit(p.duration(job, "RUNNER_SCRIPT_TIMEOUT", 0), "RUNNER_SCRIPT_TIMEOUT", false)
	p.afterLimit = newLimit(p.duration(job, "RUNNER_AFTER_SCRIPT_TIMEOUT", defaultAfterScriptTimeout), "RUNNER_AFTER_SCRIPT_TIMEOUT", false)

	p.servicesLimit = newLimit(k.GetPollTimeout(), "poll_timeout", true)
	p.servicesLimit.failure = spec.Fail(spec.SystemFailure, "a service did not answer on its HEALTHCHECK_TCP_PORT within poll_timeout (%s)", k.GetPollTimeout())
	p.portsLimit = newLimit(guessedPortsWait, "the wait for guessed ports", false)
	p.portsLimit.failure = spec.Fail(spec.ExecutionTimeout,
		"the service did not listen there within %s. If it uses another port, set HEALTHCHECK_TCP_PORT among its variables", guessedPortsWait)

	p.podLimit = newLimit(k.GetPollTimeout(), "poll_timeout", true).withGrace(waitGrace)
	if r := k.Reaper; r != nil && !r.DryRun && r.GetPendingMaxAge() < k.GetPollTimeout() {
		p.podLimit.span, p.podLimit.setting = r.GetPendingMaxAge(), "pending_max_age"
	}
	p.podLimit.failure = spec.Fail(spec.SystemFailure, "timed out waiting for pod to start after %s (%s)", p.podLimit.setting, p.podLimit.span)

	if p.busyLimit != nil && settings.BusyMaxAge < job.Timeout() {
		p.warnf("This runner ends a job after busy_max_age (%s), which is less than this job's timeout (%s)", settings.BusyMaxAge, job.Timeout())
	}
}

func (p *plan) count(job *spec.Job, key string) int {
	text := job.Get(key)
	if text == "" {
		return 1
	}
	asked, err := strconv.Atoi(text)
	count := min(max(asked, 1), maxAttempts)
	if err != nil || count != asked {
		p.warnf("%s=%q is not a number from 1 to %d; using %d", key, text, maxAttempts, count)
	}
	return count
}

func (p *plan) duration(job *spec.Job, key string, fallback time.Duration) time.Duration {
	text := job.Get(key)
	span, err := time.ParseDuration(text)
	switch {
	case text == "", err == nil && span == 0:
	case err != nil || span < 0:
		p.warnf("Ignoring %s=%q: it is not a duration such as 10m", key, text)
	case span > job.Timeout():
		p.warnf("Ignoring %s=%s: it is longer than the job's timeout", key, text)
	default:
		return span
	}
	return fallback
}

func (p *plan) warnf(format string, args ...any) {
	p.warnings = append(p.warnings, fmt.Sprintf(format, args...))
}

// unsupported returns why this runner cannot run the job at all, or nil.
func unsupported(job *spec.Job) error {
	if job.Run != nil && job.Run != "" && job.Run != "[]" {
		return spec.Fail(spec.ConfigurationError, "`run:` steps are not supported by this runner; use `script:`")
	}
	return nil
}
