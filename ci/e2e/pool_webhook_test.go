package e2e

import (
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/certs"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/cluster"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/harness"
)

// poolWebhook has mutate review the world's new pods, and waits until a pod comes back mutated.
func poolWebhook(t *testing.T, w *harness.World, mutate http.HandlerFunc, mutated func(*corev1.Pod) bool) {
	ca, err := certs.NewCA()
	require.NoError(t, err)
	pair, err := ca.Issue("webhook", cluster.Hub)
	require.NoError(t, err)
	certificate, err := tls.X509KeyPair(pair.Cert, pair.Key)
	require.NoError(t, err)
	listener, err := net.Listen("tcp", cluster.Hub+":0")
	require.NoError(t, err)
	server := &httptest.Server{
		Listener: listener,
		Config:   &http.Server{Handler: mutate},
		TLS:      &tls.Config{Certificates: []tls.Certificate{certificate}},
	}
	server.StartTLS()
	t.Cleanup(server.Close)

	w.Apply(fmt.Sprintf(`
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: $NAMESPACE}
webhooks:
- name: place.e2e.invalid
  admissionReviewVersions: [v1]
  sideEffects: None
  clientConfig: {url: %q, caBundle: %q}
  namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: $NAMESPACE}}
  rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]
`, server.URL, base64.StdEncoding.EncodeToString(ca.Cert)))
	probe := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "probe"}, Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "a", Image: "a"}}}}
	w.Until("the webhook is in force", func() bool {
		pod, err := w.Core.Pods(w.Namespace).Create(w.Ctx, probe, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		return err == nil && mutated(pod)
	})
}

// poolReview answers an admission review with what decide makes of a response that allows the pod.
func poolReview(out http.ResponseWriter, in *http.Request, decide func(*corev1.Pod, *admissionv1.AdmissionResponse)) {
	var review admissionv1.AdmissionReview
	var pod corev1.Pod
	if json.NewDecoder(in.Body).Decode(&review) != nil || json.Unmarshal(review.Request.Object.Raw, &pod) != nil {
		out.WriteHeader(http.StatusBadRequest)
		return
	}
	review.Response = &admissionv1.AdmissionResponse{UID: review.Request.UID, Allowed: true}
	decide(&pod, review.Response)
	_ = json.NewEncoder(out).Encode(review)
}

func poolPlacingWebhook(t *testing.T, w *harness.World) {
	poolWebhook(t, w, poolPlace, func(pod *corev1.Pod) bool { return pod.Spec.NodeSelector != nil })
}

// poolPlace sends a pod to node2 if it has the annotation arm/include: "true", and to node1 if not.
func poolPlace(out http.ResponseWriter, in *http.Request) {
	poolReview(out, in, func(pod *corev1.Pod, response *admissionv1.AdmissionResponse) {
		node := "node1"
		if pod.Annotations["arm/include"] == "true" {
			node = "node2"
		}
		response.PatchType = new(admissionv1.PatchTypeJSONPatch)
		response.Patch = fmt.Appendf(nil, `[{"op": "add", "path": "/spec/nodeSelector", "value": {%q: %q}}]`, corev1.LabelHostname, node)
	})
}

func TestPoolFollowsJobsThroughAWebhookOnlyWithTheAnnotation(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	poolPlacingWebhook(t, w)
	const annotations = `pod_annotations = {"arm/include" = "true"}`
	on := func(node string) func(corev1.Pod) bool {
		return func(pod corev1.Pod) bool { return pod.Spec.NodeName == node }
	}

	runner := w.Start(harness.Config{Kubernetes: annotations + poolOf("", "idle_count = 2")})
	w.AwaitPausePods(2, on("node1"))
	runner.AwaitLog("Pause pods may land where a job's pod could not")
	assert.Contains(t, runner.Log(), "they differ in arm/include")
	poolAwaitMetric(w, runner, 2, "pause_pods_misplaced")

	runner.Configure(harness.Config{Kubernetes: annotations + poolOf("pause_"+annotations, "idle_count = 2")})
	job := poolHeldJob(w)
	w.AwaitPausePods(2, on(w.Reach(job, "on").Spec.NodeName))
	poolAwaitMetric(w, runner, 0, "pause_pods_misplaced")
	poolAwaitMetric(w, runner, 0, "problem", `problem="misplaced"`)
	poolFinish(w, job)
}
