package podspec

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

// sizes lists a pod's requests and limits under the names of their settings.
func sizes(pod *corev1.Pod) map[string]string {
	out := map[string]string{}
	add := func(prefix string, r corev1.ResourceRequirements) {
		for kind, list := range map[string]corev1.ResourceList{"_request": r.Requests, "_limit": r.Limits} {
			for name, quantity := range list {
				out[prefix+strings.ReplaceAll(string(name), "-", "_")+kind] = quantity.String()
			}
		}
	}
	for i, prefix := range []string{"", "helper_", "service_", "second_"}[:len(pod.Spec.Containers)] {
		add(prefix, pod.Spec.Containers[i].Resources)
	}
	if pod.Spec.Resources != nil {
		add("pod_", *pod.Spec.Resources)
	}
	return out
}

func TestEveryResourceSettingAndItsGuard(t *testing.T) {
	var settings []string
	for _, prefix := range []string{"", "helper_", "service_", "pod_"} {
		for _, name := range []string{"cpu", "memory", "ephemeral_storage"} {
			if prefix+name != "pod_ephemeral_storage" {
				settings = append(settings, prefix+name+"_request", prefix+name+"_limit")
			}
		}
	}
	for _, setting := range settings {
		t.Run(setting, func(t *testing.T) {
			asks := func(value string) change { return public("KUBERNETES_" + strings.ToUpper(setting) + "=" + value) }
			redis := beside(spec.Image{Name: "redis"})
			plain := setting + " = '1'\n"
			guarded := plain + setting + "_overwrite_max_allowed = '3'"

			assert.Equal(t, map[string]string{setting: "1"}, sizes(planFor(t, plain, redis, asks("2")).Pod), "without a guard")
			assert.Equal(t, []string{ignoring("KUBERNETES_"+strings.ToUpper(setting), setting+"_overwrite_max_allowed")},
				planFor(t, plain, redis, asks("2")).Warnings)
			assert.Equal(t, map[string]string{setting: "1"}, sizes(planFor(t, guarded, redis).Pod))
			assert.Equal(t, map[string]string{setting: "3"}, sizes(planFor(t, guarded, redis, asks("3000m")).Pod))
			_, err := tryPlan(t, guarded, redis, asks("3001m"))
			assertFailure(t, err, spec.ConfigurationError, fmt.Sprintf("this runner's %s_overwrite_max_allowed of 3", setting))
		})
	}
}

func TestQuantitiesThatWouldGetPastAGuard(t *testing.T) {
	for value, want := range map[string]string{
		"0":           "no limit",
		"0.0Gi":       "no limit",
		"-1":          "not a quantity",
		"1e999999999": "not a quantity",
		"1GB":         "not a quantity",
		"99999999Ei":  "more than",
		"1e99":        "more than",
	} {
		t.Run(value, func(t *testing.T) {
			_, err := tryPlan(t, "memory_limit_overwrite_max_allowed = '1Gi'", public("KUBERNETES_MEMORY_LIMIT="+value))
			assertFailure(t, err, spec.ConfigurationError, want)
		})
	}
}

func TestAServicesOwnVariableSizesItAlone(t *testing.T) {
	const keys = "service_cpu_request_overwrite_max_allowed = '4'"
	asking := func(value string) change {
		own := spec.ParseEnvironment([]string{"KUBERNETES_SERVICE_CPU_REQUEST=" + value})
		return beside(spec.Image{Name: "postgres", Variables: own}, spec.Image{Name: "redis"})
	}

	plan := planFor(t, keys, asking("$BIG"), public("BIG=3", "KUBERNETES_SERVICE_CPU_REQUEST=2"))
	assert.Equal(t, map[string]string{"service_cpu_request": "3", "second_cpu_request": "2"}, sizes(plan.Pod))

	_, err := tryPlan(t, keys, asking("5"))
	assertFailure(t, err, spec.ConfigurationError, "service_cpu_request_overwrite_max_allowed of 4")
}

func TestRequests(t *testing.T) {
	const two = "containers: [{resources: {requests: {cpu: 1}}}, {resources: {requests: {cpu: 2}, limits: {cpu: 9}}}]\n"
	for name, tc := range map[string]struct{ pod, want string }{
		"sums containers":             {two, "cpu: '3'"},
		"takes a lone limit":          {"containers: [{resources: {limits: {memory: 1Gi, example.com/gpu: 1}}}]", "{memory: 1Gi, example.com/gpu: '1'}"},
		"takes a larger init":         {two + "initContainers: [{resources: {limits: {cpu: 5}}}]", "cpu: '5'"},
		"adds a sidecar":              {two + "initContainers: [{restartPolicy: Always, resources: {requests: {cpu: 1}}}]", "cpu: '4'"},
		"prefers the pod's request":   {two + "resources: {requests: {cpu: 6}}", "cpu: '6'"},
		"takes the pod's lone limits": {two + "resources: {limits: {cpu: 12, memory: 1Gi}}", "{cpu: '3', memory: 1Gi}"},
	} {
		t.Run(name, func(t *testing.T) {
			var pod corev1.PodSpec
			require.NoError(t, yaml.Unmarshal([]byte(tc.pod), &pod))
			before := pod.DeepCopy()

			assert.YAMLEq(t, tc.want, asYAML(t, Requests(&pod)))
			assert.Equal(t, before, &pod)
		})
	}
}
