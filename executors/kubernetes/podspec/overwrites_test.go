package podspec

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

// withoutEnv leaves out where an overwrite shows as a mere variable.
func withoutEnv(plan *Plan) *Plan {
	for i := range plan.Pod.Spec.Containers {
		plan.Pod.Spec.Containers[i].Env = nil
	}
	return plan
}

func ignoring(variable, guard string) string {
	return "Ignoring " + variable + ": this runner's config.toml does not set " + guard + " in [runners.kubernetes]"
}

func TestAnIgnoredVariableIsNamedWithItsGuard(t *testing.T) {
	secret := with(spec.Variable{Key: "SECRET", Value: "hunter2hunter2", Masked: true})
	for name, tc := range map[string]struct {
		keys string
		job  change
		want []string
	}{
		"a token": {job: public("KUBERNETES_BEARER_TOKEN=abcdefgh"), want: []string{ignoring("KUBERNETES_BEARER_TOKEN", "bearer_token_overwrite_allowed = true")}},
		"a masked value": {
			job:  public("KUBERNETES_HELPER_MEMORY_LIMIT=$SECRET"),
			want: []string{ignoring("KUBERNETES_HELPER_MEMORY_LIMIT", "helper_memory_limit_overwrite_max_allowed")},
		},
		"a masked value in the name": {
			job:  public("KUBERNETES_POD_LABELS_hunter2hunter2=a=b"),
			want: []string{ignoring("KUBERNETES_POD_LABELS_[MASKED]", "pod_labels_overwrite_allowed")},
		},
		"two services' own variable": {
			job:  beside(slices.Repeat([]spec.Image{{Name: "db", Variables: spec.Variables{{Key: "KUBERNETES_SERVICE_CPU_LIMIT", Value: "1"}}}}, 2)...),
			want: []string{ignoring("KUBERNETES_SERVICE_CPU_LIMIT", "service_cpu_limit_overwrite_max_allowed")},
		},
		"a setting that has no guard": {
			job:  public("KUBERNETES_POD_EPHEMERAL_STORAGE_LIMIT=1Gi"),
			want: []string{"Ignoring KUBERNETES_POD_EPHEMERAL_STORAGE_LIMIT: Kubernetes takes only CPU and memory for a whole pod"},
		},
		"a guard that would not help": {
			keys: "namespace_per_job = true", job: public("KUBERNETES_NAMESPACE_OVERWRITE=mine"),
			want: []string{"Ignoring KUBERNETES_NAMESPACE_OVERWRITE: this runner has namespace_per_job"},
		},
		"empty values":           {job: public("KUBERNETES_CPU_LIMIT=", "KUBERNETES_NAMESPACE_OVERWRITE=", "KUBERNETES_BEARER_TOKEN=")},
		"variables of other use": {job: public("KUBERNETES_SERVICE_HOST=10.0.0.1", "KUBERNETES_VERSION=1.34")},
	} {
		t.Run(name, func(t *testing.T) {
			assert.Equal(t, tc.want, planFor(t, tc.keys, secret, tc.job).Warnings)
		})
	}
}

func TestOverwrites(t *testing.T) {
	for setting, tc := range map[string]struct {
		variable, guard, good, bad string
		got                        func(*corev1.Pod) any
		want                       any
	}{
		"namespace": {
			"KUBERNETES_NAMESPACE_OVERWRITE", "^ci-", "ci-$CI_PROJECT_ID", "kube-system",
			func(p *corev1.Pod) any { return p.Namespace }, "ci-42",
		},
		"service_account": {
			"KUBERNETES_SERVICE_ACCOUNT_OVERWRITE", "^deploy$", "deploy", "deploy-admin",
			func(p *corev1.Pod) any { return p.Spec.ServiceAccountName }, "deploy",
		},
		"pod_labels": {
			"KUBERNETES_POD_LABELS_A", "^team=", "team=red/blue", "owner=me",
			func(p *corev1.Pod) any { return p.Labels["team"] }, "red_blue",
		},
		"pod_annotations": {
			"KUBERNETES_POD_ANNOTATIONS_A", "^note=", "note=a=b", "iam.amazonaws.com/role=admin",
			func(p *corev1.Pod) any { return p.Annotations["note"] }, "a=b",
		},
		"node_selector": {
			"KUBERNETES_NODE_SELECTOR_A", "^size=", "size=big", "pool=production",
			func(p *corev1.Pod) any { return p.Spec.NodeSelector }, map[string]string{"size": "big"},
		},
		"node_tolerations": {
			"KUBERNETES_NODE_TOLERATIONS_A", "^gpu", "gpu=true:NoSchedule", "",
			func(p *corev1.Pod) any { return p.Spec.Tolerations },
			[]corev1.Toleration{{Key: "gpu", Operator: "Equal", Value: "true", Effect: "NoSchedule"}},
		},
	} {
		t.Run(setting, func(t *testing.T) {
			guard := setting + "_overwrite_allowed"
			keys := guard + " = '" + tc.guard + "'"
			good, bad := public(tc.variable+"="+tc.good), public(tc.variable+"="+tc.bad)

			unchanged := withoutEnv(planFor(t, ""))
			unchanged.Warnings = []string{ignoring(tc.variable, guard)}
			assert.Equal(t, unchanged, withoutEnv(planFor(t, "", good)), "without a guard")
			assert.Empty(t, planFor(t, keys, good).Warnings)
			assert.Equal(t, tc.want, tc.got(planFor(t, keys, good).Pod))
			assert.Equal(t, tc.want, tc.got(planFor(t, keys, bad, good).Pod), "only the winning definition counts")
			_, err := tryPlan(t, keys, bad)
			assertFailure(t, err, spec.ConfigurationError, guard)
			_, err = tryPlan(t, guard+" = '('", good)
			assertFailure(t, err, spec.ConfigurationError, "not a regular expression")
		})
	}
}

