package e2e

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/gitlab"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/harness"
)

func TestALateSuccessorKeepsWhatWasDoneInTime(t *testing.T) {
	t.Parallel()
	const limit = 50 * time.Second
	w := harness.New(t)
	w.Grant(harness.StockRole)
	runner := w.Start(harness.Config{Kubernetes: jobsChooseNodes + fmt.Sprintf("poll_timeout = %.0f", limit.Seconds())})
	passed := w.Submit(gitlab.JobSpec{
		Script: []string{"@on", countTo(1, 20), "echo made >out", "@end"}, After: []string{"echo status=$CI_JOB_STATUS"},
		Hold: []string{"on"}, Timeout: limit, Artifacts: []gitlab.M{{"paths": []string{"out"}, "artifact_type": "archive", "artifact_format": "zip"}},
	})
	started := w.Submit(withoutANode(w, gitlab.JobSpec{Script: []string{"@once"}}))
	w.Reach(passed, "on")
	w.AwaitLog(started, "the scheduler says")

	runner.Kill()
	passed.Release("on")
	w.LabelNode("node2", w.Namespace, "open")
	w.Reach(passed, "end")
	w.Until("the waiting job's pod runs", func() bool { return w.PodOf(started).Status.Phase == corev1.PodRunning })
	w.Until("the job's timeout and poll_timeout are well past", func() bool { return time.Since(started.Status().PickedAt) > limit+15*time.Second })
	runner.Start()

	w.Finish(passed, gitlab.Success)
	assertCounted(t, passed, 20)
	assert.Contains(t, passed.Lines(), "status=success")
	assert.Equal(t, []string{"out"}, artifactsEntries(t, passed.Artifact("archive")))
	w.Finish(started, gitlab.Success)
	assert.Len(t, started.Reached("once"), 1)
	assert.NotContains(t, started.Log(), "the pod is replaced")
	w.AwaitNoLeftovers()
}

// On a volume that outlasts the pod, the project's folder has the runner's short token in its path.
func TestASuccessorWithAnotherConfigAndTokenKeepsTheFolderAndTheStages(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Grant(harness.StockRole)
	config := func(buildsDir string, attempts int, more string) harness.Config {
		return harness.Config{
			Runner:     fmt.Sprintf("builds_dir = %q\nenvironment = [\"GET_SOURCES_ATTEMPTS=%d\"]\n%s", buildsDir, attempts, more),
			Kubernetes: fmt.Sprintf(`volumes.host_path = [{name = "builds", mount_path = %q, host_path = %q}]`, buildsDir, w.Dir+"/builds"),
		}
	}
	runner := w.Start(config("/first", 2, ""))
	w.GitLab.Inject(gitlab.Fault{Route: gitlab.Git, Times: 1, Status: http.StatusInternalServerError})
	spec := heirloom()
	spec.Script = append([]string{"echo script-in=$PWD"}, spec.Script...)
	spec.After = append(spec.After, "echo after-in=$PWD")
	job := w.Submit(spec)
	w.AwaitLog(job, "(attempt 2)")
	w.Reach(job, "middle")

	token := rotateToken(w, runner, func(dates string) harness.Config { return config("/first", 2, dates) })
	runner.Kill()
	runner.Configure(config("/second", 1, fmt.Sprintf("token = %q", token)))
	runner.Start()
	job.Release("middle")

	assertInherited(t, w, job)
	folder := "/first/" + reaperShortToken + "/0/group/project"
	assert.Subset(t, job.Lines(), []string{"script-in=" + folder, "after-in=" + folder})
	assert.Equal(t, []string{"out"}, artifactsEntries(t, job.Artifact("archive")))
	w.AwaitNoLeftovers()
}

// recordTokens returns the hashes of the runner tokens that the namespace's job records are sealed with.
func recordTokens(w *harness.World) string {
	return w.Kubectl("get", "secrets", "-l", "runner.gitlab.com/job-of", "-o", `jsonpath={..labels.runner\.gitlab\.com/job-of}`)
}

// rotateToken gives the runner's token dates that make it due, and returns the new token as soon as it is saved.
func rotateToken(w *harness.World, runner *harness.Runner, withDates func(string) harness.Config) string {
	registered := w.GitLab.Runner(gitlab.RunnerToken)
	registered.SetTokenLifetime(time.Hour)
	stamp := func(d time.Duration) string { return time.Now().Add(d).UTC().Format(time.RFC3339) }
	runner.Configure(withDates("token_obtained_at = " + stamp(-4*time.Hour) + "\ntoken_expires_at = " + stamp(time.Hour)))
	w.Until("the new token is saved", func() bool {
		return registered.Token() != gitlab.RunnerToken && strings.Contains(runner.ReadConfig(), registered.Token())
	})
	return registered.Token()
}

