package podspec

import (
	"slices"

	"gitlab.com/gitlab-org/gitlab-runner/helpers/featureflags"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/internal/driver"
)

// unusedTerminationLog is a path that no program knows. What one writes to the usual path as it dies goes
// into the pod's status, unmasked.
const unusedTerminationLog = "/dev/.unused-termination-log"

// defaultContainerAnnotation tells kubectl which container is meant where a command names none.
const defaultContainerAnnotation = "kubectl.kubernetes.io/default-container"

// containers lists build, helper and then the services. JSON patches count on that order.
func (b *builder) containers(services []service, helperImage string, mounts []corev1.VolumeMount) []corev1.Container {
	shared := b.vars.shared()
	list := []corev1.Container{b.buildContainer(shared), b.helperContainer(helperImage)}
	for _, s := range services {
		list = append(list, b.serviceContainer(s, shared))
	}
	for i := range list {
		list[i].VolumeMounts = append(list[i].VolumeMounts, mounts...)
		b.hideSubPaths(&list[i])
		list[i].Lifecycle = lifecycle(b.k.ContainerLifecycle)
		if list[i].Name != driver.Helper {
			list[i].TerminationMessagePath = unusedTerminationLog
		}
	}
	return list
}

// startHelperFirst puts the helper before build, once the patches have been applied. A kubelet pulls and starts
// containers in the order of the spec, so the helper then clones while the job's image is pulled. A sidecar
// that a patch has put before both stays there.
func startHelperFirst(pod *corev1.Pod) {
	list := pod.Spec.Containers
	build := slices.IndexFunc(list, func(c corev1.Container) bool { return c.Name == driver.Build })
	helper := slices.IndexFunc(list, func(c corev1.Container) bool { return c.Name == driver.Helper })
	if 0 <= build && build < helper {
		pod.Spec.Containers = slices.Concat(list[:build], list[helper:helper+1], list[build:helper], list[helper+1:])
	}
	if !metav1.HasAnnotation(pod.ObjectMeta, defaultContainerAnnotation) {
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, defaultContainerAnnotation, driver.Build)
	}
}

func (b *builder) buildContainer(shared []envEntry) corev1.Container {
	if !b.plan.HonorsEntrypoint {
		// Only an entrypoint could need these before a script exports them, so spare the job a Secret.
		shared = slices.DeleteFunc(slices.Clone(shared), func(e envEntry) bool { return e.hidden })
	}
	image := b.buildImage()
	c := corev1.Container{
		Name:            driver.Build,
		Image:           image,
		ImagePullPolicy: b.pullPolicy(driver.Build, image, b.job.Image.PullPolicies),
		Env:             b.env(shared, nil),
		Ports:           b.containerPorts(b.job.Image),
		Resources:       b.resources(buildSizing(b.k), nil),
		SecurityContext: b.securityContextAs(driver.Build, b.job.Image, b.k.BuildContainerSecurityContext),
		VolumeMounts:    []corev1.VolumeMount{{Name: scriptsVolume, MountPath: b.plan.Layout.Shared}},
	}
	b.setCommand(&c, driver.Layout(b.plan.Layout).BuildCommand(b.job.Runner.OutputLimitBytes()), b.job.Image.Entrypoint)
	return c
}

func (b *builder) helperContainer(image string) corev1.Container {
	c := corev1.Container{
		Name:            driver.Helper,
		Image:           image,
		ImagePullPolicy: b.helperPullPolicy(image),
		Resources:       b.resources(helperSizing(b.k), nil),
		SecurityContext: b.securityContext(b.k.HelperContainerSecurityContext),
		VolumeMounts: []corev1.VolumeMount{
			{Name: scriptsVolume, MountPath: b.plan.Layout.Shared},
			{Name: logsVolume, MountPath: b.plan.Layout.Private},
		},
	}
	b.setCommand(&c, b.plan.Layout.HelperCommand(b.job.Runner.OutputLimitBytes()), nil)
	if b.job.Flag(featureflags.DisableUmaskForKubernetesExecutor) {
		c.Env = []corev1.EnvVar{{Name: "RUNNER_BUILD_OWNER_FILE", Value: literal(b.plan.Layout.Shared + "/build-owner")}}
	}
	return c
}

func lifecycle(c common.KubernetesContainerLifecycle) *corev1.Lifecycle {
	hooks := corev1.Lifecycle{PostStart: lifecycleHandler(c.PostStart), PreStop: lifecycleHandler(c.PreStop)}
	if hooks == (corev1.Lifecycle{}) {
		return nil
	}
	return &hooks
}

func lifecycleHandler(c *common.KubernetesLifecycleHandler) *corev1.LifecycleHandler {
	if c == nil || *c == (common.KubernetesLifecycleHandler{}) {
		return nil
	}
	handler := &corev1.LifecycleHandler{}
	if c.Exec != nil {
		handler.Exec = &corev1.ExecAction{Command: c.Exec.Command}
	}
	if get := c.HTTPGet; get != nil {
		header := func(h common.KubernetesLifecycleHTTPHeader) corev1.HTTPHeader { return corev1.HTTPHeader(h) }
		handler.HTTPGet = &corev1.HTTPGetAction{
			Scheme: corev1.URIScheme(get.Scheme), Host: get.Host, Port: intstr.FromInt32(get.Port), Path: get.Path,
			HTTPHeaders: each(get.HTTPHeaders, header),
		}
	}
	if socket := c.TCPSocket; socket != nil {
		handler.TCPSocket = &corev1.TCPSocketAction{Host: socket.Host, Port: intstr.FromInt32(socket.Port)}
	}
	return handler
}
