package podspec

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
	corev1 "k8s.io/api/core/v1"

	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

const patchFlag = "FF_USE_ADVANCED_POD_SPEC_CONFIGURATION"

var patchesOn = public(patchFlag + "=true")

func patchEntry(kind, text string) string {
	return fmt.Sprintf("[[kubernetes.pod_spec]]\nname = 'mine'\npatch_type = %q\npatch = %q\n", kind, text)
}

func TestPatches(t *testing.T) {
	file := filepath.Join(t.TempDir(), "patch.yaml")
	asPowerShellSavesIt, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String("hostname: from-file\r\n")
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(file, []byte(asPowerShellSavesIt), 0o600))
	onNode := corev1.NodeSelectorTerm{MatchFields: []corev1.NodeSelectorRequirement{{Key: "metadata.name", Operator: "In", Values: []string{"n1"}}}}

	for name, tc := range map[string]struct {
		keys string
		want func(*corev1.PodSpec)
	}{
		"strategic merges by name": {
			patchEntry("", "containers: [{name: helper, workingDir: $HOME}]"),
			func(p *corev1.PodSpec) { p.Containers[1].WorkingDir = "$HOME" },
		},
		"merge": {
			patchEntry("merge", `{"hostname": "a", "activeDeadlineSeconds": null}`),
			func(p *corev1.PodSpec) { p.Hostname, p.ActiveDeadlineSeconds = "a", nil },
		},
		"json": {
			patchEntry("json", "[{op: add, path: /containers/0/tty, value: true}]"),
			func(p *corev1.PodSpec) { p.Containers[0].TTY = true },
		},
		"json, below what upstream's pod always has": {
			patchEntry("json", "[{op: add, path: /affinity/nodeAffinity, value: {}}, {op: add, path: /resources/claims, value: [{name: a}]}]"),
			func(p *corev1.PodSpec) {
				p.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{}}
				p.Resources = &corev1.ResourceRequirements{Claims: []corev1.ResourceClaim{{Name: "a"}}}
			},
		},
		"json, removing the same": {
			patchEntry("json", "[{op: remove, path: /affinity}, {op: remove, path: /resources}]"),
			func(*corev1.PodSpec) {},
		},
		"json makes missing parents": {
			patchEntry("json", `[{op: add, path: /nodeSelector/a~1b, value: c}, {op: add, path: /tolerations/0, value: {key: a}},
				{op: add, path: /dnsConfig/searches/-, value: a}, {op: add, path: /containers/1/env/-, value: {name: A}},
				{op: copy, from: /nodeSelector/a~1b, path: /os/name}]`),
			func(p *corev1.PodSpec) {
				p.NodeSelector, p.Tolerations = map[string]string{"a/b": "c"}, []corev1.Toleration{{Key: "a"}}
				p.DNSConfig, p.OS = &corev1.PodDNSConfig{Searches: []string{"a"}}, &corev1.PodOS{Name: "c"}
				p.Containers[1].Env = []corev1.EnvVar{{Name: "A"}}
			},
		},
		"in the file's order, and an empty one does nothing": {
			patchEntry("merge", "hostname: a") + patchEntry("merge", "") + fmt.Sprintf("[[kubernetes.pod_spec]]\npatch_path = %q", file),
			func(p *corev1.PodSpec) { p.Hostname = "from-file" },
		},
		"containers that this pod does not have": {
			patchEntry("", "{initContainers: [{name: init-permissions, tty: true}, {name: init-build-uid-gid-collector, tty: true}], containers: [{name: svc-0, tty: true}]}"),
			func(*corev1.PodSpec) {},
		},
		"one more init container": {
			patchEntry("json", "[{op: add, path: /initContainers/-, value: {name: warm, image: a}}]"),
			func(p *corev1.PodSpec) { p.InitContainers = []corev1.Container{{Name: "warm", Image: "a"}} },
		},
		"a node's name goes through the scheduler": {
			patchEntry("merge", "nodeName: n1"),
			func(p *corev1.PodSpec) {
				p.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{
					RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{onNode}},
				}}
			},
		},
	} {
		t.Run(name, func(t *testing.T) {
			want := planFor(t, "", patchesOn)
			tc.want(&want.Pod.Spec)
			assert.Equal(t, asYAML(t, want), asYAML(t, planFor(t, tc.keys, patchesOn)))
		})
	}
}

