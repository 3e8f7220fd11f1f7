// Package managerpod looks after the pod that the manager itself runs in.
package managerpod

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/cluster"
)

const namespaceFile = "/var/run/secrets/kubernetes.io/serviceaccount/namespace"

// Self returns the manager's pod: POD_NAME in POD_NAMESPACE, which default to the host name and
// the service account's namespace. It is zero outside a pod.
func Self() types.NamespacedName { return self(os.Getenv, namespaceFile) }

func self(getenv func(string) string, namespaceFile string) types.NamespacedName {
	namespace := getenv("POD_NAMESPACE")
	if namespace == "" {
		text, err := os.ReadFile(namespaceFile)
		if err != nil {
			return types.NamespacedName{}
		}
		namespace = strings.TrimSpace(string(text))
	}
	hostname, _ := os.Hostname() // Without one the name is empty, as outside a pod.
	return types.NamespacedName{Namespace: namespace, Name: cmp.Or(getenv("POD_NAME"), hostname)}
}

// Workload is the Deployment, StatefulSet or the like that runs the manager.
type Workload struct {
	Namespace string
	Reference metav1.OwnerReference
}

// FindWorkload returns nil if the manager is not in a pod, or its pod has no controller.
func FindWorkload(ctx context.Context, client *cluster.Client) (*Workload, error) {
	me := Self()
	if me.Name == "" {
		return nil, nil
	}
	// RBAC: get pods
	pod, err := client.Core.Pods(me.Namespace).Get(ctx, me.Name, metav1.GetOptions{})
	if err != nil {
		return nil, fmt.Errorf("reading the manager's pod %s: %w", me, err)
	}
	owner := metav1.GetControllerOf(pod)
	if owner == nil {
		return nil, nil
	}
	reference := metav1.OwnerReference{APIVersion: owner.APIVersion, Kind: owner.Kind, Name: owner.Name, UID: owner.UID}
	// A ReplicaSet lasts for one revision only. Its Deployment's name is part of its own, so we need not read it.
	name, ok := strings.CutSuffix(owner.Name, "-"+pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey])
	if ok && owner.Kind == "ReplicaSet" {
		// RBAC: get deployments.apps
		deployment, err := client.Apps.Deployments(me.Namespace).Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return nil, fmt.Errorf("reading the manager's Deployment %s/%s: %w", me.Namespace, name, err)
		}
		reference.Kind, reference.Name, reference.UID = "Deployment", name, deployment.UID
	}
	return &Workload{Namespace: me.Namespace, Reference: reference}, nil
}

// Retired reports whether no manager will follow this one, because its Deployment has been deleted
// or scaled to zero. It reports false if it cannot tell, or if w is nil.
func (w *Workload) Retired(ctx context.Context, client *cluster.Client) bool {
	if w == nil || w.Reference.Kind != "Deployment" {
		return false
	}
	// RBAC: get deployments.apps
	deployment, err := client.Apps.Deployments(w.Namespace).Get(ctx, w.Reference.Name, metav1.GetOptions{})
	if err != nil {
		return apierrors.IsNotFound(err)
	}
	return deployment.DeletionTimestamp != nil || ptr.Deref(deployment.Spec.Replicas, 1) == 0
}

// Replacing reports whether the manager's pod is being deleted while its workload lives on. It
// reports false if it cannot tell, or if w is nil.
func (w *Workload) Replacing(ctx context.Context, client *cluster.Client) bool {
	if w == nil {
		return false
	}
	// RBAC: get pods
	pod, err := client.Core.Pods(w.Namespace).Get(ctx, Self().Name, metav1.GetOptions{})
	return err == nil && pod.DeletionTimestamp != nil && !w.Retired(ctx, client)
}
