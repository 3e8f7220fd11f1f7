package job

import (
	"context"
	"fmt"
	"time"

	"github.com/gitlabrunner/gitlab-runner/internal/spec"
	"github.com/gitlabrunner/gitlab-runner/internal/trace"
)

// keepTimeout bounds how long keeping a pod may hold up the job's result.
const keepTimeout = 20 * time.Second

// isWorthKeeping reports whether someone may want to look into the pod of a job that has ended so.
func isWorthKeeping(s State) bool {
	return s.Failure != nil && s.Failure.Reason != spec.Canceled && s.Failure.Reason != spec.Interrupted && !s.Attached.IsZero()
}

// keepPod keeps a failed job's pod if the job has asked for that, and returns what the job's log says of it.
func (r *run) keepPod(ctx context.Context) (lines []string) {
	if r.plan == nil || r.plan.keepFor == 0 || !isWorthKeeping(r.state) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, keepTimeout)
	defer cancel()
	until, err := r.pod.Keep(ctx, r.plan.keepFor)
	if err != nil {
		return []string{trace.Line(trace.Yellow, "WARNING: The pod is not kept: "+r.log.trace.Mask(err.Error()))}
	}
	ref := r.pod.Ref()
	r.apply(podKept{ref})
	// If this fails, the pod is lost only if this manager dies too.
	_ = r.deps.Claim.Save(ctx, r.state)
	return []string{
		trace.Line(trace.Yellow, fmt.Sprintf("Pod %s/%s is kept until %s. To get in, with your own rights in the cluster:",
			ref.Namespace, ref.Name, until.UTC().Format(time.RFC3339))),
		trace.Line(trace.Yellow, fmt.Sprintf("  gitlab-runner shell --namespace %s %d", ref.Namespace, r.job.ID)),
	}
}
