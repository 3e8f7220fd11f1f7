package common

import (
	"cmp"
	"time"

	"k8s.io/utils/ptr"
)

// KubernetesConfig is [runners.kubernetes]: the cluster, and the pods that jobs get in it.
type KubernetesConfig struct {
	Host        string `toml:"host" help:"Address of the API server; else in-cluster access, then the kubeconfig."`
	Context     string `toml:"context" env:"KUBECTL_CONTEXT" help:"Context of the kubeconfig to use."`
	CertFile    string `toml:"cert_file" help:"Client certificate for host."`
	KeyFile     string `toml:"key_file" help:"Key of the client certificate."`
	CAFile      string `toml:"ca_file" help:"CA certificates of the API server."`
	BearerToken string `toml:"bearer_token" help:"Token for the API server."`

	Namespace       string `toml:"namespace" check:"namespace" help:"Namespace of job pods and pause pods."`
	NamespacePerJob bool   `toml:"namespace_per_job" help:"Give each job a namespace of its own, ci-job-ID."`

	Image             string `toml:"image" help:"Image of a job that names none."`
	HelperImage       string `toml:"helper_image" help:"Image that clones and moves artifacts; else upstream's official one."`
	HelperImageFlavor string `toml:"helper_image_flavor" help:"Flavour of the official helper image."`

	HelperImageAutosetArchAndOS bool `toml:"helper_image_autoset_arch_and_os" help:"Use the manager's architecture for the helper, unless the pod's placement names one."`

	BuildContainerFirst bool `toml:"build_container_first" help:"List build before helper, as upstream does, for webhooks that take the first container for the job's. The clone then waits for the job's image."`

	PullPolicy          []string `toml:"pull_policy" oneof:"always if-not-present never" help:"When images are pulled; a list is tried in order."`
	AllowedPullPolicies []string `toml:"allowed_pull_policies" oneof:"always if-not-present never" help:"Pull policies that jobs may ask for; else pull_policy."`
	ImagePullSecrets    []string `toml:"image_pull_secrets" help:"Secrets used to pull images."`

	UseServiceAccountImagePullSecrets bool `toml:"use_service_account_image_pull_secrets" help:"Pull with the service account's secrets alone."`

	AllowedImages   []string `toml:"allowed_images" check:"glob" help:"Patterns of the images that jobs may use; empty allows all."`
	AllowedServices []string `toml:"allowed_services" check:"glob" help:"Patterns of the services that jobs may use; empty allows all."`
	AllowedUsers    []string `toml:"allowed_users" help:"User IDs that jobs may ask for; empty allows all but 0."`
	AllowedGroups   []string `toml:"allowed_groups" help:"Group IDs that jobs may ask for; empty allows all but 0."`

	CPURequest              string `toml:"cpu_request" check:"quantity" help:"CPU request of the build container."`
	CPULimit                string `toml:"cpu_limit" check:"quantity" help:"CPU limit of the build container."`
	MemoryRequest           string `toml:"memory_request" check:"quantity" help:"Memory request of the build container."`
	MemoryLimit             string `toml:"memory_limit" check:"quantity" help:"Memory limit of the build container."`
	EphemeralStorageRequest string `toml:"ephemeral_storage_request" check:"quantity" help:"Disk request of the build container."`
	EphemeralStorageLimit   string `toml:"ephemeral_storage_limit" check:"quantity" help:"Disk limit of the build container."`

	CPURequestOverwriteMaxAllowed              string `toml:"cpu_request_overwrite_max_allowed" check:"quantity"`
	CPULimitOverwriteMaxAllowed                string `toml:"cpu_limit_overwrite_max_allowed" check:"quantity"`
	MemoryRequestOverwriteMaxAllowed           string `toml:"memory_request_overwrite_max_allowed" check:"quantity"`
	MemoryLimitOverwriteMaxAllowed             string `toml:"memory_limit_overwrite_max_allowed" check:"quantity"`
	EphemeralStorageRequestOverwriteMaxAllowed string `toml:"ephemeral_storage_request_overwrite_max_allowed" check:"quantity"`
	EphemeralStorageLimitOverwriteMaxAllowed   string `toml:"ephemeral_storage_limit_overwrite_max_allowed" check:"quantity"`

	HelperCPURequest              string `toml:"helper_cpu_request" check:"quantity" help:"CPU request of the helper."`
	HelperCPULimit                string `toml:"helper_cpu_limit" check:"quantity" help:"CPU limit of the helper."`
	HelperMemoryRequest           string `toml:"helper_memory_request" check:"quantity" help:"Memory request of the helper."`
	HelperMemoryLimit             string `toml:"helper_memory_limit" check:"quantity" help:"Memory limit of the helper."`
	HelperEphemeralStorageRequest string `toml:"helper_ephemeral_storage_request" check:"quantity" help:"Disk request of the helper."`
	HelperEphemeralStorageLimit   string `toml:"helper_ephemeral_storage_limit" check:"quantity" help:"Disk limit of the helper."`

	HelperCPURequestOverwriteMaxAllowed              string `toml:"helper_cpu_request_overwrite_max_allowed" check:"quantity"`
	HelperCPULimitOverwriteMaxAllowed                string `toml:"helper_cpu_limit_overwrite_max_allowed" check:"quantity"`
	HelperMemoryRequestOverwriteMaxAllowed           string `toml:"helper_memory_request_overwrite_max_allowed" check:"quantity"`
	HelperMemoryLimitOverwriteMaxAllowed             string `toml:"helper_memory_limit_overwrite_max_allowed" check:"quantity"`
	HelperEphemeralStorageRequestOverwriteMaxAllowed string `toml:"helper_ephemeral_storage_request_overwrite_max_allowed" check:"quantity"`
	HelperEphemeralStorageLimitOverwriteMaxAllowed   string `toml:"helper_ephemeral_storage_limit_overwrite_max_allowed" check:"quantity"`

	ServiceCPURequest              string `toml:"service_cpu_request" check:"quantity" help:"CPU request of each service."`
	ServiceCPULimit                string `toml:"service_cpu_limit" check:"quantity" help:"CPU limit of each service."`
	ServiceMemoryRequest           string `toml:"service_memory_request" check:"quantity" help:"Memory request of each service."`
	ServiceMemoryLimit             string `toml:"service_memory_limit" check:"quantity" help:"Memory limit of each service."`
	ServiceEphemeralStorageRequest string `toml:"service_ephemeral_storage_request" check:"quantity" help:"Disk request of each service."`
	ServiceEphemeralStorageLimit   string `toml:"service_ephemeral_storage_limit" check:"quantity" help:"Disk limit of each service."`

	ServiceCPURequestOverwriteMaxAllowed              string `toml:"service_cpu_request_overwrite_max_allowed" check:"quantity"`
	ServiceCPULimitOverwriteMaxAllowed                string `toml:"service_cpu_limit_overwrite_max_allowed" check:"quantity"`
	ServiceMemoryRequestOverwriteMaxAllowed           string `toml:"service_memory_request_overwrite_max_allowed" check:"quantity"`
	ServiceMemoryLimitOverwriteMaxAllowed             string `toml:"service_memory_limit_overwrite_max_allowed" check:"quantity"`
	ServiceEphemeralStorageRequestOverwriteMaxAllowed string `toml:"service_ephemeral_storage_request_overwrite_max_allowed" check:"quantity"`
	ServiceEphemeralStorageLimitOverwriteMaxAllowed   string `toml:"service_ephemeral_storage_limit_overwrite_max_allowed" check:"quantity"`

	PodCPURequest    string `toml:"pod_cpu_request" check:"quantity" help:"CPU request of the whole pod."`
	PodCPULimit      string `toml:"pod_cpu_limit" check:"quantity" help:"CPU limit of the whole pod."`
	PodMemoryRequest string `toml:"pod_memory_request" check:"quantity" help:"Memory request of the whole pod."`
	PodMemoryLimit   string `toml:"pod_memory_limit" check:"quantity" help:"Memory limit of the whole pod."`

	PodCPURequestOverwriteMaxAllowed    string `toml:"pod_cpu_request_overwrite_max_allowed" check:"quantity"`
	PodCPULimitOverwriteMaxAllowed      string `toml:"pod_cpu_limit_overwrite_max_allowed" check:"quantity"`
	PodMemoryRequestOverwriteMaxAllowed string `toml:"pod_memory_request_overwrite_max_allowed" check:"quantity"`
	PodMemoryLimitOverwriteMaxAllowed   string `toml:"pod_memory_limit_overwrite_max_allowed" check:"quantity"`

	BearerTokenOverwriteAllowed bool `toml:"bearer_token_overwrite_allowed" help:"Let jobs set KUBERNETES_BEARER_TOKEN."`

	NamespaceOverwriteAllowed       string `toml:"namespace_overwrite_allowed" check:"regexp" help:"Pattern for KUBERNETES_NAMESPACE_OVERWRITE."`
	ServiceAccountOverwriteAllowed  string `toml:"service_account_overwrite_allowed" check:"regexp" help:"Pattern for KUBERNETES_SERVICE_ACCOUNT_OVERWRITE."`
	NodeSelectorOverwriteAllowed    string `toml:"node_selector_overwrite_allowed" check:"regexp" help:"Pattern for KUBERNETES_NODE_SELECTOR_*."`
	NodeTolerationsOverwriteAllowed string `toml:"node_tolerations_overwrite_allowed" check:"regexp" help:"Pattern for KUBERNETES_NODE_TOLERATIONS_*."`
	PodLabelsOverwriteAllowed       string `toml:"pod_labels_overwrite_allowed" check:"regexp" help:"Pattern for KUBERNETES_POD_LABELS_*."`
	PodAnnotationsOverwriteAllowed  string `toml:"pod_annotations_overwrite_allowed" check:"regexp" help:"Pattern for KUBERNETES_POD_ANNOTATIONS_*."`

	PodLabels      map[string]string `toml:"pod_labels" env:"-" check:"label-keys" help:"Labels of job pods; values expand job variables."`
	PodAnnotations map[string]string `toml:"pod_annotations" env:"-" check:"annotations" help:"Annotations of job pods; values expand job variables."`

	RunningPodAnnotations     map[string]string `toml:"running_pod_annotations" env:"-" check:"annotations" help:"Annotations that a pod has only while its job runs."`
	RunningManagerAnnotations map[string]string `toml:"running_manager_annotations" env:"-" check:"annotations" help:"Annotations of the manager's pod while it has a job."`

	NodeSelector    map[string]string `toml:"node_selector" check:"labels" help:"Labels that a pod's node must have."`
	NodeTolerations map[string]string `toml:"node_tolerations" check:"tolerations" help:"Taints tolerated, from key or key=value to the effect."`

	SchedulerName     string  `toml:"scheduler_name" help:"Scheduler that places the pods."`
	PriorityClassName string  `toml:"priority_class_name" help:"Priority class of job pods."`
	RuntimeClassName  *string `toml:"runtime_class_name" help:"Runtime class of the pods."`
	ServiceAccount    string  `toml:"service_account" help:"Service account of the pods."`

	AutomountServiceAccountToken *bool `toml:"automount_service_account_token" help:"Mount the service account's token in job pods."`

	Privileged               *bool    `toml:"privileged" help:"Run all containers privileged."`
	AllowPrivilegeEscalation *bool    `toml:"allow_privilege_escalation" help:"Let processes gain privileges, in all containers."`
	CapAdd                   []string `toml:"cap_add" help:"Capabilities added to all containers."`
	CapDrop                  []string `toml:"cap_drop" help:"Capabilities dropped; NET_RAW is, unless cap_add lists it."`

	DNSPolicy      string `toml:"dns_policy" oneof:"none default cluster-first cluster-first-with-host-net" help:"DNS policy of job pods."`
	LogsBaseDir    string `toml:"logs_base_dir" help:"Folder under which the pod's log volume is mounted."`
	ScriptsBaseDir string `toml:"scripts_base_dir" help:"Folder under which the pod's script volume is mounted."`

	PollInterval int `toml:"poll_interval" check:"any" help:"Seconds between looks at a pod, where it cannot be watched."`
	PollTimeout  int `toml:"poll_timeout" check:"any" help:"Seconds that a job waits for its pod to start. The reaper's pending_max_age ends the wait if it comes first."`

	ResourceAvailabilityCheckMaxAttempts int `toml:"resource_availability_check_max_attempts" check:"any" help:"Looks for the service account and pull secrets; 0 is none."`

	RetryLimit      int            `toml:"retry_limit" env:"KUBERNETES_REQUEST_RETRY_LIMIT" check:"any" help:"Tries of an API call that a job can do without; one that it needs is retried until its deadline."`
	RetryBackoffMax int            `toml:"retry_backoff_max" env:"KUBERNETES_REQUEST_RETRY_BACKOFF_MAX" check:"any" help:"Longest wait between tries, in ms."`
	RetryLimits     map[string]int `toml:"retry_limits" help:"Tries for further errors, by a part of their text."`

	PodTerminationGracePeriodSeconds *int64 `toml:"pod_termination_grace_period_seconds" help:"Grace period in the spec of job pods."`
	CleanupGracePeriodSeconds        *int64 `toml:"cleanup_grace_period_seconds" help:"Grace period with which a finished job's pod is deleted."`

	CleanupResourcesTimeout time.Duration `toml:"cleanup_resources_timeout" help:"Limit on removing a job's objects."`
	PrintPodWarningEvents   *bool         `toml:"print_pod_warning_events" help:"Show the pod's warning events when a job fails."`
	PodDisruptionBudget     bool          `toml:"pod_disruption_budget" help:"Give each job pod a budget that holds off drains."`

	KeepFailedPodsFor time.Duration `toml:"keep_failed_pods_for" help:"Longest time for which a failed job's pod is kept, if the job sets KUBERNETES_KEEP_FAILED_POD; 0 keeps none."`
	KeepFailedPodsMax int           `toml:"keep_failed_pods_max" check:"positive" help:"Most such pods at a time."`

	SuspendPVCSize         string `toml:"suspend_pvc_size"`
	SuspendPVCStorageClass string `toml:"suspend_pvc_storage_class"`

	PodSecurityContext                      KubernetesPodSecurityContext       `toml:"pod_security_context"`
	BuildContainerSecurityContext           KubernetesContainerSecurityContext `toml:"build_container_security_context"`
	HelperContainerSecurityContext          KubernetesContainerSecurityContext `toml:"helper_container_security_context"`
	ServiceContainerSecurityContext         KubernetesContainerSecurityContext `toml:"service_container_security_context"`
	InitPermissionsContainerSecurityContext KubernetesContainerSecurityContext `toml:"init_permissions_container_security_context"`

	Affinity           KubernetesAffinity           `toml:"affinity" flag:"-"`
	Volumes            KubernetesVolumes            `toml:"volumes" flag:"-"`
	DNSConfig          KubernetesDNSConfig          `toml:"dns_config" flag:"-"`
	ContainerLifecycle KubernetesContainerLifecycle `toml:"container_lifecycle" flag:"-"`
	Services           []Service                    `toml:"services" flag:"-"`
	PodSpec            []KubernetesPodSpec          `toml:"pod_spec" flag:"-"`
	HostAliases        []KubernetesHostAlias        `toml:"host_aliases" env:"-" help:"Entries for /etc/hosts; the flag takes a JSON list."`

	// Autoscaler and Reaper are nil where the file has no such table, which turns them off.
	Autoscaler *KubernetesAutoscalerConfig `toml:"autoscaler" flag:""`
	Reaper     *KubernetesReaperConfig     `toml:"reaper"`
}

