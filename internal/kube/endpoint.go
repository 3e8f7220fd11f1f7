package kube

import "github.com/gitlabrunner/gitlab-runner/common"

// Location is a namespace of a cluster.
type Location struct {
	Namespace string

	host, context string
}

// Endpoint is the part of a config that says where a runner's objects go, and with which credentials.
// A config whose Endpoint differs needs a new client.
type Endpoint struct {
	Location

	caFile, certFile, keyFile, bearerToken string
}

// EndpointOf returns the config's Endpoint.
func EndpointOf(k *common.KubernetesConfig) Endpoint {
	return Endpoint{Location{k.GetNamespace(), k.Host, k.Context}, k.CAFile, k.CertFile, k.KeyFile, k.BearerToken}
}
