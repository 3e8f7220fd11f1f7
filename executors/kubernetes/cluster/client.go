// Package cluster connects to the Kubernetes API.
package cluster

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/runtime"
	appsv1 "k8s.io/client-go/kubernetes/typed/apps/v1"
	authorizationv1 "k8s.io/client-go/kubernetes/typed/authorization/v1"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	policyv1 "k8s.io/client-go/kubernetes/typed/policy/v1"
	schedulingv1 "k8s.io/client-go/kubernetes/typed/scheduling/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/internal/version"
)

// Client holds the API groups that the runner uses, over one set of connections.
type Client struct {
	Config        *rest.Config
	Core          corev1.CoreV1Interface
	Apps          appsv1.AppsV1Interface
	Policy        policyv1.PolicyV1Interface
	Scheduling    schedulingv1.SchedulingV1Interface
	Authorization authorizationv1.AuthorizationV1Interface

	webSocketWorks atomic.Bool
}

// Connect prepares a client for the cluster that k names: its host, else the cluster that we run in,
// else the kubeconfig. It makes no call.
func Connect(k *common.KubernetesConfig) (*Client, error) {
	config, err := restConfig(k)
	if err != nil {
		return nil, fmt.Errorf("finding the cluster: %w", err)
	}
	if k.BearerToken != "" {
		config = withToken(config, k.BearerToken)
	}
	return New(config)
}

// WithToken returns a client for the same cluster whose only credential is token.
func (c *Client) WithToken(token string) (*Client, error) {
	return New(withToken(c.Config, token))
}

// quickenPings has a connection that has gone silent dropped after 20 s rather than 45. Until then every
// call waits on it. client-go takes these two times only from the environment.
var quickenPings = sync.OnceFunc(func() {
	for _, name := range []string{"HTTP2_READ_IDLE_TIMEOUT_SECONDS", "HTTP2_PING_TIMEOUT_SECONDS"} {
		if os.Getenv(name) == "" {
			_ = os.Setenv(name, "10") // the name is valid
		}
	}
})

// New prepares a client from config, which it does not change.
func New(config *rest.Config) (*Client, error) {
	quickenPings()
	config = rest.CopyConfig(config)
	config.UserAgent = version.Name + "/" + version.Version
	config.ContentType = runtime.ContentTypeProtobuf
	config.AcceptContentTypes = runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON
	// No client-side rate limit: `concurrent` bounds our calls, and the server's own flow control
	// answers 429 with a wait that client-go keeps.
	config.QPS = -1

	transport, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, fmt.Errorf("preparing the connection to %s: %w", config.Host, err)
	}
	c := &Client{Config: config}
	var errs [5]error
	c.Core, errs[0] = corev1.NewForConfigAndClient(config, transport)
	c.Apps, errs[1] = appsv1.NewForConfigAndClient(config, transport)
	c.Policy, errs[2] = policyv1.NewForConfigAndClient(config, transport)
	c.Scheduling, errs[3] = schedulingv1.NewForConfigAndClient(config, transport)
	c.Authorization, errs[4] = authorizationv1.NewForConfigAndClient(config, transport)
	if err := errors.Join(errs[:]...); err != nil {
		return nil, fmt.Errorf("preparing the client for %s: %w", config.Host, err)
	}
	return c, nil
}

func restConfig(k *common.KubernetesConfig) (*rest.Config, error) {
	if k.Host != "" {
		tls := rest.TLSClientConfig{CAFile: k.CAFile, CertFile: k.CertFile, KeyFile: k.KeyFile}
		return &rest.Config{Host: k.Host, TLSClientConfig: tls}, nil
	}
	if config, err := rest.InClusterConfig(); err == nil && k.Context == "" {
		return config, nil
	}
	overrides := &clientcmd.ConfigOverrides{CurrentContext: k.Context}
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(clientcmd.NewDefaultClientConfigLoadingRules(), overrides).ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("this is not a pod and there is no kubeconfig: set KUBECONFIG, or runners.kubernetes.host")
	}
	return config, err
}

// withToken drops every other credential: the server would prefer a client certificate, and client-go
// a token file.
func withToken(config *rest.Config, token string) *rest.Config {
	config = rest.AnonymousClientConfig(config)
	config.BearerToken = token
	return config
}
