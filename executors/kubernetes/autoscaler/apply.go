package autoscaler

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/sirupsen/logrus"
	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/gitlabrunner/gitlab-runner/internal/pausepod"
	"github.com/gitlabrunner/gitlab-runner/internal/poolrecord"
)

// write is a successful write of the owned pool. The server adds defaults, so stored differs from sent.
type write struct {
	sent, stored *appsv1.Deployment
	at           time.Time
}

// covers reports whether neither the live pool nor the wanted one has changed since w.
func (w write) covers(live, wanted *appsv1.Deployment) bool {
	return w.stored != nil && !poolrecord.ShrinkRequested(live) && maps.Equal(live.Labels, w.stored.Labels) &&
		equality.Semantic.DeepEqual(live.Spec, w.stored.Spec) && equality.Semantic.DeepEqual(wanted.Spec, w.sent.Spec)
}

// updateDemand tells demand what the listing shows, and returns the resulting need. If a quota is full
// and we have no pod left to remove, it asks the other pools to shrink.
func (r *reconciler) updateDemand(ctx context.Context, pools classification, now time.Time) need {
	r.demand.setReady(pools.ready(), now)
	for _, d := range pools.held() {
		if poolrecord.HolderOf(d) != r.holder {
			r.demand.inheritCooldown(poolrecord.Read(d).Cooldown)
		}
	}
	requested := slices.ContainsFunc(pools.held(), poolrecord.ShrinkRequested)
	if requested {
		r.demand.recordQuotaRefusal()
	}
	removed, stepped := r.demand.stepQuota(countPods(pools.held()...).existing)
	switch {
	case removed > 0:
		r.metrics.add(r.metrics.all.removedForQuota, removed)
		r.log.WithField("pods", removed).Info("Pause pods give way to a job: the ResourceQuota is full")
	case stepped && !requested:
		for _, d := range pools.others() {
			r.requestShrink(ctx, d.DeepCopy())
		}
	}
	return r.demand.need()
}

// requestShrink asks the holder of d to shrink it, or shrinks it if it has been released. A failure can
// be ignored, because the job's next refusal brings another try.
func (r *reconciler) requestShrink(ctx context.Context, d *appsv1.Deployment) {
	switch theirs, existing := poolrecord.Read(d), countPods(d).existing; {
	case !theirs.Known() || existing == 0:
		return
	case theirs.Released:
		setReplicas(d, existing-1)
	default:
		metav1.SetMetaDataAnnotation(&d.ObjectMeta, poolrecord.AnnotationShrinkRequest, r.clock.Now().UTC().Format(time.RFC3339))
	}
	if _, err := r.deployments.update(ctx, d); err != nil {
		r.log.WithError(err).Debug("Cannot ask another pool to give way")
	}
}

// apply shrinks inherited pools before it grows the owned one, so that no room is held twice.
func (r *reconciler) apply(ctx context.Context, pools classification, n need, now time.Time) (err error) {
	if !pools.has(inherited) {
		r.ns.moveStarted = time.Time{}
	} else if r.ns.moveStarted.IsZero() {
		r.ns.moveStarted = now
	}
	ours := r.identity().record
	ours.Cooldown = n.cooldown
	ownSize, inheritedSizes := pools.sizes(n.target, now.Sub(r.ns.moveStarted))
	for i, d := range pools[inherited] {
		if err := r.syncInherited(ctx, d.DeepCopy(), inheritedSizes[i], ours, now); err != nil {
			return err
		}
	}
	switch {
	case pools.has(owned) && r.desired == nil:
		err = r.remove(ctx, pools[owned][0], "the runner has no autoscaler policy")
	case pools.has(owned):
		err = r.syncOwned(ctx, pools[owned][0], ownSize, ours, now)
	case r.desired != nil && ownSize != 0 && !pools.has(shared) && !pools.has(unconfirmed):
		err = r.syncOwned(ctx, nil, ownSize, ours, now)
	}
	if err != nil {
		return err
	}
	for _, d := range pools[abandoned] {
		if err := r.remove(ctx, d, "their runner is gone"); err != nil {
			r.problems.raise(kindLeftOver, "Cannot clear up another runner's pause pods: %v", err)
		}
	}
	return nil
}

