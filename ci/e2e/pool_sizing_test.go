package e2e

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/gitlab"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/harness"
)

// slotAutoscaler stands in for a node autoscaler whose nodes hold one pod each. It adds a slot to node1 for each pod
// that lacks one, after the time that a node takes to boot.
type slotAutoscaler struct {
	t     *testing.T
	w     *harness.World
	boot  time.Duration
	slots int
	// booting has the times at which the ordered slots are due.
	booting []time.Time
}

func (a *slotAutoscaler) step() {
	for range len(a.w.Pods()) - a.slots - len(a.booting) {
		a.booting = append(a.booting, time.Now().Add(a.boot))
	}
	for len(a.booting) > 0 && time.Now().After(a.booting[0]) {
		a.booting, a.slots = a.booting[1:], a.slots+1
		offerSlots(a.t, a.w, "node1", fmt.Sprintf(`"%d"`, a.slots))
	}
}

// burst submits jobs, and waits until they run and every pause pod has a slot. It returns them, and how many had a
// node before any slot was added. No slot is ordered until the pause pods have given theirs up, however long that takes.
func (a *slotAutoscaler) burst(count, pausePods int) (jobs []*gitlab.Job, warm int) {
	held := len(a.w.PausePods())
	for range count {
		jobs = append(jobs, poolHeldJob(a.w))
	}
	placed := func() (n int) {
		for _, job := range jobs {
			if pod := a.w.FindPodOf(job); pod != nil && pod.Spec.NodeName != "" {
				n++
			}
		}
		return n
	}
	a.w.Until("jobs have taken the pause pods' slots", func() bool {
		warm = placed()
		return warm >= held
	})
	a.w.Until("the jobs and the pool have room", func() bool {
		a.step()
		return placed() == count && a.slots >= len(a.w.JobPods())+pausePods
	})
	for _, job := range jobs {
		a.w.Reach(job, "on")
	}
	a.w.AwaitPausePods(pausePods)
	return jobs, warm
}

func TestReplayOfTheManagersLogAgreesWithTheCluster(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	cluster := slotAutoscaler{t: t, w: w, boot: 15 * time.Second, slots: 2}
	config := poolSlots(t, w, map[string]int{"node1": cluster.slots})
	config.Top, config.Concurrent = `log_format = "json"`, 8
	config.Kubernetes += poolOf("", "idle_count = 2\nscale_factor = 1.0\nscale_factor_limit = 3")
	runner := w.Start(config)
	w.AwaitPausePods(2)

	first, firstWarm := cluster.burst(3, 3)
	second, secondWarm := cluster.burst(4, 3)
	jobs := slices.Concat(first, second)
	poolFinish(w, jobs...)
	w.Until("the log has the end of each job", func() bool { return strings.Count(runner.Log(), "Job succeeded") == len(jobs) })
	require.Equal(t, []int{2, 3}, []int{firstWarm, secondWarm})

	output, status := runner.CLIWithInput(runner.Log(), "pool", "--replay", "-", "--json", "--node-boot", cluster.boot.String())
	require.Zero(t, status, output)
	var report struct {
		Policies []struct {
			Name     string
			Jobs     int
			Warm     int     `json:"warm_jobs"`
			MeanWait float64 `json:"mean_wait_s"`
		}
	}
	require.NoError(t, json.Unmarshal([]byte(output[strings.Index(output, "{\n"):]), &report), output)
	present := report.Policies[0]
	assert.Equal(t, "present policy", present.Name)
	assert.Equal(t, len(jobs), present.Jobs)
	assert.Equal(t, firstWarm+secondWarm, present.Warm)

	waited := 0.0
	for line := range strings.Lines(runner.Log()) {
		var entry struct {
			Waiting float64 `json:"waiting_s"`
		}
		_ = json.Unmarshal([]byte(line), &entry) // Other lines count as zero.
		waited += entry.Waiting
	}
	assert.Greater(t, waited, cluster.boot.Seconds(), "two jobs waited for a slot")
	t.Logf("%d of %d jobs warm; mean wait %.1f s in the cluster, %.1f s replayed", present.Warm, len(jobs), waited/float64(len(jobs)), present.MeanWait)
}

