package prepull

import (
	"strings"
	"testing"

	"github.com/BurntSushi/toml"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/gitlabrunner/gitlab-runner/common"
)

const withPool = "\nautoscaler.policy = [{idle_count = 1}]\n"

// planFor reads keys of [runners.kubernetes].
func planFor(t *testing.T, keys string) *Plan {
	t.Helper()
	runner := &common.RunnerConfig{
		Name: "test", Token: "glrt-short-token", Kubernetes: common.KubernetesConfig{HelperImage: "helper"},
		Environment: []string{`DOCKER_AUTH_CONFIG={"auths": {"a": {"username": "u", "password": "p"}}}`},
	}
	_, err := toml.Decode(keys, &runner.Kubernetes)
	require.NoError(t, err)
	plan, err := NewPlan(runner, "s_0123456789ab")
	require.NoError(t, err)
	return plan
}

func TestThereIsNoPlanWithoutBothAKeyAndAPool(t *testing.T) {
	assert.Nil(t, planFor(t, withPool))
	assert.Nil(t, planFor(t, "autoscaler.prepull_recent = 1"))
}

func TestWanted(t *testing.T) {
	const two = "autoscaler.prepull_recent = 2\n"
	for name, c := range map[string]struct {
		keys, ranking, want string
		covered             map[string]coverage
	}{
		"the helper's image comes first": {keys: `autoscaler.prepull_images = ["b", "a", "b", "helper"]`, ranking: "c", want: "helper b a"},
		"recent images come last":        {keys: two + `autoscaler.prepull_images = ["b"]`, ranking: "a b c d", want: "helper b a c"},
		"only allowed images":            {keys: two + "allowed_images = ['a*']\nautoscaler.prepull_images = ['a1', 'b1']", ranking: "b2 a2", want: "helper a1 a2"},
		"a slow image waits":             {keys: two, ranking: "a b c", covered: map[string]coverage{"a": {slow: 1}}, want: "helper b a"},
		"a failing one leaves its place": {keys: two, ranking: "a b c d", covered: map[string]coverage{"a": {failed: 1}}, want: "helper b c a"},
		"failing ones are bounded": {
			keys: "autoscaler.prepull_recent = 1", ranking: "a b c", covered: map[string]coverage{"a": {failed: 1}, "b": {failed: 1}}, want: "helper a b",
		},
	} {
		t.Run(name, func(t *testing.T) {
			var got []string
			for _, image := range planFor(t, c.keys+withPool).wanted(strings.Fields(c.ranking), func(name string) coverage { return c.covered[name] }) {
				got = append(got, image.name)
			}
			assert.Equal(t, strings.Fields(c.want), got)
		})
	}
}

func TestPullPolicies(t *testing.T) {
	for name, c := range map[string]struct {
		keys string
		want image
	}{
		"the cluster's choice":     {"", image{"a:1", "", true}},
		"the likeliest to work":    {`pull_policy = ["always", "if-not-present"]`, image{"a:1", corev1.PullIfNotPresent, true}},
		"only always":              {`allowed_pull_policies = ["always"]`, image{"a:1", corev1.PullAlways, true}},
		"never asks no registry":   {`pull_policy = ["never"]`, image{"a:1", corev1.PullNever, false}},
		"a digest does not change": {`pull_policy = ["always"]`, image{"a@sha256:1", corev1.PullIfNotPresent, false}},
	} {
		t.Run(name, func(t *testing.T) {
			assert.Equal(t, c.want, planFor(t, c.keys+withPool+"autoscaler.prepull_recent = 1").image(c.want.name))
		})
	}
}

func TestAPullPodHasOnlyTheRunnersPullSecrets(t *testing.T) {
	plan := planFor(t, `image_pull_secrets = ["mirror"]
autoscaler.pause_pod_image_pull_secrets = ["pause"]
autoscaler.prepull_recent = 1`+withPool)
	assert.Equal(t, []corev1.LocalObjectReference{{Name: "mirror"}}, plan.SamplePod().Spec.ImagePullSecrets)
}