func (r *reconciler) syncInherited(ctx context.Context, d *appsv1.Deployment, size int, ours poolrecord.Record, now time.Time) error {
	takingOver := poolrecord.HolderOf(d) != r.holder
	var err error
	switch {
	case size == 0:
		err = r.deployments.delete(ctx, d)
	case takingOver || size != replicas(d) || poolrecord.HeartbeatAge(d, now) >= heartbeatInterval:
		setReplicas(d, size)
		if r.desired != nil {
			// A label policy may refuse the write if an earlier release has made the pool.
			d.Labels = labels.Merge(pausepod.ConfiguredLabels(r.desired), d.Labels)
		}
		_, err = r.save(ctx, d, ours, now)
	}
	if err == nil && takingOver {
		r.reportTakeover(d)
	}
	return err
}

// syncOwned creates the owned pool if live is nil. Otherwise it writes the pool if that has drifted, should
// change, or needs a heartbeat. Each write has the whole spec, which replaces pods only if the template differs.
func (r *reconciler) syncOwned(ctx context.Context, live *appsv1.Deployment, size int, ours poolrecord.Record, now time.Time) error {
	if live != nil && !equality.Semantic.DeepEqual(live.Spec.Selector, r.desired.Spec.Selector) {
		if err := r.remove(ctx, live, "its selector is wrong and cannot be changed"); err != nil {
			return err
		}
		live = nil
	}
	wanted := r.desired.DeepCopy()
	setReplicas(wanted, size)
	if live != nil {
		// Others may have put labels and annotations on the Deployment, and those stay.
		live.ObjectMeta.DeepCopyInto(&wanted.ObjectMeta)
		wanted.Labels = updatedLabels(live, r.desired)
	}
	takingOver := live != nil && poolrecord.HolderOf(live) != r.holder
	unchanged := live != nil && !takingOver && r.ns.lastWrite.covers(live, wanted)
	if unchanged && now.Sub(r.ns.lastWrite.at) < heartbeatInterval {
		return nil
	}
	wanted.OwnerReferences = r.ownersOf(ctx, wanted)
	stored, err := r.save(ctx, wanted, ours, now)
	if apierrors.IsAlreadyExists(err) {
		return r.deployments.restoreLabels(ctx, r.desired)
	}
	if err != nil {
		return err
	}
	r.ns.lastWrite = write{sent: wanted, stored: stored, at: now}
	if takingOver {
		r.reportTakeover(live)
	}
	if !unchanged {
		r.lastChange = now
		r.metrics.countScaling(replicas(live), size)
		r.log.WithFields(logrus.Fields{"deployment": wanted.Name, "replicas": size}).Info("Set the pause pods")
	}
	return nil
}

// save creates or updates d, with our record and a heartbeat.
func (r *reconciler) save(ctx context.Context, d *appsv1.Deployment, ours poolrecord.Record, now time.Time) (*appsv1.Deployment, error) {
	if err := ours.Annotate(d, now); err != nil {
		return nil, err
	}
	r.lifecycle = holding
	if d.UID == "" {
		return r.deployments.create(ctx, d)
	}
	return r.deployments.update(ctx, d)
}

func (r *reconciler) remove(ctx context.Context, d *appsv1.Deployment, reason string) error {
	err := r.deployments.delete(ctx, d)
	if err == nil {
		r.log.WithField("deployment", d.Name).Infof("Deleted the pause pods: %s", reason)
	}
	return err
}

func (r *reconciler) reportTakeover(d *appsv1.Deployment) {
	r.metrics.add(r.metrics.all.handovers, 1)
	r.log.WithField("deployment", d.Name).Info("Took over the pause pods of an earlier manager")
}
