package spec

import (
	"fmt"
	"maps"
	"slices"

	"github.com/gitlabrunner/gitlab-runner/internal/moa"
)

// interpolated returns a copy of the payload with its ${{ }} expressions filled in. The payload itself must
// stay as it is: the job's record holds it, and each manager that has the job starts from it.
func (p *Payload) interpolated() (*Payload, error) {
	// A job with no inputs may use ${{ for something else.
	if len(p.Inputs) == 0 {
		return p, nil
	}
	values, err := inputValues(p.Inputs)
	if err != nil {
		return nil, Fail(ConfigurationError, "failed to read job inputs: %v", err)
	}
	in := &interpolation{moa: moa.NewInterpolator(map[string]any{"job": map[string]any{"inputs": values}})}

	result := *p
	result.Steps = mapField("steps", p.Steps, in.step)
	result.Image = in.image("image", p.Image)
	result.Services = mapField("services", p.Services, in.image)
	result.Artifacts = mapField("artifacts", p.Artifacts, in.artifact)
	result.Caches = mapField("cache", p.Caches, in.cache)
	if in.err != nil {
		return nil, in.err
	}
	return &result, nil
}

// interpolation keeps the first error in a payload. Each method takes a field's name, for that error, and its
// value. It returns the value filled in, and changes no slice or map that it was given.
type interpolation struct {
	moa *moa.Interpolator
	err error
}

func (in *interpolation) text(field, text string) string {
	if in.err != nil {
		return text
	}
	result, err := in.moa.Interpolate(text)
	if err != nil {
		in.err = Fail(ConfigurationError, "failed to interpolate job inputs: %s, %v", field, err)
	}
	return result
}

// step leaves the step "release" alone, as upstream's runner does.
func (in *interpolation) step(_ string, step Step) Step {
	if step.Name == "script" || step.Name == "after_script" {
		step.Script = mapField(step.Name, step.Script, in.text)
	}
	return step
}

func (in *interpolation) image(field string, image Image) Image {
	image.Name = in.text(field+".name", image.Name)
	image.Entrypoint = mapField(field+".entrypoint", image.Entrypoint, in.text)
	image.Command = mapField(field+".command", image.Command, in.text)
	image.PullPolicies = mapField(field+".pull_policy", image.PullPolicies, in.text)
	image.Options = maps.Clone(image.Options)
	for _, option := range []struct{ executor, name string }{{"docker", "platform"}, {"docker", "user"}, {"kubernetes", "user"}} {
		if value := image.Options[option.executor][option.name]; value != "" {
			options := maps.Clone(image.Options[option.executor])
			options[option.name] = Scalar(in.text(field+"."+option.executor+"."+option.name, string(value)))
			image.Options[option.executor] = options
		}
	}
	return image
}

func (in *interpolation) artifact(field string, artifact Artifact) Artifact {
	artifact.Name = in.text(field+".name", artifact.Name)
	artifact.Paths = mapField(field+".paths", artifact.Paths, in.text)
	artifact.Exclude = mapField(field+".exclude", artifact.Exclude, in.text)
	artifact.When = When(in.text(field+".when", string(artifact.When)))
	artifact.ExpireIn = in.text(field+".expire_in", artifact.ExpireIn)
	return artifact
}

func (in *interpolation) cache(field string, cache Cache) Cache {
	cache.Key = in.text(field+".key", cache.Key)
	cache.FallbackKeys = mapField(field+".fallback_keys", cache.FallbackKeys, in.text)
	cache.Paths = mapField(field+".paths", cache.Paths, in.text)
	cache.Policy = in.text(field+".policy", cache.Policy)
	cache.When = When(in.text(field+".when", string(cache.When)))
	return cache
}

// mapField returns a copy of the list in field, with convert applied to each element.
func mapField[T any](field string, list []T, convert func(field string, element T) T) []T {
	list = slices.Clone(list)
	for i, element := range list {
		list[i] = convert(fmt.Sprintf("%s[%d]", field, i), element)
	}
	return list
}
