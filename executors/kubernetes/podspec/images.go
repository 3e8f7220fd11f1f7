package podspec

import (
	"cmp"
	"runtime"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
	"github.com/distribution/reference"
	corev1 "k8s.io/api/core/v1"

	"github.com/gitlabrunner/gitlab-runner/internal/driver"
	"github.com/gitlabrunner/gitlab-runner/internal/placement"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
	"github.com/gitlabrunner/gitlab-runner/internal/version"
)

// architectureTags lists where the official helper's tags spell an architecture in their own way.
var architectureTags = map[string]string{"amd64": "x86_64", "aarch64": "arm64", "armv6l": "arm", "armv7l": "arm"}

var pullPolicies = map[string]corev1.PullPolicy{
	"always": corev1.PullAlways, "if-not-present": corev1.PullIfNotPresent, "never": corev1.PullNever,
}

func (b *builder) buildImage() string {
	image := cmp.Or(b.vars.expand(b.job.Image.Name), b.vars.expand(b.k.Image))
	if image == "" {
		b.refuse("no image specified and no default set in config: give the job an image, or set runners.kubernetes.image")
	}
	b.checkAllowed(image, "allowed_images", b.k.AllowedImages)
	return image
}

// helperImage returns the configured image, or else the official one for the nodes that pod may run on.
func (b *builder) helperImage(pod *corev1.PodSpec) string {
	if b.k.HelperImage != "" {
		return b.vars.expand(b.k.HelperImage)
	}
	tag := "v" + version.UpstreamVersion
	// A tag with no architecture names an index of them all.
	if archs := b.helperArchitectures(pod); len(archs) == 1 {
		tag = cmp.Or(architectureTags[archs[0]], archs[0]) + "-" + tag
	}
	if flavor := b.vars.expand(b.k.GetHelperImageFlavor()); flavor != "" && flavor != "alpine" {
		tag = flavor + "-" + tag
	}
	return version.HelperRepository + ":" + tag
}

func (b *builder) helperArchitectures(pod *corev1.PodSpec) []string {
	if archs := placement.Architectures(pod); len(archs) > 0 {
		return archs
	}
	if b.k.HelperImageAutosetArchAndOS {
		return []string{runtime.GOARCH}
	}
	return []string{"amd64"}
}

// matchHelperToNodes replaces the helper's image with the one for the pod's final placement, which patches
// have a say in. An image that a patch has set stays.
func (b *builder) matchHelperToNodes(pod *corev1.PodSpec) {
	if b.k.HelperImage != "" {
		return
	}
	initial, final := b.helperImage(&corev1.PodSpec{}), b.helperImage(pod)
	for _, list := range [][]corev1.Container{pod.InitContainers, pod.Containers} {
		for i, c := range list {
			if c.Image == initial && (c.Name == driver.Helper || c.Name == initPermissions) {
				list[i].Image = final
			}
		}
	}
}

// checkAllowed lets an image pass if there is no list, if a pattern matches, or if it is the runner's default
// and that has no variable, which a job could set.
func (b *builder) checkAllowed(image, setting string, patterns []string) {
	matches := func(pattern string) bool {
		ok, err := doublestar.Match(pattern, image)
		return ok && err == nil
	}
	isDefault := image == b.k.Image && !strings.Contains(image, "$")
	if len(patterns) > 0 && !isDefault && !slices.ContainsFunc(patterns, matches) {
		b.fail(spec.SystemFailure, "disallowed image %.200q: it is not on this runner's %s (%s)",
			b.vars.masks.redact(image), setting, strings.Join(patterns, ", "))
	}
}

// pullPolicy records the policies to try for a container, and returns the one for this pod.
func (b *builder) pullPolicy(container, image string, asked []string) corev1.PullPolicy {
	allowed := b.allowedPullPolicies(image)
	wanted := firstList(asked, b.k.PullPolicy, b.k.AllowedPullPolicies)
	policies := permitted(wanted, allowed)
	if len(wanted) > 0 && len(policies) == 0 {
		b.refuse("pull_policy %.50q of container %s is not one of this runner's allowed_pull_policies %q",
			each(wanted, b.vars.masks.redact), container, allowed)
	}
	return b.policyForAttempt(container, policies)
}

// helperPullPolicy follows the job's image as far as the helper's image may.
func (b *builder) helperPullPolicy(image string) corev1.PullPolicy {
	if policies := permitted(b.job.Image.PullPolicies, b.allowedPullPolicies(image)); len(policies) > 0 {
		return b.policyForAttempt(driver.Helper, policies)
	}
	return b.pullPolicy(driver.Helper, image, nil)
}

// allowedPullPolicies guards the images that other projects have left on a node. Where the operator has
// said nothing, a job may choose any policy that gets it no more of them than the cluster's default does.
func (b *builder) allowedPullPolicies(image string) []string {
	if configured := firstList(b.k.AllowedPullPolicies, b.k.PullPolicy); configured != nil {
		return configured
	}
	if isPinned(image) {
		return []string{"always", "if-not-present", "never"}
	}
	return []string{"always"}
}

// isPinned reports whether Kubernetes defaults to IfNotPresent for image.
func isPinned(image string) bool {
	parsed, err := reference.Parse(image)
	if err != nil {
		return false
	}
	if tagged, ok := parsed.(reference.Tagged); ok {
		return tagged.Tag() != "latest"
	}
	_, hasDigest := parsed.(reference.Digested)
	return hasDigest
}

func permitted(wanted, allowed []string) []corev1.PullPolicy {
	var list []corev1.PullPolicy
	for _, name := range wanted {
		if policy, known := pullPolicies[name]; known && slices.Contains(allowed, name) {
			list = append(list, policy)
		}
	}
	return list
}

func (b *builder) policyForAttempt(container string, policies []corev1.PullPolicy) corev1.PullPolicy {
	if len(policies) == 0 {
		return ""
	}
	b.plan.PullPolicies[container] = policies
	return policies[min(b.opts.PullAttempt[container], len(policies)-1)]
}

// firstList returns the first of lists that names anything. `pull_policy = ""` names nothing.
func firstList(lists ...[]string) []string {
	for _, list := range lists {
		if cmp.Or(list...) != "" {
			return list
		}
	}
	return nil
}
