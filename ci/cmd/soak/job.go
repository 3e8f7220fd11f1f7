package main

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/gitlab"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/harness"
)

const (
	jobTimeout = 10 * time.Minute
	secret     = "correct-horse-battery"
)

// A soakJob is a job whose whole output is known beforehand.
type soakJob struct {
	*gitlab.Job
	lines, exitCode int
	submitted       time.Time

	// removedPod names the pod of this job that the soak has deleted or evicted, if any.
	removedPod string
	// unsaved is how long its manager could have written its record, and had not.
	unsaved time.Duration
}

func newSoakJob(server *gitlab.Server, dice *rand.Rand) *soakJob {
	t := &soakJob{lines: 5 + dice.IntN(60), submitted: time.Now()}
	if dice.IntN(4) == 0 {
		t.exitCode = 1 + dice.IntN(100)
	}
	t.Job = server.Submit(gitlab.JobSpec{
		Script: []string{
			"@script",
			fmt.Sprintf(`for i in $(seq %d); do echo "out $i $SECRET"; sleep 0.2; done`, t.lines),
			fmt.Sprintf("exit %d", t.exitCode),
		},
		After:     []string{"@after", `echo "out $CI_JOB_STATUS"`},
		Variables: []gitlab.Variable{{Key: "SECRET", Value: secret, Masked: true}},
		Image:     []string{harness.BashImage, harness.BusyboxImage, harness.NonRootImage}[dice.IntN(3)],
		Timeout:   jobTimeout,
	})
	return t
}

func (s *soak) countUnsavedTime(job *soakJob, elapsed time.Duration) {
	if p := s.pickedBy(job); p != nil && s.canWrite(p) && !s.observer.of(job).saved {
		job.unsaved += elapsed
	}
}

// isLost says that the job's manager died before it wrote anything of the job to the cluster. The soak
// first waits as long as a takeover would take, in case it has missed a record.
func (s *soak) isLost(job *soakJob) bool {
	p := s.pickedBy(job)
	return p != nil && !p.ended.IsZero() && time.Since(p.ended) > pastTakeover && !s.observer.of(job).saved
}

// evidenceOf gathers all that is known of a job. updates is every job update that GitLab has received.
func (s *soak) evidenceOf(job *soakJob, updates []gitlab.Call) evidence {
	log := job.Log()
	return evidence{
		lines: job.lines, exitCode: job.exitCode,
		status: job.Status(), results: resultsOf(job, updates),
		scripts: len(job.Reached("script")), afterScripts: len(job.Reached("after")),
		output:      slices.DeleteFunc(job.Lines(), func(line string) bool { return !strings.HasPrefix(line, "out ") }),
		showsSecret: strings.Contains(log, secret),

		lost: s.isLost(job), unsaved: job.unsaved,
		podRemoved: job.removedPod != "",
		scriptSent: strings.Contains(log, `Executing "step_script"`),
		podStarted: slices.Contains(s.observer.of(job).startedPods, job.removedPod),
		terminated: s.wasTerminated(job),
	}
}

// resultsOf lists the final updates for the job that GitLab has looked at, whether or not it took them.
func resultsOf(job *soakJob, updates []gitlab.Call) []string {
	var results []string
	for _, call := range updates {
		state := call.Body["state"]
		isFinal := state == string(gitlab.Success) || state == string(gitlab.Failed)
		turnedAway := call.Status == http.StatusTooManyRequests || call.Status == http.StatusBadGateway
		if isFinal && !turnedAway && path.Base(call.URL.Path) == strconv.FormatInt(job.ID, 10) {
			results = append(results, fmt.Sprintf("%v %v %v", state, call.Body["failure_reason"], call.Body["exit_code"]))
		}
	}
	return results
}
