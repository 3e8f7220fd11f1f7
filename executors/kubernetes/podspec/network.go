package podspec

import (
	"fmt"
	"math"
	"slices"
	"strings"

	imagenames "gitlab.com/gitlab-org/gitlab-runner/helpers/container/services"
	"gitlab.com/gitlab-org/gitlab-runner/helpers/dns"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/internal/driver"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

var dnsPolicies = map[string]corev1.DNSPolicy{
	"none":                        corev1.DNSNone,
	"default":                     corev1.DNSDefault,
	"cluster-first":               corev1.DNSClusterFirst,
	"cluster-first-with-host-net": corev1.DNSClusterFirstWithHostNet,
}

func dnsConfig(c common.KubernetesDNSConfig) *corev1.PodDNSConfig {
	if len(c.Nameservers)+len(c.Searches)+len(c.Options) == 0 {
		return nil
	}
	option := func(o common.KubernetesDNSConfigOption) corev1.PodDNSConfigOption {
		return corev1.PodDNSConfigOption(o)
	}
	return &corev1.PodDNSConfig{Nameservers: c.Nameservers, Searches: c.Searches, Options: each(c.Options, option)}
}

// hostAliases puts the services first, since the first line of /etc/hosts that has a name wins.
func (b *builder) hostAliases(services []service) []corev1.HostAlias {
	var local []string
	for _, s := range services {
		if len(s.Ports) == 0 {
			local = append(local, b.hostnames(s)...)
		}
	}
	aliases := each(b.k.HostAliases, func(a common.KubernetesHostAlias) corev1.HostAlias { return corev1.HostAlias(a) })
	if len(local) == 0 {
		return aliases
	}
	return slices.Insert(aliases, 0, corev1.HostAlias{IP: "127.0.0.1", Hostnames: local})
}

// hostnames lists the valid names among those that follow from a service's image, and then its aliases.
func (b *builder) hostnames(s service) []string {
	names := slices.DeleteFunc(imagenames.SplitNameAndVersion(s.Name).Aliases, func(name string) bool {
		return len(validation.IsDNS1123Subdomain(name)) > 0
	})
	for _, alias := range s.Aliases() {
		if len(validation.IsDNS1123Subdomain(alias)) > 0 {
			b.fail(spec.SystemFailure, "the alias %.200q of service %s is not a valid host name: use lower-case letters, digits, '-' and '.'",
				b.vars.masks.redactPart(alias, s.Alias), b.vars.masks.redact(s.Name))
			return nil
		}
		names = append(names, alias)
	}
	return names
}

// namingAliases lists the aliases after which an image's container and Services may be named. Without
// ports an alias is a host name, which the pod has to show. With ports it need not show, so a masked one does not.
func (b *builder) namingAliases(image spec.Image) []string {
	if len(image.Ports) > 0 && b.vars.masks.foundIn(image.Alias) {
		return nil
	}
	return image.Aliases()
}

func (b *builder) containerPorts(image spec.Image) []corev1.ContainerPort {
	return each(image.Ports, func(port spec.Port) corev1.ContainerPort {
		if port.Number < 1 || port.Number > math.MaxUint16 {
			b.refuse("%s declares the port %d, which is not a port number", b.vars.masks.redact(image.Name), port.Number)
			return corev1.ContainerPort{}
		}
		return corev1.ContainerPort{ContainerPort: int32(port.Number)}
	})
}

// portServices gives each alias of an image that declares ports a Service in front of the pod.
func (b *builder) portServices(services []service) []*corev1.Service {
	var list []*corev1.Service
	seen := sets.New[string]()
	add := func(image spec.Image, fallback string) {
		if len(image.Ports) == 0 {
			return
		}
		aliases := b.namingAliases(image)
		if len(aliases) == 0 {
			aliases = []string{fallback}
		}
		for _, alias := range aliases {
			if s := b.portService(alias, image); !seen.Has(s.Name) {
				seen.Insert(s.Name)
				list = append(list, s)
			}
		}
	}
	add(b.job.Image, driver.Build)
	for _, s := range services {
		add(s.Image, "proxy-"+s.container)
	}
	return list
}

func (b *builder) portService(alias string, image spec.Image) *corev1.Service {
	name := dns.MakeRFC1123Compatible(alias)
	if name == "" || strings.ContainsAny(name[:1], "0123456789") {
		name = "proxy-" + name // a Service's name starts with a letter
	}
	port := func(p corev1.ContainerPort) corev1.ServicePort {
		return corev1.ServicePort{
			Name: withSuffix(name, fmt.Sprint(p.ContainerPort)), Port: p.ContainerPort, TargetPort: intstr.FromInt32(p.ContainerPort),
		}
	}
	return &corev1.Service{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Service"},
		ObjectMeta: b.companion(withSuffix(name, b.opts.Suffix)),
		Spec: corev1.ServiceSpec{
			Type: corev1.ServiceTypeClusterIP, Selector: b.selector(), Ports: each(b.containerPorts(image), port),
		},
	}
}
