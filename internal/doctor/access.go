package doctor

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/cluster"
)

// asker says whether the runner has an access.
type asker func(context.Context, cluster.Access) (bool, error)

// checkPermissions gives a line to each permission that the runner's config needs. An error means that
// the cluster cannot be asked.
func checkPermissions(ctx context.Context, can asker, runner *common.RunnerConfig, ownNamespace string) ([]Check, error) {
	var checks []Check
	for _, p := range permissions {
		if !p.feature.isOn(&runner.Kubernetes) {
			continue
		}
		if p.scope == managersNamespace && ownNamespace == "" {
			checks = append(checks, warning("permission", "cannot check "+p.feature.name+": doctor is not running in a pod",
				"run it in the manager's pod, or set POD_NAMESPACE"))
			continue
		}
		namespace := p.scope.namespace(&runner.Kubernetes, ownNamespace)
		missing, err := p.missing(ctx, can, namespace)
		if err != nil {
			return nil, err
		}
		// Two scopes are often the same namespace.
		if check := p.check(missing, namespace, &runner.Kubernetes); !slices.Contains(checks, check) {
			checks = append(checks, check)
		}
	}
	return checks, nil
}

// namespace is empty where the permission must hold in the whole cluster.
func (s scope) namespace(k *common.KubernetesConfig, own string) string {
	switch {
	case s == managersNamespace:
		return own
	case s == wholeCluster, s == jobsNamespace && k.NamespacePerJob:
		return ""
	}
	return k.GetNamespace()
}

func (p permission) missing(ctx context.Context, can asker, namespace string) ([]string, error) {
	resource, group, _ := strings.Cut(p.resource, ".")
	var missing []string
	for verb := range strings.FieldsSeq(p.verbs) {
		allowed, err := can(ctx, cluster.Access{Verb: verb, Group: group, Resource: resource, Namespace: namespace})
		if err != nil {
			return nil, err
		}
		if !allowed {
			missing = append(missing, verb)
		}
	}
	return missing, nil
}

func (p permission) check(missing []string, namespace string, k *common.KubernetesConfig) Check {
	where, role := "in namespace "+namespace, "Role"
	if namespace == "" {
		where, role = "in the whole cluster", "ClusterRole"
	}
	if len(missing) == 0 {
		return passed("permission", "may %s %s %s (%s)", strings.Join(strings.Fields(p.verbs), ", "), p.resource, where, p.feature.name)
	}
	resource, group, _ := strings.Cut(p.resource, ".")
	verbs := strings.Join(missing, ", ")
	message := fmt.Sprintf("may not %s %s %s, so %s", verbs, p.resource, where, p.without)
	fix := fmt.Sprintf("add {apiGroups: [%q], resources: [%s], verbs: [%s]} to the runner's %s", group, resource, verbs, role)
	switch {
	case p.optional:
		return warning("permission", message, fix)
	case p.scope == jobsNamespace && k.BearerTokenOverwriteAllowed:
		return warning("permission", message+", unless the job brings its own KUBERNETES_BEARER_TOKEN", fix)
	}
	return fault("permission", message, fix)
}
