package e2e

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/gitlab"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/harness"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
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

// Under cgroup v2 the kernel kills the whole container, and under v1 only the process.
func TestOutOfMemoryKeepsTheArtifactsOfTheFailure(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	runner := w.Start(harness.Config{Top: jsonLog, Kubernetes: `memory_limit = "48Mi"`})
	job := w.Submit(gitlab.JobSpec{
		Script: []string{"echo made >out", "echo last-words", "head -c 500m /dev/zero | tail"}, After: []string{"@after"},
		Artifacts: []gitlab.M{{"paths": []string{"out"}, "when": "on_failure", "artifact_type": "archive", "artifact_format": "zip"}},
	})

	assertFailed(t, w, job, "runner_system_failure", `"build" ran out of memory (OOMKilled)`, "48Mi")
	assert.Equal(t, 137, w.Finish(job, gitlab.Failed).ExitCode)
	assert.Contains(t, job.Lines(), "last-words")
	assert.Contains(t, job.Log(), `memory_limit = "96Mi"`)
	assert.Equal(t, spec.CauseOutOfMemory, summaryOf(w, runner, job).Cause)
	assert.Equal(t, []string{"out"}, artifactsEntries(t, job.Artifact("archive")))
	if _, err := os.Stat("/sys/fs/cgroup/cgroup.controllers"); err == nil {
		assert.Contains(t, job.Log(), "after_script was skipped")
	} else {
		assert.Len(t, job.Reached("after"), 1)
	}
	w.AwaitNoLeftovers()
}

// A kubelet pulls one image at a time, so the stalled pull would hold up other tests. While it lasts, the
// pod's status says that every container waits.
func TestTheCloneDoesNotWaitForAPullButUserCodeDoes(t *testing.T) {
	w := harness.Exclusive(t)
	w.Patience = 40 * time.Second
	registry := startPrivateRegistry(t, w)
	// The missing volume keeps the helper from starting at once, as on a new node.
	w.Start(harness.Config{Kubernetes: `volumes.config_map = [{name = "settings", mount_path = "/settings"}]
running_pod_annotations = {busy = "true"}`})
	// stalled submits a job one of whose images does not arrive until finishPull is called.
	stalled := func(name string, change func(spec *gitlab.JobSpec, image string)) (job *gitlab.Job, finishPull func()) {
		spec := gitlab.JobSpec{Script: []string{"@script"}, Hold: []string{"script"}, Payload: registry.credentials(registryPassword)}
		change(&spec, registry.push(t, w, name))
		registry.stall.Lock()
		finishPull = sync.OnceFunc(registry.stall.Unlock)
		t.Cleanup(finishPull)
		return w.Submit(spec), finishPull
	}
	finish := func(job *gitlab.Job, finishPull func()) {
		w.Throughout(3*time.Second, "the script waits for the pull", func() bool { return len(job.Reached("script")) == 0 })
		assert.Equal(t, "true", w.PodOf(job).Annotations["busy"])
		assert.NotContains(t, job.Log(), "Pod ready")
		finishPull()
		pod := w.Reach(job, "script")
		assert.Equal(t, "absent", strings.TrimSpace(w.Kubectl("exec", pod.Name, "--", "sh", "-c", "ls -d /logs-* 2>/dev/null || echo absent")), "kubectl exec lands in build")
		job.Release("script")
		w.Finish(job, gitlab.Success)
		assert.Regexp(t, `([3-9]|\d\d)\.\ds pulling images and starting containers, \S+ attaching meanwhile`, job.Log())
	}

	job, finishPull := stalled("build", func(spec *gitlab.JobSpec, image string) { spec.Image = image })
	w.AwaitLog(job, `configmap "settings" not found`)
	w.Kubectl("create", "configmap", "settings")
	w.AwaitLog(job, "Checking out")
	finish(job, finishPull)

	job, finishPull = stalled("service", func(spec *gitlab.JobSpec, image string) {
		spec.Services = []gitlab.M{{"name": image, "alias": "slow", "entrypoint": []string{"sleep", "inf"}}}
	})
	w.AwaitLog(job, "Checking out")
	finish(job, finishPull)

	job, finishPull = stalled("hooked", func(spec *gitlab.JobSpec, image string) {
		spec.Image, spec.Payload["hooks"] = image, []gitlab.M{{"name": "pre_get_sources_script", "script": []string{"echo hook-$((1+1))"}}}
	})
	w.AwaitLog(job, "Running on")
	w.Throughout(2*time.Second, "the hook waits for the pull", func() bool { return !strings.Contains(job.Log(), "hook-2") })
	finish(job, finishPull)
	assert.Contains(t, job.Lines(), "hook-2")
}

// The clone is under way when the pull fails.
func TestAFailedPullDoesNotWaitForTheClone(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	registry := startPrivateRegistry(t, w)
	w.Start(harness.Config{})
	image := registry.push(t, w, "gone")
	registry.emptied.Store(true)
	w.GitLab.Inject(gitlab.Fault{Route: gitlab.Git, Delay: 45 * time.Second, Times: 1})
	job := w.Submit(gitlab.JobSpec{Image: image, Script: []string{"true"}})
	assertFailed(t, w, job, "runner_configuration_error", "cannot pull image", image)
	assert.NotContains(t, job.Log(), "Checking out")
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
