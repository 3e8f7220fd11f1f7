package sim

import (
	"context"
	"net/http"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/gitlabrunner/gitlab-runner/internal/network"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

const (
	secret      = "hunter2hunter2"
	scriptLines = 8
	runnerToken = "glrt-simulated0123456789"
)

// fakeJob is a job as GitLab has it, with what the test has seen happen to it.
type fakeJob struct {
	id          int64
	duration    time.Duration
	timeout     time.Duration
	exitCode    int
	ignoresStop bool

	pickedUp time.Time
	trace    []byte
	result   *network.Update

	// record is the name of its Secret, and owner is who wrote that last.
	record string
	owner  *manager
	// committedTo is the pod that may have had its user code, and destroyed are those that faults have taken.
	committedTo types.UID
	destroyed   []types.UID
	interrupted bool

	dir                         string
	scriptRuns, afterScriptRuns int
	scriptEnded                 time.Time
}

func (j *fakeJob) payload() *spec.Payload {
	return &spec.Payload{
		ID: j.id, Token: "job-token", RunnerInfo: spec.RunnerInfo{Timeout: int(j.timeout.Seconds())},
		Info: spec.Info{ProjectID: 1}, Git: spec.Git{RepoURL: "https://gitlab.example.com/group/project.git"},
		Image: spec.Image{Name: "image:1"}, Features: spec.Features{FailureReasons: []spec.FailureReason{spec.Interrupted}},
		Variables:   spec.Variables{{Key: "SECRET", Value: secret, Masked: true}},
		Steps:       []spec.Step{{Name: "script", Script: []string{"the-script"}}, {Name: "after_script", Script: []string{"the-after-script"}}},
		Credentials: []spec.Credential{{Type: "registry", URL: "registry.example.com", Username: "ci", Password: "password"}},
	}
}

// gitLabClient implements trace.GitLab for one manager.
type gitLabClient struct{ m *manager }

func (c gitLabClient) send(ctx context.Context, id int64, what string, effect func(*fakeJob) network.Reply) (network.Reply, error) {
	return request(ctx, c.m, gitLabServer, what, id, func() (network.Reply, error) {
		j := c.m.world.jobs[id]
		if j.result == nil {
			return effect(j), nil
		}
		return network.Reply{Status: http.StatusForbidden, JobStatus: string(j.result.State)}, nil
	})
}

func (c gitLabClient) UpdateJob(ctx context.Context, id int64, _ string, u network.Update) (network.Reply, error) {
	return c.send(ctx, id, "tells GitLab "+string(u.State), func(j *fakeJob) network.Reply {
		if u.State != network.Running {
			j.result = &u
			c.m.world.logLocked(id, "%s reports %s %s", c.m, u.State, u.FailureReason)
		}
		return network.Reply{Status: http.StatusOK}
	})
}

func (c gitLabClient) PatchTrace(ctx context.Context, id int64, _ string, offset int64, data []byte, _ bool) (network.Reply, error) {
	return c.send(ctx, id, "patches the log", func(j *fakeJob) network.Reply {
		if offset != int64(len(j.trace)) {
			return network.Reply{Status: http.StatusRequestedRangeNotSatisfiable, TraceSize: int64(len(j.trace))}
		}
		j.trace = append(j.trace, data...)
		return network.Reply{Status: http.StatusAccepted, TraceSize: int64(len(j.trace))}
	})
}
