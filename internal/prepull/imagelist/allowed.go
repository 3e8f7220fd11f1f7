// Package imagelist says which images may be pulled ahead of jobs, and which of them jobs have used most.
package imagelist

import (
	"slices"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/gitlabrunner/gitlab-runner/common"
)

// The limits on the length of prepull_images, and on prepull_recent.
const (
	MaxConfigured = 100
	MaxRecent     = 50
)

// Enabled reports whether a runner pulls images ahead of jobs. That takes a pool, and one of the two keys.
func Enabled(k *common.KubernetesConfig) bool {
	return k.Autoscaler.Enabled() && (len(k.Autoscaler.PrepullImages) > 0 || k.Autoscaler.PrepullRecent > 0)
}

// Allowed reports whether image passes allowed_images, or is a service that the config names or that a pattern of
// allowed_services matches. An empty allowed_services adds nothing, or allowed_images would be no limit here. As
// for a job, the runner's default image needs no pattern.
func Allowed(k *common.KubernetesConfig, image string) bool {
	if len(k.AllowedImages) == 0 || image == k.Image || slices.ContainsFunc(k.Services, func(s common.Service) bool { return s.Name == image }) {
		return true
	}
	return slices.ContainsFunc(slices.Concat(k.AllowedImages, k.AllowedServices), func(pattern string) bool {
		matches, err := doublestar.Match(pattern, image)
		return matches && err == nil
	})
}
