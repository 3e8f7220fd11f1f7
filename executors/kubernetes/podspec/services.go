package podspec

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	imagenames "gitlab.com/gitlab-org/gitlab-runner/helpers/container/services"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/internal/driver"
	"github.com/gitlabrunner/gitlab-runner/internal/services"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

const (
	unnamedServicePrefix = "svc-"
	maxServices          = 100
)

// service is an image, with its name and alias expanded, and the container that it gets.
type service struct {
	spec.Image

	container string
}

// services lists the config's services and the job's, sorted by container. A job's service cannot take
// one of the names in sidecars: the patch for that container would hand it the sidecar's mounts and rights.
func (b *builder) services(sidecars sets.Set[string]) []service {
	if len(b.job.Services) > maxServices {
		b.refuse("the job has %d services; the limit is %d", len(b.job.Services), maxServices)
		return nil
	}
	var list []service
	taken := sets.New(driver.Build, driver.Helper, initPermissions, initOwnerCollector)
	add := func(image spec.Image, configured bool) {
		trusted := configured && !strings.Contains(image.Name, "$")
		image.Name, image.Alias = b.vars.expand(image.Name), b.vars.expand(image.Alias)
		if image.Name == "" {
			return
		}
		if !trusted {
			b.checkAllowed(image.Name, "allowed_services", b.k.AllowedServices)
		}
		list = append(list, service{image, takeContainerName(b.namingAliases(image), taken)})
	}
	for _, s := range b.k.Services {
		add(configuredService(s), true)
	}
	taken = taken.Union(sidecars)
	for _, image := range b.job.Services {
		add(image, false)
	}
	slices.SortFunc(list, func(a, b service) int { return cmp.Compare(a.container, b.container) })
	return list
}

func configuredService(s common.Service) spec.Image {
	return spec.Image{
		Name: s.Name, Alias: s.Alias, Entrypoint: s.Entrypoint, Command: s.Command,
		Variables: spec.ParseEnvironment(s.Environment),
	}
}

// takeContainerName takes the first alias that can name a container, or else the first free svc-<n>.
func takeContainerName(aliases []string, taken sets.Set[string]) string {
	for n := 0; ; n++ {
		name := fmt.Sprint(unnamedServicePrefix, n-len(aliases))
		if n < len(aliases) {
			name = aliases[n]
		}
		if !taken.Has(name) && len(validation.IsDNS1123Label(name)) == 0 {
			taken.Insert(name)
			return name
		}
	}
}

func (b *builder) serviceContainer(s service, shared []envEntry) corev1.Container {
	own := b.vars.own(s.Variables)
	settings := each(own, func(e envEntry) spec.Variable { return spec.Variable{Key: e.key, Value: e.value} })
	b.plan.ServiceContainers = append(b.plan.ServiceContainers, s.container)
	b.addChecks(s, settings)

	command, args := s.Entrypoint, s.Command
	if isCleared(command) {
		command, args = args, nil
	}
	// TerminationMessagePolicy stays at its default. The other one copies the last lines of a dying service,
	// unmasked, into the pod's status.
	c := corev1.Container{
		Name:            s.container,
		Image:           s.Name,
		ImagePullPolicy: b.pullPolicy(s.container, s.Name, s.PullPolicies),
		Env:             b.env(shared, own),
		Ports:           b.containerPorts(s.Image),
		Resources:       b.resources(serviceSizing(b.k), settings),
		SecurityContext: b.securityContextAs(s.container, s.Image, b.k.ServiceContainerSecurityContext),
		// An image whose command is a shell stays up only while its input is open.
		Stdin: true,
	}
	c.Command, c.Args = b.serviceWords(&c, command), b.serviceWords(&c, args)
	return c
}

// addChecks plans the wait for a service that has these variables of its own.
func (b *builder) addChecks(s service, own spec.Variables) {
	port := b.healthPort(s, own.Get("HEALTHCHECK_TCP_PORT"))
	if port != 0 {
		b.plan.HealthPorts[s.container] = port
	}
	b.plan.Checks = append(b.plan.Checks, services.Checks(services.Service{
		Container: s.container, Image: s.Name, HealthPort: port,
		Hostnames: slices.Concat(imagenames.SplitNameAndVersion(s.Name).Aliases, s.Aliases()),
		Command:   slices.Concat(s.Entrypoint, s.Command),
		Declared:  each(s.Ports, func(p spec.Port) int { return p.Number }),
		Variable:  func(name string) string { return cmp.Or(own.Get(name), b.job.Get(name)) },
	})...)
}

func (b *builder) healthPort(s service, text string) int {
	if text == "" {
		return 0
	}
	port, err := strconv.Atoi(strings.TrimSpace(text))
	if err != nil || len(validation.IsValidPortNum(port)) > 0 {
		b.refuse("HEALTHCHECK_TCP_PORT of service %s is %.200q, which is not a port number",
			b.vars.masks.redact(s.Name), b.vars.masks.redact(text))
	}
	return port
}
