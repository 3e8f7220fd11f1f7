package e2e

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/gitlab"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/harness"
)

// The link is slow, so that most of the output is still in the pod when the container dies.
func TestTheHelperGoesOnWhenOnlyBuildDies(t *testing.T) {
	t.Parallel()
	const lines = 20000
	w := harness.New(t)
	_, proxy := startBehindProxy(w, harness.Config{})
	job := w.Submit(gitlab.JobSpec{
		Script: []string{"echo made >out", "@ready", fmt.Sprintf("seq %d | sed s/^/line-/", lines), "@printed"},
		After:  []string{"@after"}, Hold: []string{"ready", "printed"},
		Artifacts: []gitlab.M{{"paths": []string{"out"}, "when": "on_failure", "artifact_type": "archive", "artifact_format": "zip"}},
	})
	w.Reach(job, "ready")
	proxy.SetSlow(0, 20<<10)
	job.Release("ready")
	w.KillContainer(w.Reach(job, "printed").Name, "build")

	assert.Equal(t, 137, w.Finish(job, gitlab.Failed).ExitCode)
	assert.Contains(t, job.Log(), "after_script was skipped")
	assert.Empty(t, job.Reached("after"))
	assert.Equal(t, []string{"out"}, artifactsEntries(t, job.Artifact("archive")))
	assertCounted(t, job, lines)
	w.AwaitNoLeftovers()
}

// A kubelet pulls one image at a time, so the stalled pull would hold up other tests. While it lasts, the
// pod's status says that every container waits.
func TestTheCloneDoesNotWaitForAServiceButTheScriptDoes(t *testing.T) {
	w := harness.Exclusive(t)
	w.Patience = 30 * time.Second
	registry := startPrivateRegistry(t, w)
	image := registry.push(t, w, "service")
	registry.stall.Lock()
	finishPull := sync.OnceFunc(registry.stall.Unlock)
	t.Cleanup(finishPull)
	// The missing volume keeps the helper from starting at once, as on a new node.
	w.Start(harness.Config{Kubernetes: `volumes.config_map = [{name = "settings", mount_path = "/settings"}]`})
	job := w.Submit(gitlab.JobSpec{
		Script: []string{"@script"}, Payload: registry.credentials(registryPassword),
		Services: []gitlab.M{{"name": image, "alias": "slow", "entrypoint": []string{"sleep", "inf"}}},
	})
	w.AwaitLog(job, `configmap "settings" not found`)
	w.Kubectl("create", "configmap", "settings")
	w.Until("the helper has started", func() bool { return strings.Contains(w.Kubectl("get", "events"), "Started container helper") })

	w.AwaitLog(job, "Checking out")
	w.Throughout(3*time.Second, "the script waits for the service", func() bool { return len(job.Reached("script")) == 0 })
	finishPull()
	w.Finish(job, gitlab.Success)
	assert.Len(t, job.Reached("script"), 1)
}

func TestAPodTooLargeToStoreIsRefusedAtOnce(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Start(harness.Config{})
	// Each size meets another limit: etcd's of 1.5 MiB, its client's of 2 MiB, and the API server's of 3 MiB.
	for _, services := range []int{15, 23, 38} {
		spec := gitlab.JobSpec{Script: []string{"true"}, Vars: map[string]string{"LARGE": strings.Repeat("x", 100<<10)}}
		for i := range services {
			spec.Services = append(spec.Services, gitlab.M{"name": harness.BusyboxImage, "alias": fmt.Sprint("service-", i)})
		}
		job := w.Submit(spec)
		assertFailed(t, w, job, "runner_configuration_error", "too large", "public variables", "services")
		assert.NotContains(t, job.Log(), "Waiting:", "the refusal was taken for one that may pass")
	}
	assert.Empty(t, w.PodEvents())
	w.Finish(w.Script("true"), gitlab.Success)
	w.AwaitNoLeftovers()
}
