package kubernetes

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/cluster"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/driver"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/jobstate"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

const availabilityInterval = 5 * time.Second

// create makes the pod, with what it needs before.
func (p *jobPod) create(ctx context.Context) error {
	p.announce()
	for _, step := range []func(context.Context) error{p.createNamespace, p.checkAvailability, p.createSecret} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	pod, err := p.createPod(ctx)
	if err != nil {
		return err
	}
	p.follow(pod)
	// The token may have changed while the pod waited to be created.
	if runner := p.config(); runner.Token != p.job.Runner.Token {
		p.rekey(runner)
	}
	return nil
}

func (p *jobPod) createPod(ctx context.Context) (pod *corev1.Pod, err error) {
	jobstate.Mark(p.plan.Pod, p.instance)
	p.annotateAtCreation(ctx)
	p.requested = true
	err = p.insist(ctx, "pod "+p.name, func(ctx context.Context) error {
		pod, err = p.api().Create(ctx, p.plan.Pod, metav1.CreateOptions{}) // RBAC: create pods
		if apierrors.IsAlreadyExists(err) {
			pod, err = p.api().Get(ctx, p.name, metav1.GetOptions{}) // RBAC: get pods
		}
		if err != nil && refusalOf(err) == quotaFull && p.isHome() {
			if fitsEmptyQuota(err.Error()) {
				p.opts.QuotaFull()
			}
			p.enrol(ctx)
		}
		return err
	})
	if err != nil && p.isHome() && isSetupFault(err) {
		p.fitness.blame(p.plan.Pod)
	}
	// Whoever holds the job's Secret may use a pod that another made; with no Secret yet, its maker wins.
	if err == nil && jobstate.Creator(pod) != p.instance && !p.lease.isSaved() {
		return nil, driver.ErrSuperseded
	}
	return pod, err
}

// isHome reports whether the pod is made as Fit assumes: in the runner's namespace, with its credentials.
func (p *jobPod) isHome() bool {
	return !p.ownToken && p.namespace == p.job.Runner.Kubernetes.GetNamespace()
}

// insist creates something that the job cannot do without, and waits out every refusal that may pass.
func (p *jobPod) insist(ctx context.Context, what string, create func(context.Context) error) error {
	again := func(err error, tries int) bool {
		switch kind := refusalOf(err); {
		case kind == quotaFull:
			p.waitsFor("the namespace's quota is full: "+err.Error(), true)
		case kind == unready:
			p.waitsFor(err.Error(), false)
		case kind == unavailable, kind == unauthorized && p.isHome():
			p.fitness.doubt()
			p.waitsFor("the cluster does not take "+what+": "+err.Error(), false)
		default:
			// A new namespace may get its bindings from a controller.
			return kind == unauthorized && p.plan.OwnNamespace && tries < p.job.Runner.Kubernetes.GetRetryLimit()
		}
		return true
	}
	if err := p.call(ctx, again, create); err != nil && !apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("the cluster refused %s: %w", what, err)
	}
	return nil
}

func (p *jobPod) createNamespace(ctx context.Context) error {
	if !p.plan.OwnNamespace || p.ownNamespace {
		return nil
	}
	p.ownNamespace = true
	return p.insist(ctx, "namespace "+p.namespace, func(ctx context.Context) error {
		namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: p.namespace}}
		_, err := p.conn.Core.Namespaces().Create(ctx, namespace, metav1.CreateOptions{}) // RBAC: create namespaces
		return err
	})
}

