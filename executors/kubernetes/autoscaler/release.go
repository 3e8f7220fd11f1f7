package autoscaler

import (
	"context"
	"errors"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/client-go/util/retry"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/cluster"
	"github.com/gitlabrunner/gitlab-runner/internal/poolrecord"
)

// RemoveReleased deletes the pool that the stopped manager with systemID left for a successor. Call it
// for a runner that will have no successor. It leaves alone a pool that has a holder.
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
	deployments := newDeploymentClient(client, &runner.Kubernetes)
	listing, err := deployments.list(ctx)
	for _, d := range listing {
		if d.Name == deploymentName(runner, systemID) && poolrecord.Read(&d).Released {
			return deployments.delete(ctx, &d)
		}
	}
	return err
}

func (r *reconciler) close(ctx context.Context, removed bool) {
	switch {
	case r.lifecycle == closed:
		return
	case r.lifecycle == holding && removed:
		// The Helm chart's preStop hook unregisters the runner in every rollout, so a successor may still come.
		r.releaseAll(ctx, r.ns.workload.Replacing(ctx, r.deployments.client))
	case r.lifecycle == holding:
		r.releaseAll(ctx, !r.ns.workload.Retired(ctx, r.deployments.client))
	}
	r.lifecycle, r.nextPass = closed, r.clock.Now()
	r.demand.setSchedule(schedule{})
	r.metrics.deleteSeries()
}

// releaseAll leaves our pools to a successor. It deletes those that are empty, and all of them if none will come.
func (r *reconciler) releaseAll(ctx context.Context, expectSuccessor bool) {
	released := r.identity().record
	released.Released, released.Cooldown = true, r.demand.need().cooldown
	err := retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		listing, err := r.deployments.list(ctx)
		for _, d := range listing {
			switch {
			case poolrecord.HolderOf(&d) != r.holder || poolrecord.Read(&d).Released:
			case expectSuccessor && replicas(&d) > 0:
				err = errors.Join(err, r.release(ctx, &d, released))
			default:
				err = errors.Join(err, r.remove(ctx, &d, "no manager needs them"))
			}
		}
		return err
	})
	if err != nil {
		r.log.WithError(err).Warn("Cannot give up the pause pods; they stay until another manager finds their heartbeat gone")
	}
}

func (r *reconciler) release(ctx context.Context, d *appsv1.Deployment, released poolrecord.Record) error {
	_, err := r.save(ctx, d, released, r.clock.Now())
	if err == nil {
		r.log.WithField("remove_with", fmt.Sprintf("kubectl delete deployment -n %s %s", d.Namespace, d.Name)).
			Info("Left the pause pods for this runner's next manager")
	}
	return err
}

// shrinkOthersForQuota is the pass of a closed reconciler, whose manager's last jobs may still meet a full quota.
func (r *reconciler) shrinkOthersForQuota(ctx context.Context) error {
	r.demand.setReady(0, r.clock.Now())
	_, stepped := r.demand.stepQuota(0)
	if !stepped || r.deployments == nil {
		return nil
	}
	listing, err := r.deployments.list(ctx)
	for _, d := range listing {
		r.requestShrink(ctx, &d)
	}
	return err
}
