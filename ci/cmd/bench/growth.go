package main

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/gitlab"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/harness"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/tools"
)

// absentScheduler keeps pods pending at no cost to the real scheduler.
const absentScheduler = "absent"

func (b *bench) pool() {
	started := time.Now()
	nowhere, _ := b.Gate()
	runner := b.Start(harness.Config{Kubernetes: nowhere + fmt.Sprintf(
		"[runners.kubernetes.autoscaler]\nmax_pause_pods = %[1]d\n[[runners.kubernetes.autoscaler.policy]]\nidle_count = %[1]d", *pausePods)})
	b.Until("all pause pods exist", func() bool { return len(b.PausePods()) == *pausePods })
	figure(fmt.Sprintf("Until %d pause pods exist", *pausePods), "%.1f s", time.Since(started).Seconds())
	b.steadyState(runner)
}

// sweep judges copies of a real job's pod that still waits for a node.
func (b *bench) sweep() {
	settings := fmt.Sprintf("scheduler_name = %q\n", absentScheduler)
	runner := b.Start(harness.Config{Kubernetes: settings})
	model := b.PodOf(b.Script("true"))
	settle(1)
	runner.Kill()
	for i := 1; i < *pods; i++ {
		b.CreatePod("copy-"+strconv.Itoa(i), "0", func(pod *corev1.Pod) {
			pod.Labels, pod.Annotations, pod.Spec = model.Labels, model.Annotations, model.Spec
		})
	}

	runner.Configure(harness.Config{Kubernetes: settings + "[runners.kubernetes.reaper]"})
	// A child inherits the peak memory of the process that forks it, so a small one must do that.
	binary, usageFile := runner.Binary, filepath.Join(b.Dir, "usage")
	runner.Binary = b.Program(tools.Program{Name: "time", Debian: "time"})
	started := time.Now()
	output, status := runner.CLI("-o", usageFile, "-f", "%U %S %M", binary, "reap", "--dry-run")
	took := time.Since(started)
	require.Zero(b.t, status, output)
	require.Equal(b.t, *pods-1, strings.Count(output, "copy-"), "copies with a verdict")
	usage, err := os.ReadFile(usageFile)
	require.NoError(b.t, err)
	var user, system float64
	var peak int64
	_, err = fmt.Sscan(string(usage), &user, &system, &peak)
	require.NoError(b.t, err)

	figure(fmt.Sprintf("A sweep over %d pods", *pods), "%.2f s", took.Seconds())
	cpu("Its CPU", time.Duration((user+system)*float64(time.Second)), 1)
	memory("Its peak memory", peak<<10)
	apiCalls("Its API calls", b.APICalls(started), 1)
}

func (b *bench) strangers() {
	peak := func() int64 {
		runner := b.Start(harness.Config{Kubernetes: "[runners.kubernetes.reaper]\ninterval = \"2s\"\n[[runners.kubernetes.autoscaler.policy]]\nidle_count = 1"})
		defer runner.Kill()
		b.awaitPodGone(b.Script("sleep 5"))
		return runner.Usage().PeakMemory
	}
	memory("Manager peak memory, alone", peak())
	require.NoError(b.t, b.Apps.Deployments(b.Namespace).DeleteCollection(b.Ctx, metav1.DeleteOptions{}, metav1.ListOptions{}))
	for i := range *pods {
		b.CreatePod("stranger-"+strconv.Itoa(i), "0", func(pod *corev1.Pod) { pod.Spec.SchedulerName = absentScheduler })
	}
	memory(fmt.Sprintf("Manager peak memory, among %d pods", *pods), peak())
}

func (b *bench) managers() {
	const count = 3
	shares := map[string]int{}
	for range count {
		// Each could take every job, so that the shares are not forced.
		runner := b.Start(harness.Config{Concurrent: *jobs})
		runner.AwaitPolling()
		shares[runner.SystemID] = 0
	}
	settle(count) // until each has its long poll open
	since := time.Now()
	all, took := b.runAtOnce(*jobs)
	b.AwaitNoLeftovers()
	for _, job := range all {
		status := job.Status()
		require.Zero(b.t, status.LateResults, "further results for job %d", job.ID)
		shares[status.SystemID]++
	}
	figure(fmt.Sprintf("%d jobs at once, until the last result", *jobs), "%.2f s", took.Seconds())
	figure("Jobs by manager, each run and reported once", "%v", slices.Sorted(maps.Values(shares)))
	apiCalls("API calls per job", b.APICalls(since), float64(*jobs))
	figure("Job requests to GitLab", "%d", len(b.GitLab.Calls(gitlab.RequestJob)))
}
