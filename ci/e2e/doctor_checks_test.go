package e2e

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/harness"
	"github.com/gitlabrunner/gitlab-runner/common"
)

// The test is alone because the default priority class, which all pools share, must not exist.
func TestDoctorSendsEachKindOfObjectThroughAdmission(t *testing.T) {
	w := harness.Exclusive(t)
	w.GrantEverywhere(harness.FullRole.With("namespaces", "create", "delete"))
	w.Kubectl("delete", "priorityclass", common.DefaultPausePodPriorityClassName, "--ignore-not-found")
	w.Apply(`
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: $NAMESPACE}
spec:
  matchConstraints:
    resourceRules:
    - apiGroups: ["*"]
      apiVersions: ["*"]
      operations: [CREATE]
      resources: [pods, secrets, services, poddisruptionbudgets, namespaces, deployments, priorityclasses]
  matchConditions: [{name: runner, expression: "request.userInfo.username.contains(':$NAMESPACE:')"}]
  validations: [{expression: "has(object.metadata.labels) && 'team' in object.metadata.labels", message: no team}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: $NAMESPACE}
spec: {policyName: $NAMESPACE, validationActions: [Deny]}`)
	runner := newExaminedRunner(w)
	config := func(jobs, pool string) harness.Config {
		return harness.Config{Kubernetes: "namespace_per_job = true\npod_disruption_budget = true\n" + jobs +
			poolOf("prepull_images = ['"+harness.BashImage+"']\n"+pool, "idle_count = 1")}
	}
	const jobLabels, poolLabels = "pod_labels = {team = 'a'}", "pause_pod_labels = {team = 'a'}"
	ofJobs := []string{"fault namespace", "fault record", "fault index", "fault credentials", "warning service", "fault budget", "fault job pod"}
	ofPool := []string{"fault deployment", "fault priority class", "fault pause pod", "warning pull pod"}
	refused := func(config harness.Config) (checks []string) {
		for _, c := range doctorChecks(t, runner, config) {
			if strings.Contains(c.Message, "no team") {
				checks = append(checks, c.Status+" "+c.Check)
			}
		}
		return checks
	}
	w.Until("the policy is in force", func() bool { return len(refused(config("", ""))) > 0 })

	assert.ElementsMatch(t, ofJobs, refused(config("", poolLabels)))
	assert.ElementsMatch(t, ofPool, refused(config(jobLabels, "")))
	assert.Empty(t, doctorFaults(t, runner, config(jobLabels, poolLabels)))
	assert.Empty(t, w.Kubectl("get", "pods,secrets,services,poddisruptionbudgets,deployments", "--output", "name"))
	assert.Empty(t, w.Kubectl("get", "namespaces,priorityclasses", "--selector", "team=a", "--output", "name"))
}

func requiring(label, value string) string {
	return "affinity.node_affinity.required_during_scheduling_ignored_during_execution.node_selector_terms = " +
		fmt.Sprintf("[{match_expressions = [{key = %q, operator = 'In', values = [%q]}]}]\n", label, value)
}

func TestDoctorCatchesAWebhookThatConstrainsOnePodAlone(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Grant(harness.FullRole.With("nodes", "list"))
	poolWebhook(t, w, func(out http.ResponseWriter, in *http.Request) {
		poolReview(out, in, func(pod *corev1.Pod, response *admissionv1.AdmissionResponse) {
			if pod.Annotations["arm"] != "true" {
				response.PatchType = new(admissionv1.PatchTypeJSONPatch)
				response.Patch = []byte(`[{"op": "add", "path": "/spec/nodeSelector", "value": {"kubernetes.io/arch": "amd64"}}]`)
			}
		})
	}, func(pod *corev1.Pod) bool { return pod.Spec.NodeSelector != nil })
	runner := newExaminedRunner(w)
	const (
		exempt    = "pod_annotations = {arm = 'true'}\n"
		pauseOnly = `placement: after admission, only the pause pod selects nodes with kubernetes.io/arch=amd64, `
	)
	arm, pool := requiring(corev1.LabelArchStable, "arm64"), poolOf("", "idle_count = 1")

	for name, tc := range map[string]struct{ keys, want string }{
		"a fleet chosen by architecture":  {arm + exempt + pool, `^fault ` + pauseOnly + `so no node can take it.*pause_pod_annotations.*differ in arm`},
		"a fleet chosen by another label": {requiring("fleet", "arm") + exempt + pool, `^fault ` + pauseOnly + `and doctor sees no node that takes both`},
		"the job's pod":                   {arm, `^fault placement: no node can take a job's pod: .* no value of kubernetes.io/arch`},
		"both pods exempt":                {arm + exempt + poolOf("pause_"+exempt, "idle_count = 1"), `^ok placement`},
	} {
		w.Run(name, func(t *testing.T) {
			assert.Regexp(t, tc.want, doctorSays(t, runner, "placement", harness.Config{Kubernetes: tc.keys}))
		})
	}
}

func TestDoctorReadsPullSecrets(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Apply(`
{apiVersion: v1, kind: Secret, metadata: {name: opaque}, stringData: {password: the-password}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: puller}, imagePullSecrets: [{name: of-account}]}`)
	createPullSecret(w, "sound", "registry.invalid")
	runner := newExaminedRunner(w)
	says := func(keys string) string {
		return doctorSays(t, runner, "pull secret", harness.Config{Kubernetes: keys})
	}

	assert.Regexp(t, `^ok .*sound.*\nfault .*absent, for jobs, does not exist.* => create it .*\nfault .*opaque.*its type is Opaque`,
		says(`image_pull_secrets = ["sound", "absent", "opaque"]`))
	assert.Regexp(t, `^fault .*of-account, for jobs, does not exist`, says(`service_account = "puller"`))
	assert.Regexp(t, `^fault .*absent, for pause pods, does not exist`, says(poolOf(`pause_pod_image_pull_secrets = ["absent"]`, "idle_count = 1")))
	assert.Regexp(t, `^warning pull secret: cannot tell .*starts empty`, says("namespace_per_job = true\nimage_pull_secrets = ['sound']"))
	w.Grant(harness.FullRole.Without("secrets", "get"))
	assert.Regexp(t, `^warning pull secret: cannot tell whether absent`, says(`image_pull_secrets = ["absent"]`))
}

