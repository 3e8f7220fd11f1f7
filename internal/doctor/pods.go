package doctor

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/autoscaler"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/cluster"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/podspec"
	"github.com/gitlabrunner/gitlab-runner/internal/kube"
	"github.com/gitlabrunner/gitlab-runner/internal/pausepod"
)

// refusals maps words of the API server's refusal to the fix for it. The first match counts.
var refusals = []struct{ words, fix string }{
	{"cannot create resource", "grant the permission to create pods"},
	{"violates PodSecurity", "meet the namespace's Pod Security level in the *_security_context tables, or relax the level"},
	{"failed quota", "set the requests and limits that the quota demands, also for the helper and services"},
	{"error looking up service account", "create the service account, or correct service_account"},
	{"no PriorityClass", "create the priority class, or correct its name"},
	{"RuntimeClass", "create the runtime class, or correct runtime_class_name"},
	{`namespaces "`, "create the namespace, or correct namespace"},
	{"", "compare what `gitlab-runner render` prints with the rule that refuses it"},
}

// checkPods sends a job's pod and a pause pod through admission, and looks at what comes out.
func checkPods(ctx context.Context, client *cluster.Client, runner *common.RunnerConfig, systemID string) []Check {
	const fix = "correct the config; `gitlab-runner render` shows the pod"
	plan, err := podspec.TypicalPlan(runner)
	if err != nil {
		return []Check{fault("job pod", err.Error(), fix)}
	}
	pool, poolErr := autoscaler.Deployment(runner, systemID, time.Time{})
	admission, err := autoscaler.DryRun(ctx, client, runner, systemID)
	if err := cmp.Or(poolErr, err); err != nil {
		return []Check{fault("pause pod", err.Error(), fix)}
	}

	var checks []Check
	namespace := runner.Kubernetes.GetNamespace()
	if class := plan.Pod.Spec.PriorityClassName; class != "" {
		checks = append(checks, checkClass(ctx, client, class, "jobs", admission.JobErr, nil))
	}
	for _, text := range plan.Warnings {
		checks = append(checks, warning("job pod", text, fix))
	}
	// A refused pod is looked at as it was sent.
	jobPod := cmp.Or(admission.Job, plan.Pod)
	secrets := readPullSecrets(ctx, client, namespace, jobPod, plan.Secret)
	checks = append(checks, admitted("job pod", admission.Job, admission.JobErr, namespace))
	checks = append(checks, checkJobPullSecrets(secrets, namespace, plan.OwnNamespace)...)
	if pool != nil {
		checks = append(checks, checkPausePod(ctx, client, pool, admission)...)
	}
	view := readNodes(ctx, client, namespace)
	return slices.Concat(checks, checkPlacement(admission, view), checkFleets(ctx, client, runner, admission),
		checkHelperImage(ctx, jobPod, secrets, view))
}

func checkPausePod(ctx context.Context, client *cluster.Client, pool *appsv1.Deployment, a *autoscaler.Admission) []Check {
	sent := &corev1.Pod{Spec: pool.Spec.Template.Spec}
	checks := []Check{
		checkClass(ctx, client, sent.Spec.PriorityClassName, "pause pods", a.PauseErr, pausepod.DefaultPriorityClass(pool)),
		admitted("pause pod", a.Pause, a.PauseErr, pool.Namespace),
	}
	for _, secret := range readPullSecrets(ctx, client, pool.Namespace, cmp.Or(a.Pause, sent), nil) {
		checks = append(checks, secret.check(pool.Namespace, "pause pods", "pause_pod_image_pull_secrets"))
	}
	return checks
}

// checkClass falls back on podErr, from the pod's dry run, where the runner may not read priority classes.
// creatable is the class that the runner would create if it were missing, or nil.
func checkClass(ctx context.Context, client *cluster.Client, name, users string, podErr error, creatable *schedulingv1.PriorityClass) Check {
	const check = "priority class"
	// RBAC: get priorityclasses.scheduling.k8s.io
	class, err := client.Scheduling.PriorityClasses().Get(ctx, name, metav1.GetOptions{})
	if err == nil {
		return passed(check, "%s, for %s, has the value %d", name, users, class.Value)
	}
	if !apierrors.IsNotFound(err) && (podErr == nil || !strings.Contains(podErr.Error(), "no PriorityClass")) {
		return warning(check, fmt.Sprintf("cannot read %s, for %s: %v", name, users, err),
			"make sure of it with `kubectl get priorityclass "+name+"`")
	}

	missing, create := fmt.Sprintf("%s, for %s, does not exist", name, users), "kubectl create priorityclass "+name+" --value="
	if creatable == nil || creatable.Name != name {
		return fault(check, missing, create+"VALUE")
	}
	create += fmt.Sprint(creatable.Value)
	switch err := dryRun(ctx, client.Scheduling.PriorityClasses().Create, creatable); {
	case kube.IsDenied(err):
		return fault(check, missing, create)
	case err != nil:
		return fault(check, missing+", and the runner's is refused: "+err.Error(), "if a policy asks for a label, add it to pause_pod_labels; else "+create)
	}
	return passed(check, "%s yet, and the runner will create it", missing)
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
	return fault(name, "is refused: "+err.Error(), refusals[i].fix)
}

func describe(requests corev1.ResourceList) string {
	return fmt.Sprintf("%s CPU and %s of memory", requests.Cpu(), requests.Memory())
}
