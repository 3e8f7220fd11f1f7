package podspec

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

func aliased(aliases ...string) change {
	return beside(each(aliases, func(alias string) spec.Image { return spec.Image{Name: "redis", Alias: alias} })...)
}

func TestServiceContainerNames(t *testing.T) {
	for name, tc := range map[string]struct {
		aliases []string
		want    string
	}{
		"the first usable alias":     {[]string{"a.b, web", "web db"}, "db web"},
		"numbers for the rest":       {[]string{"", "db", "db"}, "db svc-0 svc-1"},
		"never the runner's own":     {[]string{"build", "helper,other", "init-permissions"}, "other svc-0 svc-1"},
		"an alias that is a number":  {[]string{"svc-0", ""}, "svc-0 svc-1"},
		"a number that is an alias":  {[]string{"", "svc-0"}, "svc-0 svc-1"},
		"an alias from the variable": {[]string{"db-$CI_PROJECT_ID"}, "db-42"},
	} {
		t.Run(name, func(t *testing.T) {
			plan := planFor(t, "", aliased(tc.aliases...))
			assert.Equal(t, strings.Fields(tc.want), plan.ServiceContainers)
			assert.Equal(t, strings.Fields("build helper "+tc.want), names(plan.Pod.Spec.Containers))
		})
	}
}

func TestServicesThatFailTheJob(t *testing.T) {
	own := func(entry string) change {
		return beside(spec.Image{Name: "redis", Variables: spec.ParseEnvironment([]string{entry})})
	}
	for want, tc := range map[string]struct {
		asks   change
		reason spec.FailureReason
	}{
		`the alias "My_DB"`:        {aliased("My_DB"), spec.SystemFailure},
		`redis is "80'; true"`:     {own("HEALTHCHECK_TCP_PORT=80'; true"), spec.ConfigurationError},
		`redis is "65536"`:         {own("HEALTHCHECK_TCP_PORT=65536"), spec.ConfigurationError},
		`service variable "A B"`:   {own("A B=c"), spec.ConfigurationError},
		`service variable "HUGE"`:  {own("HUGE=" + strings.Repeat("$CI_PROJECT_PATH", 20_000)), spec.ConfigurationError},
		"declares the port 70000":  {beside(spec.Image{Name: "redis", Ports: []spec.Port{{Number: 70000}}}), spec.ConfigurationError},
		"101 services; the limit ": {aliased(make([]string, 101)...), spec.ConfigurationError},
	} {
		t.Run(want, func(t *testing.T) {
			_, err := tryPlan(t, "", tc.asks)
			assertFailure(t, err, tc.reason, want)
		})
	}
}

func TestPortsGiveEachAliasAService(t *testing.T) {
	ports := []spec.Port{{Number: 80}}
	plan := planFor(t, "", beside(spec.Image{Name: "a", Alias: "Web_1 3d web1", Ports: ports}, spec.Image{Name: "b", Ports: ports}))

	assert.Equal(t, []string{"web1-" + testSuffix, "proxy-3d-" + testSuffix, "proxy-svc-0-" + testSuffix},
		each(plan.Services, func(s *corev1.Service) string { return s.Name }))
	assert.Empty(t, plan.Pod.Spec.HostAliases)
}

func TestEntrypoints(t *testing.T) {
	const driver = "the driver"
	for name, tc := range map[string]struct {
		honored                   string
		entrypoint, command, args []string
		service                   [2][]string
	}{
		"ignored":     {"false", []string{"tini"}, []string{driver}, nil, [2][]string{{"tini"}, {"serve"}}},
		"the image's": {"true", nil, nil, []string{driver}, [2][]string{nil, {"serve"}}},
		"the job's":   {"true", []string{"tini", "--"}, []string{"tini", "--"}, []string{driver}, [2][]string{{"tini", "--"}, {"serve"}}},
		"cleared":     {"true", []string{""}, []string{driver}, nil, [2][]string{{"serve"}, nil}},
	} {
		t.Run(name, func(t *testing.T) {
			asked := spec.Image{Name: "a", Entrypoint: tc.entrypoint, Command: []string{"serve"}}
			plan := planFor(t, "", image(asked), beside(asked), public("FF_KUBERNETES_HONOR_ENTRYPOINT="+tc.honored))
			spelt := func(argv []string) []string {
				if len(argv) == 1 && argv[0] == driver {
					return buildCommand(plan)
				}
				return argv
			}
			build, service := plan.Pod.Spec.Containers[0], plan.Pod.Spec.Containers[2]

			assert.Equal(t, [2][]string{spelt(tc.command), spelt(tc.args)}, [2][]string{build.Command, build.Args})
			assert.Equal(t, tc.service, [2][]string{service.Command, service.Args})
		})
	}
}

func TestAShellAsEntrypointRunsTheWholeCommand(t *testing.T) {
	b, c := newBuilder(testJob(t, ""), Options{}), corev1.Container{}
	b.plan.HonorsEntrypoint = true
	b.setCommand(&c, []string{"printf", "%s|", "it's", "two\nlines `id`"}, []string{"sh", "-c"})

	out, err := exec.CommandContext(t.Context(), c.Command[0], append(c.Command[1:], c.Args...)...).Output()
	require.NoError(t, err)
	assert.Equal(t, "it's|two\nlines `id`|", string(out))
}
