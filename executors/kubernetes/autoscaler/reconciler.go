package autoscaler

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sirupsen/logrus"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/utils/clock"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/cluster"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/managerpod"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/podspec"
)

const (
	// awaitInterval is the time between passes while a predecessor's pool may fall vacant.
	awaitInterval = 2 * time.Second
	// noPoolInterval is the same for a runner with no pool, while its namespace has any.
	noPoolInterval = 30 * time.Second
	// dormantInterval is the same when there is nothing to look after.
	dormantInterval = 24 * time.Hour
	// outageLimit is how long passes may fail before preemptive_mode stops holding jobs back.
	outageLimit = time.Minute
)

// reconciler brings the cluster in line with demand, one pass at a time. It is not safe for concurrent use.
type reconciler struct {
	systemID, holder, pod string
	clock                 clock.PassiveClock
	log                   logrus.FieldLogger
	connect               func(*common.KubernetesConfig) (*cluster.Client, error)
	findWorkload          func(context.Context, *cluster.Client) (*managerpod.Workload, error)
	demand                *demand
	metrics               *poolMetrics
	problems              problems

	runner *common.RunnerConfig
	site   *site
	// job is the pod that desired holds room for. Both are nil while the runner has no pool.
	job      *corev1.Pod
	desired  *appsv1.Deployment
	builtFor *common.RunnerConfig

	// target is the size that the last pass aimed at.
	target                int
	next, changed, worked time.Time
	failing, isClosed     bool
}

// due reports whether a pass is needed. It makes no call.
func (k *reconciler) due(runner *common.RunnerConfig) bool {
	need := k.demand.need()
	if k.isClosed {
		return need.urgent && !k.clock.Now().Before(k.next)
	}
	k.metrics.showNeed(runner, need)
	return runner != k.runner || !k.clock.Now().Before(k.next) || !k.failing && (need.urgent || need.target != k.target)
}

func (k *reconciler) pass(ctx context.Context, runner *common.RunnerConfig) {
	delay, err := k.reconcile(ctx, runner)
	if k.failing = err != nil; !k.failing || k.worked.IsZero() {
		k.worked = k.clock.Now()
	}
	switch {
	case err == nil:
		k.problems.clear(kindUnmanaged)
	case errors.Is(err, context.Canceled):
	case apierrors.IsConflict(err), errors.Is(err, errOutdated):
		delay = busyInterval
	case k.isClosed:
		delay = restInterval
	case !runner.Kubernetes.Autoscaler.Enabled() && (k.site == nil || !k.site.holding):
		// A runner that never had a pool needs no permission to look for one.
		k.log.WithError(err).Debug("Cannot look for pause pods left behind")
		if delay = noPoolInterval; apierrors.IsForbidden(err) {
			delay = dormantInterval
		}
	default:
		delay = restInterval
		k.metrics.countError(err)
		k.problems.raise(Finding{kindUnmanaged, fmt.Sprintf("Cannot keep the pause pods; jobs run without warm room: %v", err)})
	}
	k.metrics.showProblems(k.problems.raised)
	k.demand.setBroken(isPermanent(err) || k.clock.Since(k.worked) >= outageLimit || k.problems.has(kindRefused, kindNotStarting))
	k.next = k.clock.Now().Add(delay)
}

// reconcile looks, decides and acts. It returns the time until the next pass.
func (k *reconciler) reconcile(ctx context.Context, runner *common.RunnerConfig) (time.Duration, error) {
	if k.isClosed {
		return busyInterval, k.askOthersOnly(ctx)
	}
	if err := k.configure(ctx, runner); err != nil {
		return 0, err
	}
	k.learnWorkload(ctx)
	now := k.clock.Now()
	s, err := k.site.survey(ctx, k.identity(), now)
	if err != nil {
		return 0, err
	}
	k.demand.setReady(s.ready(), now)
	k.welcome(s)
	k.giveWay(ctx, s)
	need := k.demand.need()
	k.target = need.target
	k.metrics.showPool(s)
	k.inspect(ctx, s, need, now)

	if err := k.apply(ctx, s, need, now); err != nil {
		return 0, err
	}
	k.site.lookout.acted(s)
	k.clearAbandoned(ctx, s)
	return k.interval(s, now), nil
}

