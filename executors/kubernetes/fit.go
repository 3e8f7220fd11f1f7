package kubernetes

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/cluster"
)

// How long a verdict on fitness stands. Running jobs would notice trouble by themselves.
const (
	unfitFor   = 2 * time.Second
	idleFitFor = 15 * time.Second
	busyFitFor = 2 * time.Minute
)

type fitness struct {
	doubted atomic.Bool
	refused atomic.Pointer[corev1.Pod] // for the lack of something that the config names

	mu      sync.Mutex
	checked time.Time
	err     error
}

// doubt has the next Fit ask the cluster.
func (f *fitness) doubt() { f.doubted.Store(true) }

// blame has Fit fail for as long as the cluster would refuse the pod for its setup.
func (f *fitness) blame(pod *corev1.Pod) {
	f.refused.Store(pod.DeepCopy())
	f.doubt()
}

// Fit returns why a job could not run now, or nil. It seldom makes a call.
func (e *Executor) Fit(ctx context.Context) error {
	f := &e.fitness
	f.mu.Lock()
	defer f.mu.Unlock()
	stands := idleFitFor
	switch {
	case f.err != nil:
		stands = unfitFor
	case f.doubted.Load():
		stands = 0
	case len(e.held()) > 0:
		stands = busyFitFor
	}
	if e.opts.Clock.Since(f.checked) < stands {
		return f.err
	}
	thorough := f.doubted.Swap(false) || f.err != nil || f.checked.IsZero()
	err := e.checkFitness(ctx, thorough)
	if ctx.Err() == nil {
		f.checked, f.err = e.opts.Clock.Now(), err
	}
	return err
}

func (e *Executor) checkFitness(ctx context.Context, thorough bool) error {
	conn, _, err := e.connect()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout/4)
	defer cancel()
	k := &e.config().Kubernetes
	needs := needsOf(k)
	if !thorough {
		needs = needs[:1]
	}
	for _, need := range needs {
		allowed, err := conn.Can(ctx, need)
		switch {
		case k.BearerTokenOverwriteAllowed && (apierrors.IsUnauthorized(err) || apierrors.IsForbidden(err)):
		case err != nil:
			return fmt.Errorf("the cluster at %s does not answer: %w", conn.Config.Host, err)
		case !allowed && !k.BearerTokenOverwriteAllowed && k.NamespaceOverwriteAllowed == "":
			return fmt.Errorf("the runner may not %s: grant that to its service account", need)
		}
	}
	if pod := e.fitness.refused.Load(); pod != nil && k.NamespaceOverwriteAllowed == "" && k.ServiceAccountOverwriteAllowed == "" {
		_, err := conn.Core.Pods(pod.Namespace).Create(ctx, pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}) // RBAC: create pods
		if err != nil && isSetupFault(err) {
			return fmt.Errorf("the cluster would refuse every job's pod: %w", err)
		}
		e.fitness.refused.CompareAndSwap(pod, nil)
	}
	return nil
}

// needsOf lists the permissions without which no job can run, unless it brings a namespace or a token.
func needsOf(k *common.KubernetesConfig) []cluster.Access {
	if k.NamespacePerJob {
		return []cluster.Access{{Verb: "create", Resource: "namespaces"}}
	}
	return []cluster.Access{
		{Verb: "create", Resource: "pods", Namespace: k.GetNamespace()},
		{Verb: "create", Resource: "pods/exec", Namespace: k.GetNamespace()},
	}
}
