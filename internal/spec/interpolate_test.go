package spec

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gitlab.com/gitlab-org/gitlab-runner/helpers/featureflags"

	"github.com/gitlabrunner/gitlab-runner/common"
)

const someInputs = `[
	{"key": "x", "value": {"type": "string", "content": "<${{ 1 }}>"}},
	{"key": "x", "value": {"type": "string", "content": "the second"}},
	{"key": "uid", "value": {"type": "number", "content": 1000}},
	{"key": "keep", "value": {"type": "boolean", "content": false}},
	{"key": "tags", "value": {"type": "array", "content": ["a", "b"]}},
	{"key": "db", "value": {"type": "struct", "content": {"host": "h"}}},
	{"key": "password", "value": {"type": "string", "content": "hunter2", "sensitive": true}}
]`

// everyField has FILLED where inputs are interpolated, and KEPT where they are not.
const everyField = `
	"steps": [{"name": "script", "script": ["a", "FILLED"]}, {"name": "release", "script": ["KEPT"]}, {"name": "after_script", "script": ["FILLED"]}],
	"hooks": [{"name": "pre_get_sources_script", "script": ["KEPT"]}],
	"variables": [{"key": "V", "value": "KEPT", "raw": true}],
	"secrets": {"S": {"vault":{"path":"KEPT"}}},
	"image": {"name": "FILLED", "entrypoint": ["FILLED"], "pull_policy": ["FILLED"],
		"executor_opts": {"docker": {"platform": "FILLED", "user": "FILLED"}, "kubernetes": {"user": "FILLED", "other": "KEPT"}}},
	"services": [{"name": "FILLED", "alias": "KEPT", "entrypoint": ["FILLED"], "command": ["FILLED"], "pull_policy": ["FILLED"],
		"variables": [{"key": "V", "value": "KEPT"}], "ports": [{"name": "KEPT"}], "executor_opts": {"kubernetes": {"user": 1000}}}],
	"artifacts": [{"name": "FILLED", "paths": ["FILLED"], "exclude": ["FILLED"], "when": "FILLED", "expire_in": "FILLED",
		"artifact_type": "KEPT", "artifact_format": "KEPT"}],
	"cache": [{"key": "FILLED", "fallback_keys": ["FILLED"], "paths": ["FILLED"], "policy": "FILLED", "when": "FILLED"}]`

const readX = "${{ job.inputs.x }}"

func payloadWith(t *testing.T, inputs, fields string) *Payload {
	t.Helper()
	var payload Payload
	require.NoError(t, json.Unmarshal([]byte(`{"git_info": {"repo_url": "https://gitlab.example.com/a/b.git"}, "inputs": `+inputs+`, `+fields+`}`), &payload))
	return &payload
}

func everyFieldWith(t *testing.T, inputs, filled string) *Payload {
	return payloadWith(t, inputs, strings.NewReplacer("FILLED", filled, "KEPT", readX).Replace(everyField))
}

func TestInputsAreInterpolatedOnceAndInACopy(t *testing.T) {
	job, err := NewJob(Assignment{Payload: everyFieldWith(t, someInputs, readX)}, &common.RunnerConfig{})
	require.NoError(t, err)
	assert.Equal(t, everyFieldWith(t, someInputs, "<${{ 1 }}>"), job.Payload)
	assert.Equal(t, everyFieldWith(t, someInputs, readX), job.Assignment.Payload)

	record, err := json.Marshal(job.Assignment)
	require.NoError(t, err)
	var saved Assignment
	require.NoError(t, json.Unmarshal(record, &saved))
	successor, err := NewJob(saved, &common.RunnerConfig{FeatureFlags: map[string]bool{featureflags.EnableJobInputsInterpolation: false}})
	require.NoError(t, err)
	successor.Inputs = job.Inputs // The record has them without spaces.
	assert.Equal(t, job.Payload, successor.Payload)
}