func TestOverwritesThatPassTheGuardAndAreStillRefused(t *testing.T) {
	const open = `namespace_overwrite_allowed = ".*"
service_account_overwrite_allowed = ".*"
pod_labels_overwrite_allowed = ".*"
pod_annotations_overwrite_allowed = ".*"
node_selector_overwrite_allowed = ".*"`
	for variable, want := range map[string]string{
		"KUBERNETES_NAMESPACE_OVERWRITE=ci/../kube-system":    "Kubernetes does not take",
		"KUBERNETES_SERVICE_ACCOUNT_OVERWRITE=Not A Name":     "Kubernetes does not take",
		"KUBERNETES_POD_LABELS_1=team":                        "key=value",
		"KUBERNETES_POD_LABELS_1==red":                        "Kubernetes does not take",
		"KUBERNETES_NODE_SELECTOR_1=kubernetes.io/arch=a/b:c": "Kubernetes does not take",
		"KUBERNETES_NODE_SELECTOR_1=kubernetes.io/os=windows": "does not support Windows",
		"KUBERNETES_POD_ANNOTATIONS_1=$SECRET=a":              "masked",
		"KUBERNETES_NODE_SELECTOR_1=a=" + testToken:           "masked",
	} {
		t.Run(variable, func(t *testing.T) {
			_, err := tryPlan(t, open, public(variable), with(spec.Variable{Key: "SECRET", Value: "hunter2hunter2", Masked: true}))
			assertFailure(t, err, spec.ConfigurationError, want)
			assert.NotContains(t, err.Error(), "hunter2")
		})
	}
}

func TestAJobCannotTouchReservedKeys(t *testing.T) {
	const open = "pod_labels_overwrite_allowed = '.*'\npod_annotations_overwrite_allowed = '.*'"
	want := planFor(t, open).Pod.ObjectMeta
	for _, key := range []string{LabelShortToken, LabelPodName, AnnotationJobTimeout, "job.runner.gitlab.com/url", "runner.gitlab.com/pause-pod", "Runner.GitLab.com/state"} {
		t.Run(key, func(t *testing.T) {
			plan := planFor(t, open, public("KUBERNETES_POD_LABELS_1="+key+"=x", "KUBERNETES_POD_ANNOTATIONS_1="+key+"=x"))
			assert.Equal(t, want, plan.Pod.ObjectMeta)
			assert.Len(t, plan.Warnings, 2)
		})
	}
}

func TestAValueThatPassedItsGuardIsNotExpandedAgain(t *testing.T) {
	plan := planFor(t, `pod_annotations_overwrite_allowed = '^role=[^a]*$'`,
		public("X=admin"), with(spec.Variable{Key: "KUBERNETES_POD_ANNOTATIONS_1", Value: "role=$X", Raw: true}))

	assert.Equal(t, "$X", plan.Pod.Annotations["role"])
}

func TestAnEmptyTolerationToleratesEverything(t *testing.T) {
	plan := planFor(t, "node_tolerations_overwrite_allowed = '.*'", public("KUBERNETES_NODE_TOLERATIONS_ALL="))

	assert.Equal(t, []corev1.Toleration{{Operator: "Exists"}}, plan.Pod.Spec.Tolerations)
}

func TestTarget(t *testing.T) {
	asks := public("KUBERNETES_NAMESPACE_OVERWRITE=mine", "KUBERNETES_BEARER_TOKEN=my-own-token\n")
	for name, tc := range map[string]struct{ keys, namespace, token string }{
		"default":           {"", "default", ""},
		"no guards":         {"namespace = 'ci'\nbearer_token = 'the-runners'", "ci", ""},
		"both guards":       {"namespace_overwrite_allowed = '.*'\nbearer_token_overwrite_allowed = true", "mine", "my-own-token"},
		"a namespace a job": {"namespace_overwrite_allowed = '.*'\nnamespace_per_job = true", "ci-job-7", ""},
	} {
		t.Run(name, func(t *testing.T) {
			namespace, token, err := Target(testJob(t, "[kubernetes]\n"+tc.keys, asks))
			require.NoError(t, err)
			plan := planFor(t, tc.keys, asks)

			assert.Equal(t, []string{tc.namespace, tc.token}, []string{namespace, token})
			assert.Equal(t, []string{tc.namespace, tc.token}, []string{plan.Pod.Namespace, plan.BearerToken})
			assert.Equal(t, strings.Contains(tc.keys, "per_job"), plan.OwnNamespace)
			assert.NotContains(t, asYAML(t, []any{plan.Pod, plan.Notes}), "my-own-token")
		})
	}
}
