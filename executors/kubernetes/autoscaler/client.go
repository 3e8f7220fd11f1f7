package autoscaler

import (
	"context"
	"errors"
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/cluster"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/managerpod"
)

var (
	errListing  = errors.New("listing pause Deployments")
	errOutdated = errors.New("the listing is out of date")
)

// isPermanent tells an answer that will be the same next time from an outage.
func isPermanent(err error) bool {
	return apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err)
}

// place is where a pool is.
type place struct{ host, context, namespace string }

// address is a place with the credentials for it.
type address struct {
	place
	caFile, certFile, keyFile, token string
}

func addressOf(k *common.KubernetesConfig) address {
	return address{place{k.Host, k.Context, k.GetNamespace()}, k.CAFile, k.CertFile, k.KeyFile, k.BearerToken}
}

// site reads and writes the pools of one namespace, and holds all that we know about them.
type site struct {
	address
	client     *cluster.Client
	lookout    lookout
	inspection inspection

	// asked is the spec that we last sent for our own pool, written the server's answer, and beat its time.
	asked   appsv1.DeploymentSpec
	written *appsv1.Deployment
	beat    time.Time
	// holding is set once we may have put our record on any pool.
	holding     bool
	moveStarted time.Time

	workload      *managerpod.Workload
	workloadKnown bool
}

func (s *site) survey(ctx context.Context, me identity, now time.Time) (survey, error) {
	pools, err := s.list(ctx)
	if err != nil {
		s.lookout.blink()
		return survey{}, err
	}
	return s.lookout.survey(pools, me, now), nil
}

func (s *site) list(ctx context.Context) ([]appsv1.Deployment, error) {
	// RBAC: list deployments.apps
	list, err := s.client.Apps.Deployments(s.namespace).List(ctx, metav1.ListOptions{LabelSelector: labelPausePod + "=true"})
	if err != nil {
		return nil, fmt.Errorf("%w in %s: %w", errListing, s.namespace, err)
	}
	return list.Items, nil
}

// saveOwn turns live, which is nil if the listing had no such pool, into wanted.
func (s *site) saveOwn(ctx context.Context, live, wanted *appsv1.Deployment, mark record, now time.Time) error {
	written, err := s.save(ctx, overlay(live, wanted), mark, now)
	if apierrors.IsAlreadyExists(err) {
		return s.relabel(ctx, wanted)
	}
	if err != nil {
		return err
	}
	s.asked, s.written, s.beat = wanted.Spec, written, now
	return nil
}

// relabel brings back into the listing a pool whose labels someone took off. The next pass judges it.
func (s *site) relabel(ctx context.Context, wanted *appsv1.Deployment) error {
	// RBAC: get deployments.apps
	live, err := s.client.Apps.Deployments(s.namespace).Get(ctx, wanted.Name, metav1.GetOptions{})
	if err != nil {
		return fmt.Errorf("reading Deployment %s/%s: %w", s.namespace, wanted.Name, err)
	}
	live.Labels = labels.Merge(live.Labels, wanted.Labels)
	if _, err := s.update(ctx, live); err != nil {
		return err
	}
	return errOutdated
}

// save creates or updates d with mark and a heartbeat.
func (s *site) save(ctx context.Context, d *appsv1.Deployment, mark record, now time.Time) (*appsv1.Deployment, error) {
	if err := mark.stamp(d, now); err != nil {
		return nil, err
	}
	s.holding = true
	if d.UID != "" {
		return s.update(ctx, d)
	}
	// RBAC: create deployments.apps
	created, err := s.client.Apps.Deployments(s.namespace).Create(ctx, d, metav1.CreateOptions{})
	if err != nil {
		return nil, fmt.Errorf("creating Deployment %s/%s: %w", s.namespace, d.Name, err)
	}
	return created, nil
}

// update fails if d has changed since it was read, so two managers cannot both claim a pool.
func (s *site) update(ctx context.Context, d *appsv1.Deployment) (*appsv1.Deployment, error) {
	// RBAC: update deployments.apps
	updated, err := s.client.Apps.Deployments(s.namespace).Update(ctx, d, metav1.UpdateOptions{})
	if err != nil {
		return nil, fmt.Errorf("updating Deployment %s/%s: %w", s.namespace, d.Name, err)
	}
	return updated, nil
}

// delete fails if d has changed since it was read: its holder may just have come back.
func (s *site) delete(ctx context.Context, d *appsv1.Deployment) error {
	options := metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &d.UID, ResourceVersion: &d.ResourceVersion}}
	// RBAC: delete deployments.apps
	err := s.client.Apps.Deployments(s.namespace).Delete(ctx, d.Name, options)
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("deleting Deployment %s/%s: %w", s.namespace, d.Name, err)
	}
	return nil
}

// owners ties the pool to the workload that runs this manager, so that uninstalling the runner
// removes the pool even if no manager gets to do so.
func (s *site) owners() []metav1.OwnerReference {
	if s.workload == nil || s.workload.Namespace != s.namespace {
		return nil
	}
	return []metav1.OwnerReference{s.workload.Reference}
}
