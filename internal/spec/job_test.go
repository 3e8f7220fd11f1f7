package spec

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gitlabrunner/gitlab-runner/common"
)

func resolve(runner common.RunnerConfig, variables ...Variable) (*Job, error) {
	runner.Token = "glrt-abcdefghijklmnop"
	payload := &Payload{Git: Git{RepoURL: "https://gitlab-ci-token:secret@gitlab.example.com/group/project.git"}, Variables: variables}
	return NewJob(Assignment{Payload: payload, ProjectConcurrentID: 3}, &runner)
}

func TestVariables(t *testing.T) {
	runner := common.RunnerConfig{
		Environment:  []string{"FROM=config", "BOTH=config", "no equals sign", "FF_TIMESTAMPS=false", "FF_SCRIPT_SECTIONS=false"},
		FeatureFlags: map[string]bool{"FF_HASH_CACHE_KEYS": false},
	}
	job, err := resolve(runner,
		Variable{Key: "BOTH", Value: "job"},
		Variable{Key: "EARLY", Value: "${LATE}-$FROM"},
		Variable{Key: "LATE", Value: "first"}, Variable{Key: "LATE", Value: "last"},
		Variable{Key: "ONCE", Value: "$EARLY"},
		Variable{Key: "RAW", Value: "$FROM", Raw: true},
		Variable{Key: "SIGNS", Value: "$$FROM $1 $? $UNKNOWN|"},
		Variable{Key: "FILE", Value: "in $FROM", File: true},
		Variable{Key: "WHERE", Value: "$FILE"},
		Variable{Key: "CI_RUNNER_VERSION", Value: "forged"},
		Variable{Key: "FF_SCRIPT_SECTIONS", Value: "true"}, Variable{Key: "FF_HASH_CACHE_KEYS", Value: "true"},
	)
	require.NoError(t, err)
	for key, want := range map[string]string{
		"BOTH": "job", "EARLY": "last-config", "ONCE": "${LATE}-$FROM", "RAW": "$FROM", "SIGNS": "$FROM   |",
		"FILE": "/builds/group/project.tmp/FILE", "WHERE": "/builds/group/project.tmp/FILE", "CI_RUNNER_VERSION": "19.3.0",
		"CI_RUNNER_SHORT_TOKEN": "abcdefghi", "CI_JOB_TIMEOUT": "7200",
	} {
		t.Run(key, func(t *testing.T) {
			assert.Equal(t, want, job.Get(key))
		})
	}
	assert.Equal(t, "in config", job.Env.Get("FILE"))
	assert.Equal(t, []bool{false, true, false, true},
		[]bool{job.Flag("FF_TIMESTAMPS"), job.Flag("FF_SCRIPT_SECTIONS"), job.Flag("FF_HASH_CACHE_KEYS"), job.Flag("FF_USE_FASTZIP")})
}

func TestAVariableThatTakesInASecretIsNotPublic(t *testing.T) {
	job, err := resolve(common.RunnerConfig{},
		Variable{Key: "SECRET", Value: "hunter2-$CI_SERVER", Masked: true},
		Variable{Key: "URL", Value: "db://$SECRET", Public: true})
	require.NoError(t, err)
	url, _ := job.Env.Lookup("URL")
	assert.False(t, url.Public)
	assert.Contains(t, job.Masks(), "hunter2-yes")
}

