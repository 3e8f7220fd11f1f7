package doctor

import (
	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/internal/prepull/imagelist"
)

//go:generate go test -run TestTheManualHasTheTable -update

// scope is where a permission must hold, as the manual puts it.
type scope string

const (
	jobsNamespace     scope = "jobs"
	runnersNamespace  scope = "`namespace`"
	managersNamespace scope = "manager"
	wholeCluster      scope = "cluster"
)

// feature is something that a config turns on.
type feature struct {
	name string
	isOn func(*common.KubernetesConfig) bool
}

// permission is what a feature needs of one resource.
type permission struct {
	feature         feature
	verbs, resource string
	scope           scope
	// optional is set where the feature does its work without the permission, only less well.
	optional bool
	without  string
}

var (
	everyJob = feature{"every job", func(*common.KubernetesConfig) bool { return true }}
	events   = feature{"print_pod_warning_events", (*common.KubernetesConfig).GetPrintPodWarningEvents}
	running  = feature{"running_pod_annotations", func(k *common.KubernetesConfig) bool { return len(k.RunningPodAnnotations) > 0 }}
	manager  = feature{"running_manager_annotations", func(k *common.KubernetesConfig) bool { return len(k.RunningManagerAnnotations) > 0 }}
	budgets  = feature{"pod_disruption_budget", func(k *common.KubernetesConfig) bool { return k.PodDisruptionBudget }}
	keeping  = feature{"keep_failed_pods_for", func(k *common.KubernetesConfig) bool { return k.KeepFailedPodsFor > 0 }}
	perJob   = feature{"namespace_per_job", func(k *common.KubernetesConfig) bool { return k.NamespacePerJob }}
	pool     = feature{"autoscaler", func(k *common.KubernetesConfig) bool { return k.Autoscaler.Enabled() }}
	pulling  = feature{"prepull_images or prepull_recent", imagelist.Enabled}
	reaper   = feature{"reaper", func(k *common.KubernetesConfig) bool { return k.Reaper != nil }}

	chosenNamespace = feature{"namespace_overwrite_allowed", func(k *common.KubernetesConfig) bool {
		return k.NamespaceOverwriteAllowed != ""
	}}
	availability = feature{"resource_availability_check_max_attempts", func(k *common.KubernetesConfig) bool {
		return k.GetResourceAvailabilityCheckMaxAttempts() > 0
	}}
	defaultClass = feature{"autoscaler, with the default priority class", func(k *common.KubernetesConfig) bool {
		return k.Autoscaler.Enabled() && k.Autoscaler.GetPausePodPriorityClassName() == common.DefaultPausePodPriorityClassName
	}}
)

// permissions lists every API call that the runner makes. Tests hold it to the RBAC comments beside the
// calls, and docs/reference/permissions.md to it.
var permissions = []permission{
	{everyJob, "create get delete", "pods", jobsNamespace, false, "no job can run"},
	{everyJob, "create", "pods/exec", jobsNamespace, false, "no job can run"},
	{everyJob, "get", "pods/exec", jobsNamespace, true, "jobs are driven over SPDY, which takes more memory than WebSocket"},
	{everyJob, "create", "pods/attach", jobsNamespace, true, "under FF_KUBERNETES_HONOR_ENTRYPOINT, a job whose entrypoint opens its own shell does not start"},
	{everyJob, "create get update delete", "secrets", jobsNamespace, false, "jobs with registry logins or secret service variables fail"},
	{everyJob, "create get update delete", "secrets", runnersNamespace, true, "no job can be taken over"},
	{everyJob, "list", "secrets", runnersNamespace, true, "if a manager dies between saving a job and creating its pod, or between deleting the two, the job's Secrets stay and no one takes it over"},
	{everyJob, "list watch", "pods", jobsNamespace, true, "pods are polled, and a successor is slower to find a dead manager's jobs"},
	{everyJob, "get", "pods/log", jobsNamespace, true, "the output of services and entrypoints is missing from job logs"},
	{everyJob, "create", "services", jobsNamespace, true, "a job whose image declares ports gets no Service"},
	{everyJob, "get", "nodes", wholeCluster, true, "a job may start on a node that is being removed, and a lost node may not be named as the cause"},
	{events, "list", "events", jobsNamespace, true, "job logs lack the pod's warning events"},
	{running, "patch", "pods", jobsNamespace, true, "the annotations are set when the pod is created, also while it only waits"},
	{keeping, "list watch patch", "pods", runnersNamespace, false, "no failed job's pod is kept"},
	{budgets, "create", "poddisruptionbudgets.policy", jobsNamespace, false, "nothing holds a drain back"},
	{perJob, "create delete", "namespaces", wholeCluster, false, "no job can run"},
	{chosenNamespace, "list", "pods", wholeCluster, true, "the reaper sweeps only the runner's namespace, and jobs that were saved in format 1 are taken over only there"},
	{availability, "get", "serviceaccounts", jobsNamespace, false, "the service account cannot be awaited"},
	{pool, "create get list update delete", "deployments.apps", runnersNamespace, false, "there is no pool"},
	{pool, "create list", "pods", runnersNamespace, true, "the runner cannot say why pause pods do not start, or land in the wrong place, and a pause_pod_image whose user is root or a name does not start"},
	{pool, "get", "nodes", wholeCluster, true, "if admission may misplace pause pods, all of them count as misplaced"},
	{defaultClass, "create get", "priorityclasses.scheduling.k8s.io", wholeCluster, true, "you must create the class yourself"},
	{pulling, "create list delete", "pods", runnersNamespace, false, "no image is pulled ahead of jobs"},
	{pulling, "watch", "pods", runnersNamespace, true, "pods are listed every 10 seconds, and each image takes that much longer"},
	{manager, "get patch", "pods", managersNamespace, false, "the manager's pod is not annotated"},
	{reaper, "get list delete", "pods", jobsNamespace, false, "nothing is reaped"},
}
