package podspec

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"gitlab.com/gitlab-org/gitlab-runner/helpers/featureflags"
	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"sigs.k8s.io/yaml"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/internal/driver"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
	"github.com/gitlabrunner/gitlab-runner/internal/textfile"
)

// Upstream's init containers. Our pods need neither, but patches written for upstream name them.
const (
	initPermissions    = "init-permissions"
	initOwnerCollector = "init-build-uid-gid-collector"
)

// patch is one pod_spec entry, as JSON.
type patch struct {
	name, kind string
	data       []byte
}

// patches reads the pod_spec entries that apply. A job can turn them on where the operator has not pinned
// the flag, but cannot turn them off: they may be all that confines it.
func (b *builder) patches() []patch {
	if len(b.k.PodSpec) == 0 {
		return nil
	}
	const flag = featureflags.UseAdvancedPodSpecConfiguration
	if !b.job.Flag(flag) && !spec.RunnerFlag(b.job.Runner, flag) {
		b.warn("This runner's pod_spec patches are not applied, because %s is off", flag)
		return nil
	}
	var list []patch
	for i, entry := range b.k.PodSpec {
		name := fmt.Sprintf("pod_spec[%d] %q", i, entry.Name)
		data, err := readPatch(entry)
		if err != nil {
			b.fail(spec.SystemFailure, "reading this runner's %s: %v", name, err)
		} else if string(data) != "null" {
			list = append(list, patch{name, entry.GetPatchType(), data})
		}
	}
	return list
}

func readPatch(entry common.KubernetesPodSpec) ([]byte, error) {
	if entry.PatchPath == "" {
		return yaml.YAMLToJSON([]byte(entry.Patch))
	}
	if entry.Patch != "" {
		return nil, errors.New("it has both patch and patch_path")
	}
	text, err := textfile.Read(entry.PatchPath)
	if err != nil {
		return nil, err
	}
	return yaml.YAMLToJSON(text)
}

// sidecars names the containers that patches define by giving them an image.
func sidecars(patches []patch) sets.Set[string] {
	names := sets.New[string]()
	for _, p := range patches {
		var partial struct {
			Containers     []struct{ Name, Image string } `json:"containers"`
			InitContainers []struct{ Name, Image string } `json:"initContainers"`
		}
		if json.Unmarshal(p.data, &partial) != nil {
			continue // a JSON patch, which merges nothing by name
		}
		for _, c := range slices.Concat(partial.Containers, partial.InitContainers) {
			if c.Image != "" {
				names.Insert(c.Name)
			}
		}
	}
	return names
}

func (b *builder) patch(pod *corev1.PodSpec, patches []patch) {
	if len(patches) == 0 || b.failure != nil {
		return
	}
	pod.InitContainers = []corev1.Container{b.placeholderInitContainer(pod.Containers[1])}
	// Upstream's pods always have these two, so patches name them.
	pod.Affinity, pod.Resources = cmp.Or(pod.Affinity, &corev1.Affinity{}), cmp.Or(pod.Resources, &corev1.ResourceRequirements{})
	patched, err := b.applied(pod, patches)
	if err != nil {
		b.fail(spec.SystemFailure, "%v", err)
		return
	}
	*pod = *patched
	pod.Affinity, pod.Resources = unlessEmpty(pod.Affinity), unlessEmpty(pod.Resources)

	pod.InitContainers = slices.DeleteFunc(pod.InitContainers, func(c corev1.Container) bool {
		return c.Name == initPermissions && len(c.Command)+len(c.Args) == 0 || c.Name == initOwnerCollector && c.Image == ""
	})
	// A patch for the first service must not break the jobs that have none.
	pod.Containers = slices.DeleteFunc(pod.Containers, func(c corev1.Container) bool {
		return c.Image == "" && strings.HasPrefix(c.Name, unnamedServicePrefix)
	})
	throughScheduler(pod)
	for _, name := range []string{driver.Build, driver.Helper} {
		if !slices.ContainsFunc(pod.Containers, func(c corev1.Container) bool { return c.Name == name && len(c.Command)+len(c.Args) > 0 }) {
			b.fail(spec.SystemFailure, `this runner's pod_spec patches leave the pod without its %s container: a "merge" patch replaces the whole list, a "strategic" one merges by name`, name)
		}
	}
}

func unlessEmpty[T any](value *T) *T {
	if value == nil || reflect.ValueOf(*value).IsZero() {
		return nil
	}
	return value
}

// placeholderInitContainer is there for patches that change init-permissions or add to the list of init containers. It
// stays only if one of them gives it something to run.
func (b *builder) placeholderInitContainer(helper corev1.Container) corev1.Container {
	var carriers []corev1.EnvVar // The helper's mounts may refer to them.
	for _, variable := range helper.Env {
		if strings.HasPrefix(variable.Name, carrierPrefix) {
			carriers = append(carriers, variable)
		}
	}
	return corev1.Container{
		Name: initPermissions, Image: helper.Image, ImagePullPolicy: helper.ImagePullPolicy,
		Resources: helper.Resources, VolumeMounts: helper.VolumeMounts, Env: carriers,
		SecurityContext: b.securityContext(b.k.InitPermissionsContainerSecurityContext),
	}
}

func (b *builder) applied(pod *corev1.PodSpec, patches []patch) (*corev1.PodSpec, error) {
	document, err := json.Marshal(pod)
	if err != nil {
		return nil, fmt.Errorf("encoding the pod for its patches: %w", err)
	}
	for _, p := range patches {
		document, err = p.apply(document)
		if err != nil {
			return nil, fmt.Errorf("applying this runner's %s: %w", p.name, err)
		}
	}
	var patched corev1.PodSpec
	strict := json.NewDecoder(bytes.NewReader(document))
	strict.DisallowUnknownFields()
	if unknown := strict.Decode(&patched); unknown != nil {
		if err := json.Unmarshal(document, &patched); err != nil {
			return nil, fmt.Errorf("this runner's pod_spec patches give no valid pod spec: %w", err)
		}
		b.warn("Part of this runner's pod_spec patches has no effect, since they apply to the pod's spec: %v", unknown)
	}
	return &patched, nil
}

func (p patch) apply(document []byte) ([]byte, error) {
	switch p.kind {
	case common.PatchTypeStrategic:
		return strategicpatch.StrategicMergePatch(document, p.data, corev1.PodSpec{})
	case common.PatchTypeMerge:
		return jsonpatch.MergePatch(document, p.data)
	case common.PatchTypeJSON:
		return applyOperations(document, p.data)
	}
	return nil, fmt.Errorf("patch_type %q is none of strategic, merge and json", p.kind)
}
