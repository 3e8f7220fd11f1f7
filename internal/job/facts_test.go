package job

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gitlabrunner/gitlab-runner/internal/jobpod"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
	"github.com/gitlabrunner/gitlab-runner/internal/summary"
	"github.com/gitlabrunner/gitlab-runner/internal/usage"
)

func TestCauseOf(t *testing.T) {
	waiting, placed := jobpod.Start{Room: summary.RoomWaited}, jobpod.Start{Room: summary.RoomWaited, Node: "n"}
	for name, c := range map[string]struct {
		failure *spec.Failure
		start   jobpod.Start
		want    spec.Cause
	}{
		"passed":                      {nil, placed, spec.CausePassed},
		"poll_timeout with no node":   {&spec.Failure{Reason: spec.SystemFailure}, waiting, spec.CauseNoRoom},
		"its timeout with no node":    {&spec.Failure{Reason: spec.ExecutionTimeout}, waiting, spec.CauseNoRoom},
		"canceled while it waited":    {&spec.Failure{Reason: spec.Canceled}, waiting, spec.CauseCanceled},
		"its timeout after the wait":  {&spec.Failure{Reason: spec.ExecutionTimeout}, placed, spec.CauseTimeout},
		"refused by admission":        {&spec.Failure{Reason: spec.SystemFailure}, jobpod.Start{}, spec.CauseSystem},
		"the failure knows its cause": {&spec.Failure{Reason: spec.SystemFailure, Cause: spec.CausePodDeleted}, waiting, spec.CausePodDeleted},
	} {
		t.Run(name, func(t *testing.T) {
			assert.Equal(t, c.want, causeOf(State{Failure: c.failure, Facts: Facts{Start: c.start}}))
		})
	}
}

func TestAdvise(t *testing.T) {
	const gi = 1 << 30
	limited := usage.Size{MemoryRequest: gi, MemoryLimit: gi}
	small := usage.Container{Size: limited, Usage: usage.Usage{MemoryPeak: 1 << 20}}
	sizes := map[string]usage.Size{"db": limited}
	for name, c := range map[string]struct {
		seen   jobpod.Facts
		passed bool
		want   []string
	}{
		"both ask for too much":     {jobpod.Facts{}, true, []string{"memory_request", "helper_memory_request"}},
		"the job has failed":        {jobpod.Facts{}, false, nil},
		"build was killed":          {jobpod.Facts{OutOfMemory: []string{"build", "build"}}, false, []string{"memory_limit"}},
		"a service was killed":      {jobpod.Facts{OutOfMemory: []string{"db"}, Sizes: sizes}, false, []string{"service_memory_limit"}},
		"the pod has one size":      {jobpod.Facts{WholePod: limited}, true, nil},
		"killed at the pod's limit": {jobpod.Facts{WholePod: limited, OutOfMemory: []string{"build"}}, false, []string{"pod_memory_limit"}},
	} {
		t.Run(name, func(t *testing.T) {
			var keys []string
			for _, change := range advise(Facts{Build: small, Helper: small}, c.seen, c.passed) {
				keys = append(keys, change.Key)
			}
			assert.Equal(t, c.want, keys)
		})
	}
}
