package registryauth

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/distribution/reference"
)

const (
	hubHost = "docker.io"
	// hubAddress is what Docker calls Docker Hub in its config and to a helper.
	hubAddress = "https://index.docker.io/v1/"
)

// Request asks one credential helper for the login of one registry.
type Request struct{ Helper, Address string }

// Ask answers a Request, and returns an empty Login if the helper has none.
type Ask func(Request) Login

// Logins returns, by address, each registry's login from the first source that has one. Within a source a
// helper beats auths. Helpers are asked only about the registries of images, and only where no stronger
// source has a login, so ask may be nil if there are no images.
func (s Sources) Logins(images []string, ask Ask) map[string]Login {
	logins, taken := map[string]Login{}, map[string]bool{}
	add := func(address string, login Login) {
		if registry := registryOf(address); !taken[registry] && login != (Login{}) {
			taken[registry], logins[address] = true, login
		}
	}
	for _, c := range s.configs {
		requests := c.requests(images)
		for _, registry := range slices.Sorted(maps.Keys(requests)) {
			if !taken[registry] {
				add(addressOf(registry), ask(requests[registry]))
			}
		}
		for _, address := range slices.Sorted(maps.Keys(c.Auths)) {
			add(address, c.Auths[address])
		}
	}
	return logins
}

// requests returns, by registry, what the config's helpers are to be asked for these images.
func (c config) requests(images []string) map[string]Request {
	requests, withHelper, stored := map[string]Request{}, spellings(c.CredHelpers), spellings(c.Auths)
	for _, image := range images {
		name, err := reference.ParseNormalizedNamed(image)
		if err != nil {
			continue // The kubelet reports it.
		}
		host := strings.ToLower(reference.Domain(name))
		registry, request := host, Request{Helper: c.CredsStore, Address: stored[host]}
		namedByOperator := false
		for prefix := host + "/" + reference.Path(name); prefix != "."; prefix = path.Dir(prefix) {
			if address, ok := withHelper[prefix]; ok {
				registry, request = prefix, Request{Helper: c.CredHelpers[address], Address: address}
				namedByOperator = !c.fromJob
				break
			}
		}
		// A store finds a login by its exact spelling. But a job could spell an address so that a helper
		// takes it for another registry than the one that gets the login.
		if c.fromJob || request.Address == "" {
			request.Address = addressOf(host)
		}
		if request.Helper != "" && (namedByOperator || isMadeFor(request.Helper, host)) {
			requests[registry] = request
		}
	}
	return requests
}

// LoginsIn returns the logins that stand in a Docker config, and none if it cannot be read.
func LoginsIn(data []byte) map[string]Login {
	c, err := parse(data)
	if err != nil {
		return nil
	}
	return Sources{configs: []config{c}}.Logins(nil, nil)
}

// HasLoginFor reports whether any of logins is for the registry of image.
func HasLoginFor(logins map[string]Login, image string) bool {
	_, found := LoginFor(logins, image)
	return found
}

// LoginFor returns one of logins that is for the registry of image. As for a kubelet, an address may have wildcards.
func LoginFor(logins map[string]Login, image string) (login Login, found bool) {
	name, err := reference.ParseNormalizedNamed(image)
	if err != nil {
		return Login{}, false
	}
	host := strings.ToLower(reference.Domain(name))
	for _, address := range slices.Sorted(maps.Keys(logins)) {
		pattern, _, _ := strings.Cut(registryOf(address), "/")
		// An IPv6 address has brackets, so as a pattern it does not match itself.
		if matches, _ := path.Match(pattern, host); matches || pattern == host {
			return logins[address], true
		}
	}
	return Login{}, false
}

// spellings returns, by registry, the first of the map's keys that names it.
func spellings[Value any](byAddress map[string]Value) map[string]string {
	found := map[string]string{}
	for _, address := range slices.Sorted(maps.Keys(byAddress)) {
		registry := registryOf(address)
		found[registry] = cmp.Or(found[registry], address)
	}
	return found
}

// registryOf gives the spellings of one registry the same name. A path is part of the name, except in a
// URL, where it is the API's version.
func registryOf(address string) string {
	_, afterScheme, isURL := strings.Cut(address, "://")
	if isURL {
		address, _, _ = strings.Cut(afterScheme, "/")
	}
	host, repository, _ := strings.Cut(address, "/")
	host = strings.ToLower(host)
	if host == "index."+hubHost {
		host = hubHost
	}
	return strings.TrimRight(host+"/"+repository, "/")
}

func addressOf(registry string) string {
	if registry == hubHost {
		return hubAddress
	}
	return registry
}
