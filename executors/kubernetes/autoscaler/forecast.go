package autoscaler

import (
	"context"
	"time"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/cluster"
	"github.com/gitlabrunner/gitlab-runner/internal/poolrecord"
)

// Forecast returns the pool's size in each minute from start until end, while the runner has a
// steady number of jobs.
func Forecast(config *common.KubernetesAutoscalerConfig, jobs int, start, end time.Time) ([]int, error) {
	schedule, err := newSchedule(config)
	if err != nil {
		return nil, err
	}
	var sizes []int
	var c poolrecord.Cooldown
	// Begin a day early, because idle_time carries a size over into the first minutes.
	for t := start.Add(-24 * time.Hour); t.Before(end); t = t.Add(time.Minute) {
		c = schedule.next(c, jobs, t)
		if !t.Before(start) {
			sizes = append(sizes, c.Size)
		}
		c = schedule.next(c, jobs, t.Add(time.Minute-time.Nanosecond))
	}
	return sizes, nil
}

// Status is one manager's pool as the cluster has it.
type Status struct {
	Name          string
	Ready, Wanted int
	// Silence is the time since its last heartbeat.
	Silence time.Duration
	// Released is set if its manager has left it for the next.
	Released bool
	// Refusal is why its pods are refused, if they are.
	Refusal string
}

// Live returns the pools of all of a runner's managers.
func Live(ctx context.Context, client *cluster.Client, runner *common.RunnerConfig, now time.Time) ([]Status, error) {
	listing, err := newDeploymentClient(client, &runner.Kubernetes).list(ctx)
	me := newIdentity(runner, "")
	var statuses []Status
	for _, d := range listing {
		if me.sameRegistration(&d) {
			statuses = append(statuses, Status{
				Name: d.Name, Ready: countPods(&d).ready, Wanted: replicas(&d),
				Silence: poolrecord.HeartbeatAge(&d, now), Released: poolrecord.Read(&d).Released, Refusal: replicaFailure(&d).Message,
			})
		}
	}
	return statuses, err
}
