package cluster

import (
	"context"
	"fmt"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Access is one verb on one resource. Resource may name a subresource, as in "pods/exec". An empty
// Namespace means the whole cluster.
type Access struct {
	Verb, Group, Resource, Namespace string
}

func (a Access) String() string {
	text := a.Verb + " " + strings.TrimSuffix(a.Resource+"."+a.Group, ".")
	if a.Namespace != "" {
		text += " in namespace " + a.Namespace
	}
	return text
}

// Can asks the API server whether this client has the access. Every account may ask.
func (c *Client) Can(ctx context.Context, a Access) (bool, error) {
	resource, subresource, _ := strings.Cut(a.Resource, "/")
	review, err := c.Authorization.SelfSubjectAccessReviews().Create(ctx, &authorizationv1.SelfSubjectAccessReview{
		Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &authorizationv1.ResourceAttributes{
			Verb: a.Verb, Group: a.Group, Resource: resource, Subresource: subresource, Namespace: a.Namespace,
		}},
	}, metav1.CreateOptions{})
	if err != nil {
		return false, fmt.Errorf("asking whether we may %s: %w", a, err)
	}
	return review.Status.Allowed, nil
}
