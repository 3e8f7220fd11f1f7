package kube

import "github.com/gitlabrunner/gitlab-runner/common"

// Endpoint is the part of a config that says where a runner's objects go, and with which credentials.
// A config whose Endpoint differs needs a new client.
type Endpoint struct {
	Namespace string

	host, context, caFile, certFile, keyFile, bearerToken string
}

// EndpointOf returns the runner's Endpoint.
func EndpointOf(runner *common.RunnerConfig) Endpoint {
	k := &runner.Kubernetes
	return Endpoint{k.GetNamespace(), k.Host, k.Context, k.CAFile, k.CertFile, k.KeyFile, k.BearerToken}
}
