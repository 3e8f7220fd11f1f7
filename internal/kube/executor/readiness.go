package executor

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/clock"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/cluster"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/podspec"
	"github.com/gitlabrunner/gitlab-runner/internal/kube"
)

// How long an answer stands. While jobs run, their heartbeat shows an outage sooner.
const (
	unreadyTTL = 2 * time.Second
	idleTTL    = 20 * time.Second
	busyTTL    = 2 * time.Minute
)

// readiness says whether the cluster could run a job. It is safe for concurrent use.
type readiness struct {
	clock clock.PassiveClock
	jobs  atomic.Int64
	stale atomic.Bool
	// badSetup says that a pod has been refused for the lack of something that the config may name.
	badSetup atomic.Bool
	// last holds the last answer, except while a check has taken it out.
	last chan answer
}

type answer struct {
	at  time.Time
	err error
}

func newReadiness(clock clock.PassiveClock) *readiness {
	r := &readiness{clock: clock, last: make(chan answer, 1)}
	r.last <- answer{}
	return r
}

// invalidate has the next check ask the cluster.
func (r *readiness) invalidate() { r.stale.Store(true) }

// suspectSetup has checks fail for as long as the cluster would refuse a job that asks for nothing. The
// refused job's own pod is never the test, so no job can stop the runner.
func (r *readiness) suspectSetup() {
	r.badSetup.Store(true)
	r.invalidate()
}

func (r *readiness) check(ctx context.Context, client *kube.Client, runner *common.RunnerConfig) error {
	var last answer
	select {
	case last = <-r.last:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	defer func() { r.last <- last }()

	ttl := idleTTL
	switch {
	case last.err != nil:
		ttl = unreadyTTL
	case r.stale.Load():
		ttl = 0
	case r.jobs.Load() > 0:
		ttl = busyTTL
	}
	if r.clock.Since(last.at) < ttl {
		return last.err
	}
	thorough := r.stale.Swap(false) || last.err != nil || last.at.IsZero()
	err := r.ask(ctx, client, runner, thorough)
	if ctx.Err() == nil {
		last = answer{r.clock.Now(), err}
	}
	return err
}

func (r *readiness) ask(ctx context.Context, client *kube.Client, runner *common.RunnerConfig, thorough bool) error {
	ctx, cancel := context.WithTimeout(ctx, kube.CallTimeout)
	defer cancel()
	k := &runner.Kubernetes
	needs := needsOf(k)
	if !thorough {
		needs = needs[:1]
	}
	for _, need := range needs {
		allowed, err := client.API.Can(ctx, need)
		switch {
		case k.BearerTokenOverwriteAllowed && (apierrors.IsUnauthorized(err) || apierrors.IsForbidden(err)):
		case err != nil:
			return fmt.Errorf("the cluster at %s does not answer: %w", client.API.Config.Host, err)
		case !allowed && !k.BearerTokenOverwriteAllowed && k.NamespaceOverwriteAllowed == "":
			return fmt.Errorf("the runner may not %s: grant that to its service account", need)
		}
	}
	suspected := r.badSetup.Swap(false)
	if !suspected || k.NamespacePerJob || k.NamespaceOverwriteAllowed != "" || k.ServiceAccountOverwriteAllowed != "" {
		return nil
	}
	pod, err := podspec.Typical(runner)
	if err == nil {
		_, err = client.API.Core.Pods(pod.Namespace).Create(ctx, pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}) // RBAC: create pods
	}
	if err == nil || kube.KindOf(err) != kube.BadSetup {
		return nil
	}
	r.badSetup.Store(true)
	return fmt.Errorf("the cluster would refuse every job's pod: %w", err)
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
