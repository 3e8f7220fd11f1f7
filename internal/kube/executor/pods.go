package executor

import (
	"cmp"
	"time"

	"github.com/sirupsen/logrus"
	"gitlab.com/gitlab-org/gitlab-runner/helpers/featureflags"
	corev1 "k8s.io/api/core/v1"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/podspec"
	"github.com/gitlabrunner/gitlab-runner/internal/driver"
	"github.com/gitlabrunner/gitlab-runner/internal/job"
	"github.com/gitlabrunner/gitlab-runner/internal/jobpod"
	"github.com/gitlabrunner/gitlab-runner/internal/kube"
	"github.com/gitlabrunner/gitlab-runner/internal/kube/pod"
	"github.com/gitlabrunner/gitlab-runner/internal/kube/store"
	"github.com/gitlabrunner/gitlab-runner/internal/prepull/shareable"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

// jobPods implements job.Pods for one job: it turns the job into plans, and those into handles.
type jobPods struct {
	executor *Executor
	conn     *connection
	claim    *store.Claim
	runner   *common.RunnerConfig
	log      logrus.FieldLogger
	placed   func()
}

// Plan implements job.Pods.
func (p *jobPods) Plan(j *spec.Job, s job.State, log jobpod.Log) (job.Pod, error) {
	earlier := cmp.Or(s.Pod, s.OldPod)
	planning := planOptions(j, s, s.Pod)
	plan, err := podspec.ForJob(j, planning)
	if err != nil {
		return nil, err
	}
	opts, err := p.options(j, s, plan, log)
	if err != nil {
		return nil, spec.Fail(spec.ConfigurationError, "%v", err)
	}
	p.claim.SetLabels(plan.Pod.Labels)
	ref := jobpod.Ref{
		Namespace: plan.Pod.Namespace, Name: plan.Pod.Name, Layout: driver.Layout(plan.Layout), OwnNamespace: plan.OwnNamespace,
		Running: map[string]*string{}, Resting: map[string]*string{},
	}
	for key, value := range plan.RunningAnnotations {
		ref.Running[key], ref.Resting[key] = &value, nil
		if before, ok := plan.Pod.Annotations[key]; ok {
			ref.Resting[key] = &before
		}
	}
	if earlier != nil {
		ref.OwnNamespace = earlier.OwnNamespace
	} else {
		announce(plan, log)
	}
	return &helperLogins{Pod: pod.New(opts, ref), job: j, opts: planning, plan: plan, jobLog: log, runnerLog: p.log}, nil
}

func announce(plan *podspec.Plan, log jobpod.Log) {
	log.Infof("Using Kubernetes namespace: %s", plan.Pod.Namespace)
	for _, note := range plan.Notes {
		log.Infof("%s", note)
	}
	for _, warning := range plan.Warnings {
		log.Warnf("%s", warning)
	}
}

// Open implements job.Pods. A pod that exists is used, whatever today's config would make of the job.
func (p *jobPods) Open(j *spec.Job, s job.State, ref jobpod.Ref, log jobpod.Log) job.Pod {
	plan := &podspec.Plan{Pod: new(corev1.Pod)}
	if j != nil {
		if planned, err := podspec.ForJob(j, planOptions(j, s, &ref)); err == nil {
			plan = planned
		} else {
			_, plan.BearerToken, _ = podspec.Target(j)
		}
	}
	// The error says that no client could be made with the job's token. The runner's own is used then.
	opts, _ := p.options(j, s, plan, log)
	return pod.New(opts, ref)
}

// planOptions keeps the name of a pod that the record has named, and the namespace of any earlier pod.
func planOptions(j *spec.Job, s job.State, named *jobpod.Ref) podspec.Options {
	opts := podspec.Options{Suffix: store.PodSuffix(j.Assignment, s.Attempt), PullAttempt: s.PullAttempts, DockerConfig: dockerConfig()}
	if named != nil {
		opts.Name = named.Name
	}
	if earlier := cmp.Or(named, s.OldPod); earlier != nil {
		opts.Namespace = earlier.Namespace
	}
	return opts
}

// options returns usable options even with an error, which says that the job's own token could not be used.
func (p *jobPods) options(j *spec.Job, s job.State, plan *podspec.Plan, log jobpod.Log) (pod.Options, error) {
	e, k := p.executor, &p.runner.Kubernetes
	opts := pod.Options{
		Client: p.conn.client, RunnerClient: p.conn.client, Watches: &e.watches, EarlyAttaches: e.earlyAttaches, Config: k, Owner: p.claim, Log: log,
		Warn: func(message string) { p.log.Warn(message) }, WarnOnce: e.warnOnce, Plan: plan, PullAttempts: s.PullAttempts,
		Committed: s.MayHaveRunUserCode(), Replaceable: s.MayReplacePod(), LastNode: s.Facts.Node, Recent: e.recent,
		Observer: observer{pods: p, job: j, plan: plan, atHome: plan.BearerToken == "" && plan.Pod.Namespace == k.GetNamespace()},
	}
	if j != nil {
		opts.PrintEvents, opts.ServiceLogs = j.Flag(featureflags.PrintPodEvents), j.Env.Bool("CI_DEBUG_SERVICES", false)
		// An entrypoint may prepare the job's folders, and without umask 0 the helper must know the build's user.
		opts.HelperNeedsBuild = plan.HonorsEntrypoint || j.Flag(featureflags.DisableUmaskForKubernetesExecutor)
		opts.OutputLimit = j.Runner.OutputLimitBytes()
	}
	if plan.BearerToken == "" {
		return opts, nil
	}
	api, err := p.conn.client.API.WithToken(plan.BearerToken)
	if err == nil {
		opts.Client = kube.NewClient(api)
	}
	return opts, err
}

// observer implements pod.Observer.
type observer struct {
	pods *jobPods
	// job is nil for a pod that is only to be removed.
	job  *spec.Job
	plan *podspec.Plan
	// atHome says that the pod is made in the runner's namespace, with the runner's credentials.
	atHome bool
}

func (o observer) Placed() { o.pods.placed() }

func (o observer) NeverPlaced(waited time.Duration) { o.pods.executor.observeWaitInVain(waited) }

func (o observer) Started(s pod.Startup) {
	e, pool := o.pods.executor, o.pods.runner.Kubernetes.Autoscaler
	e.observeStartup(s)
	if e.opts.OnImagesUsed == nil || o.job == nil || !o.atHome || !pool.Enabled() || pool.PrepullRecent == 0 {
		return
	}
	// The puller meets the same error, and reports it.
	if typical, err := podspec.Typical(o.pods.runner); err == nil {
		e.opts.OnImagesUsed(shareable.Images(o.job, o.plan.Pod, typical, o.plan.Secret, o.plan.ServiceContainers))
	}
}

func (o observer) Refused(err error) {
	e := o.pods.executor
	switch kind := kube.KindOf(err); {
	case !o.atHome:
	case kind == kube.QuotaFull && kube.FitsEmptyQuota(err.Error()):
		e.opts.OnQuotaFull()
	case kind == kube.BadSetup:
		e.readiness.suspectSetup()
	case kind == kube.Unavailable, kind == kube.Unauthorized:
		e.readiness.invalidate()
	}
}
