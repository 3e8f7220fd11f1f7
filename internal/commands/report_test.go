package commands

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestReport(t *testing.T) {
	summaryOf := func(job int) string {
		return fmt.Sprintf(`{"msg":"Job succeeded","job":%d,"project_path":"team/app","job_name":"test","cause":"passed",`+
			`"received_at":"2026-03-02T09:00:00Z"}`+"\n", job)
	}
	c := newCLI(t)
	c.write(summaryOf(1) + summaryOf(2))
	for name, test := range map[string]struct {
		args   []string
		stdin  string
		status int
		want   string
	}{
		"a file and standard input": {[]string{c.path, "-"}, summaryOf(2) + summaryOf(3), 0, "3 jobs from"},
		"JSON":                      {[]string{"--json", c.path}, "", 0, `"jobs": 2`},
		"CSV":                       {[]string{"--csv", c.path}, "", 0, "\nteam/app,test,2,"},
		"one log has no summary":    {[]string{c.path, "-"}, "", 0, "standard input has no job's summary"},
		"a log that is not JSON":    {[]string{"-"}, "Job succeeded cause=passed job=1\n", 1, `log_format = "json"`},
		"a damaged summary":         {[]string{"-"}, `{"msg":"Job succeeded","job":"1"}`, 1, "job of type int64"},
		"a missing file":            {[]string{c.path, c.path + ".1"}, "", 1, "config.toml.1: no such file"},
		"no log":                    {nil, "", 1, "- for standard input"},
		"two formats":               {[]string{"--csv", "--json", c.path}, "", 1, "[csv json]"},
	} {
		t.Run(name, func(t *testing.T) {
			c.stdin = test.stdin
			assert.Contains(t, c.run(test.status, append([]string{"report"}, test.args...)...), test.want)
		})
	}
}
