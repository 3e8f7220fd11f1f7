package commands

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestReport(t *testing.T) {
	summaryOf := func(job int) string {
		return fmt.Sprintf(`{"msg":"Job succeeded","job":%d,"project_path":"team/app","job_name":"test","cause":"passed",`+
			`"received_at":"2026-03-02T09:00:00Z"}`+"\n", job)
	}
	log := filepath.Join(t.TempDir(), "manager.log")
	require.NoError(t, os.WriteFile(log, []byte(summaryOf(1)+summaryOf(2)), 0o600))
	for name, tc := range map[string]struct {
		args   []string
		stdin  string
		status int
		want   string
	}{
		"a file and standard input": {[]string{log, "-"}, summaryOf(2) + summaryOf(3), 0, "3 jobs from"},
		"JSON":                      {[]string{"--json", log}, "", 0, `"jobs": 2`},
		"CSV":                       {[]string{"--csv", log}, "", 0, "\nteam/app,test,2,"},
		"one log has no summary":    {[]string{log, "-"}, "", 0, "standard input has no job's summary"},
		"a log that is not JSON":    {[]string{"-"}, "Job succeeded cause=passed job=1\n", 1, `log_format = "json"`},
		"a damaged summary":         {[]string{"-"}, `{"msg":"Job succeeded","job":"1"}`, 1, "job of type int64"},
		"a missing file":            {[]string{log, log + ".1"}, "", 1, "manager.log.1: no such file"},
		"no log":                    {nil, "", 1, "- for standard input"},
		"two formats":               {[]string{"--csv", "--json", log}, "", 1, "[csv json]"},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCLI(t)
			c.stdin = tc.stdin
			assert.Contains(t, c.run(tc.status, append([]string{"report"}, tc.args...)...), tc.want)
		})
	}
}
