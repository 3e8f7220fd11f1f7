package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/cluster"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/gitlab"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/harness"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/host"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/images"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/tools"
)

const (
	ourChart = "../../deploy/chart"
	// Upstream's chart gives its objects this name too.
	releaseName = "gitlab-runner"
)

var releaseImage = sync.OnceValues(func() (v1.ImageIndex, error) {
	return images.Release{Binaries: []string{harness.Binary()}}.Build(context.Background())
})

// pushRelease does what `make image` does, to a registry of the test's own.
func pushRelease(t *testing.T, w *harness.World) name.Tag {
	t.Helper()
	index, err := releaseImage()
	if errors.Is(err, tools.ErrNoApt) && os.Getenv("CI") != "true" {
		t.Skip("LEFT OUT:", err)
	}
	require.NoError(t, err)
	address := w.ServeRegistry(harness.NewRegistry())

	tag, err := name.NewTag(fmt.Sprintf("%s/ci/gitlab-runner:%s", address, w.Namespace), name.Insecure)
	require.NoError(t, err)
	require.NoError(t, images.Push(w.Ctx, tag, index))
	return tag
}

func helm(w *harness.World, args ...string) (string, error) {
	cmd := exec.CommandContext(w.Ctx, w.Program(tools.Helm), append(args, "--namespace", w.Namespace)...)
	cmd.Env = []string{"HOME=" + w.Dir, "KUBECONFIG=" + w.Cluster.Kubeconfig()}
	output, err := cmd.CombinedOutput()
	return string(output), err
}

// A release is an installed chart, whose manager is a pod.
type release struct {
	*harness.World
	t *testing.T
}

func installChart(t *testing.T, w *harness.World, chart string, args ...string) release {
	t.Helper()
	output, err := helm(w, append([]string{"install", releaseName, chart}, args...)...)
	require.NoError(t, err, output)
	r := release{w, t}
	w.Patience = 5 * time.Minute // the nodes pull a whole image
	t.Cleanup(func() {
		if t.Failed() {
			for _, pod := range r.managers() {
				text, _ := w.Core.Pods(w.Namespace).GetLogs(pod.Name, &corev1.PodLogOptions{}).DoRaw(w.Ctx)
				t.Logf("log of %s:\n%s", pod.Name, host.Tail(string(text), 60))
			}
		}
		_, _ = helm(w, "uninstall", releaseName) // for what lies outside the namespace
	})
	return r
}

func (r release) managers() []corev1.Pod {
	return slices.DeleteFunc(r.Pods(), func(pod corev1.Pod) bool {
		// Upstream's chart sets the first label, and ours the second.
		return pod.Labels["app"] != releaseName && pod.Labels["app.kubernetes.io/name"] != releaseName
	})
}

// awaitManager returns the name of the one manager that is not terminating, once that is ready.
func (r release) awaitManager() string {
	r.t.Helper()
	r.Kubectl("rollout", "status", "deployment", releaseName, "--timeout", r.Patience.String())
	managers := r.managers()
	require.Len(r.t, managers, 1)
	return managers[0].Name
}

// roll replaces the manager, and returns the new one while the old one drains.
func (r release) roll() string {
	r.t.Helper()
	r.Kubectl("rollout", "restart", "deployment", releaseName)
	return r.awaitManager()
}

func (r release) exec(pod string, command ...string) string {
	r.t.Helper()
	return r.Kubectl(append([]string{"exec", pod, "--"}, command...)...)
}

// refreshVolumes changes the pod, which makes the kubelet refresh its volumes now, and not within a minute.
func (r release) refreshVolumes(pod string) {
	r.PatchPod(pod, fmt.Sprintf(`{"metadata": {"annotations": {"nudge": %q}}}`, r.Pod(pod).ResourceVersion))
}

func (r release) awaitDraining(pod string) {
	r.t.Helper()
	r.Until(pod+" drains", func() bool {
		return strings.Contains(r.exec(pod, "curl", "-s", "localhost:9252/debug/process/state"), "graceful-shutdown")
	})
}

// createSecrets gives the release a token, and the CA of a GitLab that has TLS.
func createSecrets(w *harness.World) {
	w.Apply(fmt.Sprintf(`
apiVersion: v1
kind: Secret
metadata: {name: token}
stringData: {runner-token: %q, runner-registration-token: ""}
---
apiVersion: v1
kind: Secret
metadata: {name: certs}
stringData: {%s.crt: %q}`, gitlab.RunnerToken, cluster.Hub, w.GitLab.CA.Cert))
}

// watchPool waits for a pool of two. The function that it returns waits until another Deployment has
// all of it, and checks that it was moved pod by pod: never given up, and never held twice.
func (r release) watchPool() (awaitHandover func()) {
	first := r.AwaitPausePods(2)[0].OwnerReferences[0].UID
	return func() {
		r.t.Helper()
		r.AwaitPausePods(2, func(pod corev1.Pod) bool { return pod.OwnerReferences[0].UID != first })
		running, sizes := sets.New[string](), []int{}
		for _, event := range r.PodEvents() {
			pod := event.Pod
			running.Delete(pod.Name)
			if pod.Labels[harness.PauseLabel] != "" && pod.Status.Phase == corev1.PodRunning && pod.DeletionTimestamp == nil {
				running.Insert(pod.Name)
			}
			if len(sizes) > 0 || running.Len() == 2 {
				sizes = append(sizes, running.Len())
			}
		}
		assert.Subset(r.t, []int{1, 2, 3}, slices.Compact(sizes), "running pause pods, over time")
	}
}
