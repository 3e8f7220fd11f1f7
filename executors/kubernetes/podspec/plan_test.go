package podspec

import (
	"flag"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/BurntSushi/toml"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

var update = flag.Bool("update", false, "rewrite the plans in testdata")

const (
	testSuffix = "abcd1234"
	testToken  = "token-of-the-job"
)

// change edits the payload of a test's job.
type change func(*spec.Payload)

func public(entries ...string) change { return with(spec.ParseEnvironment(entries)...) }

func with(variables ...spec.Variable) change {
	return func(p *spec.Payload) { p.Variables = append(p.Variables, variables...) }
}

func image(i spec.Image) change { return func(p *spec.Payload) { p.Image = i } }

func beside(list ...spec.Image) change { return func(p *spec.Payload) { p.Services = list } }

// testRunner reads config, the keys of one [[runners]] entry.
func testRunner(t testing.TB, config string) *common.RunnerConfig {
	t.Helper()
	runner := &common.RunnerConfig{Name: "my runner", Token: "glrt-short-token", Kubernetes: common.KubernetesConfig{Image: "alpine:3"}}
	meta, err := toml.Decode(config, runner)
	require.NoError(t, err)
	require.Empty(t, meta.Undecoded())
	return runner
}

func testJob(t testing.TB, config string, changes ...change) *spec.Job {
	t.Helper()
	payload := &spec.Payload{
		ID: 7, Token: testToken, RunnerInfo: spec.RunnerInfo{Timeout: 3600},
		Info:      spec.Info{Name: "unit tests", ProjectID: 42, ProjectName: "project", RootNamespaceID: 9},
		Git:       spec.Git{RepoURL: "https://gitlab-ci-token:" + testToken + "@gitlab.example.com/group/project.git", Ref: "main", SHA: "abc", BeforeSHA: "def"},
		Variables: spec.ParseEnvironment([]string{"CI_PROJECT_ID=42", "CI_PROJECT_PATH=group/project", "CI_PROJECT_NAMESPACE=group/sub"}),
	}
	for _, apply := range changes {
		apply(payload)
	}
	job, err := spec.NewJob(spec.Assignment{Payload: payload, ProjectConcurrentID: 3}, testRunner(t, config))
	require.NoError(t, err)
	return job
}

// tryPlan plans a job under the given keys of [runners.kubernetes]. The containers keep the order that patches see.
func tryPlan(t testing.TB, keys string, changes ...change) (*Plan, error) {
	t.Helper()
	return ForJob(testJob(t, "[kubernetes]\nbuild_container_first = true\n"+keys, changes...), Options{Suffix: testSuffix})
}

func planFor(t testing.TB, keys string, changes ...change) *Plan {
	t.Helper()
	plan, err := tryPlan(t, keys, changes...)
	require.NoError(t, err)
	return plan
}

func assertFailure(t *testing.T, err error, reason spec.FailureReason, text string) {
	t.Helper()
	var failure *spec.Failure
	require.ErrorAs(t, err, &failure)
	assert.Equal(t, reason, failure.Reason)
	assert.Contains(t, failure.Message, text)
}

func asYAML(t testing.TB, value any) string {
	t.Helper()
	text, err := yaml.Marshal(value)
	require.NoError(t, err)
	return string(text)
}

func names(containers []corev1.Container) []string {
	return each(containers, func(c corev1.Container) string { return c.Name })
}

func TestTheHelperStartsFirst(t *testing.T) {
	const patched = "[[kubernetes.pod_spec]]\n"
	for name, c := range map[string]struct {
		config, kubectl string
		want            []string
	}{
		"by default":         {"", "build", []string{"helper", "build", "svc-0"}},
		"unless told not to": {"kubernetes.build_container_first = true", "", []string{"build", "helper", "svc-0"}},
		"the operator picks kubectl's container": {
			`kubernetes.pod_annotations = {"kubectl.kubernetes.io/default-container" = "svc-0"}`, "svc-0", []string{"helper", "build", "svc-0"},
		},
		"after a sidecar that must be first": {
			patched + `patch_type = "json"` + "\n" + `patch = "[{op: add, path: /containers/0, value: {name: proxy, image: proxy}}]"`,
			"build", []string{"proxy", "helper", "build", "svc-0"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			job := testJob(t, c.config, beside(spec.Image{Name: "db"}), public("FF_USE_ADVANCED_POD_SPEC_CONFIGURATION=true"))
			plan, err := ForJob(job, Options{Suffix: testSuffix})
			require.NoError(t, err)
			assert.Equal(t, c.want, names(plan.Pod.Spec.Containers))
			assert.Equal(t, c.kubectl, plan.Pod.Annotations[defaultContainerAnnotation])
		})
	}
}

func TestWholePlans(t *testing.T) {
	for name, changes := range map[string][]change{
		"smallest": nil,
		"fullest": {
			image(spec.Image{Name: "golang:$GO", Ports: []spec.Port{{Number: 8080}}}),
			public("GO=1.26", "PRICE=$$5", "DB_URL=postgres://ci:$PASSWORD@db"),
			with(spec.Variable{Key: "PASSWORD", Value: "hunter2hunter2", Masked: true}),
			beside(spec.Image{Name: "postgres:17", Entrypoint: []string{"start"}, Variables: spec.ParseEnvironment([]string{"HEALTHCHECK_TCP_PORT=5432"})}),
			func(p *spec.Payload) {
				p.Credentials = []spec.Credential{{Type: "registry", URL: "registry.example.com", Username: "u", Password: "p"}}
			},
		},
	} {
		t.Run(name, func(t *testing.T) {
			config, err := os.ReadFile("testdata/" + name + ".toml")
			require.NoError(t, err)
			plan, err := ForJob(testJob(t, string(config), changes...), Options{Suffix: testSuffix})
			require.NoError(t, err)

			containers := plan.Pod.Spec.Containers
			assert.Equal(t, buildCommand(plan), containers[1].Command)
			assert.Equal(t, each(plan.Layout.HelperCommand(4<<20), literal), containers[0].Command)
			containers[0].Command, containers[1].Command = nil, nil
			for i := range containers {
				containers[i].Env = slices.DeleteFunc(containers[i].Env, func(v corev1.EnvVar) bool {
					return strings.HasPrefix(v.Name, "FF_") || strings.HasPrefix(v.Name, "CI_") && v.Name != "CI_PROJECT_DIR"
				})
			}

			golden := "testdata/" + name + ".yaml"
			if *update {
				require.NoError(t, os.WriteFile(golden, []byte(asYAML(t, plan)), 0o600))
			}
			want, err := os.ReadFile(golden)
			require.NoError(t, err)
			assert.Equal(t, string(want), asYAML(t, plan))
		})
	}
}

func TestAPlanSharesNothingWithTheConfig(t *testing.T) {
	job := testJob(t, "kubernetes.privileged = false\nkubernetes.host_aliases = [{hostnames = ['a']}]")
	plan, err := ForJob(job, Options{Suffix: testSuffix})
	require.NoError(t, err)

	*plan.Pod.Spec.Containers[0].SecurityContext.Privileged = true
	plan.Pod.Spec.HostAliases[0].Hostnames[0] = "b"

	assert.False(t, *job.Runner.Kubernetes.Privileged)
	assert.Equal(t, []string{"a"}, job.Runner.Kubernetes.HostAliases[0].Hostnames)
}

func TestEmptyTablesGiveNothingThatTheServerRefuses(t *testing.T) {
	pod := planFor(t, `runtime_class_name = ""
pull_policy = [""]
[kubernetes.pod_security_context.seccomp_profile]
[kubernetes.container_lifecycle.pre_stop]
[kubernetes.affinity.node_affinity.required_during_scheduling_ignored_during_execution]`).Pod

	assert.Equal(t, &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{}}, pod.Spec.Affinity)
	pod.Spec.Affinity = nil
	assert.Equal(t, planFor(t, "").Pod, pod)
}

