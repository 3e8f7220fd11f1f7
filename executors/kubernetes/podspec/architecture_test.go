package podspec

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gitlabrunner/gitlab-runner/internal/driver"
	"github.com/gitlabrunner/gitlab-runner/internal/version"
)

func TestTheHelperImageFollowsTheNodesArchitecture(t *testing.T) {
	is := func(operator string, values ...string) string {
		return fmt.Sprintf("{key = 'kubernetes.io/arch', operator = %q, values = ['%s']}", operator, strings.Join(values, "', '"))
	}
	required := func(terms ...string) string {
		return "affinity.node_affinity.required_during_scheduling_ignored_during_execution.node_selector_terms = [{match_expressions = [" +
			strings.Join(terms, "]}, {match_expressions = [") + "]}]\n"
	}
	patched := func(patch string) string { return fmt.Sprintf("pod_spec = [{name = 'p', patch = %q}]\n", patch) }
	official := func(prefix string) string {
		return version.HelperRepository + ":" + prefix + "v" + version.UpstreamVersion
	}
	const (
		fleet     = "{key = 'fleet', operator = 'In', values = ['ci']}"
		selectArm = "node_selector = {'kubernetes.io/arch' = 'arm64'}\n"
		armPatch  = "affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: " +
			"[{matchExpressions: [{key: kubernetes.io/arch, operator: In, values: [arm64]}]}]}}}\n"
	)
	amd64, arm64, index := official("x86_64-"), official("arm64-"), official("")

	for name, test := range map[string]struct{ keys, want string }{
		"no word of architecture":          {required(fleet), amd64},
		"one term":                         {required(fleet + ", " + is("In", "arm64")), arm64},
		"the older label":                  {required(strings.Replace(is("In", "arm64"), "kubernetes", "beta.kubernetes", 1)), arm64},
		"terms that agree":                 {required(is("In", "arm64"), fleet+", "+is("NotIn", "amd64")), arm64},
		"not amd64":                        {required(is("NotIn", "amd64")), arm64},
		"not arm64":                        {required(is("NotIn", "arm64")), amd64},
		"requirements narrow each other":   {required(is("In", "amd64", "s390x") + ", " + is("NotIn", "amd64")), official("s390x-")},
		"the selector narrows the terms":   {selectArm + required(is("In", "amd64", "arm64"), fleet), arm64},
		"an empty term matches no node":    {required(is("In", "arm64"), ""), arm64},
		"a mixed fleet":                    {required(is("In", "amd64", "arm64")), index},
		"terms that differ":                {required(is("In", "arm64"), is("In", "amd64")), index},
		"a term that allows any":           {required(is("In", "arm64"), fleet), index},
		"a mixed fleet with a flavor":      {"helper_image_flavor = 'ubuntu'\n" + required(is("In", "amd64", "arm64")), official("ubuntu-")},
		"no node can match":                {selectArm + required(is("In", "s390x")), amd64},
		"affinity beats the manager's own": {"helper_image_autoset_arch_and_os = true\n" + required(is("In", "s390x")), official("s390x-")},
		"a patch's affinity":               {patched(armPatch), arm64},
		"a patch's selector":               {patched("nodeSelector: {kubernetes.io/arch: arm64}"), arm64},
		"a patch overrides the config":     {selectArm + patched("nodeSelector: {kubernetes.io/arch: amd64}"), amd64},
		"a patch's init container":         {patched(armPatch + "initContainers: [{name: init-permissions, command: [id]}]"), arm64},
		"a patch's image stays":            {patched(armPatch + "containers: [{name: helper, image: mine}]"), "mine"},
		"helper_image stays":               {"helper_image = '" + amd64 + "'\n" + required(is("In", "arm64")), amd64},
	} {
		t.Run(name, func(t *testing.T) {
			pod := planFor(t, test.keys, public("FF_USE_ADVANCED_POD_SPEC_CONFIGURATION=true")).Pod.Spec
			got, want := map[string]string{}, map[string]string{driver.Build: "alpine:3", driver.Helper: test.want}
			for _, c := range slices.Concat(pod.InitContainers, pod.Containers) {
				got[c.Name] = c.Image
			}
			if strings.Contains(test.keys, initPermissions) {
				want[initPermissions] = test.want
			}
			assert.Equal(t, want, got)
		})
	}
}
