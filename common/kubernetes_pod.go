package common

import "cmp"

// Service is a container that runs beside every job of a runner.
type Service struct {
	Name        string   `toml:"name" help:"Image of the service."`
	Alias       string   `toml:"alias" help:"Host names of the service, separated by commas or spaces."`
	Command     []string `toml:"command" help:"Arguments, in place of the image's."`
	Entrypoint  []string `toml:"entrypoint" help:"Entrypoint, in place of the image's."`
	Environment []string `toml:"environment" help:"NAME=value pairs for the service."`

	SuspendDataPath string `toml:"suspend_data_path"`
}

// KubernetesHostAlias is a line of a job pod's /etc/hosts.
type KubernetesHostAlias struct {
	IP        string   `toml:"ip" check:"ip" help:"Address that the names resolve to."`
	Hostnames []string `toml:"hostnames" help:"Names of that address."`
}

// KubernetesDNSConfig adds to a job pod's resolv.conf.
type KubernetesDNSConfig struct {
	Nameservers []string                    `toml:"nameservers" check:"ip" help:"Addresses of name servers."`
	Searches    []string                    `toml:"searches" help:"Domains to search."`
	Options     []KubernetesDNSConfigOption `toml:"options"`
}

// KubernetesDNSConfigOption is one resolver option.
type KubernetesDNSConfigOption struct {
	Name  string  `toml:"name" help:"Name of the option, such as ndots."`
	Value *string `toml:"value" help:"Its value, if it takes one."`
}

// KubernetesContainerLifecycle holds the hooks of a job pod's containers.
type KubernetesContainerLifecycle struct {
	PostStart *KubernetesLifecycleHandler `toml:"post_start"`
	PreStop   *KubernetesLifecycleHandler `toml:"pre_stop"`
}

// KubernetesLifecycleHandler is what a hook does.
type KubernetesLifecycleHandler struct {
	Exec      *KubernetesLifecycleExec      `toml:"exec"`
	HTTPGet   *KubernetesLifecycleHTTPGet   `toml:"http_get"`
	TCPSocket *KubernetesLifecycleTCPSocket `toml:"tcp_socket"`
}

// KubernetesLifecycleExec runs a command in the container.
type KubernetesLifecycleExec struct {
	Command []string `toml:"command" help:"Command and its arguments."`
}

// KubernetesLifecycleHTTPGet makes an HTTP request.
type KubernetesLifecycleHTTPGet struct {
	Scheme      string                          `toml:"scheme" oneof:"HTTP HTTPS" help:"Protocol of the request."`
	Host        string                          `toml:"host" help:"Host to ask; else the pod."`
	Port        int32                           `toml:"port" help:"Port to ask."`
	Path        string                          `toml:"path" help:"Path to ask for."`
	HTTPHeaders []KubernetesLifecycleHTTPHeader `toml:"http_headers"`
}

// KubernetesLifecycleHTTPHeader is a header of a hook's request.
type KubernetesLifecycleHTTPHeader struct {
	Name  string `toml:"name" help:"Name of the header."`
	Value string `toml:"value" help:"Value of the header."`
}

// KubernetesLifecycleTCPSocket opens a TCP connection.
type KubernetesLifecycleTCPSocket struct {
	Host string `toml:"host" help:"Host to connect to; else the pod."`
	Port int32  `toml:"port" help:"Port to connect to."`
}

// The values of KubernetesPodSpec.PatchType.
const (
	PatchTypeStrategic = "strategic"
	PatchTypeMerge     = "merge"
	PatchTypeJSON      = "json"
)

// KubernetesPodSpec is a patch to the spec of job pods.
type KubernetesPodSpec struct {
	Name      string `toml:"name" help:"Name of the patch, for messages."`
	Patch     string `toml:"patch" help:"The patch, in YAML or JSON."`
	PatchPath string `toml:"patch_path" help:"File that holds the patch, in place of patch."`
	PatchType string `toml:"patch_type" oneof:"strategic merge json" help:"How the patch is applied."`
}

// GetPatchType returns one of the PatchType constants.
func (p KubernetesPodSpec) GetPatchType() string { return cmp.Or(p.PatchType, PatchTypeStrategic) }
