package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/cluster"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/gitlab"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/harness"
)

func startBehindProxy(w *harness.World, config harness.Config) (*harness.Runner, *harness.Proxy) {
	runner := w.NewRunner()
	proxy := runner.UseProxy()
	runner.Configure(config)
	runner.Start()
	return runner, proxy
}

func TestBrokenStreamsLoseNoLine(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	_, proxy := startBehindProxy(w, harness.Config{})
	job := w.Submit(gitlab.JobSpec{Script: []string{countTo(1, 20), "@cut", countTo(21, 40), "@mute", countTo(41, 60)}, After: []string{"echo after"}, Hold: []string{"mute"}})

	w.Reach(job, "cut")
	proxy.Cut()
	w.AwaitLog(job, "line-40")
	proxy.Silence()
	job.Release("mute")
	w.Finish(job, gitlab.Success)
	assertCounted(t, job, 60)
	assert.Contains(t, job.Lines(), "after")
	w.AwaitNoLeftovers()
}

func TestTheLogStaysLiveOverASlowLink(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	runner, proxy := startBehindProxy(w, harness.Config{})
	runner.AwaitPolling()
	proxy.SetSlow(3*time.Second, 100<<10)
	job := w.Submit(gitlab.JobSpec{Script: []string{countTo(1, 20), "@half", countTo(21, 40), "@end"}, Hold: []string{"half", "end"}})

	w.AwaitLog(job, "line-20")
	job.Release("half")
	w.AwaitLog(job, "line-40")
	assert.True(t, allRun(job), "the lines came only with the result")
	job.Release("end")
	w.Finish(job, gitlab.Success)
	assertCounted(t, job, 40)
	w.AwaitNoLeftovers()
}

// A webhook that is not there fails each exec as a kubelet does that has no certificate yet.
func TestAPodThatCannotBeAttachedToYet(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Apply(fmt.Sprintf(`
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: $NAMESPACE}
webhooks:
  - name: exec.e2e.invalid
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig: {url: "https://%s"}
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: $NAMESPACE, exec: broken}}
    rules: [{apiGroups: [""], apiVersions: [v1], operations: [CONNECT], resources: [pods/exec]}]`, w.FreeAddress()))
	w.Kubectl("label", "namespace", w.Namespace, "exec=broken")
	w.Start(harness.Config{})
	job := w.Script("@once")
	w.AwaitLog(job, "cannot be attached to yet")
	w.Kubectl("label", "namespace", w.Namespace, "exec-")
	w.Finish(job, gitlab.Success)
	assert.Len(t, job.Reached("once"), 1)
}

func TestGitLabMisbehaves(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Start(harness.Config{})
	job := w.Submit(gitlab.JobSpec{Script: []string{countTo(1, 20), "@half", countTo(21, 40), "@end"}, Hold: []string{"half"}})
	w.AwaitLog(job, "line-20")
	job.TruncateTrace(100)
	job.DeferResult(2)
	w.GitLab.Inject(gitlab.Fault{Route: gitlab.PatchTrace, Times: 1, LoseReply: true})
	w.GitLab.Inject(gitlab.Fault{Route: gitlab.PatchTrace, Times: 1, Status: http.StatusTooManyRequests, RetryAfter: 3 * time.Second})
	w.GitLab.SetDown(true)
	job.Release("half")
	w.Reach(job, "end")
	w.Throughout(3*time.Second, "the job waits for GitLab", func() bool { return w.FindPodOf(job) != nil })
	w.GitLab.SetDown(false)

	assert.NotEmpty(t, w.Finish(job, gitlab.Success).Checksum)
	assertCounted(t, job, 40)
	calls := w.GitLab.Calls(gitlab.PatchTrace)
	limited := slices.IndexFunc(calls, func(c gitlab.Call) bool { return c.Status == http.StatusTooManyRequests })
	require.GreaterOrEqual(t, limited, 0)
	assert.GreaterOrEqual(t, calls[limited+1].Time.Sub(calls[limited].Time), 3*time.Second)
}

