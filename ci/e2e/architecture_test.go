package e2e

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/harness"
)

// The cluster has no node of another architecture, so the pod is only looked at.
func TestAFleetChosenByAffinityGetsItsHelperImage(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Start(harness.Config{Kubernetes: `
helper_image = ""
pull_policy = "never"
[[runners.kubernetes.affinity.node_affinity.required_during_scheduling_ignored_during_execution.node_selector_terms]]
match_expressions = [{key = "kubernetes.io/arch", operator = "In", values = ["arm64"]}, {key = "no-such-fleet", operator = "Exists"}]
`})
	job := w.Script("true")
	w.AwaitLog(job, "the scheduler says")
	containers := w.PodOf(job).Spec.Containers
	helper := containers[slices.IndexFunc(containers, func(c corev1.Container) bool { return c.Name == "helper" })]
	assert.Contains(t, helper.Image, "/gitlab-runner-helper:arm64-v")
	job.Abort()
	w.AwaitNoLeftovers()
}
