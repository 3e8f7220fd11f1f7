package harness

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/gitlab"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/host"
)

// The names by which a user knows the runner's pods. They are spelt out here, not imported, so that
// a change to them fails a test.
const (
	PauseLabel      = "runner.gitlab.com/pause-pod"
	JobIDAnnotation = "job.runner.gitlab.com/id"
)

// Pods returns the namespace's pods, except those that are terminating or that their kubelet had no room for.
func (w *World) Pods() []corev1.Pod {
	w.t.Helper()
	return slices.DeleteFunc(w.allPods(), func(pod corev1.Pod) bool { return pod.DeletionTimestamp != nil || isRejected(pod) })
}

// isRejected finds a pod for which the scheduler saw room and the kubelet did not, as happens just after a node's
// capacity has grown. Its controller makes another, and leaves this one behind.
func isRejected(pod corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodFailed && strings.HasPrefix(pod.Status.Reason, "OutOf")
}

func (w *World) allPods() []corev1.Pod {
	w.t.Helper()
	list, err := w.Core.Pods(w.Namespace).List(w.Ctx, metav1.ListOptions{})
	w.must(err)
	return list.Items
}

// Pod returns a pod, also one that is terminating, or nil.
func (w *World) Pod(name string) *corev1.Pod {
	w.t.Helper()
	pod, err := w.Core.Pods(w.Namespace).Get(w.Ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	w.must(err)
	return pod
}

func isJobPod(pod corev1.Pod) bool { return pod.Annotations[JobIDAnnotation] != "" }

// JobPods returns those of Pods that were made for a job.
func (w *World) JobPods() []corev1.Pod {
	w.t.Helper()
	return slices.DeleteFunc(w.Pods(), func(pod corev1.Pod) bool { return !isJobPod(pod) })
}

// PodOf waits until the job has a pod that is not terminating.
func (w *World) PodOf(job *gitlab.Job) (pod *corev1.Pod) {
	w.t.Helper()
	w.Until(fmt.Sprintf("job %d has a pod", job.ID), func() bool {
		pod = w.FindPodOf(job)
		return pod != nil || job.Status().Finished()
	})
	if pod == nil {
		w.fatalf("job %d has ended as %s and has no pod", job.ID, job.Status().State)
	}
	return pod
}

// FindPodOf is PodOf without the wait: it may return nil.
func (w *World) FindPodOf(job *gitlab.Job) *corev1.Pod {
	w.t.Helper()
	for _, pod := range w.Pods() {
		if pod.Annotations[JobIDAnnotation] == strconv.FormatInt(job.ID, 10) {
			return &pod
		}
	}
	return nil
}

// PausePods returns those of Pods that belong to a pool.
func (w *World) PausePods() []corev1.Pod {
	w.t.Helper()
	return slices.DeleteFunc(w.Pods(), func(pod corev1.Pod) bool { return pod.Labels[PauseLabel] == "" })
}

// AwaitPausePods waits until there are exactly count pause pods, all running and passing the checks.
func (w *World) AwaitPausePods(count int, checks ...func(corev1.Pod) bool) (pods []corev1.Pod) {
	w.t.Helper()
	unfit := func(pod corev1.Pod) bool {
		return pod.Status.Phase != corev1.PodRunning || slices.ContainsFunc(checks, func(check func(corev1.Pod) bool) bool { return !check(pod) })
	}
	w.Until(fmt.Sprintf("exactly %d pause pods run as expected", count), func() bool {
		pods = w.PausePods()
		return len(pods) == count && !slices.ContainsFunc(pods, unfit)
	})
	return pods
}

// AwaitNoLeftovers waits until no job pod exists, not even a terminating one, and no Secret or Service
// that a runner made.
func (w *World) AwaitNoLeftovers() {
	w.t.Helper()
	w.Until("no job pod is left", func() bool { return !slices.ContainsFunc(w.allPods(), isJobPod) })
	for _, kind := range []string{"secrets", "services"} {
		w.Until("none of the jobs' "+kind+" is left", func() bool {
			var list metav1.PartialObjectMetadataList
			w.Get("/api/v1/namespaces/$NAMESPACE/"+kind, &list)
			return !slices.ContainsFunc(list.Items, func(object metav1.PartialObjectMetadata) bool { return !madeByTest(object.ManagedFields) })
		})
	}
}

func madeByTest(fields []metav1.ManagedFieldsEntry) bool {
	return slices.ContainsFunc(fields, func(entry metav1.ManagedFieldsEntry) bool { return entry.Manager == "e2e" })
}

// CreatePod makes a pod that is none of the runner's. It sleeps and asks for that much memory, such
// as "3Gi"; each edit may change it first.
func (w *World) CreatePod(name, memory string, edits ...func(*corev1.Pod)) *corev1.Pod {
	w.t.Helper()
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"e2e": "own"}},
		Spec: corev1.PodSpec{TerminationGracePeriodSeconds: new(int64(0)), Containers: []corev1.Container{{
			Name: "build", Image: BusyboxImage, Command: []string{"sh", "-c", `trap "exit 0" TERM; sleep inf & wait`},
			Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceMemory: resource.MustParse(memory)}},
		}}},
	}
	for _, edit := range edits {
		edit(pod)
	}
	pod, err := w.Core.Pods(w.Namespace).Create(w.Ctx, pod, metav1.CreateOptions{})
	w.must(err)
	return pod
}