func createPullSecret(w *harness.World, name, registry string) {
	w.Apply(fmt.Sprintf(`{apiVersion: v1, kind: Secret, metadata: {name: %s}, type: kubernetes.io/dockerconfigjson,
  stringData: {.dockerconfigjson: '{"auths": {%q: {"auth": %q}}}'}}`,
		name, registry, base64.StdEncoding.EncodeToString([]byte(registryUser+":"+registryPassword))))
}

// pushEmpty stores an image with no layer for one architecture, or an index for several.
func (r *privateRegistry) pushEmpty(t *testing.T, w *harness.World, architectures ...string) string {
	t.Helper()
	var index v1.ImageIndex = empty.Index
	var pushed remote.Taggable
	for _, arch := range architectures {
		image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: arch})
		require.NoError(t, err)
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: arch}}})
		pushed = image
	}
	if len(architectures) > 1 {
		pushed = index
	}
	text := r.name(w, strings.Join(architectures, "-"))
	reference, err := name.ParseReference(text, name.Insecure)
	require.NoError(t, err)
	require.NoError(t, remote.Push(reference, pushed, remote.WithAuth(&authn.Basic{Username: registryUser, Password: registryPassword})))
	return text
}

// No node of the cluster is s390x.
func TestDoctorComparesTheHelpersArchitectureWithTheNodes(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	registry := startPrivateRegistry(t, w)
	createPullSecret(w, "login", registry.address)
	foreign, both := registry.pushEmpty(t, w, "s390x"), registry.pushEmpty(t, w, "amd64", "arm64")
	runner := newExaminedRunner(w)
	says := func(image, keys string) string {
		return doctorSays(t, runner, "helper image", harness.Config{Kubernetes: fmt.Sprintf("helper_image = %q\n%s", image, keys)})
	}
	const login = "image_pull_secrets = ['login']\n"
	onS390x := requiring(corev1.LabelArchStable, "s390x")

	assert.Regexp(t, `^fault .*is for amd64 and arm64, by its manifest, but .* may run on s390x`, says(both, login+onS390x))
	assert.Regexp(t, `^ok .*jobs run only on s390x`, says(foreign, login+onS390x))
	assert.Regexp(t, `^ok .*jobs run only on s390x`, says("", onS390x), "the official image")
	assert.Regexp(t, `^fault .*is for amd64, by its tag`, says(registry.address+"/mirror:x86_64-v19.0.0", login+onS390x))
	assert.Regexp(t, `^warning helper image: cannot tell for which architectures .*401`, says(foreign, ""))
	assert.Regexp(t, `^warning helper image: cannot tell whether the helper suits the nodes`, says(foreign, login))

	w.CreatePod("resident", "1Mi")
	w.Until("a pod shows doctor a node", func() bool { return w.Pod("resident").Spec.NodeName != "" })
	assert.Regexp(t, `^fault .*is for s390x, by its manifest, but .* may run on node node\d`, says(foreign, login))
	w.Grant(harness.FullRole.With("nodes", "list"))
	assert.Regexp(t, `^ok .*suits the 2 nodes`, says(both, login))
}

func TestDoctorFindsThePoolOfAnotherRunner(t *testing.T) {
	t.Parallel()
	w, neighbour := harness.New(t), harness.New(t)
	// A toleration stands for a fleet's taint. The pools of other tests are left out of the answer.
	fleet := func(name string) string {
		return fmt.Sprintf("node_tolerations = {%q = ''}\n", neighbour.Namespace+name)
	}
	pool := poolOf("", "idle_count = 1")
	neighbour.Start(harness.Config{Kubernetes: fleet("") + pool})
	neighbour.AwaitPausePods(1)
	runner := newExaminedRunner(w)
	says := func(token, keys string) string {
		var lines []string
		for line := range strings.SplitSeq(doctorSays(t, runner, "shared nodes", harness.Config{Runner: token, Kubernetes: keys}), "\n") {
			if strings.Contains(line, neighbour.Namespace) || strings.Contains(line, "cannot tell") {
				lines = append(lines, line)
			}
		}
		return strings.Join(lines, "\n")
	}
	const other = `token = "glrt-another0123456789"`

	assert.Regexp(t, `^warning shared nodes: cannot tell whether pools outside namespace`, says(other, fleet("")+pool))
	w.GrantEverywhere(harness.FullRole)
	assert.Regexp(t, `^warning .*this runner's jobs can run on .*docs/guides/size-the-pool.md#fleets-that-share-nodes\nwarning .*can run on this pool's nodes`, says(other, fleet("")+pool))
	assert.Regexp(t, `^warning .*this runner's jobs can run on .*docs/guides/size-the-pool.md#fleets-that-share-nodes$`, says(other, fleet("")), "with no pool")
	assert.Empty(t, says(other, fleet("-apart")+pool), "on other nodes")
	assert.Empty(t, says(other, fleet("")+poolOf("pause_pod_priority_class_name = 'ranked'", "idle_count = 1")), "ranked")
	assert.Empty(t, says("", fleet("")+pool), "the runner's own pool")
}
