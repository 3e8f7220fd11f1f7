// Package podspec turns a runner's config and a job into the job's pod and the objects that go with it.
// It makes no API call, and the only files that it reads are those that patch_path names.
//
// It is also the boundary between job authors and the cluster: whatever a job may change about its pod
// passes one of the operator's guards here.
package podspec

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"gitlab.com/gitlab-org/gitlab-runner/helpers/featureflags"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/driver"
	"github.com/gitlabrunner/gitlab-runner/internal/registryauth"
	"github.com/gitlabrunner/gitlab-runner/internal/services"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

// deadlineSlack keeps a pod alive past its job's timeout, so that the timeout is reported as one, also
// by a manager that has to take the job over first. The kubelet counts from the moment when it gets
// the pod, so a wait for a node uses up none of the deadline.
const deadlineSlack = 10 * time.Minute

// Options holds what differs between two pods of one job, and what only the manager knows.
type Options struct {
	Suffix          string         // eight random characters from a-z0-9, which end each name
	Name, Namespace string         // if set, the pod's name and namespace, which the job's record has fixed
	PullAttempt     map[string]int // by container, an index into its PullPolicies
	DockerConfig    []byte         // the manager's ~/.docker/config.json or ~/.dockercfg

	// Logins, if not nil, are the pod's registry logins by address, those from credential helpers among them.
	Logins map[string]registryauth.Login
}

// Plan is all that a job needs in the cluster. Its objects have no owner references yet.
type Plan struct {
	Pod      *corev1.Pod
	Secret   *corev1.Secret // registry logins and hidden variables, or nil; no container starts without it
	Budget   *policyv1.PodDisruptionBudget
	Services []*corev1.Service

	OwnNamespace       bool              // the pod's namespace is made for this job, and goes with it
	NamespaceLabels    map[string]string // for a namespace that is made for this job
	BearerToken        string            // the job's own token for the API server, as Target gives it; the runner itself calls Target
	RunningAnnotations map[string]string
	Layout             driver.Layout
	HonorsEntrypoint   bool // the build container runs an entrypoint before the driver

	PullPolicies      map[string][]corev1.PullPolicy // by container, in the order to try; empty leaves it to the cluster
	ServiceContainers []string
	HealthPorts       map[string]int   // by container, its HEALTHCHECK_TCP_PORT; the runner itself goes by Checks
	Checks            []services.Check // all ports that the job waits for

	Notes    []string // for the job's log
	Warnings []string // for the job's log
}

// ForJob plans a job's pod. Its errors are *spec.Failure.
func ForJob(job *spec.Job, opts Options) (*Plan, error) {
	b := newBuilder(job, opts)
	b.build()
	if b.failure != nil {
		return nil, b.failure
	}
	return b.plan, nil
}

// Target says in which namespace a job's pod goes, and with which token if the job brings its own.
func Target(job *spec.Job) (namespace, bearerToken string, err error) {
	b := newBuilder(job, Options{})
	namespace, bearerToken = b.namespace(), b.bearerToken()
	if b.failure != nil {
		return "", "", b.failure
	}
	return namespace, bearerToken, nil
}

// builder collects a Plan. After a failure its methods go on with some harmless value, and the plan is
// thrown away.
type builder struct {
	job  *spec.Job
	k    *common.KubernetesConfig
	opts Options
	vars *variables

	plan       *Plan
	secretData map[string][]byte
	failure    *spec.Failure
}

func newBuilder(job *spec.Job, opts Options) *builder {
	return &builder{
		job: job, k: &job.Runner.Kubernetes, opts: opts, vars: newVariables(job),
		plan:       &Plan{PullPolicies: map[string][]corev1.PullPolicy{}, HealthPorts: map[string]int{}},
		secretData: map[string][]byte{},
	}
}