// DeletePod deletes a pod with a grace period in seconds.
func (w *World) DeletePod(name string, grace int64) {
	w.t.Helper()
	w.must(w.Core.Pods(w.Namespace).Delete(w.Ctx, name, *metav1.NewDeleteOptions(grace)))
}

// KillContainer sends SIGKILL to a container's main process through its node's runtime. So only that
// container dies, as when it runs out of memory under cgroup v2.
func (w *World) KillContainer(podName, container string) {
	w.t.Helper()
	var node, id string
	w.Until("the kubelet reports container "+container, func() bool {
		pod := w.Pod(podName)
		require.NotNil(w.t, pod, "pod %s is gone", podName)
		for _, status := range pod.Status.ContainerStatuses {
			if status.Name == container {
				node, id = pod.Spec.NodeName, strings.TrimPrefix(status.ContainerID, "containerd://")
			}
		}
		return id != ""
	})
	w.Ctr(node, "tasks", "kill", "--signal", "SIGKILL", id)
}

// Ctr runs containerd's client against a node's runtime, and returns its output.
func (w *World) Ctr(node string, args ...string) string {
	w.t.Helper()
	args = append([]string{"--address", filepath.Join(w.Cluster.Dir, node, "containerd.sock"), "--namespace", "k8s.io"}, args...)
	output, err := host.Output(exec.CommandContext(w.Ctx, filepath.Join(w.Cluster.BinDir(), "ctr"), args...))
	w.must(err)
	return output
}

// PatchPod applies a JSON merge patch. Finalizers that it adds are removed when the test ends.
func (w *World) PatchPod(name, patch string) {
	w.t.Helper()
	_, err := w.Core.Pods(w.Namespace).Patch(w.Ctx, name, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	w.must(err)
}

func (w *World) removePods() {
	pods := w.Core.Pods(w.Namespace)
	_ = pods.DeleteCollection(w.Ctx, *metav1.NewDeleteOptions(0), metav1.ListOptions{})
	for _, pod := range w.allPods() {
		_, _ = pods.Patch(w.Ctx, pod.Name, types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`), metav1.PatchOptions{})
	}
}

// A PodEvent is a change to a pod of the namespace.
type PodEvent struct {
	Time time.Time
	Type watch.EventType
	Pod  *corev1.Pod
}

// PodEvents returns every change to the namespace's pods so far, oldest first.
func (w *World) PodEvents() []PodEvent {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.podEvents)
}

func (w *World) recordPods() {
	Follow(w.Ctx, w.Core.Pods(w.Namespace).Watch, func(change watch.EventType, pod *corev1.Pod) {
		pod.ManagedFields = nil
		w.mu.Lock()
		defer w.mu.Unlock()
		w.podEvents = append(w.podEvents, PodEvent{Time: time.Now(), Type: change, Pod: pod})
	})
}
