package history

import (
	"cmp"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// logged returns a line on a job of the runner "name/token", so many seconds after noon.
func logged(runner string, job, second int, message, more string) string {
	name, token, _ := strings.Cut(runner, "/")
	return fmt.Sprintf(`{"job":%d,"msg":%q,"runner":%q,"runner_name":%q,"time":%q%s}`+"\n",
		job, message, token, name, noon.Add(time.Duration(second)*time.Second).Format(time.RFC3339), more)
}

func TestLog(t *testing.T) {
	const minute = `,"duration_s":60`
	received, ended := logged("a/1", 1, 0, receivedMessage, ""), logged("a/1", 1, 60, "Job succeeded", minute)
	other := logged("b/2", 2, 500, "Job succeeded", minute)
	for name, tc := range map[string]struct {
		text, runner, note string
		duration           time.Duration
	}{
		"a job":                          {text: received + ended},
		"a failed job":                   {text: received + logged("a/1", 1, 60, "Job failed (system failure): no pod", minute)},
		"its real wait is taken off":     {text: received + logged("a/1", 1, 60, "Job succeeded", minute+`,"waiting_s":20`), duration: 40 * time.Second},
		"the log begins after its start": {text: ended},
		"logs that overlap":              {text: received + ended + received + ended},
		"kubectl's prefixes":             {text: "Starting\n[pod/x] " + received + "[pod/x] " + ended},
		"a very long line":               {text: received + strings.Repeat("x", 3*maxLine) + "\n" + ended},
		"a takeover under another name":  {text: received + logged("b/1", 1, 60, "Job succeeded", minute)},
		"a token that rotates":           {text: received + logged("a/2", 1, 60, "Job succeeded", minute)},
		"the runner that is replaced":    {text: received + ended, runner: "new"},
		"one of two runners":             {text: ended + other, runner: "a", note: "other runners are left out: 1"},
		"chosen by its short token":      {text: ended + other, runner: "1", note: "other runners are left out: 1"},
		"a job that still runs":          {text: ended + logged("a/1", 2, 5, receivedMessage, ""), note: "end is not in the log are left out: 1"},
		"a line that is cut off":         {text: ended + received[:len(received)-9], note: "damaged"},
	} {
		t.Run(name, func(t *testing.T) {
			past, err := read(tc.text, FileOptions{Runner: Runner{Name: tc.runner}})
			require.NoError(t, err)
			assert.Equal(t, []Job{{noon, cmp.Or(tc.duration, time.Minute)}}, past.Jobs)
			if tc.note == "" {
				assert.Empty(t, past.Notes)
			} else {
				assert.Contains(t, strings.Join(past.Notes, " "), tc.note)
			}
		})
	}

	for name, tc := range map[string]struct{ text, want string }{
		"several runners":      {ended + other, `choose one of ["a" "b"] with --name`},
		"no finished job":      {received, "too little history"},
		"a log in text format": {"Job succeeded    duration_s=60 job=1\n", `log_format = "json"`},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := read(tc.text, FileOptions{})
			assert.ErrorContains(t, err, tc.want)
		})
	}
}
