package job

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/gitlabrunner/gitlab-runner/internal/jobpod"
	"github.com/gitlabrunner/gitlab-runner/internal/services"
	"github.com/gitlabrunner/gitlab-runner/internal/shells"
)

// The stages that are the runner's own idea. The first waits for the ports that the job has named in
// HEALTHCHECK_TCP_PORT, and the second for those that the runner has guessed.
const (
	waitForServices shells.Stage = "wait_for_services"
	waitForPorts    shells.Stage = "wait_for_ports"
)

const (
	// guessedPortsWait is the most that wrong guesses cost a job.
	guessedPortsWait = 30 * time.Second
	// headStart is the time that upstream takes from a pod's start to its first stage. Pipelines lean on it.
	headStart = 4 * time.Second
)

func isWait(name shells.Stage) bool { return name == waitForServices || name == waitForPorts }

// waitScript returns the script of one of the two stages.
func (r *stageRunner) waitScript(name shells.Stage) string {
	beside := r.pod.Services()
	r.serviceDied = beside.Died
	return shells.WaitForPorts(slices.DeleteFunc(beside.Checks, func(c services.Check) bool { return c.Required != (name == waitForServices) }))
}

// owedTime says which containers must have run for how long before a stage. They get what upstream gives
// them, where the sources, caches and artifacts are fetched only after the pod has started. A sidecar may be
// what connects the pod to the network, so the clone waits for it.
func owedTime(name shells.Stage, isUserCode bool, beside jobpod.Services, fetching time.Duration) (containers []string, span time.Duration) {
	if isUserCode && len(beside.Unchecked) > 0 {
		return beside.Unchecked, headStart + fetching
	}
	if name == shells.GetSources && len(beside.Sidecars) > 0 {
		return beside.Sidecars, headStart
	}
	return nil, 0
}

// awaitContainers holds a stage back until the containers that it needs are up. The helper's own stages need
// only the helper. User code waits until no fault at the pod's start can call for a new pod.
func (r *stageRunner) awaitContainers(ctx context.Context, name shells.Stage) error {
	isUserCode := shells.RunsUserCode(name, r.job)
	owed, _ := owedTime(name, isUserCode, r.pod.Services(), r.fetching)
	if !isUserCode && !isWait(name) && len(owed) == 0 {
		return nil
	}
	if err := r.awaitReady(ctx); err != nil {
		return err
	}
	// A service may have died meanwhile.
	owed, span := owedTime(name, isUserCode, r.pod.Services(), r.fetching)
	left := span - r.pod.ReadyFor()
	if len(owed) == 0 || left <= 0 || !r.replaceable() {
		return nil
	}
	r.log.trace.Infof("Waiting %.1fs for containers whose ports are not known: %s. A service with HEALTHCHECK_TCP_PORT is waited for only until it listens.",
		left.Seconds(), strings.Join(owed, ", "))
	return r.sleep(ctx, left)
}
