package pod

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/cluster"
	"github.com/gitlabrunner/gitlab-runner/internal/backoff"
	"github.com/gitlabrunner/gitlab-runner/internal/jobpod"
	"github.com/gitlabrunner/gitlab-runner/internal/kube"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
	"github.com/gitlabrunner/gitlab-runner/internal/summary"
)

const (
	availabilityInterval = 5 * time.Second

	noPatch = "The runner may not patch pods, so running_pod_annotations are set when a pod is created and stay until it is deleted. " +
		"Grant the patch verb on pods to have them follow the job."
	whatToCut = "It is too large for the cluster to store. Cut the job's public variables, which each container gets a copy of, " +
		"or its services and their commands"
)

// creator makes a pod and what goes with it.
type creator struct {
	api      api
	ref      jobpod.Ref
	progress *progress
	// credentialsOwned says that the plan's Secret needs no deletion: it has an owner, or there is none.
	credentialsOwned bool
}

func (c *creator) create(ctx context.Context) (*corev1.Pod, error) {
	for _, step := range []kube.Call{c.createNamespace, c.checkAvailability, c.createCredentials} {
		if err := step(ctx); err != nil {
			return nil, err
		}
	}
	opts, planned := c.api.opts, c.api.opts.Plan.Pod
	opts.Owner.SetOwner(&planned.ObjectMeta)
	if len(c.ref.Running) > 0 && !opts.Client.May(ctx, c.api.patchAccess()) {
		opts.WarnOnce(noPatch)
		for key, value := range c.ref.Running {
			metav1.SetMetaDataAnnotation(&planned.ObjectMeta, key, *value)
		}
		c.ref.Running, c.ref.Resting = nil, nil
	}

	var pod *corev1.Pod
	err := c.createWithRetry(ctx, "pod "+c.ref.Name, func(ctx context.Context) (err error) {
		pod, err = c.api.pods().Create(ctx, planned, metav1.CreateOptions{}) // RBAC: create pods
		if err != nil {
			opts.Observer.Refused(err)
		}
		return err
	})
	if apierrors.IsAlreadyExists(err) {
		// It is probably from a create whose answer was lost. But anyone may make a pod of any name and with
		// any annotation, so only the UID in an answer shows that a pod is ours.
		failure := spec.Fail(spec.SystemFailure, "pod %s exists already, and is not known to be the job's", c.ref.Name)
		return nil, &jobpod.Fault{Failure: failure, Remedy: jobpod.NewName}
	}
	if err != nil {
		return nil, err
	}
	c.ref.UID = string(pod.UID)
	c.createDependents(ctx, pod)
	return pod, nil
}

// createWithRetry makes something that the job cannot do without, and waits out every refusal that may pass.
func (c *creator) createWithRetry(ctx context.Context, what string, create kube.Call) error {
	opts := c.api.opts
	again := func(err error, tries int) bool {
		switch kind := kube.KindOf(err); {
		case kind == kube.QuotaFull:
			opts.Owner.Publish(ctx)
			c.progress.waitForRoom("the namespace's quota is full: "+err.Error(), summary.RoomWaited)
		case kind == kube.NotReady:
			opts.Owner.Publish(ctx)
			c.progress.waitFor(err.Error())
		case c.api.isOutage(err):
			opts.Owner.Publish(ctx)
			c.progress.waitFor("the cluster does not take " + what + ": " + err.Error())
		default:
			// A new namespace may get its bindings from a controller.
			return kind == kube.Unauthorized && c.ref.OwnNamespace && tries < opts.Config.GetRetryLimit()
		}
		return true
	}
	err := kube.Retry(ctx, opts.Config, again, c.api.fenced(create))
	switch {
	case err == nil:
		return nil
	case kube.KindOf(err) == kube.TooLarge:
		return spec.Fail(spec.ConfigurationError, "the cluster refused %s (%v). %s", what, err, whatToCut)
	default:
		return fmt.Errorf("the cluster refused %s: %w", what, err)
	}
}

func ignoreExisting(err error) error {
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}

func (c *creator) createNamespace(ctx context.Context) error {
	if !c.ref.OwnNamespace {
		return nil
	}
	return c.createWithRetry(ctx, "namespace "+c.ref.Namespace, func(ctx context.Context) error {
		namespace := kube.NewNamespace(c.ref.Namespace, c.api.opts.Plan.NamespaceLabels)
		_, err := c.api.core().Namespaces().Create(ctx, namespace, metav1.CreateOptions{}) // RBAC: create namespaces
		return ignoreExisting(err)
	})
}

