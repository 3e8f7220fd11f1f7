package autoscaler

import (
	"context"
	"errors"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/client-go/util/retry"
)

func (k *keeper) close(ctx context.Context, removed bool) {
	if k.isClosed {
		return
	}
	k.isClosed, k.next = true, k.clock.Now()
	k.leave(ctx, removed)
	k.demand.setSchedule(schedule{})
	k.metrics.forget()
}

// leave deletes our pools if no manager will follow, and otherwise releases them.
func (k *keeper) leave(ctx context.Context, forGood bool) {
	if k.site == nil || !k.site.holding {
		return
	}
	forGood = forGood || k.site.workload.Retired(ctx, k.site.client)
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

func (k *keeper) giveUp(ctx context.Context, d *appsv1.Deployment, forGood bool) error {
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
func (k *keeper) askOthersOnly(ctx context.Context) error {
	k.demand.observe(0, k.clock.Now())
	if _, answered := k.demand.giveWay(0); !answered || k.site == nil {
		return nil
	}
	pools, err := k.site.list(ctx)
	for i := range pools {
		k.ask(ctx, &pools[i])
	}
	return err
}
