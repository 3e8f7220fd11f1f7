package autoscaler

import (
	"context"
	"errors"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/client-go/util/retry"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/cluster"
)

// RemoveReleased deletes the pool that the stopped manager with systemID left for a successor, for
// a runner that will have none. It leaves alone a pool that has a holder.
func RemoveReleased(ctx context.Context, runner *common.RunnerConfig, systemID string) error {
	if !runner.Kubernetes.Autoscaler.Enabled() {
		return nil
	}
	client, err := cluster.Connect(&runner.Kubernetes)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, inspectionTimeout)
	defer cancel()
	s := &site{address: addressOf(&runner.Kubernetes), client: client}
	pools, err := s.list(ctx)
	for i := range pools {
		if d := &pools[i]; d.Name == deploymentName(runner, systemID) && readRecord(d).Released {
			return s.delete(ctx, d)
		}
	}
	return err
}

func (k *reconciler) close(ctx context.Context, removed bool) {
	if k.isClosed {
		return
	}
	k.isClosed, k.next = true, k.clock.Now()
	if k.site != nil && k.site.holding {
		k.leave(ctx, k.isLast(ctx, removed))
	}
	k.demand.setSchedule(schedule{})
	k.metrics.forget()
}

// isLast reports whether no manager will follow this one.
func (k *reconciler) isLast(ctx context.Context, removed bool) bool {
	if removed {
		// The Helm chart's preStop hook unregisters the runner in every rollout.
		return !k.site.workload.Replacing(ctx, k.site.client)
	}
	return k.site.workload.Retired(ctx, k.site.client)
}

// leave deletes our pools, or releases them for a successor.
func (k *reconciler) leave(ctx context.Context, forGood bool) {
	err := retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		pools, err := k.site.list(ctx)
		for i := range pools {
			if r := readRecord(&pools[i]); r.Holder == k.holder && !r.Released {
				err = errors.Join(err, k.giveUp(ctx, &pools[i], forGood))
			}
		}
		return err
	})
	if err != nil {
		k.log.WithError(err).Warn("Cannot give up the pause pods; they stay until another manager finds their heartbeat gone")
	}
}

func (k *reconciler) giveUp(ctx context.Context, d *appsv1.Deployment, forGood bool) error {
	if forGood || replicas(d) == 0 {
		return k.remove(ctx, d, "no manager needs them")
	}
	mark := k.identity().record
	mark.Released, mark.Cooldown = true, k.demand.need().cooldown
	if _, err := k.site.save(ctx, d, mark, k.clock.Now()); err != nil {
		return err
	}
	k.log.WithField("remove_with", fmt.Sprintf("kubectl delete deployment -n %s %s", d.Namespace, d.Name)).
		Info("Left the pause pods for this runner's next manager")
	return nil
}

// askOthersOnly is the pass of a closed pool, whose manager's last jobs may still meet a full quota.
func (k *reconciler) askOthersOnly(ctx context.Context) error {
	k.demand.setReady(0, k.clock.Now())
	if _, answered := k.demand.stepQuota(0); !answered || k.site == nil {
		return nil
	}
	pools, err := k.site.list(ctx)
	for i := range pools {
		k.ask(ctx, &pools[i])
	}
	return err
}
