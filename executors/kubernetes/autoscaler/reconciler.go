package autoscaler

import (
	"context"
	"errors"
	"time"

	"github.com/sirupsen/logrus"
	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/utils/clock"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/cluster"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/managerpod"
	"github.com/gitlabrunner/gitlab-runner/internal/kube"
	"github.com/gitlabrunner/gitlab-runner/internal/poolmembers"
)

// The times between passes. Deployments are polled because the stock Role cannot watch them.
const (
	busyInterval    = time.Second      // Pods are on their way. Demand is also read this often.
	awaitInterval   = 2 * time.Second  // A pool is awaited or unconfirmed.
	steadyInterval  = 10 * time.Second // Nothing is changing.
	noPoolInterval  = 30 * time.Second // The runner has no pool, but others in its namespace do.
	dormantInterval = 24 * time.Hour   // There is nothing to look after.
)

// outageLimit is how long passes may fail before preemptive_mode stops holding jobs back.
const outageLimit = time.Minute

// lifecycle says what the reconciler has to give up when it stops, or moves to another namespace.
type lifecycle int

const (
	observing lifecycle = iota // No pool in this namespace has our record.
	holding                    // We have tried to write our record, so a pool may have it.
	closed                     // We have given up our pools, and only ask others to shrink for a quota.
)

// health sums up the last pass.
type health int

const (
	healthy  health = iota
	degraded        // The pass succeeded, but pause pods are refused or do not start.
	retrying        // The pass failed, in what may be a short outage.
	failed          // The pass failed, and waiting is unlikely to give a job its pause pod.
)

func healthAfter(err error, sinceSuccess time.Duration, podsBlocked bool) health {
	switch {
	case err == nil && podsBlocked:
		return degraded
	case err == nil:
		return healthy
	case podsBlocked || isPermanent(err) || sinceSuccess >= outageLimit:
		return failed
	default:
		return retrying
	}
}

func (h health) passSucceeded() bool { return h == healthy || h == degraded }
func (h health) worthWaiting() bool  { return h == healthy || h == retrying }

// reconciler brings the cluster in line with demand, one pass at a time. It is not safe for concurrent use.
type reconciler struct {
	systemID, holder, pod string
	ownerSecret           string
	clock                 clock.PassiveClock
	log                   logrus.FieldLogger
	connect               func(*common.KubernetesConfig) (*cluster.Client, error)
	findWorkload          func(context.Context, *cluster.Client) (*managerpod.Workload, error)
	demand                *demand
	members               *poolmembers.Set
	metrics               *poolMetrics
	problems              *problems

	lifecycle   lifecycle
	deployments *deploymentClient
	ns          namespaceState
	// desired is the pool without a size, or nil if the runner has none. It was built for the config builtFor.
	desired          *appsv1.Deployment
	runner, builtFor *common.RunnerConfig
	inspector        *inspector
	// target is the size that the last pass aimed at.
	target                            int
	nextPass, lastChange, lastSuccess time.Time
}

// namespaceState is what the reconciler forgets when the runner moves to another namespace or cluster.
type namespaceState struct {
	snapshot      snapshot
	lastWrite     write
	moveStarted   time.Time
	workload      *managerpod.Workload
	workloadKnown bool
	// rootImage is a pause image that a kubelet has refused to start without a user ID.
	rootImage string
}

// due reports whether a pass is needed.
func (r *reconciler) due(runner *common.RunnerConfig, n need) bool {
	scheduled := !r.clock.Now().Before(r.nextPass)
	if r.lifecycle == closed {
		return scheduled && n.urgent
	}
	return scheduled || runner != r.runner || n.health.passSucceeded() && (n.urgent || n.target != r.target)
}

// pass reconciles once, reports the result, and schedules the next pass.
func (r *reconciler) pass(ctx context.Context, runner *common.RunnerConfig) {
	r.runner = runner
	delay, err := r.reconcile(ctx)
	if err == nil || r.lastSuccess.IsZero() {
		r.lastSuccess = r.clock.Now()
	}
	switch {
	case err == nil:
		r.problems.clear(kindUnmanaged)
	case errors.Is(err, context.Canceled):
	case apierrors.IsConflict(err), errors.Is(err, errStaleListing):
		delay = busyInterval
	case r.lifecycle == closed:
		delay = steadyInterval
	case r.lifecycle == observing && !runner.Kubernetes.Autoscaler.Enabled():
		// A runner that never had a pool needs no permission to look for one.
		r.log.WithError(err).Debug("Cannot look for pause pods left behind")
		delay = noPoolInterval
		if apierrors.IsForbidden(err) {
			delay = dormantInterval
		}
	default:
		delay = steadyInterval
		r.metrics.countError(err)
		r.problems.raise(kindUnmanaged, "Cannot keep the pause pods; jobs run without warm capacity: %v", err)
	}
	r.metrics.setProblems(r.problems)
	r.demand.setHealth(healthAfter(err, r.clock.Since(r.lastSuccess), r.problems.has(kindRefused, kindNotStarting)))
	r.nextPass = r.clock.Now().Add(delay)
}

