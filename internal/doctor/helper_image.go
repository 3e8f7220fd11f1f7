package doctor

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/driver"
	"github.com/gitlabrunner/gitlab-runner/internal/placement"
	"github.com/gitlabrunner/gitlab-runner/internal/plural"
)

const helperCheck = "helper image"

// checkHelperImage compares the helper's architectures with those of the nodes on which pod may run.
func checkHelperImage(ctx context.Context, pod *corev1.Pod, secrets []pullSecret, view nodeView) []Check {
	i := slices.IndexFunc(pod.Spec.Containers, func(c corev1.Container) bool { return c.Name == driver.Helper })
	if i < 0 {
		return []Check{fault(helperCheck, "a job's pod has no container named "+driver.Helper, "correct the pod_spec patch or the webhook that removes it")}
	}
	helper := &pod.Spec.Containers[i]
	built, source, err := imageArchitectures(ctx, helper, secrets)
	if err != nil {
		return []Check{cannotTell(helperCheck, fmt.Sprintf("for which architectures %s is built: %v", helper.Image, err),
			"check helper_image and its pull Secret, or run doctor where the registry can be reached")}
	}
	image := fmt.Sprintf("%s is for %s, by its %s", helper.Image, strings.Join(built, " and "), source)
	return []Check{checkArchitectures(image, built, pod, view)}
}

// checkArchitectures goes by the pod's constraints where they name architectures, and else by the nodes. image
// is a sentence that says what the helper is built for.
func checkArchitectures(image string, built []string, pod *corev1.Pod, view nodeView) Check {
	const fix = "name the nodes' architecture as kubernetes.io/arch in node_selector, and leave helper_image unset or name an image that is built for it"
	lacks := func(arch string) bool { return !slices.Contains(built, arch) }

	if allowed := placement.Architectures(&pod.Spec); len(allowed) > 0 {
		if i := slices.IndexFunc(allowed, lacks); i >= 0 {
			return fault(helperCheck, image+", but after admission a job's pod may run on "+allowed[i], fix)
		}
		return passed(helperCheck, "%s, and jobs run only on %s", image, strings.Join(allowed, " and "))
	}
	nodes := view.openTo(pod).nodes
	for i := range nodes {
		if arch := nodes[i].Labels[corev1.LabelArchStable]; arch != "" && lacks(arch) {
			return fault(helperCheck, fmt.Sprintf("%s, but a job's pod may run on node %s, which is %s", image, nodes[i].Name, arch), fix)
		}
	}
	switch {
	case view.complete && len(nodes) > 0:
		return passed(helperCheck, "%s, which suits the %s that jobs may use now", image, plural.Count(len(nodes), "node"))
	case !lacks("amd64") && !lacks("arm64"):
		return passed(helperCheck, "%s", image)
	}
	return cannotTell(helperCheck, "whether the helper suits the nodes: "+image+
		", a job's pod names no architecture, and doctor does not see all the nodes that it may get", fix)
}