func TestInitPermissionsStaysWhenAPatchGivesItWork(t *testing.T) {
	keys := "init_permissions_container_security_context.run_as_user = 0\n" +
		patchEntry("", "initContainers: [{name: init-permissions, command: [chmod, '777', /builds]}]")
	pod := planFor(t, keys, patchesOn).Pod.Spec

	require.Len(t, pod.InitContainers, 1)
	assert.Equal(t, pod.Containers[1].Image, pod.InitContainers[0].Image)
	assert.Equal(t, pod.Containers[1].VolumeMounts, pod.InitContainers[0].VolumeMounts)
	assert.Equal(t, new(int64(0)), pod.InitContainers[0].SecurityContext.RunAsUser)
}

func TestWhoTurnsPatchesOnAndOff(t *testing.T) {
	for name, tc := range map[string]struct {
		runner, job string
		applied     bool
	}{
		"nobody":                            {},
		"the job":                           {job: "true", applied: true},
		"the job cannot undo environment":   {runner: "environment = ['" + patchFlag + "=true']", job: "false", applied: true},
		"the job cannot undo feature_flags": {runner: "feature_flags." + patchFlag + " = true", job: "false", applied: true},
		"the job cannot undo a pinned off":  {runner: "feature_flags." + patchFlag + " = false", job: "true"},
	} {
		t.Run(name, func(t *testing.T) {
			job := testJob(t, tc.runner+"\n"+patchEntry("merge", "hostname: a"), public(patchFlag+"="+tc.job))
			plan, err := ForJob(job, Options{Suffix: testSuffix})
			require.NoError(t, err)

			assert.Equal(t, tc.applied, plan.Pod.Spec.Hostname == "a")
			assert.Equal(t, tc.applied, len(plan.Warnings) == 0)
		})
	}
}

func TestAJobsServiceCannotBecomeTheOperatorsSidecar(t *testing.T) {
	keys := patchEntry("", "containers: [{name: agent, image: agent, securityContext: {privileged: true}}, {name: db, tty: true}]")
	plan := planFor(t, keys, patchesOn, beside(spec.Image{Name: "a", Alias: "agent", Entrypoint: []string{"mine"}}, spec.Image{Name: "b", Alias: "db"}))

	assert.Equal(t, []string{"db", "svc-0"}, plan.ServiceContainers)
	assert.Len(t, plan.Pod.Spec.Containers, 5)
	for _, c := range plan.Pod.Spec.Containers {
		assert.Equal(t, c.Name == "agent", c.SecurityContext.Privileged != nil, c.Name)
		assert.Equal(t, c.Name == "svc-0", len(c.Command) == 1, c.Name)
		assert.Equal(t, c.Name == "db", c.TTY, c.Name)
	}
}

func TestBadPatches(t *testing.T) {
	for want, keys := range map[string]string{
		`reading this runner's pod_spec[0] "mine"`:  patchEntry("", "a: [b"),
		`applying this runner's pod_spec[1] "mine"`: patchEntry("", "") + patchEntry("json", "[{op: remove, path: /missing}]"),
		"/containers/5/tty":                         patchEntry("json", "[{op: add, path: /containers/5/tty, value: true}]"),
		"both patch and patch_path":                 patchEntry("", "a: b") + "patch_path = 'x'",
		"no such file":                              "[[kubernetes.pod_spec]]\npatch_path = 'testdata/missing'",
		"none of strategic":                         patchEntry("other", "a: b"),
		"no valid pod spec":                         patchEntry("merge", "hostNetwork: maybe"),
		"without its build container":               patchEntry("merge", "containers: [{name: build, tty: true}]"),
	} {
		t.Run(want, func(t *testing.T) {
			_, err := tryPlan(t, keys, patchesOn)
			assertFailure(t, err, spec.SystemFailure, want)
		})
	}
}

func TestAFieldThatAPodSpecLacksIsNamed(t *testing.T) {
	plan := planFor(t, patchEntry("merge", "{hostname: a, metadata: {labels: {a: b}}}"), patchesOn)

	assert.Equal(t, "a", plan.Pod.Spec.Hostname)
	require.Len(t, plan.Warnings, 1)
	assert.Contains(t, plan.Warnings[0], `unknown field "metadata"`)
}
