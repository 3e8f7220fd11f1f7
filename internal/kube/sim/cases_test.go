package sim

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/jobstate"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/podspec"
	"github.com/gitlabrunner/gitlab-runner/internal/kube/store"
	"github.com/gitlabrunner/gitlab-runner/internal/network"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

// playOne gives one job a fate that random faults are unlikely to find. setUp runs under the world's lock.
// Within the given time, the job must have its result and have left nothing.
func playOne(t *testing.T, within time.Duration, setUp func(*world, *fakeJob)) (j *fakeJob) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		ctx, stop := context.WithCancel(context.Background())
		w := newWorld(ctx, 2, 1)
		j = w.jobs[1]
		w.locked(func() { setUp(w, j) })
		time.Sleep(within)
		w.locked(func() {
			assert.NotNil(t, j.result, w.storyOf(j))
			assert.Empty(t, w.violations, w.storyOf(j))
			assert.Empty(t, w.secrets, w.storyOf(j))
			for name, p := range w.pods {
				assert.NotNil(t, p.object.DeletionTimestamp, name)
			}
		})
		stop()
		w.tasks.Wait()
		time.Sleep(10 * time.Minute)
	})
	require.NotNil(t, j.result)
	return j
}

func TestAJobTimesOutWhileItsRecordIsBeingCreated(t *testing.T) {
	for _, arrives := range []bool{true, false} {
		t.Run(fmt.Sprint("the record arrives: ", arrives), func(t *testing.T) {
			j := playOne(t, 5*time.Minute, func(w *world, j *fakeJob) {
				j.timeout = 20 * time.Second
				w.onCreate = func(store func()) {
					w.onCreate, w.downUntil[apiServer] = nil, time.Now().Add(90*time.Second)
					if arrives {
						store()
					}
				}
			})
			assert.Equal(t, spec.ExecutionTimeout, j.result.FailureReason)
		})
	}
}

func TestAScriptThatIgnoresItsStopAndKeepsPrinting(t *testing.T) {
	const timeout = 2 * time.Minute
	j := playOne(t, timeout+time.Minute, func(w *world, j *fakeJob) {
		j.timeout, j.duration, j.ignoresStop = timeout, time.Hour, true
		for at := timeout; at < timeout+5*time.Minute; at += time.Second {
			time.AfterFunc(at, func() {
				w.locked(func() {
					for _, p := range w.pods {
						p.printLocked("%s\n", strings.Repeat("x", 5000))
					}
				})
			})
		}
	})
	assert.Equal(t, spec.ExecutionTimeout, j.result.FailureReason)
}

func TestAJobOfFormat1WhoseReplacedPodLingers(t *testing.T) {
	const scriptHasBegun = `1 {"format":1,"journal":[{"stage":"prepare_script","outcome":{}},{"stage":"wait_for_services","outcome":{}},` +
		`{"stage":"get_sources","outcome":{}},{"stage":"restore_cache","outcome":{}},{"stage":"download_artifacts","outcome":{}},` +
		`{"stage":"step_script","started":"2000-01-01T00:00:05Z"}]}`
	j := playOne(t, 20*time.Minute, func(w *world, j *fakeJob) {
		w.queue, j.timeout, j.duration, j.exitCode = nil, time.Hour, 10*time.Minute, 0
		runner := &common.RunnerConfig{Token: runnerToken, BuildsDir: "/builds-a", Kubernetes: common.KubernetesConfig{Namespace: "ci"}}
		a := spec.Assignment{Payload: j.payload(), Received: time.Now()}
		resolved, err := spec.NewJob(a, runner)
		require.NoError(t, err)
		var pods [2]*fakePod
		for attempt := range pods {
			plan, err := podspec.ForJob(resolved, podspec.Options{Suffix: store.PodSuffix(a, attempt)})
			require.NoError(t, err)
			jobstate.Mark(plan.Pod, "old")
			pods[attempt] = w.addPodLocked(&corev1.Pod{ObjectMeta: plan.Pod.ObjectMeta, Spec: plan.Pod.Spec}, arrivedLate)
			state := &jobstate.State{Assignment: a, BuildsDir: "/builds-a", Layout: plan.Layout, Attempt: attempt, WaitUntil: time.Now().Add(time.Hour)}
			secret, err := jobstate.NewSecret(pods[attempt].object, state, jobstate.Owner{Instance: "old", Heartbeat: time.Now()}, runnerToken)
			require.NoError(t, err)
			w.stampLocked(&secret.ObjectMeta)
			w.secrets[secret.Name] = secret
		}
		pods[0].terminateLocked(300)
		p := pods[1]
		p.containers, p.nonce, p.notes[0] = started, string(p.object.UID), scriptHasBegun
		p.runLocked(5, "the-script")
	})
	assert.Equal(t, []any{network.Success, 1}, []any{j.result.State, j.scriptRuns})
	assert.Equal(t, 1, strings.Count(string(j.trace), "has taken over"))
}
