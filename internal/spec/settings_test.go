package spec

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gitlabrunner/gitlab-runner/common"
)

func TestASavedJobIsTheSameUnderAnotherConfig(t *testing.T) {
	first := &common.RunnerConfig{
		Token: "glrt-firstfirstfirst", BuildsDir: "/work", Environment: []string{"GET_SOURCES_ATTEMPTS=3"}, PreGetSourcesScript: "hook",
		FeatureFlags: map[string]bool{"FF_TIMESTAMPS": false},
	}
	first.Kubernetes.Volumes.PVC = []common.KubernetesPVC{{MountPath: "/work"}}
	began, err := NewJob(Assignment{Payload: &Payload{Git: Git{RepoURL: "https://gitlab.example.com/group/project.git"}}}, first)
	require.NoError(t, err)
	require.Equal(t, "/work/firstfirs/0/group/project", began.ProjectDir)

	text, err := json.Marshal(began.Assignment)
	require.NoError(t, err)
	var saved Assignment
	require.NoError(t, json.Unmarshal(text, &saved))
	resumed, err := NewJob(saved, &common.RunnerConfig{Token: "glrt-secondsecondsecond", CacheDir: "/elsewhere"})
	require.NoError(t, err)
	facts := func(j *Job) []any {
		return []any{j.BuildsDir, j.ProjectDir, j.CacheDir, j.Get("GET_SOURCES_ATTEMPTS"), j.Runner.PreGetSourcesScript, j.Flag("FF_TIMESTAMPS")}
	}
	assert.Equal(t, facts(began), facts(resumed))
}
