package podspec

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

func TestTheUserThatAJobAsksFor(t *testing.T) {
	const both = "build_container_security_context.run_as_user = 5\nservice_container_security_context.run_as_user = 5"
	for name, tc := range map[string]struct {
		keys, asked, want string
		warned            bool
	}{
		"any but root":           {asked: "1000:2000", want: "1000:2000"},
		"from a variable":        {asked: "$CI_PROJECT_ID", want: "42:-1"},
		"root":                   {asked: "0:0", want: "-1:-1", warned: true},
		"root in disguise":       {asked: "000:-0", want: "-1:-1", warned: true},
		"root by overflow":       {asked: "4294967296", want: "-1:-1", warned: true},
		"a name":                 {asked: "root", want: "-1:-1", warned: true},
		"root, listed":           {keys: "allowed_users = ['0']\nallowed_groups = ['00']", asked: "0:0", want: "0:0"},
		"not listed":             {keys: "allowed_users = ['1000']\nallowed_groups = ['1000']", asked: "1000:2000", want: "1000:-1", warned: true},
		"the pod's wins":         {keys: "pod_security_context.run_as_group = 6", asked: "1000:2000", want: "1000:6", warned: true},
		"the container's is top": {keys: "pod_security_context.run_as_user = 6\n" + both, asked: "1000", want: "5:-1", warned: true},
	} {
		t.Run(name, func(t *testing.T) {
			asked := spec.Image{Name: "a:1", Options: map[string]map[string]spec.Scalar{"kubernetes": {"user": spec.Scalar(tc.asked)}}}
			plan := planFor(t, tc.keys, image(asked), beside(asked))
			ids := each(plan.Pod.Spec.Containers, func(c corev1.Container) string {
				return fmt.Sprintf("%d:%d", ptr.Deref(c.SecurityContext.RunAsUser, -1), ptr.Deref(c.SecurityContext.RunAsGroup, -1))
			})

			assert.Equal(t, []string{tc.want, "-1:-1", tc.want}, ids)
			assert.Equal(t, tc.warned, len(plan.Warnings) > 0, plan.Warnings)
		})
	}
}

func TestNetRawIsDroppedUnlessAdded(t *testing.T) {
	for name, tc := range map[string]struct{ keys, want string }{
		"by default":        {keys: "", want: "drop: [NET_RAW]"},
		"added":             {keys: "cap_add = ['NET_RAW']", want: "add: [NET_RAW]"},
		"added and dropped": {keys: "cap_add = ['NET_RAW']\ncap_drop = ['NET_RAW']", want: "drop: [NET_RAW]"},
	} {
		t.Run(name, func(t *testing.T) {
			assert.YAMLEq(t, tc.want, asYAML(t, planFor(t, tc.keys).Pod.Spec.Containers[0].SecurityContext.Capabilities))
		})
	}
}
