package e2e

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/cluster"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/gitlab"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/harness"
)

// confineDoctor lets the runner's later commands reach only the test's own servers. For any other host, such
// as the registry in the helper image's name, they get a proxy that is not there.
func confineDoctor(w *harness.World, runner *harness.Runner) {
	proxy := "http://" + w.FreeAddress()
	maps.Copy(runner.Env, map[string]string{"HTTP_PROXY": proxy, "HTTPS_PROXY": proxy, "NO_PROXY": cluster.Hub})
}

func newExaminedRunner(w *harness.World) *harness.Runner {
	runner := w.NewRunner()
	confineDoctor(w, runner)
	return runner
}

type doctorCheck struct{ Check, Status, Message, Mend string }

func (c doctorCheck) String() string { return c.Check + ": " + c.Message + " => " + c.Mend }

// doctorChecks runs doctor on a config.
func doctorChecks(t *testing.T, runner *harness.Runner, config harness.Config) []doctorCheck {
	t.Helper()
	runner.Configure(config)
	command := runner.Command(t.Context(), "doctor", "--json")
	output, _ := command.Output() // The status is checked below.
	var report struct {
		OK     bool
		Checks []doctorCheck
	}
	require.NoError(t, json.Unmarshal(output, &report), "%s", output)

	faulty := slices.ContainsFunc(report.Checks, func(c doctorCheck) bool { return c.Status == "fault" })
	assert.Equal(t, !faulty, report.OK)
	assert.Equal(t, map[bool]int{true: 1}[faulty], command.ProcessState.ExitCode())
	assert.NotContains(t, string(output), registryPassword)
	return report.Checks
}

// doctorFaults returns a line for each fault that doctor finds.
func doctorFaults(t *testing.T, runner *harness.Runner, config harness.Config) string {
	t.Helper()
	var lines []string
	for _, c := range doctorChecks(t, runner, config) {
		if c.Status == "fault" {
			lines = append(lines, c.String())
		}
	}
	return strings.Join(lines, "\n")
}

// doctorSays returns the lines of one check, each with its status first.
func doctorSays(t *testing.T, runner *harness.Runner, check string, config harness.Config) string {
	t.Helper()
	var lines []string
	for _, c := range doctorChecks(t, runner, config) {
		if c.Check == check {
			lines = append(lines, c.Status+" "+c.String())
		}
	}
	return strings.Join(lines, "\n")
}

// assertDoctorFindsNothing takes the JSON of a doctor with a Role for one namespace, which does not show it all nodes and pools.
func assertDoctorFindsNothing(t *testing.T, output string) {
	t.Helper()
	var report struct{ Checks []doctorCheck }
	require.NoError(t, json.NewDecoder(strings.NewReader(output[max(strings.Index(output, "{"), 0):])).Decode(&report), output)
	for _, c := range report.Checks {
		if c.Status != "ok" {
			assert.Regexp(t, `^warning .*: cannot tell whether (the helper suits the nodes|pools outside namespace)`, c.Status+" "+c.String())
		}
	}
}

func TestDoctorPassesTheStockRoleAndChangesNothing(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Grant(harness.StockRole)
	runner, since := newExaminedRunner(w), time.Now()
	runner.Configure(harness.Config{Kubernetes: `running_pod_annotations = {a = "b"}` + poolOf("", "idle_count = 1")})

	output, status := runner.CLI("doctor")

	assert.Zero(t, status, output)
	for _, line := range []string{
		`ok +token`, `ok +permission +may create, get, list, update, delete deployments.apps`, `ok +priority class`,
		`ok +record`, `ok +index`, `ok +credentials`, `ok +service`, `ok +deployment`,
		`ok +job pod`, `ok +pause pod`, `ok +placement`, `warning +permission +may not patch pods .* Fix: add .*verbs: \[patch\]`,
	} {
		assert.Regexp(t, line, output)
	}
	assert.NotContains(t, output, gitlab.RunnerToken)
	assert.Empty(t, w.PodEvents())
	assert.Empty(t, w.GitLab.Calls(gitlab.RequestJob))
	assert.Empty(t, slices.DeleteFunc(w.APICalls(since), func(call harness.APICall) bool {
		return call.Verb == "get" || call.Verb == "list" || call.Verb == "create"
	}))
	assert.Empty(t, w.Kubectl("get", "secrets,services,deployments", "--output", "name"))
}

func TestDoctorNamesEachFault(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Grant(harness.StockRole.Without("deployments.apps", "update").Without("priorityclasses.scheduling.k8s.io"))
	runner := newExaminedRunner(w)
	unreachableCache := "[runners.cache]\nType = 's3'\ns3 = {ServerAddress = '" + w.FreeAddress() +
		"', Insecure = true, BucketName = 'cache', BucketLocation = 'here', AccessKey = 'a', SecretKey = 'b'}"

	for name, tc := range map[string]struct {
		want   string
		config harness.Config
	}{
		"an unreachable cache": {
			want:   `(?m)^cache: cannot be used: .*connection refused => correct`,
			config: harness.Config{Runner: unreachableCache},
		},
		"a wrong quantity": {
			want: `^config: .*cpu_request`, config: harness.Config{Kubernetes: `cpu_request = "2 cores"`},
		},
		"a revoked token": {
			want:   `^token: GitLab refuses .* => create a runner`,
			config: harness.Config{Runner: `token = "glrt-revoked0123456789"`},
		},
		"an unreachable cluster": {
			want:   `^cluster: .*connection refused => run doctor where`,
			config: harness.Config{Kubernetes: `host = "https://` + w.FreeAddress() + `"`},
		},
		"a missing service account": {
			want:   `^job pod: is refused: .*"absent" not found => create the service`,
			config: harness.Config{Kubernetes: `service_account = "absent"`},
		},
		"a missing priority class": {
			want:   `^priority class: absent, for jobs, does not exist => kubectl`,
			config: harness.Config{Kubernetes: `priority_class_name = "absent"`},
		},
		"a missing permission": {
			want:   `^permission: may not update deployments.apps .*verbs: \[update\]`,
			config: harness.Config{Kubernetes: poolOf("", "idle_count = 1")},
		},
	} {
		w.Run(name, func(t *testing.T) {
			assert.Regexp(t, tc.want, doctorFaults(t, runner, tc.config))
		})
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
	runner := newExaminedRunner(w)
	const annotations = `pod_annotations = {"arm/include" = "true"}`

	assert.Regexp(t, `^placement: .*kubernetes.io/hostname=node2.*pause_pod_annotations.*arm/include`,
		doctorFaults(t, runner, harness.Config{Kubernetes: annotations + poolOf("", "idle_count = 1")}))
	assert.Empty(t, doctorFaults(t, runner, harness.Config{Kubernetes: annotations + poolOf("pause_"+annotations, "idle_count = 1")}))
}