func TestInputsComeBeforeVariables(t *testing.T) {
	job, err := NewJob(Assignment{Payload: payloadWith(t, someInputs, `"variables": [{"key": "REGISTRY", "value": "r.example.com"}],
		"image": {"name": "$REGISTRY/${{ job.inputs.db.host }}:${{ job.inputs.keep || job.inputs.tags[1] }}${{ job.inputs.uid }}"}`)}, &common.RunnerConfig{})
	require.NoError(t, err)
	assert.Equal(t, "r.example.com/h:b1000", job.Get("CI_JOB_IMAGE"))
}

func TestJobsThatAreNotInterpolated(t *testing.T) {
	const flag, unclosed = featureflags.EnableJobInputsInterpolation, `\\${{ ${{`
	for name, c := range map[string]struct {
		inputs    string
		variables Variables
		flags     map[string]bool
	}{
		"no inputs":                 {inputs: "[]"},
		"a GitLab without inputs":   {inputs: "null"},
		"the job turns them off":    {inputs: someInputs, variables: Variables{{Key: flag, Value: "false"}}},
		"the runner turns them off": {inputs: someInputs, flags: map[string]bool{flag: false}},
	} {
		t.Run(name, func(t *testing.T) {
			payload := everyFieldWith(t, c.inputs, unclosed)
			payload.Variables = c.variables
			job, err := NewJob(Assignment{Payload: payload}, &common.RunnerConfig{FeatureFlags: c.flags})
			require.NoError(t, err)
			assert.Equal(t, []string{"a", `\${{ ${{`}, job.Steps[0].Script)
		})
	}
}

func TestFaultsInInputsAndExpressions(t *testing.T) {
	const script = `"steps": [{"name": "script", "script": ["true"]}]`
	one := func(value string) string { return `[{"key": "k", "value": ` + value + `}]` }
	for name, c := range map[string]struct{ inputs, fields, want string }{
		"no key":          {`[{"value": {"type": "string", "content": "hunter2"}}]`, script, "an input has no key"},
		"no content":      {one(`{"type": "string", "content": null}`), script, `input "k" has no value`},
		"another type":    {one(`{"type": "number", "content": "hunter2"}`), script, `input "k" has the type "number", but its value has the type "string"`},
		"an unknown type": {one(`{"type": "file", "content": "hunter2"}`), script, `input "k" has the type "file"`},
		"another shape":   {one(`"hunter2"`), script, "not a list of keys with typed values"},
		"too large":       {one(`{"type": "string", "content": "` + strings.Repeat("hunter2", 150_000) + `"}`), script, "limit of 1 MiB"},
		"the first fault in a script": {
			someInputs, `"steps": [{"name": "after_script", "script": ["a", "b\necho ${{ job.inputs.y }}", "${{"]}]`,
			`failed to interpolate job inputs: after_script[1], line 2, column 21: unknown key "y"`,
		},
		"a service's user": {
			someInputs, `"services": [{}, {"executor_opts": {"kubernetes": {"user": "${{ 1 / 0 }}"}}}]`,
			"services[1].kubernetes.user, line 1, column 7: division by zero",
		},
		"a sensitive input": {
			someInputs, `"cache": [{"paths": ["${{ job[job.inputs.password] }}"]}]`, "cache[0].paths[0], line 1, column 20: a sensitive input",
		},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := NewJob(Assignment{Payload: payloadWith(t, c.inputs, c.fields)}, &common.RunnerConfig{})
			require.ErrorContains(t, err, c.want)
			assert.NotContains(t, err.Error(), "hunter2")
			assert.Equal(t, ConfigurationError, AsFailure(err).Reason)
		})
	}
}

func TestWhenFits(t *testing.T) {
	for when, want := range map[When][2]bool{
		"": {true, false}, "on_success": {true, false}, "on_failure": {false, true}, "always": {true, true}, "never": {false, false},
	} {
		t.Run("when "+string(when), func(t *testing.T) {
			assert.Equal(t, want, [2]bool{when.Fits(true), when.Fits(false)})
		})
	}
}
