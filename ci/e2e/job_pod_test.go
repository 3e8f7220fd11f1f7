package e2e

import (
	"crypto/rand"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/gitlab"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/harness"
)

// restrictedKeys make a job's pod meet the restricted Pod Security Standard, with a read-only root.
const restrictedKeys = `
allow_privilege_escalation = false
cap_drop = ["ALL"]
pod_security_context = {run_as_non_root = true, run_as_user = 1000, seccomp_profile = {type = "RuntimeDefault"}}
build_container_security_context = {read_only_root_filesystem = true}
helper_container_security_context = {read_only_root_filesystem = true, run_as_user = 1001}
`

func restrictNamespace(w *harness.World) {
	w.Kubectl("label", "--overwrite", "namespace", w.Namespace, "pod-security.kubernetes.io/enforce=restricted")
}

func TestOverwritesPatchesAndBudget(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Apply("{apiVersion: v1, kind: ServiceAccount, metadata: {name: deployer}}")
	w.LabelNode("node2", w.Namespace, "chosen")
	w.Start(harness.Config{
		Runner: `environment = ["FF_USE_ADVANCED_POD_SPEC_CONFIGURATION=true"]`,
		Kubernetes: `
pod_disruption_budget = true
service_account_overwrite_allowed = "^deployer$"
pod_labels_overwrite_allowed = ".*"
pod_annotations_overwrite_allowed = ".*"
node_selector_overwrite_allowed = "=chosen$"
node_tolerations_overwrite_allowed = "^gpu"
memory_limit_overwrite_max_allowed = "256Mi"
allowed_images = ["e2e.invalid/b*"]
allowed_services = ["redis:*"]
allowed_pull_policies = ["if-not-present"]
allowed_users = ["1234"]
pod_spec = [
  {patch = "{initContainers: [{name: init-permissions, tty: true}], containers: [{name: build, env: [{name: STRATEGIC, value: one}]}]}"},
  {patch_type = "merge", patch = "hostname: two"},
  {patch_type = "json", patch = "[{op: add, path: /containers/0/env/-, value: {name: JSON, value: three}}]"},
]`,
	})

	job := w.Submit(gitlab.JobSpec{
		Script: []string{`echo "patched: $STRATEGIC $(hostname) $JSON, as $(id -u)"`, "@up"}, Hold: []string{"up"},
		Payload: gitlab.M{"image": gitlab.M{"name": harness.BusyboxImage, "executor_opts": gitlab.M{"kubernetes": gitlab.M{"user": 1234}}}},
		Vars: map[string]string{
			"FF_USE_ADVANCED_POD_SPEC_CONFIGURATION": "false",
			"KUBERNETES_NAMESPACE_OVERWRITE":         "has-no-guard",
			"KUBERNETES_CPU_REQUEST":                 "1000",
			"KUBERNETES_SERVICE_ACCOUNT_OVERWRITE":   "deployer",
			"KUBERNETES_POD_LABELS_1":                "team=red",
			"KUBERNETES_POD_LABELS_2":                harness.PauseLabel + "=true",
			"KUBERNETES_POD_ANNOTATIONS_1":           "project=$CI_PROJECT_PATH",
			"KUBERNETES_POD_ANNOTATIONS_2":           harness.JobIDAnnotation + "=1",
			"KUBERNETES_NODE_SELECTOR_1":             w.Namespace + "=chosen",
			"KUBERNETES_NODE_TOLERATIONS_1":          "gpu:NoSchedule",
			"KUBERNETES_MEMORY_LIMIT":                "128Mi",
		},
	})
	pod := w.Reach(job, "up")
	assert.Equal(t, []string{"deployer", "node2", "red", "", "group/project", "128Mi"}, []string{
		pod.Spec.ServiceAccountName, pod.Spec.NodeName, pod.Labels["team"], pod.Labels[harness.PauseLabel],
		pod.Annotations["project"], pod.Spec.Containers[1].Resources.Limits.Memory().String(),
	})
	assert.Contains(t, pod.Spec.Tolerations, corev1.Toleration{Key: "gpu", Operator: "Exists", Effect: "NoSchedule"})
	assert.Empty(t, pod.Spec.InitContainers)
	w.Until("the budget refuses an eviction", func() bool {
		eviction := &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Name: pod.Name, Namespace: w.Namespace}, DeleteOptions: &metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}}}
		return apierrors.IsTooManyRequests(w.Core.Pods(w.Namespace).EvictV1(w.Ctx, eviction))
	})
	job.Release("up")
	w.Finish(job, gitlab.Success)
	assert.Contains(t, job.Lines(), "patched: one two three, as 1234")

	variable := func(key, value string) gitlab.JobSpec { return gitlab.JobSpec{Vars: map[string]string{key: value}} }
	for guard, spec := range map[string]gitlab.JobSpec{
		"service_account_overwrite_allowed":           variable("KUBERNETES_SERVICE_ACCOUNT_OVERWRITE", harness.ServiceAccount),
		"node_selector_overwrite_allowed":             variable("KUBERNETES_NODE_SELECTOR_1", "pool=production"),
		"node_tolerations_overwrite_allowed":          variable("KUBERNETES_NODE_TOLERATIONS_1", ""),
		"memory_limit_overwrite_max_allowed of 256Mi": variable("KUBERNETES_MEMORY_LIMIT", "0"),
		"holds a masked value":                        variable("KUBERNETES_POD_ANNOTATIONS_1", "$CI_JOB_TOKEN=token"),
		"allowed_images":                              {Image: harness.GitImage},
		"allowed_services":                            {Services: []gitlab.M{{"name": harness.GitImage}}},
		"allowed_pull_policies":                       {Payload: gitlab.M{"image": gitlab.M{"name": harness.BashImage, "pull_policy": []string{"never"}}}},
	} {
		w.Run(guard, func(t *testing.T) {
			spec.Script = []string{"true"}
			refused := w.Submit(spec)
			reason := "runner_configuration_error"
			if guard == "allowed_images" || guard == "allowed_services" {
				reason = "runner_system_failure"
			}
			assertFailed(t, w, refused, reason, guard)
		})
	}
	for _, event := range w.PodEvents() {
		require.Equal(t, strconv.FormatInt(job.ID, 10), event.Pod.Annotations[harness.JobIDAnnotation], "a refused job had a pod")
	}
	w.AwaitNoLeftovers()
	w.Until("the budget is gone", func() bool { return strings.TrimSpace(w.Kubectl("get", "pdb", "-o=name")) == "" })
}

