package autoscaler

import (
	"maps"
	"testing"
	"time"

	"github.com/sirupsen/logrus"
	logtest "github.com/sirupsen/logrus/hooks/test"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gitlabrunner/gitlab-runner/common"
)

type policy = common.AutoscalerPolicyConfig

func testRunner(policies ...policy) *common.RunnerConfig {
	runner := &common.RunnerConfig{Name: "test", URL: "https://gitlab.example.com", ID: 7, Token: "glrt-AbCdEfGhIjKlMnOp", Executor: "kubernetes"}
	runner.Kubernetes.Namespace, runner.Kubernetes.MemoryRequest = "ci", "1Gi"
	if len(policies) > 0 {
		runner.Kubernetes.Autoscaler = &common.KubernetesAutoscalerConfig{Policy: policies}
	}
	return runner
}

func quantities(pairs ...string) corev1.ResourceList {
	list := corev1.ResourceList{}
	for i := 0; i < len(pairs); i += 2 {
		list[corev1.ResourceName(pairs[i])] = resource.MustParse(pairs[i+1])
	}
	return list
}

func printed(list corev1.ResourceList) map[corev1.ResourceName]string {
	texts := map[corev1.ResourceName]string{}
	for name, quantity := range list {
		texts[name] = quantity.String()
	}
	return texts
}

func TestBuildDeploymentMetadata(t *testing.T) {
	type entries = map[string]string
	lookAlikes := entries{
		"notrunner.gitlab.com/a": "1", "runner.gitlab.com.example.org/a": "2", "gitlab.com/a": "3", "example.com/runner.gitlab.com": "4",
	}
	tests := map[string]struct {
		given, kept entries
		dropped     []string
	}{
		"without the keys the metadata is upstream's": {},
		"empty tables change nothing":                 {given: entries{}},
		"entries are merged as they are written": {
			given: entries{"team": "platform-ci", "tags.datadoghq.com/env": "prd", "empty": "", "job": "$CI_JOB_ID"},
			kept:  entries{"team": "platform-ci", "tags.datadoghq.com/env": "prd", "empty": "", "job": "$CI_JOB_ID"},
		},
		"managed labels cannot be replaced": {
			given:   entries{labelPausePod: "false", labelShortToken: "x", labelSystemID: "y"},
			dropped: []string{labelShortToken, labelSystemID, labelPausePod},
		},
		"the reserved domain and its subdomains are dropped": {
			given:   entries{"runner.gitlab.com/a": "1", "a.b.runner.gitlab.com/a": "2", "team": "ci"},
			kept:    entries{"team": "ci"},
			dropped: []string{"a.b.runner.gitlab.com/a", "runner.gitlab.com/a"},
		},
		"look-alikes are kept": {given: lookAlikes, kept: lookAlikes},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			runner := testRunner(policy{IdleCount: 1})
			runner.Kubernetes.PodLabels = entries{"jobs": "only"}
			runner.Kubernetes.PodAnnotations = entries{"pod-cleanup.gitlab.com/ttl": "1h"}
			runner.Kubernetes.RunningPodAnnotations = entries{"karpenter.sh/do-not-disrupt": "true"}
			config := runner.Kubernetes.Autoscaler
			config.PausePodLabels, config.PausePodAnnotations = maps.Clone(tt.given), maps.Clone(tt.given)
			log, hook := logtest.NewNullLogger()
			log.SetLevel(logrus.DebugLevel)

			d := buildDeployment(runner, "s_0123456789ab", &corev1.PodSpec{}, log)

			managed := entries{
				"runner.gitlab.com/pause-pod":         "true",
				"manager.runner.gitlab.com/id-short":  "AbCdEfGhI",
				"manager.runner.gitlab.com/system-id": "s_0123456789ab",
			}
			labels := maps.Clone(managed)
			maps.Copy(labels, tt.kept)
			assert.Equal(t, metav1.ObjectMeta{Labels: labels, Annotations: tt.kept}, d.Spec.Template.ObjectMeta)
			assert.Equal(t, &metav1.LabelSelector{MatchLabels: managed}, d.Spec.Selector)
			assert.Equal(t, metav1.ObjectMeta{Name: "runner-pause-abcdefghi-s0123456789ab", Namespace: "ci", Labels: labels}, d.ObjectMeta)
			assert.Equal(t, tt.given, config.PausePodLabels, "the config was changed")

			var logged []string
			for _, entry := range hook.AllEntries() {
				assert.Equal(t, logrus.DebugLevel, entry.Level)
				logged = append(logged, entry.Data["key"].(string))
			}
			assert.Equal(t, append(tt.dropped, tt.dropped...), logged, "one line for each label, and one for each annotation")
		})
	}
}

