package podspec

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

// seen says what each container gets for key: "-" for nothing, and "secret:" before what is not in the spec.
func seen(plan *Plan, key string) []string {
	var out []string
	for _, c := range plan.Pod.Spec.Containers {
		value := "-"
		for _, v := range c.Env {
			if v.Name == key && v.ValueFrom != nil {
				value = "secret:" + string(plan.Secret.Data[v.ValueFrom.SecretKeyRef.Key])
			} else if v.Name == key {
				value = v.Value
			}
		}
		out = append(out, value)
	}
	return out
}

func TestWhatReachesAPodSpec(t *testing.T) {
	secrets := with(
		spec.Variable{Key: "MASKED", Value: "masked-value", Masked: true},
		spec.Variable{Key: "PRIVATE", Value: "private-value"},
		spec.Variable{Key: "FILE", Value: "private-content", File: true},
	)
	own := func(entries ...string) change {
		return beside(spec.Image{Name: "a", Variables: spec.ParseEnvironment(entries)})
	}
	const temp = "/builds/group/project.tmp/"
	for name, tc := range map[string]struct {
		changes        []change
		build, service string
	}{
		"public":                     {[]change{public("V=$$(a)")}, "$$(a)", "$$(a)"},
		"not public":                 {[]change{with(spec.Variable{Key: "V", Value: "private-value"})}, "-", "-"},
		"public and masked":          {[]change{with(spec.Variable{Key: "V", Value: "masked-too", Public: true, Masked: true})}, "-", "-"},
		"refers to a masked one":     {[]change{public("V=a$MASKED")}, "-", "secret:amasked-value"},
		"refers to a private one":    {[]change{public("V=a$PRIVATE")}, "-", "secret:aprivate-value"},
		"GitLab put a masked one in": {[]change{public("V=a-masked-value")}, "-", "secret:a-masked-value"},
		"holds the job's token":      {[]change{public("V=" + testToken)}, "-", "secret:" + testToken},
		"an entrypoint may need it":  {[]change{public("V=$MASKED", "FF_KUBERNETES_HONOR_ENTRYPOINT=1")}, "secret:masked-value", "secret:masked-value"},
		"beaten by a private one":    {[]change{public("V=default"), with(spec.Variable{Key: "V", Value: "private-value"})}, "default", "default"},
		"a file":                     {[]change{with(spec.Variable{Key: "V", Value: "private-content", Public: true, File: true})}, temp + "V", temp + "V"},
		"refers to a file":           {[]change{public("V=$FILE")}, temp + "FILE", temp + "FILE"},
		"the service's own":          {[]change{public("V=job"), own("V=$V-$W", "W=own")}, "job", "job-own"},
		"its own refers to a secret": {[]change{own("V=$PRIVATE")}, "-", "secret:private-value"},
		"one name with two secrets":  {[]change{public("V=$MASKED", "FF_KUBERNETES_HONOR_ENTRYPOINT=1"), own("V=$PRIVATE")}, "secret:masked-value", "secret:private-value"},
	} {
		t.Run(name, func(t *testing.T) {
			plan := planFor(t, "", append([]change{secrets, own()}, tc.changes...)...)

			assert.Equal(t, []string{tc.build, "-", tc.service}, seen(plan, "V"))
			assert.NotRegexp(t, "masked-|private-|"+testToken, asYAML(t, plan.Pod))
		})
	}
}

func TestManyVariablesDoNotMakeAPodTooLargeToStore(t *testing.T) {
	var entries []string
	for i := range 15 {
		entries = append(entries, fmt.Sprintf("V%d=%s", i, strings.Repeat("x", 100<<10)))
	}
	plan := planFor(t, "", public(entries...), public("SMALL=1"), aliased("db"))

	assert.Less(t, plan.Pod.Size(), 512<<10)
	assert.Equal(t, []string{"1", "-", "1"}, seen(plan, "SMALL"))
	assert.Len(t, plan.Warnings, 1)
}

func TestWithoutUmaskTheHelperLearnsWhereToFindTheBuildUser(t *testing.T) {
	plan := planFor(t, "", public("FF_DISABLE_UMASK_FOR_KUBERNETES_EXECUTOR=true"))

	assert.Equal(t, []string{"-", "/scripts-42-7/build-owner"}, seen(plan, "RUNNER_BUILD_OWNER_FILE"))
	assert.Empty(t, plan.Pod.Spec.InitContainers)
}

func TestReferencesCannotAskForGigabytes(t *testing.T) {
	var entries []string
	for i := range 50_000 {
		entries = append(entries, fmt.Sprintf("V%d=$LARGE", i))
	}
	_, err := tryPlan(t, "", public("LARGE="+strings.Repeat("x", 100<<10)), beside(spec.Image{Name: "a", Variables: spec.ParseEnvironment(entries)}))

	assertFailure(t, err, spec.ConfigurationError, "the limit of 32 MiB")
}
