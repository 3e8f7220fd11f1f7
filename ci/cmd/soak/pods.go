package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
)

// The harness's own calls end the run at an error, which here is only a sign of another fault.
const (
	callTimeout     = 5 * time.Second
	addFinalizer    = `{"metadata":{"finalizers":["e2e.invalid/soak"]}}`
	removeFinalizer = `{"metadata":{"$deleteFromPrimitiveList/finalizers":["e2e.invalid/soak"]}}`
)

type removal func(ctx context.Context, pods coreclient.PodInterface, name string) error

func deletePod(grace int64) removal {
	return func(ctx context.Context, pods coreclient.PodInterface, name string) error {
		return pods.Delete(ctx, name, *metav1.NewDeleteOptions(grace))
	}
}

func evictPod(ctx context.Context, pods coreclient.PodInterface, name string) error {
	return pods.EvictV1(ctx, &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Name: name}})
}

// A podFault strikes the pod of an open job, in whatever phase that is. No job loses more than one pod,
// so none runs out of replacements.
type podFault struct {
	hold   bool    // by a finalizer, until the fault ends
	remove removal // or nil
}

func (f podFault) begin(s *soak, choice int) *activeFault {
	job := pick(s.open(), choice, func(job *soakJob) bool { return job.removedPod == "" && s.observer.of(job).livePod != "" })
	if job == nil || s.apiDown {
		return nil
	}
	name := s.observer.of(job).livePod
	target := fmt.Sprintf("job %d", job.ID)
	if f.hold && (slices.Contains(s.held, name) || s.patchPod(name, addFinalizer) != nil) {
		return nil
	}
	if f.remove != nil {
		ctx, cancel := context.WithTimeout(s.Ctx, callTimeout)
		defer cancel()
		err := f.remove(ctx, s.Core.Pods(s.Namespace), name)
		switch {
		case err == nil:
			job.removedPod = name
		case !f.hold:
			return nil
		}
	}
	if !f.hold {
		return until(target, func() {})
	}
	s.held = append(s.held, name)
	return &activeFault{target: target, end: func() bool {
		if s.apiDown {
			return false
		}
		err := s.patchPod(name, removeFinalizer)
		return err == nil || apierrors.IsNotFound(err)
	}}
}

func (s *soak) patchPod(name, patch string) error {
	ctx, cancel := context.WithTimeout(s.Ctx, callTimeout)
	defer cancel()
	_, err := s.Core.Pods(s.Namespace).Patch(ctx, name, types.StrategicMergePatchType, []byte(patch), metav1.PatchOptions{})
	return err
}
