package main

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/gitlab"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/harness"
)

const (
	jobTimeout = 10 * time.Minute
	secret     = "correct-horse-battery"
)

// A trial is a job whose whole output is known beforehand.
type trial struct {
	*gitlab.Job
	lines, exitCode int
	submitted       time.Time
}

func newTrial(server *gitlab.Server, dice *rand.Rand) *trial {
	t := &trial{lines: 5 + dice.IntN(60), submitted: time.Now()}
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

// problems lists the ways in which the finished job differs from what it should be.
func (t *trial) problems() []string {
	var problems []string
	expect := func(holds bool, format string, args ...any) {
		if !holds {
			problems = append(problems, fmt.Sprintf(format, args...))
		}
	}
	state, reason := gitlab.Success, ""
	if t.exitCode != 0 {
		state, reason = gitlab.Failed, "script_failure"
	}
	status := t.Status()
	expect(status.State == state && status.FailureReason == reason && status.ExitCode == t.exitCode,
		"ended as %s %s with exit code %d, not as %s with %d", status.State, status.FailureReason, status.ExitCode, state, t.exitCode)
	expect(status.ChecksumOK, "its checksum is not that of its log")
	for _, gate := range []string{"script", "after"} {
		expect(len(t.Reached(gate)) == 1, "passed @%s %d times", gate, len(t.Reached(gate)))
	}

	var want []string
	for i := range t.lines {
		want = append(want, fmt.Sprintf("out %d [MASKED]", i+1))
	}
	want = append(want, "out "+string(state))
	got := slices.DeleteFunc(t.Lines(), func(line string) bool { return !strings.HasPrefix(line, "out ") })
	expect(slices.Equal(got, want), "its %d lines of output are not the %d that it printed", len(got), len(want))
	expect(!strings.Contains(t.Log(), secret), "its log shows the masked value")
	return problems
}
