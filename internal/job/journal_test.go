package job

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gitlabrunner/gitlab-runner/internal/shells"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
	"github.com/gitlabrunner/gitlab-runner/internal/trace"
)

func TestLocate(t *testing.T) {
	for name, c := range map[string]struct {
		journal   string
		from      int
		stage     shells.Stage
		seq       int
		overtaken bool
	}{
		"the next entry":                  {"prepare_script get_sources", 1, "get_sources", 1, false},
		"a second attempt":                {"get_sources clear_worktree get_sources", 2, "get_sources", 2, false},
		"a stage that has not begun":      {"prepare_script", 1, "get_sources", 1, false},
		"past a stage that was dropped":   {"old_stage step_script", 0, "step_script", 1, false},
		"after a stage that was dropped":  {"get_sources old_stage", 1, "step_script", 2, false},
		"a new stage whose time has gone": {"get_sources step_script", 1, "restore_cache", 2, true},
	} {
		t.Run(name, func(t *testing.T) {
			var entries []entry
			for stage := range strings.FieldsSeq(c.journal) {
				entries = append(entries, entry{Stage: shells.Stage(stage)})
			}
			seq, overtaken := locate(entries, c.from, c.stage)
			assert.Equal(t, []any{c.seq, c.overtaken}, []any{seq, overtaken})
		})
	}
}

// The text is what a release has stored in pods. Never write it anew.
func TestNotesOfFormat1(t *testing.T) {
	got, err := parseNotes([]byte(`{"format":1,"marks":[{"size":9,"crc":7,"cursor":{"stage":1,"open":true,"offset":5}}],"journal":[` +
		`{"stage":"get_sources","started":"2026-01-02T12:00:00Z","outcome":{"failure":{"reason":"script_failure","exit_code":2,"message":"m"},"ran":true}}]}`))
	require.NoError(t, err)
	assert.Equal(t, notes{
		Format: 1, Marks: []trace.Mark{{Size: 9, CRC: 7, Cursor: trace.Cursor{Stage: 1, Open: true, Offset: 5}}},
		Journal: []entry{{Stage: "get_sources", Started: noon, Outcome: &outcome{Ran: true, Failure: &spec.Failure{Reason: spec.ScriptFailure, ExitCode: 2, Message: "m"}}}},
	}, got)
}

func TestForgedNotesAreRefused(t *testing.T) {
	for name, text := range map[string]string{
		"another format":            `{"format":2}`,
		"a label for the metrics":   `{"format":1,"journal":[{"outcome":{"failure":{"reason":"mine"}}}]}`,
		"a code that GitLab denies": `{"format":1,"journal":[{"stop":{"failure":{"reason":"script_failure","exit_code":99999}}}]}`,
		"an offset before the log":  `{"format":1,"marks":[{"cursor":{"offset":-1}}]}`,
		"a journal with no end":     `{"format":1,"journal":[{}` + strings.Repeat(",{}", maxEntries) + `]}`,
	} {
		t.Run(name, func(t *testing.T) {
			_, err := parseNotes([]byte(text))
			assert.ErrorContains(t, err, "damaged")
		})
	}
}
