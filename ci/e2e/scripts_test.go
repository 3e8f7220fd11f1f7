package e2e

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/gitlab"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/harness"
)

// scriptsSections lists the sections that a job's log opens.
func scriptsSections(job *gitlab.Job) []string {
	var names []string
	for _, match := range regexp.MustCompile(`section_start:\d+:(\w+)`).FindAllSubmatch(job.Trace(), -1) {
		names = append(names, string(match[1]))
	}
	return names
}

func TestScriptsSeeTheirVariables(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Start(harness.Config{Runner: `environment = ["BOTH=runner", "RUNNER_ONLY=runner"]
pre_build_script = "PRE=ran"`})
	variables := []gitlab.Variable{
		{Key: "BOTH", Value: "early"}, {Key: "BOTH", Value: "job"},
		{Key: "SECRET", Value: "hunter2hunter2", Masked: true}, {Key: "FILE", Value: "of $CI_JOB_NAME", File: true},
		{Key: "RAW", Value: "$CI_JOB_NAME", Raw: true}, {Key: "NESTED", Value: "${RUNNER_ONLY}-$$-$(id)", Public: true},
		{Key: "not-a-name", Value: "x"}, {Key: "UID", Value: "5"}, {Key: "LARGE", Value: strings.Repeat("x", 100_000)},
	}
	for i := range 2000 {
		variables = append(variables, gitlab.Variable{Key: fmt.Sprint("MANY_", i), Value: fmt.Sprint(i)})
	}
	steps := []gitlab.M{
		{"name": "script", "script": []string{
			`echo "$BOTH $RUNNER_ONLY $PRE $MANY_1999 ${#LARGE}"`, `echo "$SECRET $RAW $NESTED $(cat "$FILE")"`,
			`echo "TAG=v1" >>"$GITLAB_ENV"`, "LOCAL=set\necho to stderr >&2",
		}},
		{"name": "release", "script": []string{`echo 'release $CI_JOB_NAME' "$$TAG $$PRE"`}},
		{"name": "after_script", "script": []string{`echo "after $TAG [$LOCAL$PRE] $CI_JOB_STATUS"`}},
	}
	submit := func(image string, flags map[string]string) *gitlab.Job {
		return w.Submit(gitlab.JobSpec{Image: image, Vars: flags, Variables: variables, Payload: gitlab.M{"steps": steps}})
	}
	stamped := submit(harness.NonRootImage, nil)
	sectioned := submit(harness.BusyboxImage, map[string]string{"FF_TIMESTAMPS": "false", "FF_SCRIPT_SECTIONS": "true"})

	for _, job := range []*gitlab.Job{stamped, sectioned} {
		w.Finish(job, gitlab.Success)
		assert.Subset(t, job.Lines(), []string{
			"job runner ran 1999 100000", "[MASKED] $CI_JOB_NAME runner-$-$(id) of test", "to stderr", "release test v1 ran", "after v1 [] success",
		})
		assert.Contains(t, job.Log(), `"not-a-name" is not exported`)
	}
	assert.Equal(t, []string{
		"prepare_executor", "prepare_script", "get_sources", "step_script", "step_release", "after_script", "cleanup_file_variables",
	}, scriptsSections(stamped))
	assert.Contains(t, scriptsSections(sectioned), "section_script_step_3")

	stamp := regexp.MustCompile(`(?m)^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}Z [0-9a-f]{2}[OE][ +]`)
	assert.Len(t, stamp.FindAll(stamped.Trace(), -1), strings.Count(string(stamped.Trace()), "\n"), "every line has a timestamp")
	assert.False(t, stamp.Match(sectioned.Trace()))
}

func TestScriptsHaveTimeoutsOfTheirOwn(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Start(harness.Config{})
	slowScript := w.Submit(gitlab.JobSpec{
		Vars:   map[string]string{"RUNNER_SCRIPT_TIMEOUT": "3s"},
		Script: []string{"sleep 600"}, After: []string{`echo "status=$CI_JOB_STATUS"`},
		Artifacts: []gitlab.M{{"paths": []string{"README.md"}, "when": "on_failure", "artifact_type": "archive", "artifact_format": "zip"}},
	})
	slowAfter := w.Submit(gitlab.JobSpec{
		Vars:   map[string]string{"RUNNER_AFTER_SCRIPT_TIMEOUT": "2s", "RUNNER_SCRIPT_TIMEOUT": "soon"},
		Script: []string{"true"}, After: []string{"sleep 600"},
	})

	assert.Equal(t, "job_execution_timeout", w.Finish(slowScript, gitlab.Failed).FailureReason)
	assert.Contains(t, slowScript.Lines(), "status=timedout")
	assert.NotNil(t, slowScript.Artifact("archive"))
	w.Finish(slowAfter, gitlab.Success)
	assert.Regexp(t, `RUNNER_SCRIPT_TIMEOUT.*soon`, slowAfter.Log())
}

func TestScriptsGoOnPastTheOutputLimit(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Start(harness.Config{Runner: "output_limit = 32\ndebug_trace_disabled = true"})
	job := w.Submit(gitlab.JobSpec{Script: []string{"seq 200000", "@end", "exit 7"}, Vars: map[string]string{"CI_DEBUG_TRACE": "true"}})

	status := w.Finish(job, gitlab.Failed)
	assert.Equal(t, 7, status.ExitCode)
	assert.Len(t, job.Reached("end"), 1)
	assert.Equal(t, 1, strings.Count(job.Log(), "log exceeded limit"))
	assert.Less(t, len(job.Trace()), 34<<10)
	assert.False(t, status.DebugTrace)
	assert.NotContains(t, job.Log(), "+ export", "the config forbids a debug trace")
}

func TestScriptsDebugTraceShowsNoSecret(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Start(harness.Config{})
	job := w.Submit(gitlab.JobSpec{
		Script: []string{`true "$PLAIN"`}, Vars: map[string]string{"CI_DEBUG_TRACE": "true", "PLAIN": "visible"},
		Variables: []gitlab.Variable{{Key: "SECRET", Value: "hunter2'hunter2", Masked: true, Raw: true}},
	})

	assert.True(t, w.Finish(job, gitlab.Success).DebugTrace, "GitLab is told, and restricts who reads the log")
	assert.Subset(t, job.Lines(), []string{"+ export PLAIN=visible", "+ true visible"})
	assert.NotContains(t, job.Log(), "hunter2")
	assert.NotContains(t, job.Log(), job.Token)
}