func TestBuildDeploymentTakesTheJobsPlace(t *testing.T) {
	jobs := &metav1.LabelSelector{MatchLabels: map[string]string{"app": "job"}}
	terms := []corev1.PodAffinityTerm{{TopologyKey: corev1.LabelHostname, LabelSelector: jobs}}
	nodes := &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: requireNodes("fleet", "ci")}
	job := &corev1.PodSpec{
		Containers:         []corev1.Container{{Name: "build", Image: "app"}},
		Volumes:            []corev1.Volume{{Name: "repo"}},
		NodeSelector:       map[string]string{"arch": "arm64"},
		Tolerations:        []corev1.Toleration{{Key: "ci", Operator: corev1.TolerationOpExists}},
		SchedulerName:      "packer",
		RuntimeClassName:   new("gvisor"),
		ServiceAccountName: "jobs",
		PriorityClassName:  "high",
		ImagePullSecrets:   []corev1.LocalObjectReference{{Name: "jobs"}},
		SecurityContext:    &corev1.PodSecurityContext{RunAsUser: new(int64(0))},
		Affinity: &corev1.Affinity{
			NodeAffinity:    nodes,
			PodAffinity:     &corev1.PodAffinity{RequiredDuringSchedulingIgnoredDuringExecution: terms},
			PodAntiAffinity: &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: terms},
		},
		TopologySpreadConstraints: []corev1.TopologySpreadConstraint{
			{MaxSkew: 2, TopologyKey: "zone", WhenUnsatisfiable: corev1.DoNotSchedule, LabelSelector: jobs, MatchLabelKeys: []string{"pod"}},
		},
	}
	before := job.DeepCopy()
	runner := testRunner(policy{IdleCount: 1})
	runner.Kubernetes.Autoscaler.PausePodImagePullSecrets = []string{"", "mirror"}

	d := buildDeployment(runner, "s_1", job, logrus.New())

	assert.Equal(t, corev1.PodSpec{
		Containers: []corev1.Container{{Name: "pause", Image: "registry.k8s.io/pause:3.10", SecurityContext: &corev1.SecurityContext{
			AllowPrivilegeEscalation: new(false),
			ReadOnlyRootFilesystem:   new(true),
			Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
		}}},
		SecurityContext: &corev1.PodSecurityContext{
			RunAsNonRoot: new(true), SeccompProfile: &corev1.SeccompProfile{Type: "RuntimeDefault"},
		},
		NodeSelector:                  job.NodeSelector,
		Tolerations:                   job.Tolerations,
		SchedulerName:                 "packer",
		RuntimeClassName:              new("gvisor"),
		ServiceAccountName:            "jobs",
		AutomountServiceAccountToken:  new(false),
		PriorityClassName:             "gitlab-runner-idle-capacity",
		ImagePullSecrets:              []corev1.LocalObjectReference{{Name: "mirror"}},
		TerminationGracePeriodSeconds: new(int64(0)),
		Affinity:                      &corev1.Affinity{NodeAffinity: nodes},
		TopologySpreadConstraints: []corev1.TopologySpreadConstraint{
			{MaxSkew: 2, TopologyKey: "zone", WhenUnsatisfiable: corev1.DoNotSchedule, LabelSelector: d.Spec.Selector},
		},
	}, d.Spec.Template.Spec)
	assert.Equal(t, before, job)
}

