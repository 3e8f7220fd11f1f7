package e2e

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/gitlab"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/harness"
)

// doctorFaults runs doctor on a config and returns a line for each fault that it finds.
func doctorFaults(t *testing.T, runner *harness.Runner, config harness.Config) string {
	t.Helper()
	runner.Configure(config)
	command := runner.Command(t.Context(), "doctor", "--json")
	output, _ := command.Output() // The status is checked below.
	var report struct {
		OK     bool
		Checks []struct{ Check, Status, Message, Mend string }
	}
	require.NoError(t, json.Unmarshal(output, &report), "%s", output)

	var faults []string
	for _, c := range report.Checks {
		if c.Status == "fault" {
			faults = append(faults, c.Check+": "+c.Message+" => "+c.Mend)
		}
	}
	assert.Equal(t, len(faults) == 0, report.OK)
	assert.Equal(t, min(len(faults), 1), command.ProcessState.ExitCode())
	return strings.Join(faults, "\n")
}

func TestDoctorPassesTheStockRoleAndChangesNothing(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Grant(harness.StockRole)
	runner, since := w.NewRunner(), time.Now()
	runner.Configure(harness.Config{Kubernetes: `running_pod_annotations = {a = "b"}` + poolOf("", "idle_count = 1")})

	output, status := runner.CLI("doctor")

	assert.Zero(t, status, output)
	for _, line := range []string{
		`ok +token`, `ok +permission +may create, get, list, update, delete deployments.apps`, `ok +priority class`,
		`ok +job pod`, `ok +pause pod`, `ok +placement`, `warning +permission +may not patch pods .* Mend: add .*verbs: \[patch\]`,
	} {
		assert.Regexp(t, line, output)
	}
	assert.NotContains(t, output, gitlab.RunnerToken)
	assert.Empty(t, w.PodEvents())
	assert.Empty(t, w.GitLab.Calls(gitlab.RequestJob))
	assert.Empty(t, slices.DeleteFunc(w.APICalls(since), func(call harness.APICall) bool {
		return call.Verb == "get" || call.String() == "create pods" || call.String() == "create selfsubjectaccessreviews"
	}))
}

func TestDoctorNamesEachFault(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Grant(harness.StockRole.Without("deployments.apps", "update").Without("priorityclasses.scheduling.k8s.io"))
	runner := w.NewRunner()

	for want, config := range map[string]harness.Config{
		`^config: .*cpu_request`:                                           {Kubernetes: `cpu_request = "2 cores"`},
		`^token: GitLab refuses .* => create a runner`:                     {Runner: `token = "glrt-revoked0123456789"`},
		`^cluster: .*connection refused => run doctor where`:               {Kubernetes: `host = "https://` + w.FreeAddress() + `"`},
		`^job pod: is refused: .*"absent" not found => create the service`: {Kubernetes: `service_account = "absent"`},
		`^priority class: absent, for jobs, does not exist => kubectl`:     {Kubernetes: `priority_class_name = "absent"`},
		`^permission: may not update deployments.apps .*verbs: \[update\]`: {Kubernetes: poolOf("", "idle_count = 1")},
	} {
		assert.Regexp(t, want, doctorFaults(t, runner, config))
	}

	restrictNamespace(w)
	w.Until("the namespace refuses a plain pod", func() bool {
		return strings.Contains(doctorFaults(t, runner, harness.Config{}), "=> meet the namespace's Pod Security level")
	})
	assert.Empty(t, doctorFaults(t, runner, harness.Config{Kubernetes: restrictedKeys}))
}

func TestDoctorCatchesAWebhookThatMovesPausePods(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	poolPlacingWebhook(t, w)
	runner := w.NewRunner()
	const annotations = `pod_annotations = {"arm/include" = "true"}`

	assert.Regexp(t, `^placement: .*kubernetes.io/hostname=node2.*pause_pod_annotations.*arm/include`,
		doctorFaults(t, runner, harness.Config{Kubernetes: annotations + poolOf("", "idle_count = 1")}))
	assert.Empty(t, doctorFaults(t, runner, harness.Config{Kubernetes: annotations + poolOf("pause_"+annotations, "idle_count = 1")}))
}
