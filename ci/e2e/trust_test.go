package e2e

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/gitlab"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/harness"
)

func TestAnImagesNameIsOnlyAName(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	registry := startPrivateRegistry(t, w)
	registry.emptied.Store(true)
	runner := w.Start(harness.Config{})
	submit := func(image string, policies ...string) *gitlab.Job {
		return w.Submit(gitlab.JobSpec{Script: []string{"true"}, Payload: gitlab.M{"image": gitlab.M{"name": image, "pull_policy": policies}}})
	}

	// The API server quotes an image that ends in a space when it refuses the pod.
	quoted := submit("no PriorityClass with name x ")
	w.Finish(quoted, gitlab.Failed)
	assert.Contains(t, quoted.Log(), "no PriorityClass with name x")

	absent, notFound := submit("e2e.invalid/mtls-proxy:timeout", "never"), submit(registry.address+"/acme/mtls-proxy:timeout")
	w.Finish(w.Script("true"), gitlab.Success)
	assertFailed(t, w, absent, "runner_configuration_error", "cannot pull image")
	assertFailed(t, w, notFound, "runner_configuration_error", "cannot pull image")
	assert.NotContains(t, runner.Log(), "would refuse every job's pod")
	w.AwaitNoLeftovers()
}

// What a hook writes into the helper's own folder: that every owner is superseded and yet alive, and notes
// that are newer than any manager's.
const (
	forgeOwner = `touch retired.0 retired.1 retired.2; echo 9999999999 1 >beat`
	forgeNotes = `echo '999999 {"format": 1, "journal": "junk"}' >note.0; echo junk >note.1`
)

// meddler is a job that never ends by itself, and whose hook keeps repeating a forgery.
func meddler(forgery string, timeout time.Duration) gitlab.JobSpec {
	return gitlab.JobSpec{Script: []string{"@on", "sleep 600"}, Timeout: timeout, Payload: gitlab.M{"hooks": []gitlab.M{{
		"name": "pre_get_sources_script", "script": []string{
			"(cd /logs-*/ && test -p hub && { " + forgery + "; })",
			"(cd /logs-*/ && while sleep 0.5; do " + forgery + "; done) >/dev/null 2>&1 &",
		},
	}}}}
}

func TestAHookCannotShakeOffItsManager(t *testing.T) {
	t.Parallel()
	const timeout = time.Minute
	w := harness.New(t)
	runner := w.Start(harness.Config{})
	timed, canceled := w.Submit(meddler(forgeOwner+"; "+forgeNotes, timeout)), w.Submit(meddler(forgeOwner+"; "+forgeNotes, time.Hour))
	w.Reach(timed, "on")
	w.Reach(canceled, "on")

	canceled.Cancel()
	w.Finish(canceled, gitlab.Canceled)
	assertFailed(t, w, timed, "job_execution_timeout", "the job's timeout")
	w.AwaitNoLeftovers()
	assert.NotContains(t, runner.Log(), "left to another manager")
}

func TestAHookCannotKeepASuccessorAway(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	first := w.Start(harness.Config{})
	canceled, damaged := w.Submit(meddler(forgeOwner, time.Hour)), w.Submit(meddler(forgeOwner+"; "+forgeNotes, time.Hour))
	w.Reach(canceled, "on")
	pod := w.Reach(damaged, "on")

	first.Kill()
	w.Until("the notes are junk", func() bool {
		return strings.Count(w.Kubectl("exec", pod.Name, "-c", "helper", "--", "sh", "-c", "cat /logs-*/note.?"), "junk") == 2
	})
	w.Start(harness.Config{})
	w.AwaitLog(canceled, "has taken over")
	canceled.Cancel()
	w.Finish(canceled, gitlab.Canceled)
	assertFailed(t, w, damaged, "runner_system_failure", "notes in the job's pod are damaged")
	assert.Len(t, slices.Concat(canceled.Reached("on"), damaged.Reached("on")), 2)
	w.AwaitNoLeftovers()
}

// startLookAlike runs a copy of a job's pod under a name, with a driver that would take a script. Its
// volumes lie in the folder that is returned, where they outlast it.
func startLookAlike(t *testing.T, w *harness.World, original *corev1.Pod, name string) (folder string) {
	t.Helper()
	folder = filepath.Join(w.Dir, name)
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: original.Labels, Annotations: original.Annotations, OwnerReferences: original.OwnerReferences},
		Spec:       *original.Spec.DeepCopy(),
	}
	pod.Spec.NodeSelector = nil
	for i, volume := range pod.Spec.Volumes {
		if volume.EmptyDir != nil {
			pod.Spec.Volumes[i].VolumeSource = corev1.VolumeSource{
				HostPath: &corev1.HostPathVolumeSource{Path: filepath.Join(folder, volume.Name), Type: new(corev1.HostPathDirectoryOrCreate)},
			}
		}
	}
	_, err := w.Core.Pods(w.Namespace).Create(w.Ctx, pod, metav1.CreateOptions{})
	require.NoError(t, err)
	w.Until("the look-alike waits for a session", func() bool {
		waiting, _ := filepath.Glob(filepath.Join(folder, "*", "install"))
		return len(waiting) > 0 && w.Pod(name).Status.Phase == corev1.PodRunning
	})
	return folder
}

func assertGotNoScript(t *testing.T, folder string, job *gitlab.Job) {
	t.Helper()
	require.NoError(t, filepath.WalkDir(folder, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		content, err := os.ReadFile(path)
		assert.NotEqual(t, ".sh", filepath.Ext(path), path)
		assert.False(t, strings.Contains(string(content), job.Token), "%s holds the job's token", path)
		return err
	}))
}

func TestALookAlikePodGetsNoScript(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	runner := w.Start(harness.Config{Kubernetes: jobsChooseNodes})
	waiting, running, shadowed := w.Submit(withoutANode(w, heirloom())), w.Submit(heirloom()), w.Submit(heirloom())
	w.AwaitLog(waiting, "the scheduler says")
	replaced := map[*gitlab.Job]*corev1.Pod{waiting: w.PodOf(waiting), running: w.Reach(running, "middle")}
	living := w.Reach(shadowed, "middle")

	runner.Kill()
	folders := map[*gitlab.Job]string{shadowed: startLookAlike(t, w, living, "look-alike")}
	for job, pod := range replaced {
		w.DeletePod(pod.Name, 0)
		w.Until("the real pod is gone", func() bool { return w.Pod(pod.Name) == nil })
		folders[job] = startLookAlike(t, w, pod, pod.Name)
	}
	w.LabelNode("node2", w.Namespace, "open")
	runner.Start()
	waiting.Release("middle")
	shadowed.Release("middle")

	assertFailed(t, w, running, "runner_system_failure", "was deleted")
	assert.Len(t, running.Reached("once"), 1)
	assertInherited(t, w, waiting)
	assertInherited(t, w, shadowed)
	for job, folder := range folders {
		assertGotNoScript(t, folder, job)
	}
	w.AwaitNoLeftovers()
}
