package kubernetes

import (
	"context"
	"encoding/json"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/cluster"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/podspec"
)

const noPatch = "The runner may not patch pods, so running_pod_annotations are set when a pod is created and stay until it is deleted. Grant the patch verb on pods to have them follow the job."

// annotationsOf returns the patches that put the running annotations on and take them off again. A nil
// value removes its key.
func annotationsOf(plan *podspec.Plan) (running, resting map[string]*string) {
	running, resting = map[string]*string{}, map[string]*string{}
	for key, value := range plan.RunningAnnotations {
		running[key], resting[key] = &value, nil
		if before, ok := plan.Pod.Annotations[key]; ok {
			resting[key] = &before
		}
	}
	return running, resting
}

func (p *jobPod) patchAccess() cluster.Access {
	return cluster.Access{Verb: "patch", Resource: "pods", Namespace: p.namespace}
}

// annotateAtCreation protects the job from the start if we could not do it at attach.
func (p *jobPod) annotateAtCreation(ctx context.Context) {
	if len(p.state.Running) == 0 || p.conn.may(ctx, p.patchAccess()) {
		return
	}
	p.sayOnce(noPatch)
	for key, value := range p.state.Running {
		metav1.SetMetaDataAnnotation(&p.plan.Pod.ObjectMeta, key, *value)
	}
	p.state.Running, p.state.Resting = nil, nil
}

// annotate puts the running annotations on.
func (p *jobPod) annotate(ctx context.Context) error {
	if len(p.state.Running) == 0 {
		return nil
	}
	p.annotated = true
	err := p.call(ctx, p.stubbornly(), func(ctx context.Context) error {
		return patchMetadata(ctx, p.api(), p.name, "annotations", p.state.Running)
	})
	switch {
	case err == nil, ctx.Err() != nil:
		return context.Cause(ctx)
	case isDenial(err):
		// The permission has gone since we asked. The next pod gets the annotations at creation.
		p.conn.refused(p.patchAccess())
		if !p.isCommitted() && p.state.Losses < maxLosses {
			return lost("the runner may no longer patch pod %s to protect it", p.name)
		}
	}
	p.log.Warnf("The job runs without running_pod_annotations: %v", err)
	return nil
}

func patchMetadata(ctx context.Context, pods typedcorev1.PodInterface, name, field string, values map[string]*string) error {
	patch, err := json.Marshal(map[string]any{"metadata": map[string]any{field: values}})
	if err != nil {
		return fmt.Errorf("encoding the pod's %s: %w", field, err)
	}
	_, err = pods.Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{}) // RBAC: patch pods
	return err
}
