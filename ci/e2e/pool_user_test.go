package e2e

import (
	"fmt"
	"net/http"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/harness"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/images"
)

const (
	standardPauseImage = "registry.k8s.io/pause:3.10"
	allottedUser       = 1000680000
)

// poolAllotUser does to the world's pods what OpenShift's restricted-v2 constraint does: it gives a pod with
// no user ID the namespace's, and refuses any other.
func poolAllotUser(out http.ResponseWriter, in *http.Request) {
	poolReview(out, in, func(pod *corev1.Pod, response *admissionv1.AdmissionResponse) {
		if security := pod.Spec.SecurityContext; security != nil && security.RunAsUser != nil && *security.RunAsUser != allottedUser {
			response.Allowed, response.Result = false, &metav1.Status{Code: http.StatusForbidden, Message: "runAsUser is out of range"}
			return
		}
		response.PatchType = new(admissionv1.PatchTypeJSONPatch)
		response.Patch = fmt.Appendf(nil, `[{"op": "add", "path": "/spec/securityContext/runAsUser", "value": %d}]`, allottedUser)
	})
}

// poolRunsAs matches pause pods with this image and user ID, where 0 stands for none.
func poolRunsAs(image string, user int64) func(corev1.Pod) bool {
	return func(pod corev1.Pod) bool {
		return pod.Spec.Containers[0].Image == image && ptr.Deref(pod.Spec.SecurityContext.RunAsUser, 0) == user
	}
}

func poolWithImage(image string) harness.Config {
	return harness.Config{Kubernetes: poolOf(fmt.Sprintf("pause_pod_image = %q", image), "idle_count = 2")}
}

func poolImageWithUser(w *harness.World, user string) string {
	spec := images.Pause()
	spec.User = user
	return w.Image("pause", spec)
}

func TestPoolNamesAUserOnlyForAnImageThatNeedsOne(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Grant(harness.StockRole)
	restrictNamespace(w)
	runner := w.Start(harness.Config{Kubernetes: poolOf("", "idle_count = 2")})
	w.AwaitPausePods(2, poolRunsAs(standardPauseImage, 0))

	for _, step := range []struct {
		imageUser string
		want      int64
	}{{"", 65535}, {"1234", 0}, {"ci", 65535}} {
		image := poolImageWithUser(w, step.imageUser)
		runner.Configure(poolWithImage(image))
		w.AwaitPausePods(2, poolRunsAs(image, step.want))
	}
	assert.Contains(t, runner.Log(), "Pause pods will run as user 65535")
}

func TestPoolStartsWhereTheClusterAllotsUsers(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Grant(harness.StockRole)
	poolWebhook(t, w, poolAllotUser, func(pod *corev1.Pod) bool { return pod.Spec.SecurityContext.RunAsUser != nil })
	config := harness.Config{Kubernetes: poolOf("", "idle_count = 2")}
	old := newReleasedRunner(w, config)
	old.Start()
	old.AwaitLog("runAsUser is out of range")
	old.Signal(syscall.SIGQUIT)
	old.Wait()

	runner := w.Start(config)
	w.AwaitPausePods(2, poolRunsAs(standardPauseImage, allottedUser))
	w.Until("one Deployment is left", func() bool { return len(poolDeployments(t, w)) == 1 })

	image := poolImageWithUser(w, "")
	runner.Configure(poolWithImage(image))
	w.AwaitPausePods(2, poolRunsAs(image, allottedUser))
}
