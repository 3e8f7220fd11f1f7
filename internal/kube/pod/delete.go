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
	"github.com/gitlabrunner/gitlab-runner/internal/jobpod"
	"github.com/gitlabrunner/gitlab-runner/internal/kube"
)

// exitPatience bounds the wait for the drivers to exit. After that, the deletion kills them.
const exitPatience = 500 * time.Millisecond

// Delete implements job.Pod. The running annotations come off first, since a pod may linger.
func (p *Pod) Delete(ctx context.Context, last bool) error {
	p.lose(errClosed)
	opts, ref := p.api.opts, p.ref
	if waited, inVain := p.progress.waitedInVain(); inVain && last {
		opts.Observer.NeverPlaced(waited)
	}
	if ref.Kept {
		if err := p.leave(ctx); err == nil {
			return nil
		}
	}
	if len(ref.Resting) > 0 && ref.UID != "" && (p.monitor == nil || p.monitor.tracker.pod().Spec.NodeName != "") {
		_ = p.api.cleanUp(ctx, "take the running annotations off pod "+ref.Name, func(ctx context.Context, client *kube.Client) error {
			return Annotate(ctx, client, ref, ref.Resting)
		})
	}

	// A preStop hook needs its container alive.
	hooked := hasPreStop(opts.Plan.Pod) || p.monitor != nil && hasPreStop(p.monitor.tracker.pod())
	options := metav1.DeleteOptions{GracePeriodSeconds: gracePeriod(opts.Config, hooked)}
	if ref.UID != "" {
		options.Preconditions = metav1.NewUIDPreconditions(ref.UID)
	}
	err := p.api.cleanUp(ctx, "delete pod "+ref.Name, func(ctx context.Context, client *kube.Client) error {
		if link := p.Link(); link != nil && !hooked {
			link.Exit()
		}
		return client.API.Core.Pods(ref.Namespace).Delete(ctx, ref.Name, options) // RBAC: delete pods
	})
	if name := jobpod.CredentialsName(ref.Name); !p.credentialsOwned {
		_ = p.api.cleanUp(ctx, "delete Secret "+name, func(ctx context.Context, client *kube.Client) error {
			return client.API.Core.Secrets(ref.Namespace).Delete(ctx, name, metav1.DeleteOptions{}) // RBAC: delete secrets
		})
	}
	if last && ref.OwnNamespace {
		err = p.api.cleanUp(ctx, "delete namespace "+ref.Namespace, func(ctx context.Context, client *kube.Client) error {
			return client.API.Core.Namespaces().Delete(ctx, ref.Namespace, metav1.DeleteOptions{}) // RBAC: delete namespaces
		})
	}
	if link := p.Link(); link != nil && !hooked {
		select {
		case <-link.Done():
		case <-time.After(exitPatience):
		}
	}
	// In the runner's namespace the cluster deletes the pod with its owner. Elsewhere nothing would.
	if last && ref.UID != "" && ref.Namespace != opts.Config.GetNamespace() && err != nil {
		return err
	}
	return context.Cause(ctx)
}

// cleanUp logs a call that fails. An object that is gone, or is another by now, counts as removed.
func (a api) cleanUp(ctx context.Context, action string, call func(context.Context, *kube.Client) error) error {
	err := a.change(ctx, func(ctx context.Context) error {
		err := call(ctx, a.opts.Client)
		if err != nil && kube.KindOf(err) == kube.Unauthorized && a.opts.Client != a.opts.RunnerClient {
			// The job's own token may have expired.
			return call(ctx, a.opts.RunnerClient)
		}
		return err
	})
	if err == nil || apierrors.IsNotFound(err) || apierrors.IsConflict(err) || apierrors.IsInvalid(err) {
		return nil
	}
	a.opts.Warn(fmt.Sprintf("Could not %s: %v", action, err))
	return err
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
