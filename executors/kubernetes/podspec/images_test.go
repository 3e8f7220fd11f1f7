package podspec

import (
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/gitlabrunner/gitlab-runner/internal/spec"
	"github.com/gitlabrunner/gitlab-runner/internal/version"
)

func TestHelperImage(t *testing.T) {
	official := func(prefix string) string {
		return version.HelperRepository + ":" + prefix + "-v" + version.UpstreamVersion
	}
	for name, tc := range map[string]struct{ keys, want string }{
		"by default": {keys: "", want: official("x86_64")},
		"a flavor":   {keys: "helper_image_flavor = 'ubi-fips'", want: official("ubi-fips-x86_64")},
		"the manager's architecture": {
			keys: "helper_image_autoset_arch_and_os = true",
			want: official(strings.ReplaceAll(runtime.GOARCH, "amd64", "x86_64")),
		},
		"the job's node selector": {keys: "node_selector_overwrite_allowed = '.*'", want: official("arm64")},
		"a node selector beats the manager's architecture": {
			keys: "helper_image_autoset_arch_and_os = true\nnode_selector = {'kubernetes.io/arch' = 's390x'}",
			want: official("s390x"),
		},
		"a job cannot change the version": {
			keys: "helper_image = 'mirror/helper:v${CI_RUNNER_VERSION}'",
			want: "mirror/helper:v" + version.UpstreamVersion,
		},
	} {
		t.Run(name, func(t *testing.T) {
			plan := planFor(t, tc.keys, public("KUBERNETES_NODE_SELECTOR_1=kubernetes.io/arch=arm64", "CI_RUNNER_VERSION=mine"))
			assert.Equal(t, tc.want, plan.Pod.Spec.Containers[1].Image)
		})
	}
}

func TestAJobNeedsAnImage(t *testing.T) {
	_, err := tryPlan(t, "image = ''")
	assertFailure(t, err, spec.ConfigurationError, "no image specified")
}

func TestAllowLists(t *testing.T) {
	const patterns = ` = ["ruby:*", "registry.example.com/team/**"]`
	for name, allowed := range map[string]bool{
		"ruby:3":                          true,
		"registry.example.com/team/a/b:1": true,
		"alpine:3":                        true,
		"ruby:5000/other/image":           false,
		"ruby:$ELSEWHERE":                 false,
		"registry.example.com/teams/a":    false,
		"example.org/ruby:3":              false,
	} {
		for setting, asks := range map[string]change{"allowed_images": image(spec.Image{Name: name}), "allowed_services": beside(spec.Image{Name: name})} {
			t.Run(setting+" "+name, func(t *testing.T) {
				_, err := tryPlan(t, setting+patterns, asks, public("ELSEWHERE=5000/other/image"))
				if allowed {
					require.NoError(t, err)
					return
				}
				assertFailure(t, err, spec.SystemFailure, setting+" (ruby:*, ")
			})
		}
	}
}

func TestAConfiguredServiceIsCheckedOnlyWhereAJobHasASayInIt(t *testing.T) {
	planFor(t, "allowed_services = ['redis:*']\nservices = [{name = 'proxy:1'}]")

	_, err := tryPlan(t, "allowed_services = ['redis:*']\nservices = [{name = '$DB'}]", public("DB=other:1"))
	assertFailure(t, err, spec.SystemFailure, "other:1")
}

func TestTheDefaultImageIsCheckedOnlyWhereAJobHasASayInIt(t *testing.T) {
	const keys = "allowed_images = ['mirror/*']\nallowed_services = ['mirror/*']\nimage = '$REGISTRY/ruby'\n"
	planFor(t, keys, public("REGISTRY=mirror"))

	_, err := tryPlan(t, keys, public("REGISTRY=other"))
	assertFailure(t, err, spec.SystemFailure, "allowed_images")
	_, err = tryPlan(t, keys, public("REGISTRY=other"), image(spec.Image{Name: "mirror/a"}), beside(spec.Image{Name: "other/ruby"}))
	assertFailure(t, err, spec.SystemFailure, "allowed_services")

	_, err = Typical(testRunner(t, "[kubernetes]\n"+keys+"services = [{name = '$REGISTRY/db'}]"))
	assert.NoError(t, err, "the pool needs a pod, whatever jobs will set")
}

func TestPullPolicies(t *testing.T) {
	type policies = []corev1.PullPolicy
	for name, tc := range map[string]struct {
		keys, image, asked string
		want               policies
		refused            bool
	}{
		"left to the cluster":         {image: "a:1"},
		"the runner's":                {keys: "pull_policy = ['always', 'always', 'never']", image: "a:1", want: policies{"Always", "Always", "Never"}},
		"the job's, filtered":         {keys: "allowed_pull_policies = ['always', 'never']", image: "a:1", asked: "if-not-present never", want: policies{"Never"}},
		"the allowed ones by default": {keys: "allowed_pull_policies = ['always']", image: "a:1", want: policies{"Always"}},
		"pull_policy is the guard":    {keys: "pull_policy = ['always']", image: "a:1", asked: "if-not-present", refused: true},
		"the runner's own is refused": {keys: "pull_policy = ['never']\nallowed_pull_policies = ['always']", image: "a:1", refused: true},
		"unknown":                     {image: "a:1", asked: "sometimes", refused: true},
		"no guard, always":            {image: "a", asked: "always", want: policies{"Always"}},
		"no guard, a tag":             {image: "host:5000/a:1", asked: "if-not-present", want: policies{"IfNotPresent"}},
		"no guard, latest":            {image: "a:latest", asked: "if-not-present", refused: true},
		"no guard, no tag":            {image: "host:5000/a", asked: "never", refused: true},
	} {
		t.Run(name, func(t *testing.T) {
			asked := spec.Image{Name: tc.image, PullPolicies: strings.Fields(tc.asked)}
			for containers, asks := range map[string]change{"build helper": image(asked), "svc-0": beside(asked)} {
				plan, err := tryPlan(t, tc.keys, asks)
				if tc.refused {
					assertFailure(t, err, spec.ConfigurationError, "allowed_pull_policies")
					continue
				}
				require.NoError(t, err)
				for container := range strings.FieldsSeq(containers) {
					assert.Equal(t, tc.want, plan.PullPolicies[container], container)
				}
			}
		})
	}
}

func TestAPullAttemptMovesOneContainerOn(t *testing.T) {
	job := testJob(t, "kubernetes.pull_policy = ['always', 'if-not-present']")
	plan, err := ForJob(job, Options{Suffix: testSuffix, PullAttempt: map[string]int{"build": 1}})
	require.NoError(t, err)

	assert.Equal(t, corev1.PullIfNotPresent, plan.Pod.Spec.Containers[1].ImagePullPolicy)
	assert.Equal(t, corev1.PullAlways, plan.Pod.Spec.Containers[0].ImagePullPolicy)
}
