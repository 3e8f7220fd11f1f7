package autoscaler

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/sirupsen/logrus"
	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// apply shrinks inherited pools before it grows our own, so that no room is held twice.
func (k *reconciler) apply(ctx context.Context, s survey, need need, now time.Time) error {
	if len(s.inherited) == 0 {
		k.site.moveStarted = time.Time{}
	} else if k.site.moveStarted.IsZero() {
		k.site.moveStarted = now
	}
	mark := k.identity().record
	mark.Cooldown = need.cooldown
	own, inherited := s.sizes(need.target, now.Sub(k.site.moveStarted))
	for i, d := range s.inherited {
		if err := k.drain(ctx, d, inherited[i], mark, now); err != nil {
			return err
		}
	}
	switch {
	case k.desired == nil && s.own != nil:
		return k.remove(ctx, s.own, "the runner has no autoscaler policy")
	case k.desired == nil, s.shared != nil, s.own == nil && own == 0:
		return nil
	default:
		return k.keep(ctx, s.own, own, mark, now)
	}
}

func (k *reconciler) drain(ctx context.Context, d *appsv1.Deployment, size int, mark record, now time.Time) error {
	isNew := readRecord(d).Holder != k.holder
	var err error
	switch {
	case size == 0:
		err = k.site.delete(ctx, d)
	case isNew || size != replicas(d) || heartbeatAge(d, now) >= heartbeatInterval:
		d = d.DeepCopy()
		setReplicas(d, size)
		_, err = k.site.save(ctx, d, mark, now)
	}
	if err == nil && isNew {
		k.tookOver(d)
	}
	return err
}

// keep writes our own pool if it has drifted, if it should change, or if a heartbeat is due. Each
// write carries the whole spec, which replaces no pod unless the template really differs.
func (k *reconciler) keep(ctx context.Context, live *appsv1.Deployment, size int, mark record, now time.Time) error {
	if live != nil && !equality.Semantic.DeepEqual(live.Spec.Selector, k.desired.Spec.Selector) {
		if err := k.remove(ctx, live, "its selector is wrong and cannot be changed"); err != nil {
			return err
		}
		live = nil
	}
	wanted := k.desired.DeepCopy()
	setReplicas(wanted, size)
	ours := live != nil && readRecord(live).Holder == k.holder
	current := ours && k.site.isCurrent(live, wanted)
	if current && now.Sub(k.site.beat) < heartbeatInterval {
		return nil
	}
	wanted.OwnerReferences = k.site.owners()
	if err := k.site.saveOwn(ctx, live, wanted, mark, now); err != nil {
		return err
	}
	if live != nil && !ours {
		k.tookOver(live)
	}
	if !current {
		k.changed = now
		k.metrics.countScaling(replicas(live), size)
		k.log.WithFields(logrus.Fields{"deployment": wanted.Name, "replicas": size}).Info("Set the pause pods")
	}
	return nil
}

// overlay returns live with wanted's spec, keeping the metadata that others have put on it.
func overlay(live, wanted *appsv1.Deployment) *appsv1.Deployment {
	if live == nil {
		return wanted.DeepCopy()
	}
	d := live.DeepCopy()
	d.Labels = labels.Merge(d.Labels, wanted.Labels)
	d.OwnerReferences = slices.Clone(wanted.OwnerReferences)
	d.Spec = *wanted.Spec.DeepCopy()
	return d
}

// isCurrent reports whether live is what we last wrote, and wanted what we last asked for. The
// two differ by the server's defaults, so they cannot be compared with each other.
func (s *site) isCurrent(live, wanted *appsv1.Deployment) bool {
	_, asked := live.Annotations[annotationShrinkRequest]
	return s.written != nil && !asked && maps.Equal(live.Labels, s.written.Labels) &&
		equality.Semantic.DeepEqual(live.Spec, s.written.Spec) && equality.Semantic.DeepEqual(wanted.Spec, s.asked)
}

func (k *reconciler) tookOver(d *appsv1.Deployment) {
	k.metrics.countHandover()
	k.log.WithField("deployment", d.Name).Info("Took over the pause pods of an earlier manager")
}

func (k *reconciler) remove(ctx context.Context, d *appsv1.Deployment, reason string) error {
	if err := k.site.delete(ctx, d); err != nil {
		return err
	}
	k.log.WithField("deployment", d.Name).Infof("Deleted the pause pods: %s", reason)
	return nil
}

func (k *reconciler) clearAbandoned(ctx context.Context, s survey) {
	for _, d := range s.abandoned {
		if err := k.remove(ctx, d, "their runner is gone"); err != nil {
			k.problems.raise(Finding{kindLeftOver, "Cannot clear up another runner's pause pods: " + err.Error()})
		}
	}
}

// giveWay answers a full quota from our own pods, and with none left asks the namespace's other pools.
func (k *reconciler) giveWay(ctx context.Context, s survey) {
	asked := slices.ContainsFunc(s.held(), func(d *appsv1.Deployment) bool {
		return metav1.HasAnnotation(d.ObjectMeta, annotationShrinkRequest)
	})
	if asked {
		k.demand.recordQuotaRefusal()
	}
	pods, answered := k.demand.stepQuota(sum(s.held(), existingPods))
	switch {
	case pods > 0:
		k.metrics.countGivingWay(pods)
		k.log.WithField("pods", pods).Info("Pause pods give way to a job: the ResourceQuota is full")
	case answered && !asked:
		for _, d := range s.others {
			k.ask(ctx, d)
		}
	}
}

// ask has another pool give way, or shrinks it if it has no holder to ask. A failure can be
// ignored: the job's next refusal brings another try.
func (k *reconciler) ask(ctx context.Context, d *appsv1.Deployment) {
	r := readRecord(d)
	if !r.known() || existingPods(d) == 0 {
		return
	}
	d = d.DeepCopy()
	if r.Released {
		setReplicas(d, existingPods(d)-1)
	} else {
		metav1.SetMetaDataAnnotation(&d.ObjectMeta, annotationShrinkRequest, k.clock.Now().UTC().Format(time.RFC3339))
	}
	if _, err := k.site.update(ctx, d); err != nil {
		k.log.WithError(err).Debug("Cannot ask another pool to give way")
	}
}