func (b *builder) build() {
	b.plan.OwnNamespace = b.k.NamespacePerJob
	if b.plan.OwnNamespace {
		// A namespace's labels choose its Pod Security level and its webhooks, so a job may not add to them.
		b.plan.NamespaceLabels = b.labels(nil)
	}
	b.plan.BearerToken = b.bearerToken()
	b.plan.Layout = Layout(b.job)
	b.plan.HonorsEntrypoint = b.job.Flag(featureflags.KubernetesHonorEntrypoint)
	b.plan.RunningAnnotations = b.runningAnnotations()

	pod := &corev1.Pod{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"},
		ObjectMeta: metav1.ObjectMeta{
			Name: b.name(), Namespace: cmp.Or(b.opts.Namespace, b.namespace()),
			Labels: b.labels(b.metadataOverwrites("pod_labels", b.k.PodLabelsOverwriteAllowed)), Annotations: b.annotations(),
		},
	}
	patches := b.patches()
	services := b.services(sidecars(patches))
	pod.Spec = b.podSpec(services)
	if b.vars.expanded > maxExpandedBytes {
		b.refuse("the variables of the job's containers expand to more than the limit of %d MiB", maxExpandedBytes>>20)
	}
	b.patch(&pod.Spec, patches)
	b.matchHelperToNodes(&pod.Spec)
	if !b.k.BuildContainerFirst {
		startHelperFirst(pod)
	}

	// Parts of the pod are the config's own maps and pointers, which the caller must not be able to change.
	b.plan.Pod = pod.DeepCopy()
	b.plan.Secret = b.secret()
	b.plan.Budget = b.budget()
	b.plan.Services = b.portServices(services)
}

func (b *builder) podSpec(services []service) corev1.PodSpec {
	selector := b.nodeSelector()
	volumes, mounts := b.volumes()
	return corev1.PodSpec{
		Containers:    b.containers(services, b.helperImage(&corev1.PodSpec{}), mounts),
		Volumes:       volumes,
		RestartPolicy: corev1.RestartPolicyNever,
		Resources:     b.podResources(),

		NodeSelector:      selector,
		Tolerations:       b.tolerations(),
		Affinity:          affinity(b.k.Affinity),
		SchedulerName:     b.k.SchedulerName,
		PriorityClassName: b.k.PriorityClassName,
		RuntimeClassName:  nilIfEmpty(b.k.RuntimeClassName),

		ServiceAccountName:           b.serviceAccount(),
		AutomountServiceAccountToken: b.k.AutomountServiceAccountToken,
		ImagePullSecrets:             b.imagePullSecrets(),
		SecurityContext:              podSecurityContext(b.k.PodSecurityContext),

		HostAliases: b.hostAliases(services),
		DNSPolicy:   dnsPolicies[b.k.GetDNSPolicy()],
		DNSConfig:   dnsConfig(b.k.DNSConfig),

		TerminationGracePeriodSeconds: b.k.PodTerminationGracePeriodSeconds,
		ActiveDeadlineSeconds:         b.activeDeadline(),
	}
}

func (b *builder) activeDeadline() *int64 {
	if !b.job.Flag(featureflags.UsePodActiveDeadlineSeconds) {
		return nil
	}
	kept, _ := b.job.KeepFor()
	return new(int64((b.job.Timeout() + deadlineSlack + kept) / time.Second))
}

// refuse fails the job for something that it, or the config, asks for.
func (b *builder) refuse(format string, args ...any) {
	b.fail(spec.ConfigurationError, format, args...)
}

// fail keeps the first failure only: later ones may follow from it.
func (b *builder) fail(reason spec.FailureReason, format string, args ...any) {
	if b.failure == nil {
		b.failure = spec.Fail(reason, format, args...)
	}
}

func (b *builder) note(format string, args ...any) {
	b.plan.Notes = append(b.plan.Notes, fmt.Sprintf(format, args...))
}

// warn says each thing once, however many containers it concerns.
func (b *builder) warn(format string, args ...any) {
	const maxWarnings = 100
	if text := fmt.Sprintf(format, args...); len(b.plan.Warnings) < maxWarnings && !slices.Contains(b.plan.Warnings, text) {
		b.plan.Warnings = append(b.plan.Warnings, text)
	}
}

func nilIfEmpty(text *string) *string {
	if text == nil || *text == "" {
		return nil
	}
	return text
}

// each converts a list, and keeps an empty one nil.
func each[From, To any](list []From, convert func(From) To) []To {
	var out []To
	for _, item := range list {
		out = append(out, convert(item))
	}
	return out
}
