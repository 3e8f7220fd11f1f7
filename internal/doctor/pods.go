package doctor

import (
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/autoscaler"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/cluster"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/podspec"
)

// refusals maps words of the API server's refusal to what mends it. The first match counts.
var refusals = []struct{ words, mend string }{
	{"cannot create resource", "grant the permission to create pods"},
	{"violates PodSecurity", "meet the namespace's Pod Security level in the *_security_context tables, or relax the level"},
	{"failed quota", "set the requests and limits that the quota demands, also for the helper and services"},
	{"error looking up service account", "create the service account, or correct service_account"},
	{"no PriorityClass", "create the priority class, or correct its name"},
	{"RuntimeClass", "create the runtime class, or correct runtime_class_name"},
	{`namespaces "`, "create the namespace, or correct namespace"},
	{"", "compare what `gitlab-runner render` prints with the rule that refuses it"},
}

// checkPods sends a job's pod and a pause pod through admission.
func checkPods(ctx context.Context, client *cluster.Client, runner *common.RunnerConfig, systemID string) []Check {
	const mend = "correct the config; `gitlab-runner render` shows the pod"
	plan, err := podspec.TypicalPlan(runner)
	if err != nil {
		return []Check{fault("job pod", err.Error(), mend)}
	}
	admission, err := autoscaler.DryRun(ctx, client, runner, systemID)
	if err != nil {
		return []Check{fault("pause pod", err.Error(), mend)}
	}

	var checks []Check
	if class := plan.Pod.Spec.PriorityClassName; class != "" {
		checks = append(checks, checkClass(ctx, client, class, "jobs", admission.JobErr))
	}
	if k := &runner.Kubernetes; k.Autoscaler.Enabled() {
		checks = append(checks, checkClass(ctx, client, k.Autoscaler.GetPausePodPriorityClassName(), "pause pods", admission.PauseErr))
	}
	for _, text := range plan.Warnings {
		checks = append(checks, warning("job pod", text, mend))
	}
	return append(checks, judge(admission, runner.Kubernetes.GetNamespace())...)
}

// checkClass falls back on the dry run where the runner may not read priority classes.
func checkClass(ctx context.Context, client *cluster.Client, name, users string, dryRun error) Check {
	const check = "priority class"
	// RBAC: get priorityclasses.scheduling.k8s.io
	class, err := client.Scheduling.PriorityClasses().Get(ctx, name, metav1.GetOptions{})
	if err == nil {
		return passed(check, "%s, for %s, has the value %d", name, users, class.Value)
	}
	if !apierrors.IsNotFound(err) && (dryRun == nil || !strings.Contains(dryRun.Error(), "no PriorityClass")) {
		return warning(check, fmt.Sprintf("cannot read %s, for %s: %v", name, users, err),
			"make sure of it with `kubectl get priorityclass "+name+"`")
	}

	value := "VALUE"
	if name == common.DefaultPausePodPriorityClassName {
		value = "-1"
		may, err := client.Can(ctx, cluster.Access{Verb: "create", Group: "scheduling.k8s.io", Resource: "priorityclasses"})
		if may && err == nil {
			return passed(check, "%s, for %s, does not exist yet, and the runner will create it", name, users)
		}
	}
	return fault(check, fmt.Sprintf("%s, for %s, does not exist", name, users),
		fmt.Sprintf("kubectl create priorityclass %s --value=%s", name, value))
}

// judge says whether each pod is admitted, and whether the one holds room for the other.
func judge(a *autoscaler.Admission, namespace string) []Check {
	checks := []Check{admitted("job pod", a.Job, a.JobErr, namespace)}
	if a.Pause == nil && a.PauseErr == nil {
		return checks
	}
	checks = append(checks, admitted("pause pod", a.Pause, a.PauseErr, namespace))
	if a.Job == nil || a.Pause == nil {
		return append(checks, warning("placement", "cannot compare the two pods until both are admitted", ""))
	}
	findings := a.Findings()
	for _, finding := range findings {
		verdict := fault
		if finding.Kind == autoscaler.KindTooSmall {
			verdict = warning // the pool still brings nodes, and a job can preempt two pods
		}
		checks = append(checks, verdict("placement", finding.Message, ""))
	}
	if len(findings) == 0 {
		checks = append(checks, passed("placement", "pause pods go where jobs go, hold enough room, and yield it"))
	}
	return checks
}

func admitted(name string, pod *corev1.Pod, err error, namespace string) Check {
	if err == nil {
		return passed(name, "is admitted to namespace %s, and requests %s", namespace, describe(podspec.Requests(&pod.Spec)))
	}
	if strings.Contains(err.Error(), "exceeded quota") {
		return warning(name, "has to wait for room in the quota: "+err.Error(), "raise the quota, unless it is only full for now")
	}
	i := 0
	for !strings.Contains(err.Error(), refusals[i].words) {
		i++
	}
	return fault(name, "is refused: "+err.Error(), refusals[i].mend)
}

func describe(requests corev1.ResourceList) string {
	return fmt.Sprintf("%s CPU and %s of memory", requests.Cpu(), requests.Memory())
}