// The recipes of docs/guides/size-the-pool.md#fleets-that-share-nodes. Each node has two slots; a large job takes two, and a small one takes one.
func TestFleetsThatShareNodes(t *testing.T) {
	t.Parallel()
	const pointer = "docs/guides/size-the-pool.md#fleets-that-share-nodes"
	type fleets struct {
		w            *harness.World
		large, small harness.Config
	}
	prepare := func(t *testing.T, slots map[string]int) fleets {
		t.Parallel()
		w := harness.New(t)
		small := poolSlots(t, w, slots)
		large := small
		large.Kubernetes = strings.Replace(small.Kubernetes, ": 1}", ": 2}", 1)
		large.Runner += fmt.Sprintf("\nname = 'large'\ntoken = %q", w.GitLab.AddRunner("glrt-large-fleet").Token())
		return fleets{w, large, small}
	}
	// start returns what lint says, and the large fleet's pause pod.
	start := func(f fleets, pausePods int) (string, types.UID) {
		runner := f.w.NewRunner()
		runner.WriteFile("config.toml", runner.TOML(f.small)+f.w.RunnerTOML(f.large))
		advice, _ := runner.CLI("lint")
		runner.Start()
		pods := f.w.AwaitPausePods(pausePods)
		isLarge := func(pod corev1.Pod) bool {
			return pod.Spec.Containers[0].Resources.Limits.Name(corev1.ResourceName(slotResource(f.w)), "").Value() == 2
		}
		return advice, pods[slices.IndexFunc(pods, isLarge)].UID
	}
	smallJob := func(w *harness.World) *gitlab.Job {
		return w.Submit(gitlab.JobSpec{
			Script: []string{"@on"}, Hold: []string{"on"}, Vars: map[string]string{"GIT_STRATEGY": "none"}, Runner: w.GitLab.Runner(gitlab.RunnerToken),
		})
	}
	survives := func(w *harness.World, uid types.UID) bool {
		return slices.ContainsFunc(w.PausePods(), func(pod corev1.Pod) bool { return pod.UID == uid })
	}

	t.Run("a small job takes the large fleet's pause pod", func(t *testing.T) {
		f := prepare(t, map[string]int{"node1": 2})
		f.large.Kubernetes += poolOf("", "idle_count = 1")
		advice, large := start(f, 1)
		assert.Contains(t, advice, pointer)

		job := smallJob(f.w)
		f.w.Reach(job, "on")
		assert.False(t, survives(f.w, large))
		poolFinish(f.w, job)
	})

	t.Run("with nodes of its own it waits instead", func(t *testing.T) {
		f := prepare(t, map[string]int{"node1": 2, "node2": 1})
		f.w.LabelNode("node1", f.w.Namespace, "large")
		f.w.LabelNode("node2", f.w.Namespace, "small")
		f.large.Kubernetes += fmt.Sprintf("node_selector = {%q = 'large'}", f.w.Namespace) + poolOf("", "idle_count = 1")
		f.small.Kubernetes += fmt.Sprintf("node_selector = {%q = 'small'}", f.w.Namespace) + poolOf("", "idle_count = 1")
		advice, large := start(f, 2)
		assert.NotContains(t, advice, pointer)

		first := smallJob(f.w)
		f.w.Reach(first, "on")
		second := smallJob(f.w)
		f.w.AwaitLog(second, "node affinity/selector")
		poolFinish(f.w, first, second)
		assert.True(t, survives(f.w, large))
	})

	t.Run("with ranked pools it takes its own first", func(t *testing.T) {
		f := prepare(t, map[string]int{"node1": 3})
		f.w.Apply(`{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: $NAMESPACE}, value: -2, preemptionPolicy: Never}`)
		f.large.Kubernetes += poolOf("", "idle_count = 1")
		f.small.Kubernetes += poolOf(fmt.Sprintf("pause_pod_priority_class_name = %q", f.w.Namespace), "idle_count = 1")
		advice, large := start(f, 2)
		assert.NotContains(t, advice, pointer)

		first := smallJob(f.w)
		f.w.Reach(first, "on")
		assert.True(t, survives(f.w, large))
		second := smallJob(f.w)
		f.w.Reach(second, "on")
		assert.False(t, survives(f.w, large), "the small pool has run out")
		poolFinish(f.w, first, second)
	})
}
