// Package kube is what the runner's users of the Kubernetes API share: a client that remembers its
// permissions, the sorting of the server's errors, and retries.
package kube

import (
	"context"
	"sync"
	"time"

	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/client-go/metadata"

	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/cluster"
	"github.com/gitlabrunner/gitlab-runner/internal/driver"
)

// How long an answer about a permission is trusted.
const (
	grantTTL  = time.Hour
	denialTTL = 5 * time.Minute
)

// Client is a connection to a cluster, with what is known of its permissions. It is safe for concurrent use.
type Client struct {
	API *cluster.Client
	// Exec returns a way to run programs in a pod's helper container.
	Exec func(namespace, pod string) driver.Exec
	// ListSecrets returns the names of the Secrets with a label, without fetching their data.
	ListSecrets func(ctx context.Context, namespace, selector string) ([]string, error)

	permissions *cache.Expiring
}

// NewClient makes no call.
func NewClient(api *cluster.Client) *Client {
	exec := func(namespace, pod string) driver.Exec { return api.Exec(namespace, pod, driver.Helper) }
	list := func(ctx context.Context, namespace, selector string) ([]string, error) {
		return listSecrets(ctx, api, namespace, selector)
	}
	return &Client{API: api, Exec: exec, ListSecrets: list, permissions: cache.NewExpiring()}
}

func listSecrets(ctx context.Context, api *cluster.Client, namespace, selector string) (names []string, err error) {
	client, err := metadata.NewForConfig(api.Config)
	if err != nil {
		return nil, err
	}
	secrets := client.Resource(corev1.SchemeGroupVersion.WithResource("secrets")).Namespace(namespace)
	list, err := secrets.List(ctx, metav1.ListOptions{LabelSelector: selector}) // RBAC: list secrets
	if err != nil {
		return nil, err
	}
	for _, secret := range list.Items {
		names = append(names, secret.Name)
	}
	return names, nil
}

// May reports whether the client has the permission. If the server cannot say, the answer is yes, and the
// call itself will tell.
func (c *Client) May(ctx context.Context, a cluster.Access) bool {
	if known, ok := c.permissions.Get(a); ok {
		return known == true
	}
	ctx, cancel := context.WithTimeout(ctx, CallTimeout)
	defer cancel()
	allowed, err := c.API.Can(ctx, a)
	switch {
	case err != nil:
		return true
	case allowed:
		c.permissions.Set(a, true, grantTTL)
	default:
		c.SetDenied(a)
	}
	return allowed
}

// SetDenied records that the client lacks the permission.
func (c *Client) SetDenied(a cluster.Access) { c.permissions.Set(a, false, denialTTL) }

// WasDenied reports whether the permission has been denied recently. It makes no call.
func (c *Client) WasDenied(a cluster.Access) bool {
	known, _ := c.permissions.Get(a)
	return known == false
}

// WarnOnce returns a function that logs each message only the first time, for lasting problems such as a
// missing permission.
func WarnOnce(log logrus.FieldLogger) func(message string) {
	var seen sync.Map
	return func(message string) {
		if _, again := seen.LoadOrStore(message, true); !again {
			log.Warn(message)
		}
	}
}