// configure follows the config, and the files that its pod_spec patches name.
func (k *reconciler) configure(ctx context.Context, runner *common.RunnerConfig) error {
	k.runner = runner
	if err := k.moveTo(ctx, addressOf(&runner.Kubernetes)); err != nil {
		return err
	}
	if !runner.Kubernetes.Autoscaler.Enabled() {
		k.job, k.desired = nil, nil
		return nil
	}
	job, err := podspec.Typical(runner)
	if err != nil {
		err = fmt.Errorf("building the job pod that pause pods stand in for: %w", err)
		if k.desired == nil || k.desired.Name != k.identity().name {
			return err
		}
		k.problems.raise(Finding{kindOutdated, fmt.Sprintf("Keeping the pause pods as they are: %v", err)})
		return nil
	}
	k.problems.clear(kindOutdated)
	if runner != k.builtFor || k.job == nil || !equality.Semantic.DeepEqual(job.Spec, k.job.Spec) {
		k.job, k.desired = job, buildDeployment(runner, k.systemID, &job.Spec, k.log)
		k.builtFor, k.site.inspection = runner, inspection{}
	}
	return nil
}

// moveTo connects to a. Room in another namespace or cluster is of no use there, so it is given up.
func (k *reconciler) moveTo(ctx context.Context, a address) error {
	if k.site != nil && k.site.address == a {
		return nil
	}
	client, err := k.connect(&k.runner.Kubernetes)
	if err != nil {
		return err
	}
	if k.site != nil && k.site.address.place == a.place {
		k.site.address, k.site.client = a, client
		return nil
	}
	if k.site != nil && k.site.holding {
		k.leave(ctx, true)
	}
	k.site, k.job, k.desired = &site{address: a, client: client}, nil, nil
	return nil
}

// learnWorkload asks what runs this manager until it has an answer, if the runner has a pool.
func (k *reconciler) learnWorkload(ctx context.Context) {
	if k.desired == nil || k.site.workloadKnown {
		return
	}
	workload, err := k.findWorkload(ctx, k.site.client)
	if err != nil {
		k.log.WithError(err).Info("The pause pods will outlive this runner if it is uninstalled")
	}
	k.site.workload, k.site.workloadKnown = workload, err == nil || apierrors.IsForbidden(err) || apierrors.IsNotFound(err)
}

func (k *reconciler) identity() identity {
	size := noPool
	if k.desired != nil {
		size = k.demand.need().target
	}
	return identity{
		size:       size,
		record:     record{Holder: k.holder, Runner: runnerKey(k.runner), WorkloadKey: workloadKey(k.runner, k.site.workload, k.pod), Pod: k.pod},
		name:       deploymentName(k.runner, k.systemID),
		shortToken: podspec.LabelValue(k.runner.ShortToken()),
	}
}

// welcome takes in what previous holders left with the pools that are becoming ours.
func (k *reconciler) welcome(s survey) {
	for _, d := range s.held() {
		if r := readRecord(d); r.Holder != k.holder {
			k.demand.inheritCooldown(r.Cooldown)
		}
	}
	if s.shared == nil || s.inDoubt || k.desired == nil {
		k.problems.clear(kindShared)
		return
	}
	k.problems.raise(Finding{kindShared, fmt.Sprintf("Another manager keeps the pause pods %s, so they do not follow this one's jobs. "+
		"If both have the system ID %s, give each a .runner_system_id of its own", s.shared.Name, k.systemID)})
}

func (k *reconciler) interval(s survey, now time.Time) time.Duration {
	switch {
	case len(s.inherited) > 0:
		return busyInterval
	case len(s.awaited) > 0, s.inDoubt:
		return awaitInterval
	case k.desired == nil && len(s.others) > 0:
		return noPoolInterval
	case k.desired == nil:
		return dormantInterval
	}
	interval := restInterval
	if s.ready() != k.target {
		interval = min(max(now.Sub(k.changed)/2, busyInterval), restInterval)
	}
	if s.own != nil {
		interval = min(interval, k.site.beat.Add(heartbeatInterval).Sub(k.clock.Now()))
	}
	return interval
}
