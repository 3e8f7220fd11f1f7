package podspec

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"reflect"
	"slices"
	"strings"

	"gitlab.com/gitlab-org/gitlab-runner/helpers/dns"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/driver"
	"github.com/gitlabrunner/gitlab-runner/internal/jobpod"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

// The pod's own volumes. Patches refer to them by these names.
const (
	repoVolume    = "repo"
	scriptsVolume = jobpod.ScriptsVolume
	logsVolume    = "logs"
)

// configuredVolume is one entry under [runners.kubernetes.volumes]. Its mount has the entry's name.
type configuredVolume struct {
	source corev1.VolumeSource
	mount  corev1.VolumeMount
}

// Layout says where the driver's volumes are mounted in a job's pod.
func Layout(job *spec.Job) driver.Layout {
	k, ids := &job.Runner.Kubernetes, fmt.Sprintf("-%d-%d", job.Info.ProjectID, job.ID)
	return driver.Layout{
		Shared:  path.Join("/", k.ScriptsBaseDir, scriptsVolume+ids),
		Private: path.Join("/", k.LogsBaseDir, logsVolume+ids),
	}
}

// volumes returns the pod's volumes, and the mounts that every container gets. JSON patches count
// on the order.
func (b *builder) volumes() ([]corev1.Volume, []corev1.VolumeMount) {
	c := b.k.Volumes
	configured := slices.Concat(
		each(c.HostPath, b.hostPathVolume), each(c.Secret, b.secretVolume), each(c.PVC, b.claimVolume),
		each(c.ConfigMap, b.configMapVolume), each(c.EmptyDir, b.emptyDirVolume), each(c.CSI, b.csiVolume), each(c.NFS, b.nfsVolume),
	)
	holdsBuilds := func(v configuredVolume) bool { return path.Clean(v.mount.MountPath) == b.job.BuildsDir }
	own := []corev1.Volume{scratch(scriptsVolume), scratch(logsVolume)}
	var ownMounts []corev1.VolumeMount
	if !slices.ContainsFunc(configured, holdsBuilds) {
		own = slices.Insert(own, 0, scratch(repoVolume))
		ownMounts = []corev1.VolumeMount{{Name: repoVolume, MountPath: b.job.BuildsDir}}
	}

	var volumes []corev1.Volume
	var mounts []corev1.VolumeMount
	for _, v := range configured {
		name, isNew := volumeName(v, volumes, own)
		if isNew {
			volumes = append(volumes, corev1.Volume{Name: name, VolumeSource: v.source})
		}
		v.mount.Name = name
		mounts = append(mounts, v.mount)
	}
	return append(volumes, own...), append(mounts, ownMounts...)
}

func scratch(name string) corev1.Volume {
	return corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}
}

// volumeName keeps an entry's name where it can. The name of a Secret, ConfigMap or claim need not be
// valid for a volume, and may be taken. Entries that say the same share a volume.
func volumeName(v configuredVolume, earlier, own []corev1.Volume) (name string, isNew bool) {
	base := v.mount.Name
	if len(validation.IsDNS1123Label(base)) > 0 {
		base = cmp.Or(strings.TrimRight(dns.MakeRFC1123Compatible(strings.ReplaceAll(base, ".", "-")), "-"), "volume")
	}
	name = base
	named := func(volume corev1.Volume) bool { return volume.Name == name }
	for n := 2; ; n++ {
		i := slices.IndexFunc(earlier, named)
		if i >= 0 && reflect.DeepEqual(earlier[i].VolumeSource, v.source) {
			return name, false
		}
		if i < 0 && !slices.ContainsFunc(own, named) {
			return name, true
		}
		name = withSuffix(base, fmt.Sprint(n))
	}
}

func (b *builder) mount(name, mountPath, subPath string, readOnly bool, propagation *string) corev1.VolumeMount {
	return corev1.VolumeMount{
		Name: name, MountPath: b.vars.expand(mountPath), SubPath: b.vars.expand(subPath), ReadOnly: readOnly,
		MountPropagation: (*corev1.MountPropagationMode)(nilIfEmpty(propagation)),
	}
}

// hostPathVolume never expands the path on the node: a job would get to choose it.
func (b *builder) hostPathVolume(v common.KubernetesHostPath) configuredVolume {
	return configuredVolume{
		corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: cmp.Or(v.HostPath, v.MountPath)}},
		b.mount(v.Name, v.MountPath, v.SubPath, v.ReadOnly, v.MountPropagation),
	}
}

func (b *builder) secretVolume(v common.KubernetesSecret) configuredVolume {
	return configuredVolume{
		corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: v.Name, Items: items(v.Items)}},
		b.mount(v.Name, v.MountPath, v.SubPath, v.ReadOnly, nil),
	}
}

func (b *builder) claimVolume(v common.KubernetesPVC) configuredVolume {
	claim := b.vars.expand(v.Name)
	return configuredVolume{
		corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim}},
		b.mount(claim, v.MountPath, v.SubPath, v.ReadOnly, v.MountPropagation),
	}
}

func (b *builder) configMapVolume(v common.KubernetesConfigMap) configuredVolume {
	name := corev1.LocalObjectReference{Name: v.Name}
	return configuredVolume{
		corev1.VolumeSource{ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: name, Items: items(v.Items)}},
		b.mount(v.Name, v.MountPath, v.SubPath, v.ReadOnly, nil),
	}
}

func (b *builder) emptyDirVolume(v common.KubernetesEmptyDir) configuredVolume {
	source := &corev1.EmptyDirVolumeSource{Medium: corev1.StorageMedium(v.Medium)}
	if limit := strings.TrimSpace(v.SizeLimit); limit != "" {
		source.SizeLimit = new(b.configuredQuantity("size_limit of volume "+v.Name, limit))
	}
	return configuredVolume{corev1.VolumeSource{EmptyDir: source}, b.mount(v.Name, v.MountPath, v.SubPath, false, v.MountPropagation)}
}

func (b *builder) csiVolume(v common.KubernetesCSI) configuredVolume {
	return configuredVolume{
		corev1.VolumeSource{CSI: &corev1.CSIVolumeSource{
			Driver: v.Driver, FSType: nilIfEmpty(&v.FSType), ReadOnly: &v.ReadOnly, VolumeAttributes: v.VolumeAttributes,
		}},
		b.mount(v.Name, v.MountPath, v.SubPath, v.ReadOnly, nil),
	}
}

func (b *builder) nfsVolume(v common.KubernetesNFS) configuredVolume {
	return configuredVolume{
		corev1.VolumeSource{NFS: &corev1.NFSVolumeSource{Server: v.Server, Path: v.Path, ReadOnly: v.ReadOnly}},
		b.mount(v.Name, v.MountPath, v.SubPath, v.ReadOnly, nil),
	}
}

func items(paths map[string]string) []corev1.KeyToPath {
	return each(slices.Sorted(maps.Keys(paths)), func(key string) corev1.KeyToPath {
		return corev1.KeyToPath{Key: key, Path: paths[key]}
	})
}
