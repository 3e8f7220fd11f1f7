package kubernetes

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gitlabrunner/gitlab-runner/common"
)

// exitPatience bounds the wait for the drivers to take their leave. Without it, deletion kills them.
const exitPatience = 500 * time.Millisecond

// remove takes the annotations off, has the drivers exit and deletes the pod. What the pod owns goes
// with it. It goes on after ctx has ended.
func (p *jobPod) remove(ctx context.Context) {
	defer p.leave()
	p.unprotect(ctx)
	ctx, cancel := p.cleanupContext(ctx)
	defer cancel()

	k := &p.job.Runner.Kubernetes
	options := metav1.DeleteOptions{GracePeriodSeconds: gracePeriod(k, false)}
	if p.tracker != nil {
		pod := p.tracker.pod()
		hooked := slices.ContainsFunc(pod.Spec.Containers, func(c corev1.Container) bool { return c.Lifecycle != nil && c.Lifecycle.PreStop != nil })
		options.GracePeriodSeconds, options.Preconditions = gracePeriod(k, hooked), metav1.NewUIDPreconditions(string(pod.UID))
		// A preStop hook needs its container alive.
		if p.link != nil && !hooked {
			p.link.Exit()
			defer p.awaitExit()
		}
	}
	if p.requested {
		p.complain("delete pod "+p.key(), p.call(ctx, p.stubbornly(), func(ctx context.Context) error {
			return p.api().Delete(ctx, p.name, options) // RBAC: delete pods
		}))
	}
	p.withdraw(ctx)
	if p.looseSecret {
		p.complain("delete Secret "+p.plan.Secret.Name, p.call(ctx, p.stubbornly(), func(ctx context.Context) error {
			return p.secrets().Delete(ctx, p.plan.Secret.Name, metav1.DeleteOptions{}) // RBAC: delete secrets
		}))
	}
}

// unprotect stops watching over the pod and takes the running annotations off, since the pod may
// outlive its job.
func (p *jobPod) unprotect(ctx context.Context) {
	p.lose(errLeft)
	if !p.annotated {
		return
	}
	p.annotated = false
	ctx, cancel := p.cleanupContext(ctx)
	defer cancel()
	p.complain("take the running annotations off pod "+p.key(), p.call(ctx, p.stubbornly(), func(ctx context.Context) error {
		return patchMetadata(ctx, p.api(), p.name, "annotations", p.state.Resting)
	}))
}

func (h *Host) cleanupContext(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), h.job.Runner.Kubernetes.GetCleanupResourcesTimeout())
}

func (p *jobPod) awaitExit() {
	select {
	case <-p.link.Done():
	case <-p.opts.Clock.After(exitPatience):
	}
}

// gracePeriod is short by default, since a service that ignores SIGTERM would hold the room for all of
// it. nil leaves the pod its own.
func gracePeriod(k *common.KubernetesConfig, hooked bool) *int64 {
	if k.CleanupGracePeriodSeconds == nil && (k.PodTerminationGracePeriodSeconds != nil || hooked) {
		return nil
	}
	return new(k.GetCleanupGracePeriodSeconds())
}

func (h *Host) removeNamespace(ctx context.Context) {
	ctx, cancel := h.cleanupContext(ctx)
	defer cancel()
	h.complain("delete namespace "+h.namespace, h.call(ctx, h.stubbornly(), func(ctx context.Context) error {
		return h.conn.Core.Namespaces().Delete(ctx, h.namespace, metav1.DeleteOptions{}) // RBAC: delete namespaces
	}))
}

// complain logs a failed clean-up. An object that is gone, or is another by now, counts as removed.
func (h *Host) complain(action string, err error) {
	if err != nil && !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) {
		h.opts.Log.WithField("job", h.job.ID).WithError(err).Warnf("Could not %s", action)
	}
}
