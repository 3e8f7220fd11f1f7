package harness

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTableYieldsToItsOwnKeysOnly(t *testing.T) {
	text := "  image = 'mine'\n[[runners.kubernetes.services]]\nnamespace = 'below'"
	assert.Equal(t, "namespace = \"ci\"\nhelper_image = \"h\"\n"+text+"\n", table(text, "namespace", "ci", "image", "i", "helper_image", "h"))
}

func TestSumSeries(t *testing.T) {
	const page = `# HELP jobs Jobs.
jobs{state="running",runner="a b"} 2
jobs{state="idle",old_state="running"} 4
jobs_total 8
`
	assert.Equal(t, 6.0, sumSeries(page, "jobs", nil))
	assert.Equal(t, 2.0, sumSeries(page, "jobs", []string{`state="running"`}))
	assert.Equal(t, 8.0, sumSeries(page, "jobs_total", nil))
}

func TestRoleEditsLeaveTheOriginalAlone(t *testing.T) {
	role := Role{"pods": {"get", "watch"}, "secrets": {"get"}}
	edited := role.Without("pods", "watch").Without("secrets").With("nodes", "get")

	assert.Equal(t, Role{"pods": {"get"}, "secrets": {}, "nodes": {"get"}}, edited)
	assert.Equal(t, Role{"pods": {"get", "watch"}, "secrets": {"get"}}, role)
}

func TestScopeCleansUpAfterAFailure(t *testing.T) {
	var steps []string
	passed := Scope("failing", func(t T) {
		t.Cleanup(func() { steps = append(steps, "outer") })
		t.Cleanup(func() { steps = append(steps, "inner"); t.FailNow() })
		require.Empty(t, "a failure that this test expects")
		steps = append(steps, "unreached")
	})
	assert.False(t, passed)
	assert.Equal(t, []string{"inner", "outer"}, steps)
}