// reconcile lists the pools, classifies them and acts on the result. It returns the time until the next pass.
func (r *reconciler) reconcile(ctx context.Context) (time.Duration, error) {
	if r.lifecycle == closed {
		return busyInterval, r.shrinkOthersForQuota(ctx)
	}
	if err := r.ensureClient(ctx); err != nil {
		return 0, err
	}
	if err := r.buildDesired(); err != nil {
		return 0, err
	}
	target := noPool
	if r.desired != nil {
		r.ensureWorkload(ctx)
		target = r.demand.need().target
	}
	now := r.clock.Now()
	listing, err := r.deployments.list(ctx)
	if err != nil {
		// While we cannot read heartbeats, their holders may be unable to write them. So we start watching afresh.
		r.ns.snapshot.pools = nil
		return 0, err
	}
	r.ns.snapshot = r.ns.snapshot.observe(listing, r.identity(), target, now)
	pools, nextPhase := r.ns.snapshot.classify()
	r.members.Replace(pools.selectors())

	n := r.updateDemand(ctx, pools, now)
	r.target = n.target
	r.report(ctx, pools, n, now)
	r.nameUserIfNeeded(ctx, pools)
	if err := r.apply(ctx, pools, n, now); err != nil {
		return 0, err
	}
	r.ns.snapshot.phase = nextPhase
	return r.interval(pools, now), nil
}

// ensureClient follows the config's cluster settings. Pause pods are of no use to jobs in another
// namespace or cluster, so a move deletes them.
func (r *reconciler) ensureClient(ctx context.Context) error {
	config := &r.runner.Kubernetes
	if r.deployments != nil && r.deployments.endpoint == kube.EndpointOf(config) {
		return nil
	}
	client, err := r.connect(config)
	if err != nil {
		return err
	}
	if r.deployments != nil && r.deployments.endpoint.Location != kube.EndpointOf(config).Location {
		if r.lifecycle == holding {
			r.releaseAll(ctx, false)
		}
		r.lifecycle, r.ns, r.desired = observing, namespaceState{}, nil
	}
	r.deployments = newDeploymentClient(client, config)
	return nil
}

// buildDesired follows the config, and the files that its pod_spec patches name.
func (r *reconciler) buildDesired() error {
	if !r.runner.Kubernetes.Autoscaler.Enabled() {
		r.desired = nil
		return nil
	}
	job, err := typicalJob(r.runner)
	if err != nil && r.desired != nil && r.desired.Name == r.identity().name {
		r.problems.raise(kindOutdated, "Keeping the pause pods as they are: %v", err)
		return nil
	}
	if err != nil {
		return err
	}
	r.problems.clear(kindOutdated)
	if r.desired == nil || r.runner != r.builtFor || !equality.Semantic.DeepEqual(job.Spec, r.inspector.job.Spec) {
		r.desired, r.builtFor = buildDeployment(r.runner, r.systemID, &job.Spec, r.log), r.runner
		r.inspector = &inspector{log: r.log, metrics: r.metrics, problems: r.problems, job: job, desired: r.desired}
	}
	return nil
}

// ensureWorkload looks up the workload that runs this manager, until the API server gives a final answer.
func (r *reconciler) ensureWorkload(ctx context.Context) {
	if r.ns.workloadKnown {
		return
	}
	workload, err := r.findWorkload(ctx, r.deployments.client)
	if err != nil && r.ownerSecret == "" {
		r.log.WithError(err).Info("The pause pods will outlive this runner if it is uninstalled")
	}
	r.ns.workload, r.ns.workloadKnown = workload, err == nil || apierrors.IsForbidden(err) || apierrors.IsNotFound(err)
}

func (r *reconciler) identity() identity {
	me := newIdentity(r.runner, r.systemID)
	me.record.Holder, me.record.Pod, me.record.WorkloadKey = r.holder, r.pod, workloadKey(r.runner, r.installation(), r.pod)
	return me
}

// report updates the metrics and the problems. It changes no pool.
func (r *reconciler) report(ctx context.Context, pools classification, n need, now time.Time) {
	r.metrics.set(r.metrics.all.current, countPods(pools.held()...).replicas)
	r.metrics.set(r.metrics.all.ready, pools.ready())
	r.metrics.setIdleRequests(pools.held())
	if r.desired != nil && pools.has(shared) {
		r.problems.raise(kindShared, "Another manager keeps the pause pods %s, so they do not follow this one's jobs. "+
			"If both have the system ID %s, give each a .runner_system_id of its own", r.desired.Name, r.systemID)
	} else {
		r.problems.clear(kindShared)
	}
	if r.desired == nil {
		r.problems.clear(inspectedKinds...)
		return
	}
	r.inspector.inspect(ctx, r.deployments.client, pools, n, now)
}

func (r *reconciler) interval(pools classification, now time.Time) time.Duration {
	switch {
	case pools.has(inherited):
		return busyInterval
	case pools.has(awaited), pools.has(unconfirmed):
		return awaitInterval
	case r.desired == nil && len(pools.others()) > 0:
		return noPoolInterval
	case r.desired == nil:
		return dormantInterval
	}
	interval := steadyInterval
	if pools.ready() != r.target {
		// Pods tend to start soon after a change, or else to wait minutes for a node.
		interval = min(max(now.Sub(r.lastChange)/2, busyInterval), steadyInterval)
	}
	if pools.has(owned) {
		interval = min(interval, heartbeatInterval-r.clock.Since(r.ns.lastWrite.at))
	}
	return interval
}