func TestLimitsNameTheVariableAndNeverItsValue(t *testing.T) {
	big := strings.Repeat("v", 100<<10)
	many := func(count int, value string, file bool) (list Variables) {
		for i := range count {
			list = append(list, Variable{Key: fmt.Sprint("V", i), Value: value, File: file})
		}
		return list
	}
	for name, tc := range map[string]struct {
		want      string
		variables Variables
	}{
		"one value": {want: "variable BIG is too large", variables: Variables{{Key: "BIG", Value: big + big}}},
		"a value that expands": {
			want:      "variable BOMB is too large",
			variables: Variables{{Key: "A", Value: big}, {Key: "BOMB", Value: strings.Repeat("$A", 50_000)}},
		},
		"a file": {
			want:      "variable FILE is too large",
			variables: Variables{{Key: "FILE", Value: strings.Repeat(big, 90), File: true}},
		},
		"a program's environment": {want: "a program's environment", variables: many(25, big, false)},
		"all values":              {want: "the limit of 16 MiB in all", variables: many(200, big, true)},
		"too many variables":      {want: "variables; the limit is 200", variables: many(maxVariables, "", false)},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := resolve(common.RunnerConfig{}, tc.variables...)
			require.ErrorContains(t, err, tc.want)
			assert.NotContains(t, err.Error(), "vvvv")
			assert.Equal(t, ConfigurationError, AsFailure(err).Reason)
		})
	}
	_, err := resolve(common.RunnerConfig{}, Variable{Key: "FILE", Value: big + big, File: true}, Variable{Key: "FITS", Value: big})
	require.NoError(t, err)
}

func TestProjectDir(t *testing.T) {
	var shared, closed common.RunnerConfig
	require.NoError(t, json.Unmarshal([]byte(`{"Kubernetes": {"Volumes": {"PVC": [{"MountPath": "/builds/"}]}}}`), &shared))
	closed.CustomBuildDir.Enabled = new(false)
	for name, c := range map[string]struct {
		runner           common.RunnerConfig
		key, value, want string
		refusal          string
	}{
		"by default":           {want: "/builds/group/project"},
		"under builds_dir":     {runner: common.RunnerConfig{BuildsDir: "/tmp/b/"}, want: "/tmp/b/group/project"},
		"on a shared volume":   {runner: shared, want: "/builds/abcdefghi/3/group/project"},
		"with strategy empty":  {key: "GIT_STRATEGY", value: "empty", want: "/builds/group/project-empty"},
		"by GIT_CLONE_PATH":    {key: "GIT_CLONE_PATH", value: "$CI_BUILDS_DIR/$CI_CONCURRENT_PROJECT_ID/x/", want: "/builds/3/x"},
		"not outside":          {key: "GIT_CLONE_PATH", value: "/builds/../etc", refusal: "has to be within"},
		"not in a look-alike":  {key: "GIT_CLONE_PATH", value: "/builds2/x", refusal: "has to be within"},
		"not where turned off": {runner: closed, key: "GIT_CLONE_PATH", value: "/builds/x", refusal: "custom_build_dir"},
	} {
		t.Run(name, func(t *testing.T) {
			job, err := resolve(c.runner, Variable{Key: c.key, Value: c.value})
			if c.refusal != "" {
				require.ErrorContains(t, err, c.refusal)
				return
			}
			require.NoError(t, err)
			assert.Equal(t, c.want, job.ProjectDir)
		})
	}
}

func TestFailureReasonsFallBack(t *testing.T) {
	for reason, want := range map[FailureReason]FailureReason{
		ExecutionTimeout: ExecutionTimeout, ConfigurationError: ScriptFailure, DependencyFailure: SystemFailure,
		ImagePullFailure: ImagePullFailure, Interrupted: UnknownFailure, Canceled: UnknownFailure,
	} {
		t.Run(string(reason), func(t *testing.T) {
			assert.Equal(t, want, reason.Within([]FailureReason{ImagePullFailure}))
		})
	}
}

func FuzzPayload(f *testing.F) {
	f.Add(`{"id": 1, "image": {"name": "a", "executor_opts": {"kubernetes": {"user": 1000}}}, "git_info": {"repo_url": "https://h/../../x.git"},
		"variables": [{"key": "A", "value": "${A}$"}, null], "artifacts": null}`)
	f.Fuzz(func(t *testing.T, text string) {
		var payload Payload
		if json.Unmarshal([]byte(text), &payload) != nil {
			return
		}
		if job, err := NewJob(Assignment{Payload: &payload}, &common.RunnerConfig{}); err == nil {
			assert.True(t, strings.HasPrefix(job.ProjectDir+"/", "/builds/"), job.ProjectDir)
		}
	})
}
