package podspec

import (
	"cmp"
	"reflect"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

var procMounts = map[string]corev1.ProcMountType{"default": corev1.DefaultProcMount, "unmasked": corev1.UnmaskedProcMount}

func podSecurityContext(c common.KubernetesPodSecurityContext) *corev1.PodSecurityContext {
	out := &corev1.PodSecurityContext{
		RunAsUser: c.RunAsUser, RunAsGroup: c.RunAsGroup, RunAsNonRoot: c.RunAsNonRoot,
		FSGroup: c.FSGroup, SupplementalGroups: c.SupplementalGroups,
		SELinuxOptions: seLinux(c.SELinuxType), SeccompProfile: seccomp(c.SeccompProfile), AppArmorProfile: appArmor(c.AppArmorProfile),
	}
	if reflect.ValueOf(*out).IsZero() {
		return nil
	}
	return out
}

func (b *builder) securityContext(c common.KubernetesContainerSecurityContext) *corev1.SecurityContext {
	out := &corev1.SecurityContext{
		RunAsUser: c.RunAsUser, RunAsGroup: c.RunAsGroup, RunAsNonRoot: c.RunAsNonRoot,
		Privileged:               cmp.Or(c.Privileged, b.k.Privileged),
		AllowPrivilegeEscalation: cmp.Or(c.AllowPrivilegeEscalation, b.k.AllowPrivilegeEscalation),
		ReadOnlyRootFilesystem:   c.ReadOnlyRootFilesystem,
		Capabilities:             capabilities(b.k, c.Capabilities),

		SELinuxOptions: seLinux(c.SELinuxType), SeccompProfile: seccomp(c.SeccompProfile), AppArmorProfile: appArmor(c.AppArmorProfile),
	}
	if mount, ok := procMounts[strings.ToLower(strings.TrimSpace(c.ProcMount))]; ok {
		out.ProcMount = &mount
	}
	return out
}

// securityContextAs adds the user and group that the job asks for, where the operator has set none.
func (b *builder) securityContextAs(container string, image spec.Image, c common.KubernetesContainerSecurityContext) *corev1.SecurityContext {
	out, pod := b.securityContext(c), b.k.PodSecurityContext
	option := b.vars.expand(string(image.Options["kubernetes"]["user"]))
	user, group, _ := strings.Cut(option, ":")
	out.RunAsUser = b.runAs(container, "user", user, option, cmp.Or(c.RunAsUser, pod.RunAsUser), b.k.AllowedUsers)
	out.RunAsGroup = b.runAs(container, "group", group, option, cmp.Or(c.RunAsGroup, pod.RunAsGroup), b.k.AllowedGroups)
	return out
}

// runAs picks a user or group ID, of which asked is the job's wish, cut from option.
// With no allow list a job may have any but 0.
func (b *builder) runAs(container, kind, asked, option string, configured *int64, allowed []string) *int64 {
	if asked == "" {
		return configured
	}
	id, ok := parseID(asked)
	shown := b.vars.masks.redactPart(asked, option)
	listed := slices.ContainsFunc(allowed, func(text string) bool {
		other, ok := parseID(text)
		return ok && other == id
	})
	switch {
	case configured != nil:
		b.warn("Ignoring %s %.200q for container %s: this runner sets run_as_%s to %d", kind, shown, container, kind, *configured)
	case !ok:
		b.warn("Ignoring %s %.200q for container %s: it is not a numeric ID", kind, shown, container)
	case !listed && (id == 0 || len(allowed) > 0):
		b.warn("Ignoring %s %.200s for container %s: it is not on this runner's allowed_%ss", kind, shown, container, kind)
	default:
		return &id
	}
	return configured
}

// parseID takes what Kubernetes does, so that no larger number can wrap around to root.
func parseID(text string) (int64, bool) {
	id, err := strconv.ParseInt(strings.TrimSpace(text), 10, 32)
	return id, err == nil && id >= 0
}

// capabilities drops NET_RAW unless cap_add lists it. cap_drop beats cap_add, and a container's own list
// replaces the general one.
func capabilities(k *common.KubernetesConfig, own *common.KubernetesContainerCapabilities) *corev1.Capabilities {
	added, dropped := sets.New(k.CapAdd...), sets.New(k.CapDrop...)
	if !added.Has("NET_RAW") {
		dropped.Insert("NET_RAW")
	}
	add, drop := sets.List(added.Difference(dropped)), sets.List(dropped)
	if own != nil && own.Add != nil {
		add = own.Add
	}
	if own != nil && own.Drop != nil {
		drop = own.Drop
	}
	capability := func(name string) corev1.Capability { return corev1.Capability(name) }
	return &corev1.Capabilities{Add: each(add, capability), Drop: each(drop, capability)}
}

func seLinux(kind string) *corev1.SELinuxOptions {
	if kind == "" {
		return nil
	}
	return &corev1.SELinuxOptions{Type: kind}
}

func seccomp(c *common.KubernetesSecurityProfile) *corev1.SeccompProfile {
	if c == nil || c.Type == "" {
		return nil
	}
	return &corev1.SeccompProfile{Type: corev1.SeccompProfileType(c.Type), LocalhostProfile: localProfile(c)}
}

func appArmor(c *common.KubernetesSecurityProfile) *corev1.AppArmorProfile {
	if c == nil || c.Type == "" {
		return nil
	}
	return &corev1.AppArmorProfile{Type: corev1.AppArmorProfileType(c.Type), LocalhostProfile: localProfile(c)}
}

// localProfile is nil for the other types, with which the API server refuses a profile's name.
func localProfile(c *common.KubernetesSecurityProfile) *string {
	if c.Type != string(corev1.SeccompProfileTypeLocalhost) {
		return nil
	}
	return &c.LocalhostProfile
}
