package e2e

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/gitlab"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/harness"
	"github.com/gitlabrunner/gitlab-runner/internal/report"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
	"github.com/gitlabrunner/gitlab-runner/internal/summary"
	"github.com/gitlabrunner/gitlab-runner/internal/usage"
)

func TestReportSumsAManagersLog(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	runner := w.Start(harness.Config{Top: jsonLog, Kubernetes: `
memory_request = "500Mi"
memory_limit = "500Mi"
memory_request_overwrite_max_allowed = "500Mi"
memory_limit_overwrite_max_allowed = "500Mi"`})
	named := func(name string) gitlab.M { return gitlab.M{"job_info": gitlab.M{"name": name}} }
	passed := w.Submit(gitlab.JobSpec{Payload: named("=roomy"), Script: []string{holdMemory + "(sleep 3; cat >/dev/null)"}})
	failed := w.Submit(gitlab.JobSpec{Payload: named("=roomy"), Script: []string{"exit 3"}})
	killed := w.Submit(gitlab.JobSpec{
		Payload: named("tight"), Script: []string{"sleep 2", holdMemory + "cat >/dev/null"},
		Vars: map[string]string{"KUBERNETES_MEMORY_REQUEST": "64Mi", "KUBERNETES_MEMORY_LIMIT": "64Mi"},
	})
	s := summaryOf(w, runner, passed)
	summaryOf(w, runner, failed)
	summaryOf(w, runner, killed)

	log := runner.Log()
	file := runner.WriteFile("manager.log", log)
	output, status := runner.CLI("report", "--json", file)
	require.Zero(t, status, output)
	var sums report.Report
	require.NoError(t, json.Unmarshal([]byte(output), &sums), output)
	assert.Equal(t, map[spec.Cause]int{spec.CausePassed: 1, spec.CauseScript: 1, spec.CauseOutOfMemory: 1}, sums.Total.Causes)
	assert.Equal(t, map[summary.Room]int{summary.RoomFree: 3}, sums.Total.Rooms)
	assert.Zero(t, sums.LeftOut)
	require.Len(t, sums.Rows, 2)
	roomy, tight := sums.Rows[0], sums.Rows[1]
	assert.Equal(t, []any{s.ProjectPath, "=roomy", 2, int64(500 << 20), s.MemoryPeak, usage.MemoryRequestFor(s.MemoryPeak)},
		[]any{roomy.Project, roomy.JobName, roomy.Jobs, roomy.MemoryRequest, roomy.MemoryPeak, roomy.MemoryAdvised})
	assert.Positive(t, roomy.Waste)
	assert.Zero(t, tight.Waste)

	output, status = runner.CLIWithInput(strings.ReplaceAll("\n"+log, "\n", "\n[pod/runner-0/runner] "), "report", "--csv", file, "-")
	require.Zero(t, status, output)
	assert.Contains(t, output, ",'=roomy,2,")
	assert.Contains(t, output, "already counted are left out: 3.")
}
