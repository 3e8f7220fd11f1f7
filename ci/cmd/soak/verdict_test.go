package main

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/gitlab"
)

func TestCheckEvidence(t *testing.T) {
	const one, two, after = "out 1 [MASKED]", "out 2 [MASKED]", "out success"
	type edit func(*evidence)
	output := func(lines ...string) edit { return func(e *evidence) { e.output = lines } }
	failed := func(reason string) edit {
		return func(e *evidence) {
			e.status.State, e.status.FailureReason, e.output, e.afterScripts = gitlab.Failed, reason, []string{one}, 0
		}
	}
	var (
		system, stopped = failed("runner_system_failure"), failed("runner_interrupted")

		notBegun   edit = func(e *evidence) { e.scripts, e.afterScripts, e.output = 0, 0, nil }
		unfinished edit = func(e *evidence) { e.status, e.results = gitlab.Status{State: gitlab.Running}, nil }
		lost       edit = func(e *evidence) { e.lost = true }
		removed    edit = func(e *evidence) { e.podRemoved = true }
		terminated edit = func(e *evidence) { e.terminated = true }
		ranTwice   edit = func(e *evidence) { e.scripts = 2 }
	)
	for name, tc := range map[string]struct {
		edits   []edit
		want    outcome
		problem string
	}{
		"all is well":                  {want: right},
		"faults that it outlived":      {edits: []edit{removed, terminated}, want: right},
		"the same result twice":        {edits: []edit{func(e *evidence) { e.results = []string{"a", "a"} }}, want: right},
		"lost at pickup":               {edits: []edit{unfinished, notBegun, lost}, want: lostAtPickup},
		"pod removed in the script":    {edits: []edit{system, removed}, want: removedInScript},
		"pod removed once it ran":      {edits: []edit{system, removed, notBegun, func(e *evidence) { e.podStarted = true }}, want: removedOnStart},
		"interrupted":                  {edits: []edit{stopped, terminated}, want: interrupted},
		"pod removed after the script": {edits: []edit{output(one, two), removed}, want: afterScriptEnded},

		"two results":                     {edits: []edit{func(e *evidence) { e.results = []string{"a", "b"} }}, problem: "different results"},
		"the script ran twice":            {edits: []edit{ranTwice}, problem: "ran 2 times"},
		"no fault excuses a second run":   {edits: []edit{system, removed, ranTwice}, problem: "ran 2 times"},
		"no fault excuses a doubled line": {edits: []edit{stopped, terminated, output(one, one)}, problem: "line 2"},
		"lines out of order":              {edits: []edit{output(two, one, after)}, problem: "line 1"},
		"the last line is missing":        {edits: []edit{output(one, after), removed}, problem: "1 of the 2 lines"},
		"after_script is missing":         {edits: []edit{output(one, two)}, problem: "after_script printed"},
		"after_script's line is doubled":  {edits: []edit{output(one, two, after, after)}, problem: "line 3"},
		"the wrong exit code":             {edits: []edit{func(e *evidence) { e.exitCode = 3 }}, problem: "not as failed with 3"},
		"a wrong checksum":                {edits: []edit{func(e *evidence) { e.status.ChecksumOK = false }}, problem: "checksum"},
		"the secret shows":                {edits: []edit{func(e *evidence) { e.showsSecret = true }}, problem: "masked value"},
		"a failure with no cause":         {edits: []edit{system, terminated}, problem: "ended as failed"},
		"a pod that could be replaced":    {edits: []edit{system, removed, notBegun}, problem: "ended as failed"},
		"interrupted with no SIGTERM":     {edits: []edit{stopped, removed}, problem: "ended as failed"},
		"saved and never ended":           {edits: []edit{unfinished, notBegun}, problem: "never ended"},
		"its manager had time to save it": {
			edits: []edit{unfinished, notBegun, lost, func(e *evidence) { e.unsaved = time.Minute }}, problem: "had 1m0s",
		},
	} {
		t.Run(name, func(t *testing.T) {
			e := evidence{
				lines: 2, status: gitlab.Status{State: gitlab.Success, ChecksumOK: true, FinishedAt: time.Unix(1, 0)},
				results: []string{"a"}, scripts: 1, afterScripts: 1, output: []string{one, two, after},
			}
			for _, apply := range tc.edits {
				apply(&e)
			}
			got, problems := checkEvidence(e)
			if tc.problem != "" {
				assert.Contains(t, strings.Join(problems, "\n"), tc.problem)
				return
			}
			assert.Empty(t, problems)
			assert.Equal(t, tc.want, got)
		})
	}
}