func TestAnUnfitRunnerLeavesJobsInTheQueue(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Grant(harness.StockRole.Without("pods", "create"))
	runner, proxy := startBehindProxy(w, harness.Config{})
	awaitUnready := func(why string) {
		w.Until("the runner is not ready: "+why, func() bool {
			status, body := runner.Get("/health/ready")
			return status == http.StatusServiceUnavailable && strings.Contains(body, why)
		})
	}
	job := w.Script("true")
	awaitUnready("may not create pods")
	proxy.SetDown(true)
	w.Grant(harness.StockRole)
	awaitUnready("does not answer")
	assert.Equal(t, gitlab.Pending, job.Status().State)
	proxy.SetDown(false)
	w.Finish(job, gitlab.Success)
}

// The proxy takes connections and closes them, as a load balancer does. A watch then ends with no error.
func TestABusyRunnerThatIsCutOffStopsTakingJobs(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Patience = 90 * time.Second // A busy runner that met no error would check its cluster after two minutes.
	runner, proxy := startBehindProxy(w, harness.Config{})
	running := poolHeldJob(w)
	w.Reach(running, "on")
	w.Throughout(2*time.Second, "the job runs while the watch gets old enough not to be listed anew", func() bool { return allRun(running) })

	proxy.SetDown(true)
	runner.AwaitLog("Not asking for jobs")
	queued := w.Script("true")
	w.Throughout(3*time.Second, "the job stays in the queue", func() bool { return queued.Status().State == gitlab.Pending })
	proxy.SetDown(false)
	poolFinish(w, running)
	w.Finish(queued, gitlab.Success)
}

func TestAConfigThatNoPodCanMeetCostsOneJob(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	runner := w.Start(harness.Config{Kubernetes: `service_account = "late"`, Concurrent: 1})
	assertFailed(t, w, w.Script("true"), "runner_system_failure", `serviceaccount "late" not found`)
	runner.AwaitLog("would refuse every job's pod")
	job := w.Script("true")
	w.Kubectl("create", "serviceaccount", "late")
	w.Finish(job, gitlab.Success)
}

// These share one test, since each needs the cluster to itself.
func TestClusterTrouble(t *testing.T) {
	w := harness.Exclusive(t)
	w.Start(harness.Config{Kubernetes: `
node_tolerations = {"karpenter.sh/disrupted" = ""}
running_pod_annotations = {"karpenter.sh/do-not-disrupt" = "true"}
[[runners.kubernetes.affinity.node_affinity.preferred_during_scheduling_ignored_during_execution]]
weight = 100
preference.match_expressions = [{key = "e2e.invalid/preferred", operator = "Exists"}]`})

	// The toleration stands in for a taint that comes between placement and attach.
	w.LabelNode("node1", "e2e.invalid/preferred", "true")
	w.Kubectl("taint", "node", "node1", "karpenter.sh/disrupted:NoSchedule")
	t.Cleanup(func() { w.Kubectl("taint", "node", "node1", "karpenter.sh/disrupted-") })
	job := w.Submit(gitlab.JobSpec{Script: []string{"@on", countTo(1, 50), "@end"}, Hold: []string{"end"}, After: []string{"echo after"}})
	require.Equal(t, "node1", func() (node string) {
		w.Until("the pod is placed", func() bool { node = w.PodOf(job).Spec.NodeName; return node != "" })
		return node
	}())
	w.Kubectl("label", "node", "node1", "e2e.invalid/preferred-")
	w.LabelNode("node2", "e2e.invalid/preferred", "true")
	assert.Equal(t, "node2", w.Reach(job, "on").Spec.NodeName)

	resume := w.Stop(cluster.Kubelet("node2"))
	w.Throughout(2*time.Second, "the job outlasts its kubelet", func() bool { return !job.Status().Finished() })
	resume()
	w.AwaitLog(job, "line-50")
	w.RestartAPIServer()
	job.Release("end")
	w.Finish(job, gitlab.Success)
	assert.Contains(t, job.Log(), "node node1 is being removed")
	assertCounted(t, job, 50)
	assert.Contains(t, job.Lines(), "after")
	w.Until("the pod is gone", func() bool { return w.FindPodOf(job) == nil })
}
