package store

import (
	"os"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/podspec"
)

// sharedValue stands for a label's value that differs from job to job.
const sharedValue = "shared"

// IndexLabels returns pod_labels for the index, which belongs to no one job. A label whose value has a
// variable keeps its key, since a policy may require that.
func IndexLabels(k *common.KubernetesConfig) map[string]string {
	labels := map[string]string{}
	for key, value := range k.PodLabels {
		switch {
		case podspec.IsReserved(key):
		case os.Expand(value, func(string) string { return "" }) != value:
			labels[key] = sharedValue
		default:
			labels[key] = podspec.LabelValue(value)
		}
	}
	return labels
}

func (s *Store) indexLabels() map[string]string { return IndexLabels(&s.opts.Runner().Kubernetes) }
