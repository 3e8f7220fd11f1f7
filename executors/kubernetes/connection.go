package kubernetes

import (
	"context"
	"time"

	utilcache "k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/utils/clock"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/cluster"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/driver"
)

// How long an answer about a permission is trusted.
const (
	grantTTL   = time.Hour
	refusalTTL = 5 * time.Minute
)

// access is the part of a config that says how to reach the cluster.
type access struct {
	host, context, caFile, certFile, keyFile, token string
}

func accessOf(runner *common.RunnerConfig) access {
	k := &runner.Kubernetes
	return access{k.Host, k.Context, k.CAFile, k.CertFile, k.KeyFile, k.BearerToken}
}

// connection is a client with what we have learnt about its rights.
type connection struct {
	*cluster.Client

	rights *utilcache.Expiring
}

func connect(k *common.KubernetesConfig, clock clock.Clock) (*connection, error) {
	client, err := cluster.Connect(k)
	if err != nil {
		return nil, err
	}
	return &connection{Client: client, rights: utilcache.NewExpiringWithClock(clock)}, nil
}

func (c *connection) withToken(token string, clock clock.Clock) (*connection, error) {
	client, err := c.WithToken(token)
	if err != nil {
		return nil, err
	}
	return &connection{Client: client, rights: utilcache.NewExpiringWithClock(clock)}, nil
}

// may reports whether we have the access. When the server cannot say, the call itself will.
func (c *connection) may(ctx context.Context, a cluster.Access) bool {
	if known, ok := c.rights.Get(a); ok {
		return known == true
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	allowed, err := c.Can(ctx, a)
	switch {
	case err != nil:
		return true
	case allowed:
		c.rights.Set(a, true, grantTTL)
	default:
		c.refused(a)
	}
	return allowed
}

// refused records that we lack the access.
func (c *connection) refused(a cluster.Access) { c.rights.Set(a, false, refusalTTL) }

// wasRefused reports whether the access has been refused of late. It makes no call.
func (c *connection) wasRefused(a cluster.Access) bool {
	known, _ := c.rights.Get(a)
	return known == false
}

// execIn returns a way to run programs in a pod's helper container.
func (c *connection) execIn(namespace, name string) driver.Exec {
	return c.Exec(namespace, name, driver.Helper)
}