// checkAvailability waits for the service account and the pull secrets, if the config asks for that.
func (c *creator) checkAvailability(ctx context.Context) error {
	plan := c.api.opts.Plan
	if c.api.opts.Config.GetResourceAvailabilityCheckMaxAttempts() == 0 {
		return nil
	}
	var errs []error
	if name := plan.Pod.Spec.ServiceAccountName; name != "" {
		errs = append(errs, c.awaitObject(ctx, "service account "+name, func(ctx context.Context) error {
			_, err := c.api.core().ServiceAccounts(c.ref.Namespace).Get(ctx, name, metav1.GetOptions{}) // RBAC: get serviceaccounts
			return err
		}))
	}
	for _, secret := range plan.Pod.Spec.ImagePullSecrets {
		if plan.Secret == nil || secret.Name != plan.Secret.Name {
			errs = append(errs, c.awaitObject(ctx, "pull secret "+secret.Name, func(ctx context.Context) error {
				_, err := c.api.secrets().Get(ctx, secret.Name, metav1.GetOptions{}) // RBAC: get secrets
				return err
			}))
		}
	}
	return errors.Join(errs...)
}

func (c *creator) awaitObject(ctx context.Context, what string, get kube.Call) error {
	opts := c.api.opts
	for attempt := 1; ; attempt++ {
		err := kube.RetryLimited(ctx, opts.Config, get)
		switch {
		case err == nil:
			return nil
		case apierrors.IsForbidden(err):
			opts.WarnOnce("resource_availability_check_max_attempts has no effect without the permission to get serviceaccounts and secrets")
			return nil
		case attempt >= opts.Config.GetResourceAvailabilityCheckMaxAttempts():
			return spec.Fail(spec.SystemFailure, "%s is not there after %d attempts: %v", what, attempt, err)
		}
		opts.Owner.Publish(ctx)
		c.progress.waitFor(what + " is not there yet")
		if err := backoff.Sleep(ctx, availabilityInterval); err != nil {
			return err
		}
	}
}

// createCredentials comes before the pod, whose first pull would otherwise race it.
func (c *creator) createCredentials(ctx context.Context) error {
	secret := c.api.opts.Plan.Secret
	if secret == nil {
		c.credentialsOwned = true
		return nil
	}
	owned := c.api.opts.Owner.SetOwner(&secret.ObjectMeta)
	return c.createWithRetry(ctx, "Secret "+secret.Name, func(ctx context.Context) error {
		_, err := c.api.secrets().Create(ctx, secret, metav1.CreateOptions{}) // RBAC: create secrets
		if err == nil && owned {
			c.credentialsOwned = true
		}
		return ignoreExisting(err)
	})
}

// createDependents makes what the pod owns. The job can run without any of it.
func (c *creator) createDependents(ctx context.Context, pod *corev1.Pod) {
	plan, owner := c.api.opts.Plan, []metav1.OwnerReference{{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID}}
	if secret := plan.Secret; !c.credentialsOwned {
		secret.OwnerReferences = owner
		c.bestEffort(ctx, cluster.Access{Verb: "update", Resource: "secrets"}, "a crash may leave the job's Secret behind", func(ctx context.Context) error {
			_, err := c.api.secrets().Update(ctx, secret, metav1.UpdateOptions{}) // RBAC: update secrets
			if err == nil {
				c.credentialsOwned = true
			}
			return err
		})
	}
	if budget := plan.Budget; budget != nil {
		budget.OwnerReferences = owner
		need := cluster.Access{Verb: "create", Group: "policy", Resource: "poddisruptionbudgets"}
		c.bestEffort(ctx, need, "pod_disruption_budget has no effect", func(ctx context.Context) error {
			_, err := c.api.opts.Client.API.Policy.PodDisruptionBudgets(pod.Namespace).Create(ctx, budget, metav1.CreateOptions{}) // RBAC: create poddisruptionbudgets
			return err
		})
	}
	for _, service := range plan.Services {
		service.OwnerReferences = owner
		c.bestEffort(ctx, cluster.Access{Verb: "create", Resource: "services"}, "declared ports get no Service", func(ctx context.Context) error {
			_, err := c.api.core().Services(pod.Namespace).Create(ctx, service, metav1.CreateOptions{}) // RBAC: create services
			return err
		})
	}
}

// bestEffort says a missing permission once in the runner's log, and any other fault in the job's.
func (c *creator) bestEffort(ctx context.Context, need cluster.Access, without string, call kube.Call) {
	opts := c.api.opts
	err := ignoreExisting(kube.RetryLimited(ctx, opts.Config, c.api.fenced(call)))
	switch {
	case err == nil, ctx.Err() != nil:
	case kube.IsDenied(err):
		opts.WarnOnce(fmt.Sprintf("The runner may not %s, so %s", need, without))
	default:
		opts.Log.Warnf("Could not %s, so %s: %v", need, without, err)
	}
}
