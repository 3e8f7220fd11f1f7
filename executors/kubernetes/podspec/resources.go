package podspec

import (
	"maps"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

// amount is one request or limit: its configured value, and the most that a job may set instead.
type amount struct{ value, max string }

// sizing is a family of keys, such as all those that start with helper_.
type sizing struct {
	prefix           string
	requests, limits [len(resourceNames)]amount
}

var resourceNames = [...]corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory, corev1.ResourceEphemeralStorage}

func buildSizing(k *common.KubernetesConfig) sizing {
	return sizing{"", [...]amount{
		{k.CPURequest, k.CPURequestOverwriteMaxAllowed},
		{k.MemoryRequest, k.MemoryRequestOverwriteMaxAllowed},
		{k.EphemeralStorageRequest, k.EphemeralStorageRequestOverwriteMaxAllowed},
	}, [...]amount{
		{k.CPULimit, k.CPULimitOverwriteMaxAllowed},
		{k.MemoryLimit, k.MemoryLimitOverwriteMaxAllowed},
		{k.EphemeralStorageLimit, k.EphemeralStorageLimitOverwriteMaxAllowed},
	}}
}

func helperSizing(k *common.KubernetesConfig) sizing {
	return sizing{"helper_", [...]amount{
		{k.HelperCPURequest, k.HelperCPURequestOverwriteMaxAllowed},
		{k.HelperMemoryRequest, k.HelperMemoryRequestOverwriteMaxAllowed},
		{k.HelperEphemeralStorageRequest, k.HelperEphemeralStorageRequestOverwriteMaxAllowed},
	}, [...]amount{
		{k.HelperCPULimit, k.HelperCPULimitOverwriteMaxAllowed},
		{k.HelperMemoryLimit, k.HelperMemoryLimitOverwriteMaxAllowed},
		{k.HelperEphemeralStorageLimit, k.HelperEphemeralStorageLimitOverwriteMaxAllowed},
	}}
}

func serviceSizing(k *common.KubernetesConfig) sizing {
	return sizing{"service_", [...]amount{
		{k.ServiceCPURequest, k.ServiceCPURequestOverwriteMaxAllowed},
		{k.ServiceMemoryRequest, k.ServiceMemoryRequestOverwriteMaxAllowed},
		{k.ServiceEphemeralStorageRequest, k.ServiceEphemeralStorageRequestOverwriteMaxAllowed},
	}, [...]amount{
		{k.ServiceCPULimit, k.ServiceCPULimitOverwriteMaxAllowed},
		{k.ServiceMemoryLimit, k.ServiceMemoryLimitOverwriteMaxAllowed},
		{k.ServiceEphemeralStorageLimit, k.ServiceEphemeralStorageLimitOverwriteMaxAllowed},
	}}
}

func podSizing(k *common.KubernetesConfig) sizing {
	return sizing{"pod_", [...]amount{
		{k.PodCPURequest, k.PodCPURequestOverwriteMaxAllowed},
		{k.PodMemoryRequest, k.PodMemoryRequestOverwriteMaxAllowed},
		{},
	}, [...]amount{
		{k.PodCPULimit, k.PodCPULimitOverwriteMaxAllowed},
		{k.PodMemoryLimit, k.PodMemoryLimitOverwriteMaxAllowed},
		{},
	}}
}

func (b *builder) podResources() *corev1.ResourceRequirements {
	resources := b.resources(podSizing(b.k), nil)
	if resources.Requests == nil && resources.Limits == nil {
		return nil
	}
	return &resources
}

// resources applies the job's overwrites to s. A service's own variables beat the job's.
func (b *builder) resources(s sizing, own spec.Variables) corev1.ResourceRequirements {
	list := func(kind string, amounts [len(resourceNames)]amount) corev1.ResourceList {
		out := corev1.ResourceList{}
		for i, name := range resourceNames {
			setting := s.prefix + strings.ReplaceAll(string(name), "-", "_") + "_" + kind
			if quantity, ok := b.quantity(setting, amounts[i], own); ok {
				out[name] = quantity
			}
		}
		if len(out) == 0 {
			return nil
		}
		return out
	}
	return corev1.ResourceRequirements{Requests: list("request", s.requests), Limits: list("limit", s.limits)}
}

func (b *builder) quantity(setting string, a amount, own spec.Variables) (resource.Quantity, bool) {
	key := "KUBERNETES_" + strings.ToUpper(setting)
	asked := own.Get(key)
	if asked == "" {
		asked = b.vars.byKey[key].Value
	}
	switch {
	case asked == "":
	case a.max != "":
		return b.quantityOverwrite(key, strings.TrimSpace(asked), setting, a.max), true
	case strings.HasPrefix(setting, "pod_ephemeral_storage_"):
		b.warn("Ignoring %s: Kubernetes takes only CPU and memory for a whole pod", key)
	default:
		b.warnUnguarded(key, setting+"_overwrite_max_allowed")
	}
	if a.value == "" {
		return resource.Quantity{}, false
	}
	return b.configuredQuantity(setting, a.value), true
}

func (b *builder) quantityOverwrite(key, asked, setting, most string) resource.Quantity {
	quantity, ok := common.ParseQuantity(asked)
	shown := b.vars.masks.redact(asked)
	if !ok {
		b.refuse(`%s is %.200q, which is not a quantity such as "2", "500m" or "1Gi"`, key, shown)
		return resource.Quantity{}
	}
	guard := setting + "_overwrite_max_allowed"
	switch {
	case quantity.Cmp(b.configuredQuantity(guard, most)) > 0:
		b.refuse("%s is %s, which is more than this runner's %s of %s", key, shown, guard, most)
	case quantity.IsZero() && strings.HasSuffix(setting, "_limit"):
		b.refuse("%s is %s, which means no limit and so is more than this runner's %s of %s", key, shown, guard, most)
	}
	b.note("%s sets %s to %s", key, setting, shown)
	return quantity
}

func (b *builder) configuredQuantity(setting, text string) resource.Quantity {
	quantity, err := resource.ParseQuantity(text)
	if err != nil {
		b.refuse("this runner's %s, %q, is not a quantity", setting, text)
	}
	return quantity
}

// Requests returns the resources that the scheduler will look for, for a pod that is yet to be created.
func Requests(pod *corev1.PodSpec) corev1.ResourceList {
	defaulted := &corev1.Pod{Spec: *pod.DeepCopy()}
	// The API server takes a limit for the request where there is none.
	for _, containers := range [][]corev1.Container{defaulted.Spec.InitContainers, defaulted.Spec.Containers} {
		for i := range containers {
			resources := &containers[i].Resources
			resources.Requests = over(resources.Limits, resources.Requests)
		}
	}
	if whole := defaulted.Spec.Resources; whole != nil {
		summed := resourcehelper.AggregateContainerRequests(defaulted, resourcehelper.PodResourcesOptions{})
		whole.Requests = over(whole.Limits, summed, whole.Requests)
	}
	return resourcehelper.PodRequests(defaulted, resourcehelper.PodResourcesOptions{})
}

// over lays each list over the ones before it.
func over(lists ...corev1.ResourceList) corev1.ResourceList {
	out := corev1.ResourceList{}
	for _, list := range lists {
		maps.Copy(out, list)
	}
	return out
}
