package history

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/gitlabrunner/gitlab-runner/internal/jsonlog"
)

// receivedMessage is what the manager logs when it picks a job up. So does upstream's runner.
const receivedMessage = "Checking for jobs... received"

var errUnknownFormat = fmt.Errorf(`found neither a CSV header with the columns %s and %s in the first %d lines, `+
	`nor a line of a JSON log, which the manager writes with log_format = "json"`, startColumn, durationColumn, maxHeaderLine)

// Runner is a runner as the log names it.
type Runner struct {
	Name       string `json:"runner_name"`
	ShortToken string `json:"runner"`
}

// is matches by either field, because a token rotates, and a name may be that of the manager's pod.
func (r Runner) is(other Runner) bool {
	return r == other || r.Name != "" && r.Name == other.Name || r.ShortToken != "" && r.ShortToken == other.ShortToken
}

// logLine is a line on the start or the end of a job.
type logLine struct {
	Runner
	Message string    `json:"msg"`
	Time    time.Time `json:"time"`
	Job     int64     `json:"job"`
	// Duration counts from the job's pickup, also if another manager picked it up. Waiting is the part of it
	// before the job's pod had a node; upstream's runner does not log that.
	Duration *float64 `json:"duration_s"`
	Waiting  float64  `json:"waiting_s"`
}

// loggedJob is what the lines of one runner say of one job. A zero time stands for a line that is missing.
type loggedJob struct {
	received, ended   time.Time
	duration, waiting time.Duration
}

type logKey struct {
	runner Runner
	job    int64
}

// logScan collects the jobs of a log.
type logScan struct {
	jobs               map[logKey]loggedJob
	jsonLines, damaged int
}

func readLog(text io.Reader, runner Runner) (History, error) {
	scan := logScan{jobs: map[logKey]loggedJob{}}
	for entry, err := range jsonlog.Entries(text) {
		if err != nil {
			return History{}, err
		}
		scan.add(entry)
		if len(scan.jobs) > MaxJobs {
			return History{}, errTooManyJobs
		}
	}
	return scan.history(runner)
}

func (s *logScan) add(text []byte) {
	s.jsonLines++
	if !jsonlog.MayHave(text, receivedMessage) && !jsonlog.MayEndJob(text) {
		return
	}
	var line logLine
	err := json.Unmarshal(text, &line)
	if err != nil || line.Job == 0 || line.Time.IsZero() {
		s.damaged++
		return
	}

	key := logKey{line.Runner, line.Job}
	job := s.jobs[key]
	switch {
	case line.Message == receivedMessage:
		job.received = line.Time
	case line.Duration != nil && jsonlog.EndsJob(line.Message):
		duration, ok := durationOf(*line.Duration)
		if !ok {
			s.damaged++
			return
		}
		waiting, _ := durationOf(line.Waiting)
		job.ended, job.duration, job.waiting = line.Time, duration, min(waiting, duration)
	default:
		return
	}
	s.jobs[key] = job
}

func (s *logScan) history(wanted Runner) (History, error) {
	if s.jsonLines == 0 {
		return History{}, errUnknownFormat
	}
	runners := map[Runner]bool{}
	for key := range s.jobs {
		runners[key.runner] = true
	}
	chosen, err := chooseRunners(slices.Collect(maps.Keys(runners)), wanted)
	if err != nil {
		return History{}, err
	}

	// A job that was taken over may have begun under one name and ended under another.
	merged, others := map[int64]loggedJob{}, map[int64]bool{}
	for key, job := range s.jobs {
		if !chosen[key.runner] {
			others[key.job] = true
			continue
		}
		other := merged[key.job]
		if other.ended.After(job.ended) {
			job, other = other, job
		}
		job.received = cmp.Or(job.received, other.received)
		merged[key.job] = job
	}
	var jobs []Job
	for _, job := range merged {
		if !job.ended.IsZero() {
			// The replay adds a wait of its own, so the real one is taken off.
			jobs = append(jobs, Job{Start: cmp.Or(job.received, job.ended.Add(-job.duration)).UTC(), Duration: job.duration - job.waiting})
		}
	}
	return newHistory(jobs, slices.Concat(
		noteCount("Jobs of other runners are left out: %d.", len(others)),
		noteCount("Jobs whose end is not in the log are left out: %d.", len(merged)-len(jobs)),
		noteCount("Lines on a job that are damaged, or longer than 1 MiB, are left out: %d.", s.damaged),
	))
}

// chooseRunners returns the names and tokens under which the wanted runner appears. A log of one runner is
// taken whatever its name, since it may be that of the runner which this one is to replace.
func chooseRunners(all []Runner, wanted Runner) (map[Runner]bool, error) {
	if len(all) == 0 {
		return nil, nil
	}
	// --name may give a short token, for a log that has no names.
	chosen := aliases(all, Runner{Name: wanted.Name, ShortToken: cmp.Or(wanted.ShortToken, wanted.Name)})
	if len(chosen) > 0 && wanted != (Runner{}) {
		return chosen, nil
	}
	chosen = aliases(all, all[0])
	if len(chosen) == len(all) {
		return chosen, nil
	}
	var names []string
	for _, runner := range all {
		names = append(names, cmp.Or(runner.Name, runner.ShortToken))
	}
	slices.Sort(names)
	return nil, fmt.Errorf("the log has jobs of several runners; choose one of %q with --name", slices.Compact(names))
}

// aliases returns those of all that a chain of shared names and tokens links to runner.
func aliases(all []Runner, runner Runner) map[Runner]bool {
	found := map[Runner]bool{}
	for queue := []Runner{runner}; len(queue) > 0; queue = queue[1:] {
		for _, other := range all {
			if !found[other] && other.is(queue[0]) {
				found[other] = true
				queue = append(queue, other)
			}
		}
	}
	return found
}
