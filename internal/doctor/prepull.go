package doctor

import (
	"context"
	"fmt"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/cluster"
	"github.com/gitlabrunner/gitlab-runner/internal/prepull"
)

// checkPrepull sends a pull pod through admission, and names the images that the runner's managers have
// found to fail or to be slow. Jobs run without any of this, so it finds no fault.
func checkPrepull(ctx context.Context, client *cluster.Client, runner *common.RunnerConfig, systemID string) []Check {
	const name = "prepull"
	plan, err := prepull.NewPlan(runner, systemID)
	if err != nil || plan == nil {
		return nil // checkPods reports a pod that cannot be built.
	}
	pod, err := plan.DryRun(ctx, client)
	admission := admitted("pull pod", pod, err, runner.Kubernetes.GetNamespace())
	if admission.Status == Fault {
		admission.Status = Warning
	}
	checks := []Check{admission}

	failures, pools, err := plan.Failures(ctx, client)
	switch {
	case err != nil:
		return append(checks, cannotTell(name, "whether the images can be pulled: "+err.Error(), "see the manager's log"))
	case pools == 0:
		return append(checks, passed(name, "no image has been tried, because the pool does not exist now"))
	case len(failures) == 0:
		return append(checks, passed(name, "no node of the pool has reported an image that it cannot pull"))
	}
	for _, f := range failures {
		checks = append(checks, warning(name, fmt.Sprintf("node %s has not pulled %s: %s", f.Node, f.Image, f.Cause),
			"check the image's name, its size and its registry; a private one needs a Secret in image_pull_secrets"))
	}
	return checks
}
