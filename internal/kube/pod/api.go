package pod

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/cluster"
	"github.com/gitlabrunner/gitlab-runner/internal/jobpod"
	"github.com/gitlabrunner/gitlab-runner/internal/kube"
)

const (
	// quickCall bounds a read that only adds detail.
	quickCall = kube.CallTimeout / 4
	maxEvents = 100
)

// api makes the calls about one pod.
type api struct {
	opts            *Options
	namespace, name string
}

func (a api) core() typedcorev1.CoreV1Interface { return a.opts.Client.API.Core }

func (a api) pods() typedcorev1.PodInterface { return a.core().Pods(a.namespace) }

func (a api) secrets() typedcorev1.SecretInterface { return a.core().Secrets(a.namespace) }

func (a api) patchAccess() cluster.Access {
	return cluster.Access{Verb: "patch", Resource: "pods", Namespace: a.namespace}
}

// isOutage reports whether an error is worth waiting out. A refusal of the runner's own credentials in its
// own namespace is, since it is not the job's doing and a grant can end it.
func (a api) isOutage(err error) bool {
	kind := kube.KindOf(err)
	return kind == kube.Unavailable || kind == kube.Unauthorized && a.isAtHome()
}

// isAtHome reports whether the pod is in the runner's namespace, and is reached with the runner's credentials.
func (a api) isAtHome() bool {
	return a.opts.Client == a.opts.RunnerClient && a.namespace == a.opts.Config.GetNamespace()
}

// fenced has a call wait for proof that the pod is still ours.
func (a api) fenced(call kube.Call) kube.Call {
	return func(ctx context.Context) error { return a.opts.Owner.Do(ctx, call) }
}

// change makes a fenced call, and waits out any outage.
func (a api) change(ctx context.Context, call kube.Call) error {
	return kube.RetryUntilDone(ctx, a.opts.Config, a.fenced(call))
}

// Annotate patches the annotations of the pod that ref names, and of no other pod of that name. A nil
// value removes its key.
func Annotate(ctx context.Context, client *kube.Client, ref jobpod.Ref, values map[string]*string) error {
	patch, err := json.Marshal(map[string]any{"metadata": map[string]any{"uid": ref.UID, "annotations": values}})
	if err != nil {
		return fmt.Errorf("encoding the pod's annotations: %w", err)
	}
	_, err = client.API.Core.Pods(ref.Namespace).Patch(ctx, ref.Name, types.MergePatchType, patch, metav1.PatchOptions{}) // RBAC: patch pods
	return err
}

// events returns the pod's events, the oldest first, or none if they cannot be had.
func (a api) events(ctx context.Context, pod *corev1.Pod) []corev1.Event {
	ctx, cancel := context.WithTimeout(ctx, quickCall)
	defer cancel()
	selector := fields.OneTermEqualSelector("involvedObject.uid", string(pod.UID)).String()
	list, err := a.core().Events(a.namespace).List(ctx, metav1.ListOptions{FieldSelector: selector, Limit: maxEvents}) // RBAC: list events
	if kube.IsDenied(err) {
		a.opts.WarnOnce("The runner may not list events, so a job's log cannot say why its pod is slow to start, as when a volume will not mount")
	}
	if err != nil {
		return nil
	}
	slices.SortStableFunc(list.Items, func(a, b corev1.Event) int { return a.LastTimestamp.Compare(b.LastTimestamp.Time) })
	return list.Items
}
