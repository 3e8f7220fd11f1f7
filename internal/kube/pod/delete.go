package pod

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/internal/kube"
)

// exitPatience bounds the wait for the drivers to exit. After that, the deletion kills them.
const exitPatience = 500 * time.Millisecond

// Delete implements job.Pod. The running annotations come off first, since a pod may linger.
func (p *Pod) Delete(ctx context.Context, last bool) error {
	p.lose(errClosed)
	opts, ref := p.api.opts, p.ref
	// An object that is gone, or is another by now, counts as removed.
	try := func(action string, call kube.Call) {
		err := p.api.change(ctx, call)
		if err != nil && ctx.Err() == nil && !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) && !apierrors.IsInvalid(err) {
			opts.Warn(fmt.Sprintf("Could not %s: %v", action, err))
		}
	}
	if len(ref.Resting) > 0 && ref.UID != "" && (p.monitor == nil || p.monitor.tracker.pod().Spec.NodeName != "") {
		try("take the running annotations off pod "+ref.Name, func(ctx context.Context) error {
			return Annotate(ctx, opts.Client, ref, ref.Resting)
		})
	}

	// A preStop hook needs its container alive.
	hooked := hasPreStop(opts.Plan.Pod) || p.monitor != nil && hasPreStop(p.monitor.tracker.pod())
	options := metav1.DeleteOptions{GracePeriodSeconds: gracePeriod(opts.Config, hooked)}
	if ref.UID != "" {
		options.Preconditions = metav1.NewUIDPreconditions(ref.UID)
	}
	try("delete pod "+ref.Name, func(ctx context.Context) error {
		if link := p.Link(); link != nil && !hooked {
			link.Exit()
		}
		return p.api.pods().Delete(ctx, ref.Name, options) // RBAC: delete pods
	})
	if p.credentials == maybeUnowned {
		name := ref.Name + "-credentials"
		try("delete Secret "+name, func(ctx context.Context) error {
			return p.api.secrets().Delete(ctx, name, metav1.DeleteOptions{}) // RBAC: delete secrets
		})
	}
	if last && ref.OwnNamespace {
		try("delete namespace "+ref.Namespace, func(ctx context.Context) error {
			return p.api.core().Namespaces().Delete(ctx, ref.Namespace, metav1.DeleteOptions{}) // RBAC: delete namespaces
		})
	}
	if link := p.Link(); link != nil && !hooked {
		select {
		case <-link.Done():
		case <-time.After(exitPatience):
		}
	}
	return context.Cause(ctx)
}

func hasPreStop(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.Containers, func(c corev1.Container) bool { return c.Lifecycle != nil && c.Lifecycle.PreStop != nil })
}

// gracePeriod is short by default, since a service that ignores SIGTERM would hold the room for all of
// it. nil leaves the pod its own.
func gracePeriod(k *common.KubernetesConfig, hooked bool) *int64 {
	if k.CleanupGracePeriodSeconds == nil && (k.PodTerminationGracePeriodSeconds != nil || hooked) {
		return nil
	}
	return new(k.GetCleanupGracePeriodSeconds())
}
