package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/gitlab"
)

// longestUnsaved is how long a manager that can reach the API server may take to write a job's record.
// It leaves room for a back-off after an outage.
const longestUnsaved = 20 * time.Second

// An outcome is a way in which a job may end. All but the first need evidence of their cause.
type outcome string

const (
	right            outcome = "ended once, with the right result and the whole log"
	lostAtPickup     outcome = "never ended: the manager died between pickup and the first write of the record"
	removedInScript  outcome = "failed as runner_system_failure: the soak removed the pod, and the script had been sent"
	removedOnStart   outcome = "failed as runner_system_failure: the soak removed the pod, and its build container had started"
	interrupted      outcome = "failed as runner_interrupted: the manager got SIGTERM"
	afterScriptEnded outcome = "kept the right result, but SIGTERM or the pod's removal cut after_script"
)

var outcomes = []outcome{right, lostAtPickup, removedInScript, removedOnStart, interrupted, afterScriptEnded}

// evidence is what a job was to do, what it did, and what the soak did to it.
type evidence struct {
	lines, exitCode int

	status                gitlab.Status
	results               []string // each final update
	scripts, afterScripts int      // how often each began
	output                []string // the lines of the log that the scripts printed
	showsSecret           bool

	lost                               bool          // its manager died, and no Secret or pod was ever seen
	unsaved                            time.Duration // for which that manager could have written one
	podRemoved, scriptSent, podStarted bool
	terminated                         bool
}

// checkEvidence says how the job has ended. The outcome counts only if there are no problems.
func checkEvidence(e evidence) (outcome, []string) {
	var problems []string
	expect := func(holds bool, format string, args ...any) {
		if !holds {
			problems = append(problems, fmt.Sprintf(format, args...))
		}
	}
	expect(e.scripts <= 1, "its script ran %d times", e.scripts)
	expect(e.afterScripts <= 1, "its after_script ran %d times", e.afterScripts)
	expect(!e.showsSecret, "its log shows the masked value")
	expect(len(slices.Compact(slices.Clone(e.results))) <= 1, "GitLab was sent different results: %q", e.results)

	if !e.status.Finished() {
		expect(e.lost && e.scripts == 0, "it never ended")
		expect(e.unsaved <= longestUnsaved, "its manager had %s to write its record", e.unsaved.Round(time.Second))
		return lostAtPickup, problems
	}
	expect(e.status.ChecksumOK, "its checksum is not that of its log")

	printed, after := e.splitOutput()
	for i, line := range printed {
		if want := fmt.Sprintf("out %d [MASKED]", i+1); line != want || i >= e.lines {
			expect(false, "line %d of the %d that it prints is %q in its log", i+1, e.lines, line)
			break
		}
	}
	expect(len(printed) == 0 || e.scripts > 0, "its log has output of a script that never began")

	if excuse, excused := e.excuse(); excused {
		return excuse, problems
	}
	state, reason := gitlab.Success, ""
	if e.exitCode != 0 {
		state, reason = gitlab.Failed, "script_failure"
	}
	expect(e.status.State == state && e.status.FailureReason == reason && e.status.ExitCode == e.exitCode,
		"it ended as %s %s with exit code %d, not as %s with %d", e.status.State, e.status.FailureReason, e.status.ExitCode, state, e.exitCode)
	expect(len(printed) == e.lines, "its log has %d of the %d lines that it prints", len(printed), e.lines)
	if after == "" && (e.podRemoved || e.terminated) {
		return afterScriptEnded, problems
	}
	expect(after == "out "+string(state) && e.afterScripts > 0, "its after_script printed %q", after)
	return right, problems
}

// splitOutput separates the line of after_script, if there is one at the end, from those of the script.
func (e evidence) splitOutput() (script []string, after string) {
	last := len(e.output) - 1
	if last >= 0 && slices.Contains([]string{"out success", "out failed", "out canceled"}, e.output[last]) {
		return e.output[:last], e.output[last]
	}
	return e.output, ""
}

// excuse returns the outcome for a failure that the soak has caused, if the evidence shows that it has.
func (e evidence) excuse() (outcome, bool) {
	switch reason := e.status.FailureReason; {
	case reason == "runner_interrupted":
		return interrupted, e.terminated
	case reason != "runner_system_failure" || !e.podRemoved:
		return "", false
	case e.scripts > 0 || e.scriptSent:
		return removedInScript, true
	default:
		return removedOnStart, e.podStarted
	}
}
