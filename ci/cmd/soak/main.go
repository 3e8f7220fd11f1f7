// Command soak runs many jobs while it kills the manager, restarts the API server, breaks streams and
// takes GitLab away. Every job must end once with its right result and its whole log, and nothing may
// be left behind.
package main

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/harness"
)

var (
	total      = flag.Int("jobs", 200, "jobs to run")
	concurrent = flag.Int("concurrent", 10, "jobs at once")
	seed       = flag.Uint64("seed", 0, "decides the jobs and the order of the faults; default: random")
	every      = flag.Int("every", 5, "the mean number of new jobs between two faults")
)

type soak struct {
	*harness.World
	t harness.T

	// Jobs and faults draw from separate sources, so that timing cannot shift either sequence.
	jobDice, faultDice *rand.Rand
	started            time.Time
	jobs               []*trial
	managers           []*harness.Runner // the last one runs
	proxy              *harness.Proxy
	injected           map[string]int
}

func main() {
	flag.Parse()
	harness.Command(func(t harness.T) {
		if *seed == 0 {
			*seed = 1 + rand.Uint64N(1e6)
		}
		fmt.Printf("\n%d jobs, %d at once, SEED=%d\n", *total, *concurrent, *seed)
		s := &soak{
			World: harness.Exclusive(t), t: t, started: time.Now(), injected: map[string]int{},
			jobDice: rand.New(rand.NewPCG(*seed, 1)), faultDice: rand.New(rand.NewPCG(*seed, 2)),
		}
		s.Patience = 5 * time.Minute
		s.startManager()
		idle := s.goroutines()
		s.storm()
		s.judge(idle)
	})
}

func (s *soak) manager() *harness.Runner { return s.managers[len(s.managers)-1] }

// startManager starts one with a new system ID and an empty disk, as a new pod has.
func (s *soak) startManager() {
	manager := s.NewRunner()
	s.managers, s.proxy = append(s.managers, manager), manager.UseProxy()
	manager.Configure(harness.Config{Concurrent: *concurrent, Kubernetes: `running_pod_annotations = {"karpenter.sh/do-not-disrupt" = "true"}`})
	manager.Start()
	manager.AwaitPolling()
}

// storm injects one fault after another until the last job has been submitted. Jobs, not time, set
// the pace: on a slow machine faults would otherwise come faster than jobs can end.
func (s *soak) storm() {
	var deck []fault
	for len(s.jobs) < *total {
		due := min(len(s.jobs)+s.faultDice.IntN(2**every+1), *total)
		s.feedWhile(func() bool { return len(s.jobs) < due })
		s.feedFor(s.upTo(5 * time.Second))
		// Dealing from a deck gives a short run every kind of fault.
		if len(deck) == 0 {
			deck = slices.Clone(faults)
			s.faultDice.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
		}
		next := deck[0]
		deck = deck[1:]
		fmt.Printf("%5.0f s  %3d done, %2d open  %s\n", time.Since(s.started).Seconds(), len(s.jobs)-len(s.open()), len(s.open()), next.name)
		next.inject(s)
		s.injected[next.name]++
	}
	s.feedWhile(func() bool { return len(s.open()) > 0 })
}

func (s *soak) upTo(limit time.Duration) time.Duration {
	return time.Duration(s.faultDice.Int64N(int64(limit) + 1))
}

func (s *soak) feedFor(d time.Duration) {
	end := time.Now().Add(d)
	s.feedWhile(func() bool { return time.Now().Before(end) })
}

// feedWhile keeps the manager busy.
func (s *soak) feedWhile(more func() bool) {
	for ; more(); time.Sleep(100 * time.Millisecond) {
		if !s.manager().Running() {
			s.t.Errorf("the manager has exited by itself, with status %d", s.manager().Wait())
			s.t.FailNow()
		}
		for _, job := range s.open() {
			if time.Since(job.submitted) > jobTimeout {
				job.Abort() // as GitLab does; the verdict names it
			}
		}
		if len(s.jobs) < *total && len(s.open()) < *concurrent {
			s.jobs = append(s.jobs, newTrial(s.GitLab, s.jobDice))
		}
	}
}

func (s *soak) open() []*trial {
	return slices.DeleteFunc(slices.Clone(s.jobs), func(job *trial) bool { return job.Status().Finished() })
}

func (s *soak) judge(idleGoroutines int) {
	right, longest := 0, time.Duration(0)
	for _, job := range s.jobs {
		if problems := job.problems(); len(problems) > 0 {
			s.t.Errorf("job %d: %q", job.ID, problems)
		} else {
			right++
		}
		longest = max(longest, job.Status().FinishedAt.Sub(job.submitted))
	}
	fmt.Printf("\n%d of %d jobs ended once, with the right result and the whole log\n", right, len(s.jobs))
	fmt.Printf("The run took %s and the slowest job %s, with SEED=%d and these faults:\n", time.Since(s.started).Round(time.Second), longest.Round(time.Second), *seed)
	for _, name := range slices.Sorted(maps.Keys(s.injected)) {
		fmt.Printf("  %3d  %s\n", s.injected[name], name)
	}

	s.AwaitNoLeftovers()
	fmt.Println("No pod, Secret or Service is left")
	s.checkGoroutines()
	fmt.Printf("No goroutine of a job is left: %d in all, and %d before the first job\n", s.goroutines(), idleGoroutines)
	s.checkTemporaryFiles()
	fmt.Printf("No temporary file is left, by any of %d managers\n", len(s.managers))
}
