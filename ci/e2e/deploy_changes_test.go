package e2e

import (
	"crypto/rand"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/gitlab"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/harness"
)

const ownNamespaceValues = `
variable: CI_SERVER_TOKEN
cpu: 10m
config: |
  [[runners]]
    url = "{{ .Values.gitlabUrl }}"
    token = "${{ .Values.variable }}"
    executor = "kubernetes"
    [runners.kubernetes]
      namespace = "{{ .Values.jobs }}"
      image = "` + harness.BashImage + `"
      helper_image = "{{ .Values.image }}"
      cpu_request = "{{ .Values.cpu }}"
      autoscaler = {policy = [{idle_count = 2}]}
`

func TestOurChartSurvivesABadConfigAndANewTokenAndLeavesNoPool(t *testing.T) {
	t.Parallel()
	w, jobs := harness.New(t), harness.New(t)
	w.UseGitLab(gitlab.Options{TLS: true})
	createSecrets(w)
	r := installChart(t, w, ourChart, "--values", w.WriteFile("values.yaml", ownNamespaceValues), "--set",
		fmt.Sprintf("image=%s,gitlabUrl=%s,tokenSecret=token,certsSecret=certs,jobs=%s", pushRelease(t, w), w.GitLab.URL, jobs.Namespace))
	manager := r.awaitManager()
	job := managerHeldJob(w)
	w.Reach(job, "on")
	const shortToken = "manager.runner.gitlab.com/id-short"
	jobs.AwaitPausePods(2)

	config := func() string { return w.Kubectl("get", "secret", releaseName+"-config", "-o", "jsonpath={.data}") }
	good := config()
	for value, cause := range map[string]string{"cpu=two": "cpu_request", "variable=MISSPELT": "expands to nothing"} {
		output, err := helm(w, "upgrade", releaseName, ourChart, "--reuse-values", "--set", value)
		require.Error(t, err, value)
		assert.Contains(t, output, cause)
		assert.Equal(t, good, config())
	}
	assert.NotContains(t, w.Kubectl("get", "secrets", "-o", "name"), releaseName+"-check")

	// The token is changed as docs/guides/upgrade.md#change-the-token says.
	sealedWith, since := recordTokens(jobs), time.Now()
	w.GitLab.AddRunner("glrt-successor0123456789")
	w.Kubectl("patch", "secret", "token", "-p", `{"stringData": {"runner-token": "glrt-successor0123456789\n"}}`)
	w.Until("the job's record is sealed anew", func() bool {
		r.refreshVolumes(manager)
		return recordTokens(jobs) != sealedWith
	})
	jobs.AwaitPausePods(2, poolLabelled(shortToken, "successor"))
	jobs.Until("one Deployment is left", func() bool { return len(poolDeployments(t, jobs)) == 1 })
	_, most := poolRange(jobs, since)
	assert.LessOrEqual(t, most, 3, "the room was held twice")

	w.KillContainer(manager, "manager")
	w.AwaitLog(job, "has taken over")
	job.Release("on")
	w.Finish(job, gitlab.Success)
	assert.Len(t, job.Reached("on"), 1)

	require.Len(t, poolDeployments(t, jobs), 1)
	output, err := helm(w, "uninstall", releaseName)
	require.NoError(t, err, output)
	jobs.Until("the pool is gone", func() bool { return len(poolDeployments(t, jobs)) == 0 })
	jobs.AwaitPausePods(0)
}

const platformValues = `
tokenSecret: token
certsSecret: certs
tokens: {ARM: {secret: more, key: arm}}
serviceAccount: {create: false, name: existing}
commonLabels: {team: 42, app.kubernetes.io/name: ignored}
commonAnnotations: {contact: "ci: #help"}
topologySpreadConstraints: [{maxSkew: 1, topologyKey: kubernetes.io/hostname, whenUnsatisfiable: ScheduleAnyway}]
`

func TestOurChartTakesAnAccountLabelsSpreadAndSeveralTokens(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.UseGitLab(gitlab.Options{TLS: true})
	createSecrets(w)
	second := w.GitLab.AddRunner("glrt-" + rand.Text())
	w.Apply(fmt.Sprintf("{apiVersion: v1, kind: Secret, metadata: {name: more}, stringData: {arm: %q}}", second.Token()))
	w.Apply("{apiVersion: v1, kind: ServiceAccount, metadata: {name: existing}}")
	r := installChart(t, w, ourChart, "--values", w.WriteFile("values.yaml", platformValues),
		"--set", fmt.Sprintf("image=%s,gitlabUrl=%s", pushRelease(t, w), w.GitLab.URL))
	manager := w.Pod(r.awaitManager())

	assert.Equal(t, "existing", manager.Spec.ServiceAccountName)
	require.Len(t, manager.Spec.TopologySpreadConstraints, 1)
	assert.Equal(t, releaseName, manager.Spec.TopologySpreadConstraints[0].LabelSelector.MatchLabels["app.kubernetes.io/instance"])
	assert.Equal(t, 2, strings.Count(r.exec(manager.Name, "gitlab-runner", "verify"), "is valid"))
	w.Finish(w.Submit(gitlab.JobSpec{Runner: second, Image: harness.BashImage, Script: []string{"true"}}), gitlab.Success)

	contacts := w.Kubectl("get", "pods,deployments,secrets,roles,rolebindings,serviceaccounts", "-l", "team=42",
		"-o", `jsonpath={range .items[*]}{.kind} {.metadata.annotations.contact},{end}`)
	assert.Equal(t, "Pod ci: #help,Deployment ci: #help,Secret ci: #help,Role ci: #help,RoleBinding ci: #help,", contacts)
}

func TestOurChartsSchemaTakesTheValuesOfTheRelease(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	// With --reuse-values, the new chart sees these and none of its own defaults.
	const absent = "tokens=null,checkConfig=null,commonLabels=null,commonAnnotations=null,serviceAccount.create=null,serviceAccount.name=null"
	output, err := helm(w, "template", releaseName, ourChart, "--values", "testdata/released-values.yaml", "--set", absent)
	require.NoError(t, err, output)
	for _, part := range []string{"kind: ServiceAccount", "kind: Job", "replicas: 2", "sources: []", "priorityClassName:"} {
		assert.Contains(t, output, part)
	}
}
