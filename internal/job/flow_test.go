package job

import (
	"cmp"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/internal/driver"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

func testJob(t *testing.T, runner common.RunnerConfig, variables ...string) *spec.Job {
	t.Helper()
	job, err := spec.NewJob(spec.Assignment{Received: time.Unix(1000, 0), Payload: &spec.Payload{
		RunnerInfo: spec.RunnerInfo{Timeout: 3600}, Variables: spec.ParseEnvironment(variables),
		Steps: []spec.Step{{Name: "script"}, {Name: "release"}, {Name: "after_script"}},
	}}, &runner)
	require.NoError(t, err)
	return job
}

func TestFlow(t *testing.T) {
	failed := func(reason spec.FailureReason) outcome { return outcome{Ran: true, Failure: spec.Fail(reason, "")} }
	exit, lost, canceled, late := failed(spec.ScriptFailure), failed(spec.SystemFailure), failed(spec.Canceled), failed(spec.ExecutionTimeout)
	over := late
	over.Fatal = true
	const (
		fetched = "get_sources restore_cache download_artifacts wait_for_services wait_for_ports "
		built   = fetched + "step_script step_release after_script:success "
		good    = "archive_cache upload_artifacts_on_success cleanup_file_variables"
		bad     = "archive_cache_on_failure upload_artifacts_on_failure cleanup_file_variables"
	)
	for name, c := range map[string]struct {
		variable string
		outcomes map[string]outcome
		stages   string
		reason   spec.FailureReason
	}{
		"passes":                     {stages: built + good},
		"script fails":               {"", map[string]outcome{"step_script": exit}, fetched + "step_script after_script:failed " + bad, spec.ScriptFailure},
		"release fails":              {"", map[string]outcome{"step_release": exit}, fetched + "step_script step_release after_script:failed " + bad, spec.ScriptFailure},
		"sources fail":               {"", map[string]outcome{"get_sources": exit}, "get_sources " + bad, spec.ScriptFailure},
		"preparing fails":            {"", map[string]outcome{"prepare_script": exit}, "", spec.ScriptFailure},
		"a service never answers":    {"", map[string]outcome{"wait_for_services": over}, strings.TrimSuffix(fetched, "wait_for_ports "), spec.ExecutionTimeout},
		"a guessed port never opens": {"", map[string]outcome{"wait_for_ports": late}, built + good, ""},
		"cancel while waiting":       {"", map[string]outcome{"wait_for_ports": canceled}, fetched, spec.Canceled},
		"script times out":           {"", map[string]outcome{"step_script": late}, fetched + "step_script after_script:timedout " + bad, spec.ExecutionTimeout},
		"job times out":              {"", map[string]outcome{"step_script": over}, fetched + "step_script", spec.ExecutionTimeout},
		"job times out afterwards":   {"", map[string]outcome{"after_script": over}, built, spec.ExecutionTimeout},
		"cancel in the script":       {"", map[string]outcome{"step_script": canceled}, fetched + "step_script after_script:canceled " + bad, spec.Canceled},
		"cancel while fetching":      {"GET_SOURCES_ATTEMPTS=3", map[string]outcome{"get_sources": canceled}, "get_sources", spec.Canceled},
		"cancel before the script":   {"", map[string]outcome{"step_script": {Failure: errCanceled}}, fetched + "step_script", spec.Canceled},
		"after_script is ignored":    {"", map[string]outcome{"after_script": exit}, built + good, ""},
		"after_script counts":        {"AFTER_SCRIPT_IGNORE_ERRORS=false", map[string]outcome{"after_script": exit}, built + bad, spec.ScriptFailure},
		"upload fails a good job":    {"", map[string]outcome{"upload_artifacts_on_success": exit}, built + good, spec.ScriptFailure},
		"pod lost after the script":  {"", map[string]outcome{"after_script": lost, "archive_cache": lost, "cleanup_file_variables": lost}, built + good, ""},
		"first failure wins": {
			"", map[string]outcome{"get_sources": exit, "upload_artifacts_on_failure": lost}, "get_sources " + bad, spec.ScriptFailure,
		},
		"attempts clear once": {
			"GET_SOURCES_ATTEMPTS=3", map[string]outcome{"get_sources": exit}, "get_sources clear_worktree get_sources+1 get_sources+2 " + bad, spec.ScriptFailure,
		},
	} {
		t.Run(name, func(t *testing.T) {
			var stages []string
			failure := flow(newPlan(testJob(t, common.RunnerConfig{}, c.variable)), func(s stage) outcome {
				if s.skipped {
					return outcome{}
				}
				text := string(s.name)
				if s.name == "after_script" {
					text += ":" + s.status
				}
				if s.attempt > 0 {
					text += fmt.Sprint("+", s.attempt)
				}
				stages = append(stages, text)
				return c.outcomes[string(s.name)]
			})
			assert.Equal(t, strings.Fields("prepare_script "+c.stages), stages)
			assert.Equal(t, c.reason, cmp.Or(failure, new(spec.Failure)).Reason)
		})
	}
}

func TestPlanWarnsOfWhatItIgnores(t *testing.T) {
	runner := common.RunnerConfig{DebugTraceDisabled: true}
	runner.Kubernetes.Reaper = &common.KubernetesReaperConfig{BusyMaxAge: time.Minute}
	p := newPlan(testJob(t, runner, "GET_SOURCES_ATTEMPTS=99", "RESTORE_CACHE_ATTEMPTS=many", "RUNNER_SCRIPT_TIMEOUT=10",
		"RUNNER_AFTER_SCRIPT_TIMEOUT=2h", "CI_DEBUG_TRACE=true", "FF_CONCRETE=true"))

	assert.Equal(t, []int{10, 1}, []int{p.attempts["get_sources"], p.attempts["restore_cache"]})
	assert.Nil(t, p.scriptLimit)
	assert.Equal(t, defaultAfterScriptTimeout, p.afterLimit.span)
	for _, name := range []string{"GET_SOURCES_ATTEMPTS", "RESTORE_CACHE_ATTEMPTS", "RUNNER_SCRIPT_TIMEOUT", "RUNNER_AFTER_SCRIPT_TIMEOUT", "CI_DEBUG_TRACE", "FF_CONCRETE", "busy_max_age"} {
		assert.Contains(t, strings.Join(p.warnings, "\n"), name)
	}
}

func TestEarliest(t *testing.T) {
	p, at := newPlan(testJob(t, common.RunnerConfig{}, "RUNNER_SCRIPT_TIMEOUT=10m")), func(s int64) time.Time { return time.Unix(s, 0) }
	for name, c := range map[string]struct {
		resumed time.Time
		limits  []*limit
		want    time.Time
	}{
		"a stage's limit":              {limits: []*limit{p.jobLimit, nil, p.scriptLimit.from(at(2000))}, want: at(2600)},
		"the job's limit":              {limits: []*limit{p.jobLimit, p.afterLimit.from(at(4500))}, want: at(4600)},
		"no grace for the script":      {at(5000), []*limit{p.jobLimit}, at(4600)},
		"grace after a late takeover":  {at(5000), []*limit{p.jobLimit.withGrace(time.Minute)}, at(5060)},
		"none after an early takeover": {at(2000), []*limit{p.jobLimit.withGrace(time.Minute)}, at(4600)},
	} {
		t.Run(name, func(t *testing.T) {
			_, end := earliest(c.resumed, c.limits...)
			assert.Equal(t, c.want, end)
		})
	}
}

func TestDrainGoesOn(t *testing.T) {
	const much = 1 << 20
	d := drain{window: stopWindow, giveUp: noon.Add(maxDrain), offset: 100}
	for name, c := range map[string]struct {
		status linkStatus
		want   bool
	}{
		"a quiet stage":                    {linkStatus{now: noon, offset: 100, backlogEnd: 100, connectedFor: time.Hour}, false},
		"a backlog on a slow link":         {linkStatus{now: noon, offset: much, backlogEnd: 2 * much, connectedFor: time.Hour}, true},
		"a job that keeps printing":        {linkStatus{now: noon, offset: much, backlogEnd: 100, connectedFor: time.Hour}, false},
		"a trickle":                        {linkStatus{now: noon, offset: 200, backlogEnd: much, connectedFor: time.Hour}, false},
		"a stream that an outage broke":    {linkStatus{now: noon, resumed: noon.Add(-time.Minute)}, true},
		"a stream that the job has broken": {linkStatus{now: noon}, false},
		"nothing goes on for ever":         {linkStatus{now: d.giveUp, resumed: d.giveUp}, false},
	} {
		t.Run(name, func(t *testing.T) { assert.Equal(t, c.want, d.goesOn(c.status)) })
	}
}

func TestMarkerOutcome(t *testing.T) {
	died := &spec.Failure{Reason: spec.SystemFailure, ExitCode: 137, Message: "dead"}
	for name, c := range map[string]struct {
		stop   *outcome
		marker driver.Marker
		want   *spec.Failure
	}{
		"passed":             {nil, driver.Marker{}, nil},
		"passed after OOM":   {nil, driver.Marker{Reason: driver.OutOfMemory}, nil},
		"stopped":            {&outcome{Failure: errCanceled}, driver.Marker{}, errCanceled},
		"timed out":          {&outcome{Failure: errInterrupted}, driver.Marker{ExitCode: 143, Reason: driver.Stopped}, errInterrupted},
		"passed in time":     {&outcome{Failure: errInterrupted}, driver.Marker{}, nil},
		"failed":             {nil, driver.Marker{ExitCode: 137}, &spec.Failure{Reason: spec.ScriptFailure, ExitCode: 137, Message: "command terminated with exit code 137"}},
		"killed by OOM":      {nil, driver.Marker{ExitCode: 137, Reason: driver.OutOfMemory}, &spec.Failure{Reason: spec.SystemFailure, ExitCode: 137, Cause: spec.CauseOutOfMemory, Message: "command terminated with exit code 137: oom"}},
		"its container died": {nil, driver.Marker{ExitCode: 1, Reason: driver.Aborted}, died},
		"failed after OOM":   {nil, driver.Marker{ExitCode: 2, Reason: driver.OutOfMemory}, &spec.Failure{Reason: spec.ScriptFailure, ExitCode: 2, Cause: spec.CauseOutOfMemory, Message: "command terminated with exit code 2: oom"}},
	} {
		t.Run(name, func(t *testing.T) { assert.Equal(t, c.want, markerOutcome(&c.marker, c.stop, died, "oom").Failure) })
	}
}
