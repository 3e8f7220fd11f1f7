package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/gitlab"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/harness"
)

// requireTeamLabel makes admission refuse the runner's kinds of object in the world's namespace without a label "team".
func requireTeamLabel(w *harness.World) {
	w.Apply(`
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: team-$NAMESPACE}
spec:
  matchConstraints:
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: $NAMESPACE}}
    resourceRules: [{apiGroups: ["*"], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [pods, deployments, secrets, services, poddisruptionbudgets]}]
  validations: [{expression: "has(object.metadata.labels) && 'team' in object.metadata.labels", message: team is required}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: team-$NAMESPACE}
spec: {policyName: team-$NAMESPACE, validationActions: [Deny]}`)
	w.Until("the policy is in force", func() bool {
		unlabelled := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "unlabelled"}}
		_, err := w.Core.Secrets(w.Namespace).Create(w.Ctx, unlabelled, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		return err != nil && strings.Contains(err.Error(), "team is required")
	})
}

func TestEveryObjectMeetsALabelPolicy(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	config := harness.Config{Kubernetes: "pod_disruption_budget = true\npod_labels = {team = 'jobs', leak = '$PASSWORD'}" +
		poolOf("pause_pod_labels = {team = 'idle'}", "idle_count = 1")}
	old := newReleasedRunner(w, config)
	old.Start()
	w.AwaitPausePods(1)
	old.Kill()
	before := poolDeployments(t, w)[0]
	require.NotContains(t, before.Labels, "team")
	requireTeamLabel(w)

	runner := w.NewRunner()
	runner.SystemID = old.SystemID
	runner.WriteFile(".runner_system_id", old.SystemID)
	runner.Configure(config)
	runner.Start()
	w.Until("the release's Deployment has the label", func() bool { return poolDeployments(t, w)[0].Labels["team"] == "idle" })
	after := poolDeployments(t, w)[0]
	assert.Equal(t, before.UID, after.UID)
	assert.NotContains(t, after.Spec.Selector.MatchLabels, "team")

	job := w.Submit(gitlab.JobSpec{
		Script: []string{"@on"}, Hold: []string{"on"},
		Variables: []gitlab.Variable{{Key: "PASSWORD", Value: "examplePassword", Masked: true}},
		Payload: gitlab.M{
			"image":       gitlab.M{"name": harness.BashImage, "ports": []gitlab.M{{"number": 80, "name": "web"}}},
			"credentials": []gitlab.M{{"type": "registry", "url": "registry.invalid", "username": "ci", "password": "anotherPassword"}},
		},
	})
	pod := w.Reach(job, "on")
	assert.Equal(t, "MASKED", pod.Labels["leak"])
	var selector []string
	for key, value := range pod.Labels {
		selector = append(selector, key+"="+value)
	}
	labelled := w.Kubectl("get", "secrets,services,poddisruptionbudgets", "-o", "name", "-l", strings.Join(selector, ","))
	for _, part := range []string{pod.Name + "-state", pod.Name + "-credentials", pod.Name + "-pdb", "service/"} {
		assert.Contains(t, labelled, part)
	}
	w.Until("the index has pod_labels", func() bool {
		return strings.Contains(w.Kubectl("get", "secrets", "-o", "name", "-l", "team=jobs,leak=shared"), "/runner-jobs-")
	})
	job.Release("on")
	w.Finish(job, gitlab.Success)
	assert.NotContains(t, fmt.Sprint(runner.Log(), job.Log()), "team is required")
	w.AwaitNoLeftovers()
}