// GetNamespace returns the namespace of pods whose job chooses none.
func (k *KubernetesConfig) GetNamespace() string { return cmp.Or(k.Namespace, "default") }

// GetHelperImageFlavor returns the flavour of the official helper image.
func (k *KubernetesConfig) GetHelperImageFlavor() string {
	return cmp.Or(k.HelperImageFlavor, "alpine")
}

// GetDNSPolicy returns the DNS policy as config.toml spells it.
func (k *KubernetesConfig) GetDNSPolicy() string { return cmp.Or(k.DNSPolicy, "cluster-first") }

// GetPollInterval returns the pause between reads of a pod that cannot be watched.
func (k *KubernetesConfig) GetPollInterval() time.Duration {
	return seconds(positiveOr(k.PollInterval, 3))
}

// GetPollTimeout returns how long a job waits for its pod to start.
func (k *KubernetesConfig) GetPollTimeout() time.Duration {
	return seconds(positiveOr(k.PollTimeout, 180))
}

// GetResourceAvailabilityCheckMaxAttempts returns how often the service account and the pull
// secrets are looked for. Zero turns the check off.
func (k *KubernetesConfig) GetResourceAvailabilityCheckMaxAttempts() int {
	if k.ResourceAvailabilityCheckMaxAttempts < 0 {
		return 5
	}
	return k.ResourceAvailabilityCheckMaxAttempts
}

