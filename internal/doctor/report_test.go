package doctor

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestReport(t *testing.T) {
	report := Report{
		{Runner: "a", Name: "token", Status: OK, Message: "fine"},
		{Runner: "a", Name: "job pod", Status: Warning, Message: "two\n  lines.", Fix: "do this"},
		{Runner: "b", Name: "cluster", Status: Fault, Message: "down"},
	}
	assert.True(t, report[:2].Healthy())
	assert.False(t, report.Healthy())

	var text, asJSON strings.Builder
	require.NoError(t, report.WriteText(&text))
	assert.Equal(t, `Runner a
  ok       token           fine
  warning  job pod         two lines. Fix: do this
Runner b
  fault    cluster         down
Passed: 1. Warnings: 1. Faults: 1.
`, text.String())

	require.NoError(t, report[1:].WriteJSON(&asJSON))
	assert.JSONEq(t, `{"ok": false, "checks": [
		{"runner": "a", "check": "job pod", "status": "warning", "message": "two\n  lines.", "mend": "do this"},
		{"runner": "b", "check": "cluster", "status": "fault", "message": "down"}]}`, asJSON.String())
}