func TestDeploymentHasTheJobsSize(t *testing.T) {
	tests := map[string]struct {
		configure        func(*common.RunnerConfig)
		requests, limits corev1.ResourceList
	}{
		"build, helper and services add up": {
			configure: func(r *common.RunnerConfig) {
				k := &r.Kubernetes
				k.CPURequest, k.HelperCPURequest, k.ServiceCPURequest, k.HelperMemoryRequest = "1", "100m", "400m", "128Mi"
				k.Services = []common.Service{{Name: "postgres:17"}}
			},
			requests: quantities("cpu", "1500m", "memory", "1152Mi"), limits: quantities("cpu", "1500m", "memory", "1152Mi"),
		},
		"a limit alone is a request": {
			configure: func(r *common.RunnerConfig) { r.Kubernetes.CPULimit = "2" },
			requests:  quantities("cpu", "2", "memory", "1Gi"), limits: quantities("cpu", "2", "memory", "1Gi"),
		},
		"limits leave enough to start": {
			configure: func(r *common.RunnerConfig) { r.Kubernetes.CPURequest, r.Kubernetes.MemoryRequest = "1m", "1Mi" },
			requests:  quantities("cpu", "1m", "memory", "1Mi"), limits: quantities("cpu", "50m", "memory", "16Mi"),
		},
		"a patch counts": {
			configure: func(r *common.RunnerConfig) {
				r.FeatureFlags = map[string]bool{"FF_USE_ADVANCED_POD_SPEC_CONFIGURATION": true}
				r.Kubernetes.PodSpec = []common.KubernetesPodSpec{{Patch: `containers: [{name: build, resources: {limits: {example.com/gpu: 1}}}]`}}
			},
			requests: quantities("example.com/gpu", "1", "memory", "1Gi"), limits: quantities("example.com/gpu", "1", "memory", "1Gi"),
		},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			runner := testRunner(policy{IdleCount: 3})
			tt.configure(runner)
			d, err := Deployment(runner, "s_1", time.Now())
			require.NoError(t, err)
			resources := d.Spec.Template.Spec.Containers[0].Resources
			assert.Equal(t, printed(tt.requests), printed(resources.Requests))
			assert.Equal(t, printed(tt.limits), printed(resources.Limits))
			assert.Equal(t, 3, replicas(d))
		})
	}
}

func TestUpdatedLabels(t *testing.T) {
	type entries = map[string]string
	pool := func(own, pods entries) *appsv1.Deployment {
		d := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Labels: own}}
		d.Spec.Template.Labels = pods
		return d
	}
	for name, tt := range map[string]struct{ own, pods, desired, want entries }{
		"adds what only the pods had": {pods: entries{"team": "ci"}, desired: entries{"team": "ci"}, want: entries{"team": "ci"}},
		"follows a renamed key":       {own: entries{"team": "ci"}, pods: entries{"team": "ci"}, desired: entries{"owner": "ci"}, want: entries{"owner": "ci"}},
		"keeps what others have set":  {own: entries{"team": "b", "audit": ""}, pods: entries{"team": "a"}, want: entries{"team": "b", "audit": ""}},
	} {
		t.Run(name, func(t *testing.T) {
			assert.Equal(t, tt.want, updatedLabels(pool(tt.own, tt.pods), pool(tt.desired, tt.desired)))
		})
	}
}

func TestThePriorityClassHasOnlyTheConfiguredLabels(t *testing.T) {
	w, runner := newWorld(t), testRunner(policy{IdleCount: 1})
	runner.Kubernetes.Autoscaler.PausePodLabels = map[string]string{"team": "ci"}
	w.start(runner, "a")
	w.run(time.Second)
	assert.Equal(t, map[string]string{"team": "ci"}, w.class.Labels)
}
