package autoscaler

import (
	"context"

	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// ownerSecretVariable names a Secret that is installed and uninstalled with the manager. An owner has to be in
// its dependent's namespace, so the Secret stands in for the manager's workload where that is in another.
const ownerSecretVariable = "POOL_OWNER_SECRET"

// ownersOf returns the owner with which uninstalling the runner removes d, even if no manager gets to do so.
func (r *reconciler) ownersOf(ctx context.Context, d *appsv1.Deployment) []metav1.OwnerReference {
	if w := r.ns.workload; w != nil && w.Namespace == d.Namespace {
		return []metav1.OwnerReference{w.Reference}
	}
	if r.ownerSecret == "" {
		return nil
	}
	// It is read each time, since the cluster would delete a pool that named an earlier Secret's UID.
	// RBAC: get secrets
	secret, err := r.deployments.client.Core.Secrets(d.Namespace).Get(ctx, r.ownerSecret, metav1.GetOptions{})
	switch {
	case err == nil:
		return []metav1.OwnerReference{{APIVersion: "v1", Kind: "Secret", Name: secret.Name, UID: secret.UID}}
	case apierrors.IsNotFound(err):
		return nil
	default:
		r.log.WithError(err).Debug("Cannot read the Secret that owns the pause pods")
		return d.OwnerReferences
	}
}

// installation identifies what runs this manager and its successors, or is empty if that is not known.
func (r *reconciler) installation() string {
	if w := r.ns.workload; w != nil {
		return string(w.Reference.UID)
	}
	return r.ownerSecret
}