func TestAJobBringsItsNamespaceAndToken(t *testing.T) {
	t.Parallel()
	w, other := harness.New(t), harness.New(t)
	w.Start(harness.Config{Kubernetes: "bearer_token_overwrite_allowed = true\nnamespace_overwrite_allowed = '^" + other.Namespace + "$'"})
	submit := func(namespace, token string) *gitlab.Job {
		return w.Submit(gitlab.JobSpec{
			Script: []string{"@up"}, Hold: []string{"up"},
			Vars:      map[string]string{"KUBERNETES_NAMESPACE_OVERWRITE": namespace},
			Variables: []gitlab.Variable{{Key: "KUBERNETES_BEARER_TOKEN", Value: token}},
		})
	}

	job := submit(other.Namespace, other.Token())
	w.Reach(job, "up")
	assert.NotContains(t, other.PodOf(job).String(), other.Token())
	job.Release("up")
	w.Finish(job, gitlab.Success)

	for cause, refused := range map[string]*gitlab.Job{
		"namespace_overwrite_allowed": submit(w.Namespace, other.Token()),
		"forbidden":                   submit(other.Namespace, ""),
	} {
		w.Finish(refused, gitlab.Failed)
		assert.Contains(t, refused.Log(), cause)
	}
	other.AwaitNoLeftovers()
	assert.Empty(t, w.PodEvents())
}

func TestNamespacePerJob(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.GrantEverywhere(harness.StockRole.With("namespaces", "create", "delete"))
	// With the usual token, a runner that sees every namespace would take over the jobs of other tests.
	token := w.GitLab.AddRunner("glrt-" + rand.Text()).Token()
	runner := w.Start(harness.Config{Runner: fmt.Sprintf("token = %q", token), Kubernetes: "namespace_per_job = true\npod_labels = {team = 'jobs'}"})

	job := managerHeldJob(w, "echo in=$(cat /var/run/secrets/kubernetes.io/serviceaccount/namespace)")
	w.Reach(job, "on")
	namespace := fmt.Sprintf("ci-job-%d", job.ID)
	assert.Equal(t, "jobs", w.Kubectl("get", "namespace", namespace, "-o", "jsonpath={.metadata.labels.team}"))
	listed, _ := runner.CLI("jobs")
	assert.Regexp(t, `^JOB.*\n`+idOf(job)+` +\S+ +running .* node\d\n$`, listed)
	output, _ := runner.CLI("shell", idOf(job), "--", "cat", "/var/run/secrets/kubernetes.io/serviceaccount/namespace")
	assert.Equal(t, namespace, output)
	job.Release("on")
	w.Finish(job, gitlab.Success)

	assert.Contains(t, job.Lines(), "in="+namespace)
	w.Until("the job's namespace is deleted", func() bool {
		left, err := w.Core.Namespaces().Get(w.Ctx, namespace, metav1.GetOptions{})
		return apierrors.IsNotFound(err) || err == nil && left.DeletionTimestamp != nil
	})
}

func TestRestrictedNamespaceWithTheLeastRole(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	restrictNamespace(w)
	w.Grant(harness.StockRole.Without("pods", "list", "watch"))
	w.Start(harness.Config{Kubernetes: restrictedKeys})

	job := w.Submit(gitlab.JobSpec{
		Image:     harness.GitImage,
		Variables: []gitlab.Variable{{Key: "FILE", Value: "from a file", File: true}},
		Script: []string{
			"touch /tmp/file || echo the root is read-only", "git log --oneline", `echo "$(cat "$FILE")"`, "echo built >>README.md",
		},
		After:     []string{"echo after, as $(id -u)"},
		Artifacts: []gitlab.M{{"paths": []string{"README.md"}, "artifact_type": "archive", "artifact_format": "zip"}},
	})
	w.Finish(job, gitlab.Success)

	assert.Subset(t, job.Lines(), []string{"the root is read-only", "from a file", "after, as 1000"})
	assert.NotNil(t, job.Artifact("archive"))
	w.AwaitNoLeftovers()
}
