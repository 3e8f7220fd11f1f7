package registryauth

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

var (
	googleDomains = []string{"gcr.io", "pkg.dev"}
	azureDomains  = []string{"azurecr.io", "azurecr.cn", "azurecr.us", "azurecr.de"}
	awsDomains    = []string{
		"amazonaws.com", "amazonaws.com.cn", "amazonaws.eu", "on.aws", "on.amazonwebservices.com.cn", "ecr.aws", "ecr-public.aws.com",
		"c2s.ic.gov", "csp.hci.ic.gov", "sc2s.sgov.gov", "cloud.adc-e.uk",
	}
)

// helperDomains holds the domains of the registries that a cloud's helper is made for. Such a helper cannot be
// relied on to check the host: gcr gives the manager's access token for any, acr-env sends it to any whose name
// contains ".azurecr.io", and older releases of ecr-login take any that only begins like a registry of ECR.
// A job chooses its images, and so the host.
var helperDomains = map[string][]string{
	"gcr": googleDomains, "gcloud": googleDomains, "acr-env": azureDomains, "acr": azureDomains, "ecr-login": awsDomains,
}

// isMadeFor reports whether a helper may be asked about a registry that the operator has not named for it.
func isMadeFor(helper, registry string) bool {
	domains, isLimited := helperDomains[helper]
	host, _, _ := strings.Cut(registry, "/")
	host, _, _ = strings.Cut(host, ":")
	return !isLimited || slices.ContainsFunc(domains, func(domain string) bool { return strings.HasSuffix("."+host, "."+domain) })
}

// foreignRegistryWarnings names the entries of a job's credHelpers that are passed over.
func (c config) foreignRegistryWarnings() (warnings []string) {
	for _, address := range slices.Sorted(maps.Keys(c.CredHelpers)) {
		if helper := c.CredHelpers[address]; c.fromJob && !isMadeFor(helper, registryOf(address)) {
			warnings = append(warnings, fmt.Sprintf("Ignoring %.100q in the credHelpers of %s: only the runner's own Docker config may name the helper %q for a registry outside %s",
				address, Variable, helper, strings.Join(helperDomains[helper], ", ")))
		}
	}
	return warnings
}
