package autoscaler

import (
	"context"
	"errors"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	appsclient "k8s.io/client-go/kubernetes/typed/apps/v1"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/cluster"
	"github.com/gitlabrunner/gitlab-runner/internal/kube"
)

var (
	errListing      = errors.New("listing pause Deployments")
	errStaleListing = errors.New("the listing is out of date")
)

// isPermanent reports whether the API server will give the same error next time.
func isPermanent(err error) bool {
	return apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err)
}

// deploymentClient reads and writes the pools of one namespace.
type deploymentClient struct {
	endpoint kube.Endpoint
	client   *cluster.Client
	api      appsclient.DeploymentInterface
}

func newDeploymentClient(client *cluster.Client, k *common.KubernetesConfig) *deploymentClient {
	return &deploymentClient{endpoint: kube.EndpointOf(k), client: client, api: client.Apps.Deployments(k.GetNamespace())}
}

func (c *deploymentClient) list(ctx context.Context) ([]appsv1.Deployment, error) {
	// RBAC: list deployments.apps
	list, err := c.api.List(ctx, metav1.ListOptions{LabelSelector: labelPausePod + "=true"})
	if err != nil {
		return nil, fmt.Errorf("%w in %s: %w", errListing, c.endpoint.Namespace, err)
	}
	return list.Items, nil
}

func (c *deploymentClient) create(ctx context.Context, d *appsv1.Deployment) (*appsv1.Deployment, error) {
	// RBAC: create deployments.apps
	created, err := c.api.Create(ctx, d, metav1.CreateOptions{})
	return created, wrapError("creating", d, err)
}

// update fails if d has changed since it was read, so two managers cannot both take a pool.
func (c *deploymentClient) update(ctx context.Context, d *appsv1.Deployment) (*appsv1.Deployment, error) {
	// RBAC: update deployments.apps
	updated, err := c.api.Update(ctx, d, metav1.UpdateOptions{})
	return updated, wrapError("updating", d, err)
}

// delete fails if d has changed since it was read, because its holder may just have come back.
func (c *deploymentClient) delete(ctx context.Context, d *appsv1.Deployment) error {
	unchanged := &metav1.Preconditions{UID: &d.UID, ResourceVersion: &d.ResourceVersion}
	// RBAC: delete deployments.apps
	err := c.api.Delete(ctx, d.Name, metav1.DeleteOptions{Preconditions: unchanged})
	if apierrors.IsNotFound(err) {
		return nil
	}
	return wrapError("deleting", d, err)
}

// restoreLabels brings a pool whose labels someone removed back into the listing. If that works it
// returns errStaleListing, so that the next pass comes soon and classifies the pool.
func (c *deploymentClient) restoreLabels(ctx context.Context, desired *appsv1.Deployment) error {
	// RBAC: get deployments.apps
	live, err := c.api.Get(ctx, desired.Name, metav1.GetOptions{})
	if err != nil {
		return wrapError("reading", desired, err)
	}
	live.Labels = labels.Merge(live.Labels, desired.Labels)
	if _, err := c.update(ctx, live); err != nil {
		return err
	}
	return errStaleListing
}

func wrapError(action string, d *appsv1.Deployment, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s Deployment %s/%s: %w", action, d.Namespace, d.Name, err)
}