func TestActiveDeadlineCanBeTurnedOff(t *testing.T) {
	assert.Nil(t, planFor(t, "", public("FF_USE_POD_ACTIVE_DEADLINE_SECONDS=false")).Pod.Spec.ActiveDeadlineSeconds)
}

func TestBudgetsOfTwoPodsInOneSlotDoNotOverlap(t *testing.T) {
	job := testJob(t, "kubernetes.pod_disruption_budget = true")
	first, err := ForJob(job, Options{Suffix: "aaaaaaaa"})
	require.NoError(t, err)
	second, err := ForJob(job, Options{Suffix: "bbbbbbbb"})
	require.NoError(t, err)

	assert.Subset(t, first.Pod.Labels, first.Budget.Spec.Selector.MatchLabels)
	assert.NotSubset(t, second.Pod.Labels, first.Budget.Spec.Selector.MatchLabels)
}

func TestTypical(t *testing.T) {
	runner := testRunner(t, `[kubernetes]
image = ""
allowed_images = ["registry.example.com/**"]
allowed_services = ["registry.example.com/**"]
services = [{name = "redis:7"}]
volumes.pvc = [{name = "cache-$CI_PROJECT_ID", mount_path = "/cache"}]`)

	pod, err := Typical(runner)
	require.NoError(t, err)
	again, err := Typical(runner)
	require.NoError(t, err)

	assert.Equal(t, pod, again)
	assert.Equal(t, []string{"helper", "build", "svc-0"}, names(pod.Spec.Containers))
	assert.Equal(t, "cache-1", pod.Spec.Volumes[0].PersistentVolumeClaim.ClaimName)
	assert.Empty(t, runner.Kubernetes.Image)
}

func BenchmarkForJob(b *testing.B) {
	config, err := os.ReadFile("testdata/fullest.toml")
	require.NoError(b, err)
	job := testJob(b, string(config))
	for b.Loop() {
		_, err = ForJob(job, Options{Suffix: testSuffix})
	}
	require.NoError(b, err)
}
