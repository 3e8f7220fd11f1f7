package main

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/gitlab"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/harness"
)

// settle lets the nodes finish with pods that the API server has forgotten already.
func settle(pods int) { time.Sleep(2*time.Second + time.Duration(pods)*time.Second/4) }

// floor returns the time from the first of count bare pods being created to the last one's first command.
func (b *bench) floor(count int, image string) time.Duration {
	witness := b.GitLab.Unqueued(gitlab.JobSpec{})
	started := time.Now()
	for i := range count {
		b.CreatePod(fmt.Sprintf("floor-%d-%d", witness.ID, i), "0", func(pod *corev1.Pod) {
			pod.Spec.Containers = []corev1.Container{
				{Name: "helper", Image: harness.HelperImage(), Command: []string{"sleep", "inf"}},
				{Name: "build", Image: image, Command: []string{"sh", "-c", witness.GateCommand("first") + "; sleep inf"}},
			}
		})
	}
	b.Until("the bare pods run", func() bool { return len(witness.Reached("first")) >= count })
	require.NoError(b.t, b.Core.Pods(b.Namespace).DeleteCollection(b.Ctx, metav1.DeleteOptions{}, metav1.ListOptions{}))
	settle(count)
	return witness.Reached("first")[count-1].Sub(started)
}

func (b *bench) start() {
	var floors, first, whole, freed []time.Duration
	for range *rounds {
		floors = append(floors, b.floor(1, harness.BashImage))
	}
	b.Start(harness.Config{})
	b.awaitPodGone(b.Script("true")) // what a runner does only once is not a job's cost
	settle(1)

	since := time.Now()
	for range *rounds {
		job := b.Submit(gitlab.JobSpec{Script: []string{"@first"}, After: []string{"true"}})
		gone, status := b.awaitPodGone(job), job.Status()
		first = append(first, job.Reached("first")[0].Sub(status.PickedAt))
		whole = append(whole, status.FinishedAt.Sub(status.PickedAt))
		freed = append(freed, gone.Sub(status.FinishedAt))
		settle(1)
	}
	floor := median(floors)
	figure("Floor", "%.2f s", floor.Seconds())
	besideFloor("Pickup to the script's first line", median(first), floor)
	besideFloor("Pickup to result", median(whole), floor)
	figure("A finished job's pod frees its room after", "%.2f s", median(freed).Seconds())
	apiCalls("API calls per job", b.APICalls(since), float64(*rounds))
}

// awaitPodGone waits for the job to succeed, and returns when its pod left the API server.
func (b *bench) awaitPodGone(job *gitlab.Job) (gone time.Time) {
	b.Finish(job, gitlab.Success)
	b.Until("the job's pod is gone", func() bool {
		for _, event := range b.PodEvents() {
			if event.Type == watch.Deleted && event.Pod.Annotations[harness.JobIDAnnotation] == strconv.FormatInt(job.ID, 10) {
				gone = event.Time
			}
		}
		return !gone.IsZero()
	})
	return gone
}

func (b *bench) burst() {
	floor := b.floor(*jobs, harness.BashImage)
	runner := b.Start(harness.Config{Concurrent: *jobs})
	runner.AwaitPolling()
	idle, since := runner.Usage(), time.Now()
	all, took := b.runAtOnce(*jobs)
	var picked, gone []time.Time
	for _, job := range all {
		picked, gone = append(picked, job.Status().PickedAt), append(gone, b.awaitPodGone(job))
	}
	b.AwaitNoLeftovers()
	used := runner.Usage()

	figure("Floor", "%.2f s", floor.Seconds())
	besideFloor(fmt.Sprintf("%d jobs at once, until the last result", *jobs), took, floor)
	besideFloor("Until the last pod has gone", slices.MaxFunc(gone, time.Time.Compare).Sub(slices.MinFunc(picked, time.Time.Compare)), floor)
	figure("Until the last job has its pod created", "%.2f s", b.lastCreation(since).Seconds())
	cpu("Manager CPU per job", used.CPU-idle.CPU, *jobs)
	memory("Manager peak memory", used.PeakMemory)
	figure("Peak memory above idle, per job", "%d KiB", (used.PeakMemory-idle.Memory)/int64(*jobs)>>10)
	apiCalls("API calls per job", b.APICalls(since), float64(*jobs))
}

// lastCreation shows whether the client's rate limit has queued the pods.
func (b *bench) lastCreation(since time.Time) (latest time.Duration) {
	for _, call := range b.APICalls(since) {
		if call.String() == "create pods" {
			latest = max(latest, call.Time.Sub(since))
		}
	}
	return latest
}

// runAtOnce runs trivial jobs, and returns them and the time from the first pickup to the last result.
func (b *bench) runAtOnce(count int) (all []*gitlab.Job, took time.Duration) {
	for range count {
		all = append(all, b.Script("@first"))
	}
	var times []time.Time
	for _, job := range all {
		status := b.Finish(job, gitlab.Success)
		require.Len(b.t, job.Reached("first"), 1, "runs of the script of job %d", job.ID)
		times = append(times, status.PickedAt, status.FinishedAt)
	}
	return all, slices.MaxFunc(times, time.Time.Compare).Sub(slices.MinFunc(times, time.Time.Compare))
}

func (b *bench) quiet() {
	const count = 10
	runner := b.Start(harness.Config{Concurrent: count, Kubernetes: "[[runners.kubernetes.autoscaler.policy]]\nidle_count = 2"})
	var all []*gitlab.Job
	for range count {
		all = append(all, b.Submit(gitlab.JobSpec{Script: []string{"@on"}, Hold: []string{"on"}, Timeout: time.Hour}))
	}
	for _, job := range all {
		b.Reach(job, "on")
	}
	b.AwaitPausePods(2)
	b.steadyState(runner)
}

// steadyState reports what the runner costs while nothing happens.
func (b *bench) steadyState(runner *harness.Runner) {
	settle(4)
	before, since := runner.Usage(), time.Now()
	time.Sleep(*window)
	after := runner.Usage()
	apiCalls("API calls a minute", b.APICalls(since), window.Minutes())
	cpu("Manager CPU a minute", time.Duration(float64(after.CPU-before.CPU)/window.Minutes()), 1)
	memory("Manager peak memory", after.PeakMemory)
}

func (b *bench) log() {
	const line = "0123456789012345678901234567890123456789012345678901234567890123456789012345678"
	lines := *megabytes * 1e6 / (len(line) + 1)
	runner := b.Start(harness.Config{Runner: fmt.Sprintf("output_limit = %d", *megabytes*5000)})
	job := b.Script("@first", fmt.Sprintf("yes %s | head -n %d || true", line, lines))
	status := b.Finish(job, gitlab.Success)
	used := runner.Usage()
	require.Equal(b.t, lines, strings.Count(job.Log(), line+"\n"), "lines in the log")

	figure("Log throughput", "%.1f MB/s", float64(*megabytes)/status.FinishedAt.Sub(job.Reached("first")[0]).Seconds())
	cpu("Manager CPU", used.CPU, 1)
	memory("Manager peak memory", used.PeakMemory)
}
