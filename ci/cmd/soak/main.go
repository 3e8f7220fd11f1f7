// Command soak runs many jobs on several managers while faults overlap: managers are killed, stopped,
// frozen and cut off, the API server restarts, GitLab goes away, and pods are removed or linger. Every job
// must end once with its right result and its whole log, and nothing may be left behind. The report counts
// the jobs for which the evidence shows that this could not be had.
package main

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/harness"
)

var (
	total      = flag.Int("jobs", 200, "jobs to run")
	concurrent = flag.Int("concurrent", 10, "jobs at once")
	managers   = flag.Int("managers", 2, "managers at once; at least 2")
	overlap    = flag.Int("overlap", 4, "the most faults at once; at least 2")
	seed       = flag.Uint64("seed", 0, "decides the jobs and the faults; default: random")
	every      = flag.Int("every", 5, "the mean number of new jobs between two groups of faults")
)

const tick = 100 * time.Millisecond

// One goroutine runs the soak. A fault that lasts is an entry in active, not a goroutine of its own.
type soak struct {
	*harness.World
	t harness.T

	// Jobs and faults draw from separate sources, so that timing cannot shift either sequence.
	jobDice, faultDice *rand.Rand
	deck               []fault
	started, lastStep  time.Time

	jobs      []*soakJob
	observer  *observer
	managers  []*manager // the present ones
	runners   []*harness.Runner
	processes []*process // every run of a manager so far
	apiDown   bool
	held      []string // the pods that have had the finalizer

	active            []activeFault
	injected, skipped map[string]int
	overlapped        int // faults that began while another lasted
}

func main() {
	flag.Parse()
	harness.Command(func(t harness.T) {
		require.GreaterOrEqual(t, min(*managers, *overlap), 2, "-managers and -overlap")
		if *seed == 0 {
			*seed = 1 + rand.Uint64N(1e6)
		}
		fmt.Printf("\n%d jobs, %d at once, on %d managers, SEED=%d\n", *total, *concurrent, *managers, *seed)
		s := &soak{
			World: harness.Exclusive(t), t: t, injected: map[string]int{}, skipped: map[string]int{},
			jobDice: rand.New(rand.NewPCG(*seed, 1)), faultDice: rand.New(rand.NewPCG(*seed, 2)),
		}
		s.Patience = 5 * time.Minute
		s.observer = watchJobs(s.World)
		for range *managers {
			m := s.newManager()
			s.managers = append(s.managers, m)
			s.start(m)
			m.AwaitPolling()
		}
		idle := s.goroutines()
		s.started, s.lastStep = time.Now(), time.Now()
		s.storm()
		s.report()
		s.checkLeftovers(idle)
	})
}

// storm injects groups of faults until the last job has been submitted. Jobs, not time, set the pace: on
// a slow machine faults would otherwise come faster than jobs can end.
func (s *soak) storm() {
	for len(s.jobs) < *total {
		due := min(len(s.jobs)+s.faultDice.IntN(2**every+1), *total)
		s.runWhile(func() bool { return len(s.jobs) < due })
		for range 2 + s.faultDice.IntN(*overlap-1) {
			next := time.Now().Add(s.upTo(3 * time.Second))
			s.runWhile(func() bool { return time.Now().Before(next) || len(s.active) >= *overlap })
			s.inject(s.deal())
		}
	}
	s.runWhile(func() bool { return len(s.active)+len(s.open()) > 0 })
}

func (s *soak) upTo(limit time.Duration) time.Duration {
	return time.Duration(s.faultDice.Int64N(int64(limit) + 1))
}

// runWhile ends the faults that are due, and keeps the managers busy.
func (s *soak) runWhile(more func() bool) {
	for ; more(); time.Sleep(tick) {
		elapsed := time.Since(s.lastStep)
		s.lastStep = time.Now()
		s.endFaults()
		s.checkManagers()
		open := s.open()
		for _, job := range open {
			s.countUnsavedTime(job, elapsed)
			if time.Since(job.submitted) > jobTimeout {
				job.Abort() // as GitLab does; the report names it
			}
		}
		if len(s.jobs) < *total && len(open) < *concurrent {
			s.jobs = append(s.jobs, newSoakJob(s.GitLab, s.jobDice))
		}
	}
}

// open lists the jobs that may still end.
func (s *soak) open() []*soakJob {
	return slices.DeleteFunc(slices.Clone(s.jobs), func(job *soakJob) bool { return job.Status().Finished() || s.isLost(job) })
}

func (s *soak) say(format string, args ...any) {
	open := len(s.open())
	fmt.Printf("%5.0f s  %3d done, %2d open, %d faults  %s\n",
		time.Since(s.started).Seconds(), len(s.jobs)-open, open, len(s.active), fmt.Sprintf(format, args...))
}
