package podspec

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

// An overwrite is a job variable that changes a setting. Its guard is the key <setting>_overwrite_allowed:
// without one the variable is ignored with a warning, and a value that does not pass fails the job. The
// value that passed is used as it is and never expanded again, so that it cannot turn into another.

// warnUnguarded tells a job's author which key would let a variable count. It never shows the value.
func (b *builder) warnUnguarded(variable, guard string) {
	b.warn("Ignoring %.200s: this runner's config.toml does not set %s in [runners.kubernetes]", b.vars.masks.redact(variable), guard)
}

func (b *builder) namespace() string {
	if b.k.NamespacePerJob && b.k.NamespaceOverwriteAllowed == "" && b.vars.byKey[namespaceVariable].Value != "" {
		// To set the guard would not help.
		b.warn("Ignoring %s: this runner has namespace_per_job", namespaceVariable)
		return JobNamespace(b.job.ID)
	}
	namespace := b.nameOverwrite("namespace", b.k.NamespaceOverwriteAllowed, validation.IsDNS1123Label)
	if b.k.NamespacePerJob {
		return JobNamespace(b.job.ID)
	}
	return cmp.Or(namespace, b.k.GetNamespace())
}

// JobNamespace names the namespace that a job gets under namespace_per_job.
func JobNamespace(jobID int64) string { return fmt.Sprintf("ci-job-%d", jobID) }

func (b *builder) serviceAccount() string {
	account := b.nameOverwrite("service_account", b.k.ServiceAccountOverwriteAllowed, validation.IsDNS1123Subdomain)
	return cmp.Or(account, b.k.ServiceAccount)
}

func (b *builder) bearerToken() string {
	token := strings.TrimSpace(b.vars.byKey[spec.BearerTokenVariable].Value)
	if token == "" {
		return ""
	}
	if !b.k.BearerTokenOverwriteAllowed {
		b.warnUnguarded(spec.BearerTokenVariable, "bearer_token_overwrite_allowed = true")
		return ""
	}
	b.note("Using the job's KUBERNETES_BEARER_TOKEN for the cluster")
	return token
}

// nameOverwrite returns the name that the job chooses for setting, if it may and does.
func (b *builder) nameOverwrite(setting, guard string, validate func(string) []string) string {
	variable := b.vars.byKey["KUBERNETES_"+strings.ToUpper(setting)+"_OVERWRITE"]
	if variable.Value == "" {
		return ""
	}
	if guard == "" {
		b.warnUnguarded(variable.Key, setting+"_overwrite_allowed")
		return ""
	}
	if !b.passes(variable, setting, b.compileGuard(setting, guard)) || !b.valid(variable, validate(variable.Value)) {
		return ""
	}
	b.note("%s sets %s to %q", variable.Key, setting, b.shown(variable))
	return variable.Value
}

// tableOverwrites returns the variables that add to the table setting and pass its guard.
func (b *builder) tableOverwrites(setting, guard string) spec.Variables {
	prefix, pattern := "KUBERNETES_"+strings.ToUpper(setting)+"_", b.compileGuard(setting, guard)
	var passed spec.Variables
	for _, variable := range b.job.Env {
		switch {
		case !strings.HasPrefix(variable.Key, prefix):
		case guard == "":
			b.warnUnguarded(variable.Key, setting+"_overwrite_allowed")
		case b.passes(variable, setting, pattern):
			b.note("%s adds %.200q to %s", variable.Key, b.shown(variable), setting)
			passed = append(passed, variable)
		}
	}
	return passed
}

// placementOverwrites is tableOverwrites for a setting whose values the scheduler matches, so that no
// part of them can be replaced.
func (b *builder) placementOverwrites(setting, guard string) spec.Variables {
	passed := b.tableOverwrites(setting, guard)
	for _, variable := range passed {
		if b.vars.masks.foundIn(variable.Value) {
			b.refuse("%s holds a masked value, which %s would show to all who can read the pod", variable.Key, setting)
		}
	}
	return passed
}

// metadataOverwrites returns the labels or annotations that the job adds, without the masked parts of their values.
func (b *builder) metadataOverwrites(setting, guard string) map[string]string {
	table := map[string]string{}
	for _, variable := range b.tableOverwrites(setting, guard) {
		key, _ := b.pair(variable)
		shownKey, value, _ := strings.Cut(b.shown(variable), "=")
		if shownKey != key {
			b.refuse("%s holds a masked value in its key, which %s would show to all who can read the pod", variable.Key, setting)
		}
		if IsReserved(key) {
			b.warn("Ignoring %s: keys in %s belong to the runner", variable.Key, reservedDomain)
			continue
		}
		table[key] = value
	}
	return table
}

// shown is a variable's value as a message or the pod's metadata may have it.
func (b *builder) shown(variable spec.Variable) string { return b.vars.masks.redact(variable.Value) }

// pair splits an overwrite of the form key=value.
func (b *builder) pair(variable spec.Variable) (key, value string) {
	key, value, ok := strings.Cut(variable.Value, "=")
	if !ok {
		b.refuse("%s is %.200q, but must have the form key=value", variable.Key, b.shown(variable))
	}
	b.valid(variable, validation.IsQualifiedName(strings.ToLower(key)))
	return key, value
}

// compileGuard returns nil for a guard that is no regular expression, and nothing passes that.
func (b *builder) compileGuard(setting, guard string) *regexp.Regexp {
	pattern, err := regexp.Compile(guard)
	if err != nil {
		b.refuse("this runner's %s_overwrite_allowed is not a regular expression: %v", setting, err)
	}
	return pattern
}

func (b *builder) passes(variable spec.Variable, setting string, guard *regexp.Regexp) bool {
	if guard != nil && guard.MatchString(variable.Value) {
		return true
	}
	b.refuse("%s is %.200q, which does not match this runner's %s_overwrite_allowed, %q", variable.Key, b.shown(variable), setting, guard)
	return false
}

func (b *builder) valid(variable spec.Variable, faults []string) bool {
	if len(faults) > 0 {
		b.refuse("%s is %.200q, which Kubernetes does not take: %s", variable.Key, b.shown(variable), faults[0])
	}
	return len(faults) == 0
}
