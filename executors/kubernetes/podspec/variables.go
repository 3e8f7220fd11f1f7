package podspec

import (
	"fmt"
	"os"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

const (
	// maxValueBytes is a little under what Linux takes for one entry of a program's environment.
	maxValueBytes = 127 << 10
	// maxSharedBytes bounds the job's variables in one container's spec, since etcd takes 1.5 MiB for the
	// whole pod. Scripts export every variable whatever the spec holds.
	maxSharedBytes = 192 << 10
	// maxExpandedBytes bounds all that references take in for one pod, so that a small job cannot ask for gigabytes.
	maxExpandedBytes = 32 << 20
)

const namespaceVariable = "KUBERNETES_NAMESPACE_OVERWRITE"

// variables answers what of a job's variables may stand in a pod spec, which many people can read.
type variables struct {
	job      *spec.Job
	byKey    map[string]spec.Variable
	masks    masks
	carriers map[carrierKey]string
	expanded int
}

// envEntry is one variable of a container. A hidden one holds something masked or not public.
type envEntry struct {
	key, value string
	hidden     bool
}

func newVariables(job *spec.Job) *variables {
	return &variables{job: job, byKey: index(job.Env), masks: newMasks(job.HiddenValues()), carriers: map[carrierKey]string{}}
}

func index(list spec.Variables) map[string]spec.Variable {
	byKey := make(map[string]spec.Variable, len(list))
	for _, variable := range list {
		byKey[variable.Key] = variable
	}
	return byKey
}

// resolve expands one variable against own and then the job's variables. It stops taking in values
// past a limit, and the result is then not used.
func (v *variables) resolve(variable spec.Variable, own map[string]spec.Variable) envEntry {
	out := envEntry{key: variable.Key, value: variable.Value, hidden: variable.Masked}
	room := maxValueBytes
	lookup := func(key string) string {
		if key == "$" {
			return "$"
		}
		if room < 0 || v.expanded > maxExpandedBytes {
			return ""
		}
		from, isOwn := own[key]
		if !isOwn || key == variable.Key {
			from = v.byKey[key]
			from.Value = v.job.Get(key)
			from.Masked = from.Value != "" && !from.File && (from.Masked || !from.Public)
		}
		out.hidden = out.hidden || from.Masked
		room -= len(from.Value)
		v.expanded += len(from.Value)
		return from.Value
	}
	if !variable.Raw {
		out.value = os.Expand(variable.Value, lookup)
	}
	out.hidden = out.hidden || v.masks.foundIn(variable.Value) || v.masks.foundIn(out.value)
	return out
}

// expand is for an image's name, alias or user, which reach the pod spec whatever they refer to.
func (v *variables) expand(text string) string {
	return v.resolve(spec.Variable{Value: text}, nil).value
}

// shared lists the job's public variables. Where one that is not public beats a public one, containers
// get the public value. A file variable gives its path, and a masked one is left out. So is a feature
// flag that no one has set: the API server works through each entry at every change of the pod's status.
func (v *variables) shared() []envEntry {
	declared := slices.Concat(spec.ParseEnvironment(v.job.Runner.Environment), v.job.Variables)
	public := index(slices.DeleteFunc(declared, func(d spec.Variable) bool { return !d.Public || d.Masked }))

	var list []envEntry
	for _, variable := range v.job.Env {
		source, isDeclared := public[variable.Key]
		_, isPinned := v.job.Runner.FeatureFlags[variable.Key]
		switch {
		case strings.HasPrefix(variable.Key, "FF_") && !isDeclared && !isPinned:
		case variable.File && (isDeclared || variable.Public):
			path := v.job.FilePath(variable.Key)
			list = append(list, envEntry{variable.Key, path, v.masks.foundIn(path)})
		case variable.Public && !variable.Masked:
			hidden := v.masks.foundIn(variable.Value) || isDeclared && v.resolve(source, nil).hidden
			list = append(list, envEntry{variable.Key, variable.Value, hidden})
		case isDeclared && !source.File:
			list = append(list, v.resolve(source, nil))
		}
	}
	return list
}

// own lists a service's variables, which may refer to each other and to any of the job's.
func (v *variables) own(list spec.Variables) []envEntry {
	byKey := index(list)
	return each(list.Distinct(), func(variable spec.Variable) envEntry { return v.resolve(variable, byKey) })
}

// env returns a container's environment, in which own beats shared.
func (b *builder) env(shared, own []envEntry) []corev1.EnvVar {
	taken := map[string]bool{}
	for _, e := range own {
		taken[e.key] = true
	}
	var env []corev1.EnvVar
	room := maxSharedBytes
	for _, e := range shared {
		size := len(e.key) + len(e.value)
		switch {
		case taken[e.key] || !e.fitsEnvironment():
		case size > room:
			b.warn("Some variables are set for scripts only, not for services or an entrypoint: the job's public variables pass %d KiB", maxSharedBytes>>10)
		default:
			room -= size
			env = append(env, b.envVar(e))
		}
	}
	for _, e := range own {
		if !e.fitsEnvironment() {
			b.refuse("a container cannot have the service variable %.200q: its name must be valid and its value text of at most %d KiB",
				b.vars.masks.redact(e.key), maxValueBytes>>10)
			break
		}
		env = append(env, b.envVar(e))
	}
	return env
}

func (e envEntry) fitsEnvironment() bool {
	return len(e.key)+len(e.value) <= maxValueBytes && !strings.Contains(e.value, "\x00") && len(validation.IsEnvVarName(e.key)) == 0
}

// envVar puts a hidden value into the plan's Secret and refers to it there.
func (b *builder) envVar(e envEntry) corev1.EnvVar {
	if !e.hidden {
		return corev1.EnvVar{Name: e.key, Value: literal(e.value)}
	}
	key := "env." + e.key
	for n := 2; b.secretData[key] != nil && string(b.secretData[key]) != e.value; n++ {
		key = fmt.Sprintf("env%d.%s", n, e.key)
	}
	b.secretData[key] = []byte(e.value)
	return corev1.EnvVar{Name: e.key, ValueFrom: &corev1.EnvVarSource{SecretKeyRef: &corev1.SecretKeySelector{
		LocalObjectReference: corev1.LocalObjectReference{Name: b.secretName()}, Key: key,
	}}}
}

// literal keeps the kubelet from expanding $(NAME) in a command, an argument or a value.
func literal(text string) string { return strings.ReplaceAll(text, "$", "$$") }
