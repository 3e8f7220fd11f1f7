// Command bench measures a runner binary beside the floor: a bare two-container pod on the same
// cluster, in the same run. It prints figures and judges none of them.
package main

import (
	"flag"
	"fmt"
	"os"
	"runtime"
	"slices"
	"time"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/gitlab"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/harness"
)

var (
	rounds    = flag.Int("rounds", 5, "start: jobs and bare pods of which the median is taken")
	jobs      = flag.Int("jobs", 30, "burst, managers: jobs at once")
	window    = flag.Duration("window", time.Minute, "quiet, pool: how long API calls are counted")
	megabytes = flag.Int("megabytes", 40, "log: size of the job's output")
	pausePods = flag.Int("pause-pods", 50, "pool: size of the pool")
	pods      = flag.Int("pods", 500, "sweep, strangers: pods in the namespace")
)

type measurement struct {
	name, about string
	byDefault   bool
	run         func(*bench)
}

var measurements = []measurement{
	{"start", "one trivial job at a time", true, (*bench).start},
	{"burst", "many trivial jobs at once", true, (*bench).burst},
	{"quiet", "ten jobs that print nothing, and a pool", true, (*bench).quiet},
	{"log", "a job that prints as fast as it can", true, (*bench).log},
	{"pull", "a job whose image takes 10 s to pull, and whose clone takes 10 s", true, (*bench).pull},
	{"prepull", "the first job of an image that takes 10 s to pull, on a pool's node", true, (*bench).prepull},
	{"pool", "a large pool whose pods find no node", false, (*bench).pool},
	{"sweep", "one reaper sweep over pods that find no node", false, (*bench).sweep},
	{"strangers", "a namespace full of other people's pods", false, (*bench).strangers},
	{"managers", "three managers on one token", false, (*bench).managers},
}

type bench struct {
	*harness.World
	t harness.T
}

func main() {
	flag.Usage = usage
	flag.Parse()
	chosen := choose(flag.Args())
	harness.Command(func(t harness.T) {
		fmt.Printf("\n%s on %d CPUs\n", harness.Binary(), runtime.NumCPU())
		for _, m := range chosen {
			fmt.Printf("\n%s: %s\n", m.name, m.about)
			if !harness.Scope(m.name, func(t harness.T) { m.run(newBench(t)) }) {
				t.Errorf("%s failed", m.name)
			}
		}
	})
}

func newBench(t harness.T) *bench {
	w := harness.Exclusive(t)
	w.Patience = 15 * time.Minute
	w.UseGitLab(gitlab.Options{TraceInterval: 3 * time.Second})
	b := &bench{World: w, t: t}
	b.awaitQuietMachine()
	return b
}

func choose(names []string) []measurement {
	if len(names) == 0 {
		return slices.DeleteFunc(slices.Clone(measurements), func(m measurement) bool { return !m.byDefault })
	}
	var chosen []measurement
	for _, name := range names {
		i := slices.IndexFunc(measurements, func(m measurement) bool { return m.name == name })
		if i < 0 {
			fmt.Fprintf(os.Stderr, "There is no measurement %q.\n", name)
			usage()
			os.Exit(2)
		}
		chosen = append(chosen, measurements[i])
	}
	return chosen
}

func usage() {
	fmt.Fprintln(os.Stderr, "usage: bench [options] [measurement ...]\n\nMeasurements (* runs by default):")
	for _, m := range measurements {
		mark := " "
		if m.byDefault {
			mark = "*"
		}
		fmt.Fprintf(os.Stderr, "  %s %-10s %s\n", mark, m.name, m.about)
	}
	fmt.Fprintln(os.Stderr, "\nOptions:")
	flag.PrintDefaults()
}
