package harness

import (
	"maps"
	"slices"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	authorizationclient "k8s.io/client-go/kubernetes/typed/authorization/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/cluster"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/gitlab"
)

// A Role maps resources, written as "pods/exec" or "deployments.apps", to the verbs allowed on them.
type Role map[string][]string

var allVerbs = []string{"create", "delete", "deletecollection", "get", "list", "patch", "update", "watch"}

// FullRole allows all that any feature needs within the namespace, and reading nodes.
var FullRole = Role{
	"pods": allVerbs, "pods/exec": allVerbs, "pods/attach": allVerbs, "pods/log": allVerbs, "secrets": allVerbs,
	"configmaps": allVerbs, "services": allVerbs, "serviceaccounts": allVerbs, "events": allVerbs,
	"persistentvolumeclaims": allVerbs, "resourcequotas": allVerbs, "deployments.apps": allVerbs,
	"deployments/scale.apps": allVerbs, "replicasets.apps": allVerbs, "poddisruptionbudgets.policy": allVerbs,
	"leases.coordination.k8s.io":        allVerbs,
	"priorityclasses.scheduling.k8s.io": {"create", "get"}, "nodes": {"get"},
}

// StockRole is what upstream's runner needs, and so what teams who switch have granted.
var StockRole = Role{
	"pods":      {"create", "delete", "get", "list", "watch"},
	"pods/exec": {"create", "delete", "get", "patch"}, "pods/attach": {"create", "delete", "get", "patch"},
	"pods/log": {"get", "list"}, "secrets": {"create", "delete", "get", "update"},
	"serviceaccounts": {"get"}, "services": {"create", "get"}, "events": {"list", "watch"},
	"poddisruptionbudgets.policy":       {"create", "get"},
	"deployments.apps":                  {"create", "delete", "get", "list", "update"},
	"priorityclasses.scheduling.k8s.io": {"create", "get"},
}

var clusterScoped = []string{"namespaces", "nodes", "priorityclasses.scheduling.k8s.io"}

// With returns a copy of the role that also allows verbs on resource.
func (r Role) With(resource string, verbs ...string) Role {
	wider := maps.Clone(r)
	wider[resource] = slices.Concat(r[resource], verbs)
	return wider
}

// Without returns a copy of the role that lacks verbs on resource; with none named, all of them.
func (r Role) Without(resource string, verbs ...string) Role {
	narrower := maps.Clone(r)
	narrower[resource] = slices.DeleteFunc(slices.Clone(r[resource]), func(verb string) bool {
		return len(verbs) == 0 || slices.Contains(verbs, verb)
	})
	return narrower
}

func (r Role) rules(include func(resource string) bool) []rbacv1.PolicyRule {
	var rules []rbacv1.PolicyRule
	for name, verbs := range r {
		if resource, group, _ := strings.Cut(name, "."); len(verbs) > 0 && include(name) {
			rules = append(rules, rbacv1.PolicyRule{APIGroups: []string{group}, Resources: []string{resource}, Verbs: verbs})
		}
	}
	return rules
}

// Grant replaces the permissions of the world's runners, at any time, and waits until that holds.
func (w *World) Grant(role Role) {
	w.t.Helper()
	w.grant(role, func(resource string) bool { return slices.Contains(clusterScoped, resource) })
}

// GrantEverywhere is Grant for all namespaces.
func (w *World) GrantEverywhere(role Role) {
	w.t.Helper()
	w.grant(role, func(string) bool { return true })
}

func (w *World) grant(role Role, everywhere func(resource string) bool) {
	w.t.Helper()
	w.bind("ClusterRole", role.rules(everywhere))
	w.bind("Role", role.rules(func(resource string) bool { return !everywhere(resource) }))
}

// bind adds a rule that is new, which shows when the authorizer's cache has caught up.
func (w *World) bind(kind string, rules []rbacv1.PolicyRule) {
	w.t.Helper()
	marker := authorizationv1.ResourceAttributes{Namespace: w.Namespace, Verb: "get", Group: "e2e.invalid", Resource: randomName(8)}
	rules = append(rules, rbacv1.PolicyRule{APIGroups: []string{marker.Group}, Resources: []string{marker.Resource}, Verbs: []string{marker.Verb}})
	version, metadata := rbacv1.SchemeGroupVersion.String(), gitlab.M{"name": w.Namespace}
	w.apply(gitlab.M{"apiVersion": version, "kind": kind, "metadata": metadata, "rules": rules})
	w.apply(gitlab.M{
		"apiVersion": version, "kind": kind + "Binding", "metadata": metadata,
		"subjects": []rbacv1.Subject{{Kind: "ServiceAccount", Name: ServiceAccount, Namespace: w.Namespace}},
		"roleRef":  rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: kind, Name: w.Namespace},
	})
	reviews := authorizationclient.NewForConfigOrDie(w.REST).SubjectAccessReviews()
	question := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{User: w.user(), ResourceAttributes: &marker}}
	w.Until("the "+kind+" holds", func() bool {
		answer, err := reviews.Create(w.Ctx, question, metav1.CreateOptions{})
		return err == nil && answer.Status.Allowed
	})
}

func (w *World) user() string { return "system:serviceaccount:" + w.Namespace + ":" + ServiceAccount }

func (w *World) createAccount() {
	accounts := w.Core.ServiceAccounts(w.Namespace)
	_, err := accounts.Create(w.Ctx, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: ServiceAccount}}, metav1.CreateOptions{})
	w.must(err)
	w.token = w.issueToken(nil)
	w.Until("the namespace has its default service account", func() bool {
		_, err := accounts.Get(w.Ctx, "default", metav1.GetOptions{})
		return err == nil
	})
}

// issueToken returns a token of the runners' account, which lasts as long as boundTo if that is given.
func (w *World) issueToken(boundTo *authenticationv1.BoundObjectReference) string {
	w.t.Helper()
	spec := authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(24 * 3600)), BoundObjectRef: boundTo}
	issued, err := w.Core.ServiceAccounts(w.Namespace).CreateToken(w.Ctx, ServiceAccount, &authenticationv1.TokenRequest{Spec: spec}, metav1.CreateOptions{})
	w.must(err)
	return issued.Status.Token
}

// UseOwnToken gives this runner credentials of its own. Call it before Start. revoke withdraws them, as
// the deletion of a manager's pod does, and waits until they are refused. Open streams stay open.
func (r *Runner) UseOwnToken() (revoke func()) {
	w := r.world
	w.t.Helper()
	secrets := w.Core.Secrets(w.Namespace)
	anchor, err := secrets.Create(w.Ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{GenerateName: "token-"}}, metav1.CreateOptions{})
	w.must(err)
	config := rest.AnonymousClientConfig(w.REST)
	config.BearerToken = w.issueToken(&authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Secret", Name: anchor.Name, UID: anchor.UID})
	r.WriteFile("kubeconfig", w.Cluster.KubeconfigFor(cluster.APIAddress, config.BearerToken))
	return func() {
		w.t.Helper()
		w.must(secrets.Delete(w.Ctx, anchor.Name, metav1.DeleteOptions{}))
		client := coreclient.NewForConfigOrDie(config).RESTClient()
		w.Until("the runner's token is refused", func() bool {
			return apierrors.IsUnauthorized(client.Get().AbsPath("/api").Do(w.Ctx).Error())
		})
	}
}

// Token returns the bearer token of the runners' service account.
func (w *World) Token() string { return w.token }
