package podspec

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

func TestIsReserved(t *testing.T) {
	for key, want := range map[string]bool{
		"runner.gitlab.com/state":         true,
		"runner.gitlab.com":               true,
		"a.b.runner.gitlab.com/x":         true,
		"JOB.Runner.GitLab.com/id":        true,
		"notrunner.gitlab.com/x":          false,
		"runner.gitlab.com.example.com/x": false,
		"example.com/a.runner.gitlab.com": false,
		"gitlab.com/x":                    false,
	} {
		t.Run(key, func(t *testing.T) {
			assert.Equal(t, want, IsReserved(key))
		})
	}
}

func TestLabelValueIsAlwaysValidAndKeepsAValidOne(t *testing.T) {
	random, alphabet := rand.New(rand.NewPCG(1, 2)), []rune("aZ9-_./ é\n")
	for range 2000 {
		text := make([]rune, random.IntN(90))
		for i := range text {
			text[i] = alphabet[random.IntN(len(alphabet))]
		}
		value := LabelValue(string(text))
		require.Empty(t, validation.IsValidLabelValue(value), "%q", string(text))
		require.Equal(t, value, LabelValue(value))
	}
	assert.Equal(t, "feature_caf", LabelValue("-feature/café"))
}

func TestALongNameKeepsItsRandomEnd(t *testing.T) {
	pod := planFor(t, "", func(p *spec.Payload) { p.Info.ProjectID = 1 << 62 }).Pod

	assert.Equal(t, "runner-short-tok-project-4611686018427387904-concurren-"+testSuffix, pod.Name)
	assert.Equal(t, pod.Name, pod.Labels[LabelPodName])
}

func TestRunningAnnotationsAreExpandedAndStayOffTheNewPod(t *testing.T) {
	plan := planFor(t, `pod_annotations = {both = "idle"}
running_pod_annotations = {both = "busy-$CI_PROJECT_ID", only = "true", "job.runner.gitlab.com/name" = "dropped"}`)

	assert.Equal(t, map[string]string{"both": "busy-42", "only": "true"}, plan.RunningAnnotations)
	assert.Equal(t, "idle", plan.Pod.Annotations["both"])
	assert.NotContains(t, plan.Pod.Annotations, "only")
}

func TestAJobsOwnLabelsReachItsBudgetButNotItsNamespace(t *testing.T) {
	const level = "pod-security.kubernetes.io/enforce"
	plan := planFor(t, `namespace_per_job = true
pod_disruption_budget = true
pod_labels = {team = "ci", leak = "$PASSWORD"}
pod_labels_overwrite_allowed = ".*"`, func(p *spec.Payload) {
		p.Variables = append(p.Variables,
			spec.Variable{Key: "KUBERNETES_POD_LABELS_1", Value: level + "=privileged"},
			spec.Variable{Key: "PASSWORD", Value: "examplePassword", Masked: true})
	})

	assert.Equal(t, "privileged", plan.Pod.Labels[level])
	assert.Equal(t, plan.Pod.Labels, plan.Budget.Labels)
	assert.Subset(t, plan.NamespaceLabels, map[string]string{"team": "ci", "leak": "MASKED"})
	assert.NotContains(t, plan.NamespaceLabels, level)
}
