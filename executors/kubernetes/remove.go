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
	k := &p.job.Runner.Kubernetes
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), k.GetCleanupResourcesTimeout())
	defer cancel()
	p.lose(errLeft)
	p.complain("take the running annotations off pod "+p.key(), p.unannotate(ctx))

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
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), h.job.Runner.Kubernetes.GetCleanupResourcesTimeout())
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
