package prepull

import (
	"context"
	"encoding/json"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	appsclient "k8s.io/client-go/kubernetes/typed/apps/v1"
	"k8s.io/client-go/util/retry"

	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/cluster"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/podspec"
	"github.com/gitlabrunner/gitlab-runner/internal/kube"
)

// annotationFailures has a pool's failures, as a JSON list. It is on the Deployment and not on its template,
// so it replaces no pause pod.
const annotationFailures = "runner.gitlab.com/prepull-failures"

// Failure is an image that at least one node cannot pull, or is slow to.
type Failure struct {
	Image string `json:"image"`
	Node  string `json:"node"`
	Cause string `json:"cause"`
}

func writeFailures(ctx context.Context, deployments appsclient.DeploymentInterface, pool string, failures []Failure) error {
	var text []byte
	if len(failures) > 0 {
		text, _ = json.Marshal(failures) // Strings always encode.
	}
	ctx, cancel := context.WithTimeout(ctx, kube.CallTimeout)
	defer cancel()
	err := retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		d, err := deployments.Get(ctx, pool, metav1.GetOptions{}) // RBAC: get deployments.apps
		if err != nil || d.Annotations[annotationFailures] == string(text) {
			return err
		}
		delete(d.Annotations, annotationFailures)
		if len(failures) > 0 {
			metav1.SetMetaDataAnnotation(&d.ObjectMeta, annotationFailures, string(text))
		}
		_, err = deployments.Update(ctx, d, metav1.UpdateOptions{}) // RBAC: update deployments.apps
		return err
	})
	if apierrors.IsNotFound(err) && len(failures) == 0 {
		return nil
	}
	return err
}

// Failures returns what the runner's managers have noted on their pools, and how many pools there are.
func (p *Plan) Failures(ctx context.Context, client *cluster.Client) (failures []Failure, pools int, err error) {
	selector := labels.Set{podspec.LabelPausePod: "true", podspec.LabelShortToken: p.pool.Labels[podspec.LabelShortToken]}
	// RBAC: list deployments.apps
	list, err := client.Apps.Deployments(p.pool.Namespace).List(ctx, metav1.ListOptions{LabelSelector: selector.String()})
	if err != nil {
		return nil, 0, fmt.Errorf("listing the runner's pools: %w", err)
	}
	for _, d := range list.Items {
		text, noted := d.Annotations[annotationFailures]
		if !noted {
			continue
		}
		var own []Failure
		if err := json.Unmarshal([]byte(text), &own); err != nil {
			return nil, 0, fmt.Errorf("reading the annotation %s of Deployment %s: %w", annotationFailures, d.Name, err)
		}
		failures = append(failures, own...)
	}
	return failures, len(list.Items), nil
}
