package common

import (
	"cmp"
	"time"
)

// DefaultPausePodPriorityClassName is the one priority class that the runner creates when it is missing.
const DefaultPausePodPriorityClassName = "gitlab-runner-idle-capacity"

// KubernetesAutoscalerConfig is [runners.kubernetes.autoscaler]: a pool of pause pods that hold room for jobs.
type KubernetesAutoscalerConfig struct {
	MaxPausePods              int      `toml:"max_pause_pods" help:"Most pause pods, whatever a policy asks for; 0 is no limit."`
	PausePodImage             string   `toml:"pause_pod_image" help:"Image of pause pods."`
	PausePodImagePullSecrets  []string `toml:"pause_pod_image_pull_secrets" help:"Secrets used to pull that image."`
	PausePodPriorityClassName string   `toml:"pause_pod_priority_class_name" help:"Priority class of pause pods; it must be below the jobs'."`

	PausePodLabels      map[string]string `toml:"pause_pod_labels" env:"-" check:"labels" help:"Labels of pause pods; pod_labels are not inherited."`
	PausePodAnnotations map[string]string `toml:"pause_pod_annotations" env:"-" check:"annotations" help:"Annotations of pause pods; pod_annotations are not inherited."`

	PrepullImages []string `toml:"prepull_images" check:"image" help:"Images that each node with a pause pod pulls ahead of jobs, beside the helper's."`
	PrepullRecent int      `toml:"prepull_recent" help:"How many of the images that recent jobs have used most are pulled too."`

	Policy []AutoscalerPolicyConfig `toml:"policy" flag:"-"`
}

// AutoscalerPolicyConfig sizes the pool during some periods. The last policy that matches is in force.
type AutoscalerPolicyConfig struct {
	Periods          []string      `toml:"periods" check:"period" help:"Cron periods in which the policy holds; with none it always does."`
	Timezone         string        `toml:"timezone" check:"timezone" help:"Time zone of the periods; else the local one."`
	IdleCount        int           `toml:"idle_count" help:"Pause pods to keep, however few jobs run."`
	IdleTime         time.Duration `toml:"idle_time" help:"How long the pool keeps its size after demand falls."`
	ScaleFactor      float64       `toml:"scale_factor" help:"Pause pods for each running job."`
	ScaleFactorLimit int           `toml:"scale_factor_limit" help:"Most pause pods that scale_factor may ask for; 0 is no limit."`
	PreemptiveMode   bool          `toml:"preemptive_mode" help:"Ask GitLab for a job only while a pause pod is running for it to preempt."`
}

// Enabled reports whether there is a pool: the table exists and has a policy.
func (a *KubernetesAutoscalerConfig) Enabled() bool { return a != nil && len(a.Policy) > 0 }

// GetPausePodImage returns the image of pause pods.
func (a *KubernetesAutoscalerConfig) GetPausePodImage() string {
	return cmp.Or(a.PausePodImage, "registry.k8s.io/pause:3.10")
}

// GetPausePodPriorityClassName returns the priority class of pause pods.
func (a *KubernetesAutoscalerConfig) GetPausePodPriorityClassName() string {
	return cmp.Or(a.PausePodPriorityClassName, DefaultPausePodPriorityClassName)
}