// GetRetryLimit returns how often an API call is tried.
func (k *KubernetesConfig) GetRetryLimit() int { return positiveOr(k.RetryLimit, 5) }

// GetRetryBackoffMax returns the longest wait between tries of an API call.
func (k *KubernetesConfig) GetRetryBackoffMax() time.Duration {
	return time.Duration(positiveOr(k.RetryBackoffMax, 2000)) * time.Millisecond
}

// GetCleanupGracePeriodSeconds returns the grace with which a finished job's pod is deleted.
// A grace period in the pod's spec counts too, so that preStop hooks keep their time.
func (k *KubernetesConfig) GetCleanupGracePeriodSeconds() int64 {
	return ptr.Deref(cmp.Or(k.CleanupGracePeriodSeconds, k.PodTerminationGracePeriodSeconds), 1)
}

// GetKeepFailedPodsMax returns how many pods of failed jobs may be kept at a time.
func (k *KubernetesConfig) GetKeepFailedPodsMax() int { return positiveOr(k.KeepFailedPodsMax, 3) }

// GetCleanupResourcesTimeout returns the limit on removing a job's objects.
func (k *KubernetesConfig) GetCleanupResourcesTimeout() time.Duration {
	return positiveOr(k.CleanupResourcesTimeout, 5*time.Minute)
}

// GetPrintPodWarningEvents reports whether a failed job's log shows its pod's warning events.
func (k *KubernetesConfig) GetPrintPodWarningEvents() bool {
	return ptr.Deref(k.PrintPodWarningEvents, true)
}
