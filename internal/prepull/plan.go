package prepull

import (
	"fmt"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/autoscaler"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/podspec"
	"github.com/gitlabrunner/gitlab-runner/internal/driver"
	"github.com/gitlabrunner/gitlab-runner/internal/prepull/imagelist"
)

// Plan is what a runner's config says of pulling images ahead of jobs.
type Plan struct {
	// Images has the helper's image, and then those of prepull_images that are allowed.
	Images []string
	// Recent is how many of the images that jobs use most are pulled too.
	Recent int

	runner *common.RunnerConfig
	pool   *appsv1.Deployment
	// pullSecrets are those that every job of the runner gets.
	pullSecrets []corev1.LocalObjectReference
	// firstPolicy is the pull policy with which a node is first given a tag. If empty, the cluster chooses.
	firstPolicy corev1.PullPolicy
}

// NewPlan returns nil for a runner that pulls nothing ahead of jobs. It makes no call.
func NewPlan(runner *common.RunnerConfig, systemID string) (*Plan, error) {
	k := &runner.Kubernetes
	if !imagelist.Enabled(k) {
		return nil, nil
	}
	pool, err := autoscaler.Deployment(runner, systemID, time.Time{})
	if err != nil {
		return nil, err
	}
	job, err := podspec.TypicalPlan(runner)
	if err != nil {
		return nil, fmt.Errorf("building the job pod whose images are pulled: %w", err)
	}
	p := &Plan{Recent: k.Autoscaler.PrepullRecent, runner: runner, pool: pool, firstPolicy: firstPolicy(job.PullPolicies[driver.Build])}
	for _, c := range job.Pod.Spec.Containers {
		if c.Name == driver.Helper {
			p.Images = append(p.Images, c.Image)
		}
	}
	for _, image := range k.Autoscaler.PrepullImages {
		if imagelist.Allowed(k, image) && !slices.Contains(p.Images, image) {
			p.Images = append(p.Images, image)
		}
	}
	// A job's own Secret exists only with its pod.
	p.pullSecrets = slices.DeleteFunc(job.Pod.Spec.ImagePullSecrets, func(secret corev1.LocalObjectReference) bool {
		return job.Secret != nil && secret.Name == job.Secret.Name
	})
	return p, nil
}

// firstPolicy picks, of the policies that a job would try, the likeliest to leave the image on the node.
func firstPolicy(policies []corev1.PullPolicy) corev1.PullPolicy {
	for _, policy := range []corev1.PullPolicy{corev1.PullIfNotPresent, corev1.PullAlways, corev1.PullNever} {
		if slices.Contains(policies, policy) {
			return policy
		}
	}
	return ""
}

// image is one that the pool's nodes should have.
type image struct {
	name string
	// policy is for the first pull. Later ones always ask the registry.
	policy corev1.PullPolicy
	// refreshed is set if the image is pulled again every refreshInterval.
	refreshed bool
}

func (p *Plan) image(name string) image {
	switch {
	case p.firstPolicy == corev1.PullNever:
		return image{name: name, policy: corev1.PullNever}
	case strings.Contains(name, "@"):
		return image{name: name, policy: corev1.PullIfNotPresent}
	}
	return image{name: name, policy: p.firstPolicy, refreshed: true}
}

// wanted returns the images for the pool's nodes, the most urgent first. One that fails, or is or was slow, on
// any node comes last, so that it does not hold up the others on the next node. A recent image that fails keeps
// its back-off, but leaves its place to the next in ranking.
func (p *Plan) wanted(ranking []string, coverageOf func(image string) coverage) []image {
	names, working := slices.Clone(p.Images), 0
	for _, name := range ranking {
		if working == p.Recent || len(names) == len(p.Images)+2*p.Recent {
			break
		}
		if slices.Contains(p.Images, name) || !imagelist.Allowed(&p.runner.Kubernetes, name) {
			continue
		}
		names = append(names, name)
		if coverageOf(name).failed == 0 {
			working++
		}
	}
	var first, last []image
	for _, name := range names {
		if c := coverageOf(name); c.failedOrSlow() || c.wasSlow {
			last = append(last, p.image(name))
		} else {
			first = append(first, p.image(name))
		}
	}
	return append(first, last...)
}
