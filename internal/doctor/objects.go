package doctor

import (
	"context"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/autoscaler"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/cluster"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/podspec"
	"github.com/gitlabrunner/gitlab-runner/internal/kube"
	"github.com/gitlabrunner/gitlab-runner/internal/kube/store"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

// objectKind is something other than a pod that the runner creates.
type objectKind struct {
	// checkName heads the line in the report, and what names the object in it.
	checkName, what string
	// refused is the status of a refusal, and without says what the refusal costs.
	refused Status
	without string
	// labelsKey is the setting whose labels the object gets.
	labelsKey string
}

var (
	namespaceKind   = objectKind{"namespace", "a job's namespace", Fault, "no job can run", "pod_labels"}
	recordKind      = objectKind{"record", "the Secret with a job's record", Fault, "no job can be taken over", "pod_labels"}
	indexKind       = objectKind{"index", "the Secret that lists the runner's jobs", Fault, "a successor may not find a job that waits with no pod", "pod_labels"}
	credentialsKind = objectKind{"credentials", "the Secret with a job's credentials", Fault, "jobs with registry logins or secret service variables fail", "pod_labels"}
	serviceKind     = objectKind{"service", "a job's Service", Warning, "a job whose image declares ports gets no Service", "pod_labels"}
	budgetKind      = objectKind{"budget", "a job's PodDisruptionBudget", Fault, "nothing holds a drain back", "pod_labels"}
	deploymentKind  = objectKind{"deployment", "the pool's Deployment", Fault, "there is no pool", "pause_pod_labels"}
)

// checkObjects sends one object of each kind through admission, all in the runner's namespace.
func checkObjects(ctx context.Context, client *cluster.Client, runner *common.RunnerConfig, systemID string) []Check {
	namespace := runner.Kubernetes.GetNamespace()
	job, plan, err := planSampleJob(runner)
	if err != nil {
		return []Check{cannotTell("objects", "whether a job's Secrets and Services are admitted: "+err.Error(), "")}
	}
	record, index, storeErr := store.Samples(job, plan.Pod)
	pool, poolErr := autoscaler.Deployment(runner, systemID, time.Now())
	if err := errors.Join(storeErr, poolErr); err != nil {
		return []Check{cannotTell("objects", "whether the runner's objects are admitted: "+err.Error(), "")}
	}

	var checks []Check
	if plan.OwnNamespace {
		own := kube.NewNamespace(podspec.JobNamespace(job.ID), plan.NamespaceLabels)
		checks = append(checks, namespaceKind.check(dryRun(ctx, client.Core.Namespaces().Create, own)),
			cannotTell(namespaceKind.checkName, "what the policies and quotas of a job's own namespace admit, since a dry run "+
				"makes none; a job's objects are tried in namespace "+namespace, "run a job"))
	}
	secrets := client.Core.Secrets(namespace)
	checks = append(checks,
		recordKind.check(dryRun(ctx, secrets.Create, record)),
		indexKind.check(dryRun(ctx, secrets.Create, index)),
		credentialsKind.check(dryRun(ctx, secrets.Create, plan.Secret)),
		serviceKind.check(dryRun(ctx, client.Core.Services(namespace).Create, plan.Services[0])),
	)
	if plan.Budget != nil {
		checks = append(checks, budgetKind.check(dryRun(ctx, client.Policy.PodDisruptionBudgets(namespace).Create, plan.Budget)))
	}
	if pool != nil {
		checks = append(checks, deploymentKind.check(dryRun(ctx, client.Apps.Deployments(namespace).Create, pool)))
	}
	return checks
}

// planSampleJob plans a made-up job that needs a Secret and a Service, whatever the config.
func planSampleJob(runner *common.RunnerConfig) (*spec.Job, *podspec.Plan, error) {
	job, err := spec.TypicalJob(runner)
	if err != nil {
		return nil, nil, err
	}
	job.Credentials = []spec.Credential{{Type: "registry", URL: "registry.example.com", Username: "gitlab-ci-token", Password: "made-up-password"}}
	job.Services = []spec.Image{{
		Name: "service:1", Ports: []spec.Port{{Number: 8080}},
		Variables: spec.Variables{{Key: "PASSWORD", Value: "made-up-password", Masked: true}},
	}}
	plan, err := podspec.ForJob(job, podspec.Options{Suffix: "00000000", Namespace: runner.Kubernetes.GetNamespace()})
	return job, plan, err
}

// dryRun submits an object without storing it. The server says that a name is taken only after admission.
func dryRun[T any](ctx context.Context, create func(context.Context, T, metav1.CreateOptions) (T, error), object T) error {
	_, err := create(ctx, object, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}

// check reports on the result of a dry run.
func (k objectKind) check(err error) Check {
	if err == nil {
		return passed(k.checkName, "%s is admitted", k.what)
	}
	check := fault(k.checkName, k.what+" is refused, so "+k.without+": "+err.Error(),
		"if a policy asks for a label, add it to "+k.labelsKey+"; else exempt the runner from the rule")
	switch kind := kube.KindOf(err); {
	case kube.IsDenied(err):
		// The line of the permission says how much that matters.
		return cannotTell(k.checkName, "whether "+k.what+" is admitted: the runner may not create it", "")
	case kind == kube.Unavailable:
		return cannotTell(k.checkName, "whether "+k.what+" is admitted: "+err.Error(), "try again when the API server and its webhooks answer")
	case kind == kube.QuotaFull && kube.FitsEmptyQuota(err.Error()):
		return warning(k.checkName, k.what+" finds no room in the quota: "+err.Error(), "raise the quota, unless it is only full for now")
	case kind == kube.QuotaFull:
		check.Fix = "raise the quota"
	case kind == kube.BadSetup:
		check.Fix = "create the namespace, or correct namespace"
	}
	check.Status = k.refused
	return check
}
