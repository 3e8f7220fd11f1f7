//go:build karpenter

package karpenter

import (
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/cluster"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/gitlab"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/harness"
)

const twinSuffix = "-twin"

// startJob holds a job in the middle of its script, and returns its pod.
func startJob(t *testing.T, w *harness.World) (*gitlab.Job, *corev1.Pod) {
	job := w.Submit(gitlab.JobSpec{Script: []string{"@on"}, Hold: []string{"on"}})
	pod := w.PodOf(job)
	twin := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: pod.Name + twinSuffix}, Spec: pod.Spec}
	twin.Spec.NodeName, twin.Spec.NodeSelector = cluster.Nodes[0], nil
	for i := range twin.Spec.Containers {
		twin.Spec.Containers[i].Resources = corev1.ResourceRequirements{}
	}
	_, err := w.Core.Pods(w.Namespace).Create(w.Ctx, twin, metav1.CreateOptions{})
	require.NoError(t, err)
	return job, w.Reach(job, "on")
}

// execInTwins returns the URL of an API server that sends each exec to the pod's twin, and passes
// every other call on as it is.
func execInTwins(t *testing.T, w *harness.World) string {
	config := rest.AnonymousClientConfig(w.REST)
	config.BearerToken, config.NextProtos = w.Token(), []string{"http/1.1"}
	transport, err := rest.TransportFor(config)
	require.NoError(t, err)
	server := httptest.NewServer(&httputil.ReverseProxy{
		Transport: transport,
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(&url.URL{Scheme: "https", Host: cluster.APIAddress})
			if pod, isExec := strings.CutSuffix(r.Out.URL.Path, "/exec"); isExec {
				r.Out.URL.Path = pod + twinSuffix + "/exec"
			}
		},
		ErrorHandler: func(out http.ResponseWriter, _ *http.Request, _ error) { out.WriteHeader(http.StatusBadGateway) },
	})
	t.Cleanup(func() {
		server.Listener.Close()
		server.CloseClientConnections()
	})
	return server.URL
}
