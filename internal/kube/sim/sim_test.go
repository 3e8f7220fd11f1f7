package sim

import (
	"context"
	"flag"
	"fmt"
	"hash/crc32"
	"regexp"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/assert"
	"k8s.io/klog/v2"

	"github.com/gitlabrunner/gitlab-runner/internal/network"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

const jobsPerSeed = 100

var (
	firstSeed = flag.Uint64("first-seed", 1, "the first seed")
	seeds     = flag.Uint64("seeds", defaultSeeds(), "how many seeds to run, with 100 jobs each")
)

// defaultSeeds allows for the race detector, which makes a seed about ten times as slow.
func defaultSeeds() uint64 {
	if build, ok := debug.ReadBuildInfo(); ok && slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		return 10
	}
	return 100
}

func TestMain(m *testing.M) {
	klog.SetLogger(logr.Discard())
	m.Run()
}

func TestSimulation(t *testing.T) {
	var mu sync.Mutex
	counts := map[string]int{}
	t.Cleanup(func() { t.Log(counts) })
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				w := simulate(seed)
				for j, violations := range w.violations {
					t.Errorf("seed %d, job %d: %s\n%s\n%s", seed, j.id, strings.Join(slices.Compact(violations), "\n"), w.storyOf(j), j.trace)
				}
				// The checks below mean little unless most jobs get the strictest of them.
				assert.Greater(t, w.counts["whole"], jobsPerSeed/3)
				mu.Lock()
				defer mu.Unlock()
				for name, count := range w.counts {
					counts[name] += count
				}
			})
		})
	}
}

func simulate(seed uint64) *world {
	ctx, stop := context.WithCancel(context.Background())
	w := newWorld(ctx, seed, jobsPerSeed)
	w.injectFaults(seed)
	// A late request is on its way for less than two minutes.
	for calm, waited := 0, 0; calm < 2 && waited < 20; waited++ {
		time.Sleep(time.Minute)
		w.locked(func() {
			calm++
			if len(w.leftoversLocked()) > 0 {
				calm = 0
			}
		})
	}
	w.locked(func() {
		for _, j := range w.jobs {
			w.counts[w.checkLocked(j)]++
		}
		for name, j := range w.leftoversLocked() {
			w.violateLocked(j, "promise 5: %s is left", name)
		}
	})
	stop()
	w.tasks.Wait()
	time.Sleep(10 * time.Minute)
	return w
}

// isHiddenLocked reports whether a job has a record that no manager can find. That takes a role that may
// not list Secrets, and a manager that dies while the job has neither a pod nor an entry in the index.
func (w *world) isHiddenLocked(j *fakeJob) bool {
	for name, secret := range w.secrets {
		if strings.HasPrefix(name, "runner-jobs-") && secret.Data["ci_"+j.record] != nil {
			return false
		}
	}
	for _, p := range w.pods {
		if p.job == j {
			return false
		}
	}
	return w.narrowRole && w.secrets[j.record] != nil && !j.owner.jobs[j.id]
}

func (w *world) leftoversLocked() map[string]*fakeJob {
	left := map[string]*fakeJob{}
	for name, p := range w.pods {
		if p.origin != lookAlike {
			left["pod "+name] = p.job
		}
	}
	for name, secret := range w.secrets {
		j := w.jobs[jobOf(secret)]
		for _, owner := range secret.OwnerReferences {
			if record := w.secrets[owner.Name]; record != nil {
				j = w.jobs[jobOf(record)]
			}
		}
		switch {
		case j == nil:
			left["Secret "+name] = w.jobs[1]
		case !w.isHiddenLocked(j):
			left["Secret "+name] = j
		}
	}
	return left
}

var (
	countedLine = regexp.MustCompile(`line-\d+ .*`)
	resultLine  = regexp.MustCompile(`Job succeeded|ERROR: Job failed`)
)

// checkLocked holds a job to the promises, and says what became of it.
func (w *world) checkLocked(j *fakeJob) (fate string) {
	if j.scriptRuns > 1 || j.afterScriptRuns > 1 {
		w.violateLocked(j, "promise 1: the script ran %d times, and after_script %d", j.scriptRuns, j.afterScriptRuns)
	}
	log := string(j.trace)
	if strings.Contains(log, secret) {
		w.violateLocked(j, "promise 6: the secret shows")
	}
	switch {
	case j.result == nil && j.record == "":
		return "lost before the first write"
	case w.isHiddenLocked(j):
		return "hidden from the narrow role"
	case j.result == nil:
		w.violateLocked(j, "promise 4: the job has no result")
		return "no result"
	}
	if sum := j.result.Checksum; sum != "" && sum != fmt.Sprintf("crc32:%08x", crc32.ChecksumIEEE(j.trace)) {
		w.violateLocked(j, "promise 2: the checksum is not that of the log")
	}
	lines := countedLine.FindAllString(log, -1)
	for i, line := range lines {
		if line != fmt.Sprintf("line-%d [MASKED]", i+1) {
			w.violateLocked(j, "promise 2: the log has %q as line %d", line, i+1)
			break
		}
	}

	want := network.Update{State: network.Success}
	if j.exitCode != 0 {
		want = network.Update{State: network.Failed, FailureReason: spec.ScriptFailure, ExitCode: j.exitCode}
	}
	got := network.Update{State: j.result.State, FailureReason: j.result.FailureReason, ExitCode: j.result.ExitCode}
	// The stages that follow the script need their time too.
	inTime := !j.scriptEnded.IsZero() && j.scriptEnded.Before(j.pickedUp.Add(j.timeout-30*time.Second))
	switch {
	case slices.Contains(j.destroyed, j.committedTo) || len(j.destroyed) > 3:
		// What the pod had not told of is lost with it, so the job's timeout may come first.
		if got != want && !slices.Contains([]spec.FailureReason{spec.SystemFailure, spec.ExecutionTimeout, spec.Interrupted}, got.FailureReason) {
			w.violateLocked(j, "promise 3: the result is %+v", got)
		}
		return "pod destroyed after user code"
	case j.interrupted && (got.FailureReason == spec.Interrupted || got == want):
		return "interrupted"
	case got.FailureReason == spec.ExecutionTimeout && !inTime:
		return "timed out"
	case got != want:
		w.violateLocked(j, "promise 3: the result is %+v, not %+v", got, want)
	case len(lines) != scriptLines || strings.Count(log, " after\n") != 1 || len(resultLine.FindAllString(log, -1)) != 1:
		w.violateLocked(j, "promise 3: the log is not whole")
	}
	return "whole"
}
