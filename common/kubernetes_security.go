package common

// KubernetesPodSecurityContext holds the security settings of a whole job pod.
type KubernetesPodSecurityContext struct {
	RunAsUser          *int64  `toml:"run_as_user" help:"User ID of the pod's processes."`
	RunAsGroup         *int64  `toml:"run_as_group" help:"Group ID of the pod's processes."`
	RunAsNonRoot       *bool   `toml:"run_as_non_root" help:"Refuse to start a container as root."`
	FSGroup            *int64  `toml:"fs_group" help:"Group that owns the pod's volumes."`
	SupplementalGroups []int64 `toml:"supplemental_groups" env:"-" help:"Further groups of the pod's processes."`
	SELinuxType        string  `toml:"selinux_type" env:"-" help:"SELinux type of the pod's processes."`

	SeccompProfile  *KubernetesSecurityProfile `toml:"seccomp_profile"`
	AppArmorProfile *KubernetesSecurityProfile `toml:"app_armor_profile"`
}

// KubernetesContainerSecurityContext holds the security settings of one kind of container.
// What it sets beats the settings for the pod and for all containers.
type KubernetesContainerSecurityContext struct {
	RunAsUser                *int64 `toml:"run_as_user" help:"User ID of the container's processes."`
	RunAsGroup               *int64 `toml:"run_as_group" help:"Group ID of the container's processes."`
	RunAsNonRoot             *bool  `toml:"run_as_non_root" help:"Refuse to start the container as root."`
	Privileged               *bool  `toml:"privileged" help:"Run the container privileged."`
	AllowPrivilegeEscalation *bool  `toml:"allow_privilege_escalation" help:"Let the container's processes gain privileges."`
	ReadOnlyRootFilesystem   *bool  `toml:"read_only_root_filesystem" help:"Mount the image read-only."`
	SELinuxType              string `toml:"selinux_type" env:"-" help:"SELinux type of the container's processes."`
	ProcMount                string `toml:"proc_mount" oneof:"Default Unmasked" help:"How /proc is mounted."`

	Capabilities    *KubernetesContainerCapabilities `toml:"capabilities"`
	SeccompProfile  *KubernetesSecurityProfile       `toml:"seccomp_profile"`
	AppArmorProfile *KubernetesSecurityProfile       `toml:"app_armor_profile"`
}

// KubernetesContainerCapabilities replaces cap_add and cap_drop for one kind of container.
// A nil list leaves the general one in force; an empty list replaces it.
type KubernetesContainerCapabilities struct {
	Add  []string `toml:"add" help:"Capabilities added, in place of cap_add."`
	Drop []string `toml:"drop" help:"Capabilities dropped, in place of cap_drop."`
}

// KubernetesSecurityProfile names a seccomp or AppArmor profile.
type KubernetesSecurityProfile struct {
	Type             string `toml:"type" oneof:"RuntimeDefault Localhost Unconfined" help:"Kind of profile."`
	LocalhostProfile string `toml:"localhost_profile" help:"The node's profile, for the type Localhost."`
}
