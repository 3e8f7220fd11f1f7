package common

// KubernetesVolumes lists the volumes that every container of a job pod mounts.
type KubernetesVolumes struct {
	HostPath  []KubernetesHostPath  `toml:"host_path"`
	PVC       []KubernetesPVC       `toml:"pvc"`
	ConfigMap []KubernetesConfigMap `toml:"config_map"`
	Secret    []KubernetesSecret    `toml:"secret"`
	EmptyDir  []KubernetesEmptyDir  `toml:"empty_dir"`
	CSI       []KubernetesCSI       `toml:"csi"`
	NFS       []KubernetesNFS       `toml:"nfs"`
}

// KubernetesHostPath mounts a path of the node.
type KubernetesHostPath struct {
	Name      string `toml:"name" help:"Name of the volume."`
	MountPath string `toml:"mount_path" help:"Where the containers see it."`
	SubPath   string `toml:"sub_path" help:"Part of the volume to mount."`
	ReadOnly  bool   `toml:"read_only" help:"Mount it read-only."`
	HostPath  string `toml:"host_path" help:"Path on the node; else mount_path."`

	MountPropagation *string `toml:"mount_propagation" oneof:"None HostToContainer Bidirectional" help:"How mounts below it spread."`
}

// KubernetesPVC mounts a PersistentVolumeClaim.
type KubernetesPVC struct {
	Name      string `toml:"name" help:"Name of the claim and of the volume."`
	MountPath string `toml:"mount_path" help:"Where the containers see it."`
	SubPath   string `toml:"sub_path" help:"Part of the volume to mount."`
	ReadOnly  bool   `toml:"read_only" help:"Mount it read-only."`

	MountPropagation *string `toml:"mount_propagation" oneof:"None HostToContainer Bidirectional" help:"How mounts below it spread."`
}

// KubernetesConfigMap mounts a ConfigMap.
type KubernetesConfigMap struct {
	Name      string            `toml:"name" help:"Name of the ConfigMap and of the volume."`
	MountPath string            `toml:"mount_path" help:"Where the containers see it."`
	SubPath   string            `toml:"sub_path" help:"Part of the volume to mount."`
	ReadOnly  bool              `toml:"read_only" help:"Mount it read-only."`
	Items     map[string]string `toml:"items" help:"Keys to mount, each with its path; else all."`
}

// KubernetesSecret mounts a Secret.
type KubernetesSecret struct {
	Name      string            `toml:"name" help:"Name of the Secret and of the volume."`
	MountPath string            `toml:"mount_path" help:"Where the containers see it."`
	SubPath   string            `toml:"sub_path" help:"Part of the volume to mount."`
	ReadOnly  bool              `toml:"read_only" help:"Mount it read-only."`
	Items     map[string]string `toml:"items" help:"Keys to mount, each with its path; else all."`
}

// KubernetesEmptyDir mounts a folder that lasts as long as the pod.
type KubernetesEmptyDir struct {
	Name      string `toml:"name" help:"Name of the volume."`
	MountPath string `toml:"mount_path" help:"Where the containers see it."`
	SubPath   string `toml:"sub_path" help:"Part of the volume to mount."`
	Medium    string `toml:"medium" help:"Memory for a tmpfs; else the node's disk."`
	SizeLimit string `toml:"size_limit" check:"quantity" help:"Most that it may hold."`

	MountPropagation *string `toml:"mount_propagation" oneof:"None HostToContainer Bidirectional" help:"How mounts below it spread."`
}

// KubernetesCSI mounts an inline CSI volume.
type KubernetesCSI struct {
	Name      string `toml:"name" help:"Name of the volume."`
	MountPath string `toml:"mount_path" help:"Where the containers see it."`
	SubPath   string `toml:"sub_path" help:"Part of the volume to mount."`
	ReadOnly  bool   `toml:"read_only" help:"Mount it read-only."`
	Driver    string `toml:"driver" help:"CSI driver that provides it."`
	FSType    string `toml:"fs_type" help:"Type of its file system."`

	VolumeAttributes map[string]string `toml:"volume_attributes" help:"Attributes for the driver."`
}

// KubernetesNFS mounts an NFS export.
type KubernetesNFS struct {
	Name      string `toml:"name" help:"Name of the volume."`
	MountPath string `toml:"mount_path" help:"Where the containers see it."`
	SubPath   string `toml:"sub_path" help:"Part of the volume to mount."`
	ReadOnly  bool   `toml:"read_only" help:"Mount it read-only."`
	Server    string `toml:"server" help:"Host of the NFS server."`
	Path      string `toml:"path" help:"Path that the server exports."`
}