// dieAfterMovingTheIndex leaves the cluster as a manager does that has moved the index to its new token, but no record.
func dieAfterMovingTheIndex(w *harness.World, runner *harness.Runner, apiServer *harness.Proxy) {
	oldIndex := "runner-jobs-" + recordTokens(w)
	var index *corev1.Secret
	w.Until("the job is in the index", func() bool {
		var err error
		index, err = w.Core.Secrets(w.Namespace).Get(w.Ctx, oldIndex, metav1.GetOptions{})
		return err == nil
	})

	apiServer.SetDown(true)
	token := rotateToken(w, runner, func(dates string) harness.Config { return harness.Config{Runner: dates} })
	runner.Kill()
	apiServer.SetDown(false)

	// With this field manager, the new index counts among the runner's leftovers.
	hash := sha256.Sum256([]byte("gitlab-runner jobs " + token))
	args := []string{"create", "secret", "generic", fmt.Sprintf("runner-jobs-%x", hash[:8]), "--field-manager=gitlab-runner"}
	for name, entry := range index.Data {
		args = append(args, fmt.Sprintf("--from-literal=%s=%s", name, entry))
	}
	w.Kubectl(args...)
	w.Kubectl("delete", "secret", oldIndex)
}

// The new token is saved before the job's record and the index are rewritten, and the manager may die at any step.
func TestAJobOutlivesAManagerThatDiesInATokenRotation(t *testing.T) {
	t.Parallel()
	for name, dieAfter := range map[string]func(*harness.World, *harness.Runner, *harness.Proxy){
		"before the record is rewritten": func(w *harness.World, runner *harness.Runner, apiServer *harness.Proxy) {
			apiServer.SetDown(true)
			rotateToken(w, runner, func(dates string) harness.Config { return harness.Config{Runner: dates} })
			runner.Kill()
			apiServer.SetDown(false)
		},
		"between the index and the record": dieAfterMovingTheIndex,
		"before the index is written": func(w *harness.World, runner *harness.Runner, _ *harness.Proxy) {
			before := recordTokens(w)
			rotateToken(w, runner, func(dates string) harness.Config { return harness.Config{Runner: dates} })
			w.Until("the job's record is encrypted with the new token", func() bool { return recordTokens(w) != before })
			runner.Kill()
			w.Kubectl("delete", "secret", "--ignore-not-found", "runner-jobs-"+recordTokens(w))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := harness.New(t)
			w.Grant(harness.StockRole)
			runner := w.NewRunner()
			apiServer := runner.UseProxy()
			runner.Configure(harness.Config{})
			runner.Start()
			job := w.Submit(heirloom())
			w.Reach(job, "middle")

			dieAfter(w, runner, apiServer)
			runner.Start()
			job.Release("middle")

			assertInherited(t, w, job)
			assert.Contains(t, job.Log(), "has taken over")
			assert.NotContains(t, runner.Log(), "cannot be taken over")
			w.AwaitNoLeftovers()
		})
	}
}

// Only the index leads to a job with no pod, and it may have moved to the new token before the job's record has.
func TestAJobThatWaitsForQuotaOutlivesAManagerThatDiesInATokenRotation(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Grant(harness.StockRole)
	w.Apply(`{apiVersion: v1, kind: ResourceQuota, metadata: {name: few}, spec: {hard: {pods: "0"}}}`)
	runner := w.NewRunner()
	apiServer := runner.UseProxy()
	runner.Configure(harness.Config{})
	runner.Start()
	job := w.Script("@once")
	w.AwaitLog(job, "exceeded quota")

	dieAfterMovingTheIndex(w, runner, apiServer)
	runner.Start()
	w.Kubectl("delete", "resourcequota", "few")

	w.Finish(job, gitlab.Success)
	assert.Len(t, job.Reached("once"), 1)
	w.AwaitNoLeftovers()
}

// inheritElsewhere has a restarted manager finish a job whose pod, and the Secret beside it, are in another namespace.
func inheritElsewhere(t *testing.T, w *harness.World, kubernetes string, vars map[string]string) *gitlab.Job {
	t.Helper()
	// With the usual token, a runner that sees every namespace would take over the jobs of other tests.
	token := w.GitLab.AddRunner("glrt-" + rand.Text()).Token()
	runner := w.Start(harness.Config{Runner: fmt.Sprintf("token = %q", token), Kubernetes: kubernetes})
	spec := heirloom()
	spec.Vars = vars
	job := w.Submit(spec)
	assert.Nil(t, w.Reach(job, "middle"), "the pod is in the runner's own namespace")

	runner.Kill()
	runner.Start()
	job.Release("middle")
	assertInherited(t, w, job)
	assert.Contains(t, job.Log(), "has taken over")
	w.AwaitNoLeftovers()
	return job
}

func TestAJobInANamespaceOfItsChoiceIsTakenOver(t *testing.T) {
	t.Parallel()
	w, other := harness.New(t), harness.New(t)
	w.GrantEverywhere(harness.StockRole)
	inheritElsewhere(t, w, `namespace_overwrite_allowed = "^e2e-"`, map[string]string{"KUBERNETES_NAMESPACE_OVERWRITE": other.Namespace})
	assert.NotEmpty(t, other.PodEvents())
	other.AwaitNoLeftovers()
}

func TestAJobInANamespaceOfItsOwnIsTakenOver(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.GrantEverywhere(harness.StockRole.With("namespaces", "create", "delete"))
	job := inheritElsewhere(t, w, "namespace_per_job = true", nil)
	w.Until("the job's namespace is gone", func() bool {
		_, err := w.Core.Namespaces().Get(w.Ctx, fmt.Sprint("ci-job-", job.ID), metav1.GetOptions{})
		return apierrors.IsNotFound(err)
	})
}