// checkAvailability waits for the service account and the pull secrets, if the config asks for that.
func (p *jobPod) checkAvailability(ctx context.Context) error {
	k := &p.job.Runner.Kubernetes
	attempts := k.GetResourceAvailabilityCheckMaxAttempts()
	if attempts == 0 {
		return nil
	}
	await := func(what string, get func(context.Context) error) error {
		for attempt := 1; ; attempt++ {
			err := p.call(ctx, p.briefly, get)
			switch {
			case err == nil:
				return nil
			case apierrors.IsForbidden(err):
				p.sayOnce("resource_availability_check_max_attempts has no effect without the permission to get serviceaccounts and secrets")
				return nil
			case attempt >= attempts:
				return spec.Fail(spec.SystemFailure, "%s is not there after %d attempts: %v", what, attempt, err)
			}
			p.waitsFor(what+" is not there yet", false)
			if err := p.sleep(ctx, availabilityInterval); err != nil {
				return err
			}
		}
	}
	var errs []error
	if name := p.plan.Pod.Spec.ServiceAccountName; name != "" {
		errs = append(errs, await("service account "+name, func(ctx context.Context) error {
			_, err := p.conn.Core.ServiceAccounts(p.namespace).Get(ctx, name, metav1.GetOptions{}) // RBAC: get serviceaccounts
			return err
		}))
	}
	for _, secret := range p.plan.Pod.Spec.ImagePullSecrets {
		if p.plan.Secret == nil || secret.Name != p.plan.Secret.Name {
			errs = append(errs, await("pull secret "+secret.Name, func(ctx context.Context) error {
				_, err := p.secrets().Get(ctx, secret.Name, metav1.GetOptions{}) // RBAC: get secrets
				return err
			}))
		}
	}
	return errors.Join(errs...)
}

// createSecret comes before the pod, whose first pull would otherwise race it.
func (p *jobPod) createSecret(ctx context.Context) error {
	if p.plan.Secret == nil {
		return nil
	}
	p.looseSecret = true
	return p.insist(ctx, "Secret "+p.plan.Secret.Name, func(ctx context.Context) error {
		_, err := p.secrets().Create(ctx, p.plan.Secret, metav1.CreateOptions{}) // RBAC: create secrets
		return err
	})
}

// createCompanions makes what goes with the pod, and has the pod own it. The job can run without.
func (p *jobPod) createCompanions(ctx context.Context, pod *corev1.Pod) {
	if p.plan.Pod.Name != pod.Name {
		return // an inherited pod that today's config would not make
	}
	owner := jobstate.OwnedBy(pod)
	if secret := p.plan.Secret; secret != nil {
		secret.OwnerReferences = owner
		p.looseSecret = !p.try(ctx, cluster.Access{Verb: "update", Resource: "secrets"}, "a crash would leave the job's Secret behind", func(ctx context.Context) error {
			_, err := p.secrets().Update(ctx, secret, metav1.UpdateOptions{}) // RBAC: update secrets
			return err
		})
	}
	if budget := p.plan.Budget; budget != nil {
		budget.OwnerReferences = owner
		p.try(ctx, cluster.Access{Verb: "create", Group: "policy", Resource: "poddisruptionbudgets"}, "pod_disruption_budget has no effect", func(ctx context.Context) error {
			_, err := p.conn.Policy.PodDisruptionBudgets(p.namespace).Create(ctx, budget, metav1.CreateOptions{}) // RBAC: create poddisruptionbudgets
			return err
		})
	}
	for _, service := range p.plan.Services {
		service.OwnerReferences = owner
		p.try(ctx, cluster.Access{Verb: "create", Resource: "services"}, "declared ports get no Service", func(ctx context.Context) error {
			_, err := p.conn.Core.Services(p.namespace).Create(ctx, service, metav1.CreateOptions{}) // RBAC: create services
			return err
		})
	}
}

// try makes a call that the job can do without, and reports whether it worked. A missing permission
// is said once in the runner's log, and any other fault in the job's.
func (p *jobPod) try(ctx context.Context, need cluster.Access, without string, do func(context.Context) error) bool {
	err := p.call(ctx, p.briefly, do)
	switch {
	case err == nil, apierrors.IsAlreadyExists(err):
		return true
	case ctx.Err() != nil:
	case isDenial(err):
		p.sayOnce(fmt.Sprintf("The runner may not %s, so %s", need, without))
	default:
		p.log.Warnf("Could not %s, so %s: %v", need, without, err)
	}
	return false
}

// isDenial tells RBAC's refusal from that of a quota or a policy.
func isDenial(err error) bool {
	return apierrors.IsForbidden(err) && containsAny(err.Error(), ` resource "`)
}
