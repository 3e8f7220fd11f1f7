package harness

import (
	"os"
	"path/filepath"
)

// StartWithoutRaceDetector is Start for a test that measures the runner's memory, which the detector multiplies.
func (w *World) StartWithoutRaceDetector(config Config) *Runner {
	w.t.Helper()
	runner := w.NewRunner()
	runner.Binary = Binary()
	runner.Configure(config)
	runner.Start()
	return runner
}

// raceLog is the start of the names of the detector's reports, which end in a process ID.
func (r *Runner) raceLog() string { return r.Dir + ".race" }

// raceOptions has each report written to a file when the race is found, so that a later SIGKILL cannot
// lose it. It also spares each process the detector's sleep of a second at exit.
func (r *Runner) raceOptions() string { return `log_path="` + r.raceLog() + `" atexit_sleep_ms=0` }

// checkRaces fails the test if any process of the runner has reported a race.
func (r *Runner) checkRaces() {
	w := r.world
	files, err := filepath.Glob(r.raceLog() + ".*")
	w.must(err)
	for _, file := range files {
		report, err := os.ReadFile(file)
		w.must(err)
		w.t.Errorf("the race detector has reported on a process of %s:\n%s", filepath.Base(r.Dir), report)
	}
}
