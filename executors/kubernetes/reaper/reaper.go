// Package reaper deletes the pods that no job needs, and never one that it cannot judge.
//
// A sweep lists a runner's pods (sweep.go), looks up each one's job (lookup.go), and has one
// pure function decide (classify.go).
package reaper

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/sirupsen/logrus"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/cluster"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/podspec"
	"github.com/gitlabrunner/gitlab-runner/internal/kube"
	"github.com/gitlabrunner/gitlab-runner/internal/kube/store"
)

// Options are what a Reaper works with. All but Owns are required.
type Options struct {
	Runner   *common.RunnerConfig
	GitLab   GitLab
	SystemID string
	// Owns reports whether this process runs the job.
	Owns    func(jobID int64) bool
	Log     logrus.FieldLogger
	Clock   clock.Clock
	Metrics *Metrics
}

// Reaper sweeps for one runner. Run and Sweep are not to be used together; the other methods may be called
// at any time.
type Reaper struct {
	reconfigured chan struct{}
	warnOnce     func(message string)
	conn         *connection // of the last sweep

	mu   sync.Mutex
	opts Options
	// shortTokens includes those of earlier tokens, which the pods of older jobs keep.
	shortTokens []string
	// foundOver holds when Run first found each pod's job over. It is nil for a lone Sweep.
	foundOver map[types.UID]time.Time
}

// New returns a Reaper. It makes no call.
func New(opts Options) *Reaper {
	r := &Reaper{opts: opts, reconfigured: make(chan struct{}, 1), warnOnce: kube.WarnOnce(opts.Log)}
	r.remember(opts.Runner)
	return r
}

// Reconfigure applies a reloaded config or a rotated token.
func (r *Reaper) Reconfigure(runner *common.RunnerConfig, gitlab GitLab) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.opts.Runner, r.opts.GitLab = runner, gitlab
	r.remember(runner)
	select {
	case r.reconfigured <- struct{}{}:
	default:
	}
}

func (r *Reaper) remember(runner *common.RunnerConfig) {
	if short := podspec.LabelValue(runner.ShortToken()); !slices.Contains(r.shortTokens, short) {
		r.shortTokens = append(r.shortTokens, short)
	}
}

func (r *Reaper) current() (Options, []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.opts, slices.Clone(r.shortTokens)
}

// Run sweeps until ctx ends, while the config has a reaper table: at once, at each interval, and after a reload.
func (r *Reaper) Run(ctx context.Context) {
	r.foundOver = map[types.UID]time.Time{}
	for ctx.Err() == nil {
		var next <-chan time.Time
		if opts, _ := r.current(); opts.Runner.Kubernetes.Reaper != nil {
			r.sweepAndLog(ctx, opts.Log)
			next = opts.Clock.After(opts.Runner.Kubernetes.Reaper.GetInterval())
		}
		select {
		case <-next:
		case <-r.reconfigured:
		case <-ctx.Done():
		}
	}
}

func (r *Reaper) sweepAndLog(ctx context.Context, log logrus.FieldLogger) {
	report, err := r.Sweep(ctx, false)
	switch {
	case ctx.Err() != nil:
	case apierrors.IsForbidden(err):
		r.warnOnce("The reaper does nothing, since the runner may not list pods")
	case err != nil:
		log.WithError(err).Warn("The reaper could not sweep")
	default:
		report.log(log)
	}
}

// Sweep judges every pod of the runner, and deletes those that must go unless dryRun or the config says not to.
// Outside Run it may take a minute, since it must see for itself that a pod's owner is silent.
// Its error means that the pods could not be listed; for faults with single pods, see Report.Err.
func (r *Reaper) Sweep(ctx context.Context, dryRun bool) (Report, error) {
	opts, shortTokens := r.current()
	k := &opts.Runner.Kubernetes
	conn, err := r.connect(opts)
	if err != nil {
		return Report{}, err
	}
	defer conn.jobs.Wait()
	limits := cmp.Or(k.Reaper, &common.KubernetesReaperConfig{})
	s := &sweep{
		core:        conn.client.API.Core,
		source:      lookup{jobs: conn.jobs, gitlab: opts.GitLab, owns: opts.Owns, limits: limits, clock: opts.Clock},
		namespace:   k.GetNamespace(),
		watchOwners: r.foundOver == nil,
		clock:       opts.Clock,
		counters:    opts.Metrics.of(opts.Runner, opts.SystemID),
		limits:      limits,
		shortTokens: shortTokens,
		dryRun:      dryRun || limits.DryRun,
		overSince:   r.overSince,

		namespacePerJob: k.NamespacePerJob,
	}
	pods, err := r.list(ctx, s, k)
	if err != nil {
		s.counters.readErrors.WithLabelValues().Inc()
		return Report{}, fmt.Errorf("listing pods: %w", err)
	}
	r.forgetAllBut(pods)
	var records []store.Key
	for _, pod := range pods {
		r.CheckTimeout(pod.timeout)
		records = append(records, pod.record)
	}
	defer conn.jobs.Watch(records)
	return Report{DryRun: s.dryRun, Findings: s.run(ctx, pods)}, nil
}

// connection lasts from sweep to sweep, since an owner's silence is counted across them.
type connection struct {
	runner *common.RunnerConfig
	client *kube.Client
	jobs   *store.Store
}

func (r *Reaper) connect(opts Options) (*connection, error) {
	if r.conn != nil && r.conn.runner == opts.Runner {
		return r.conn, nil
	}
	api, err := cluster.Connect(&opts.Runner.Kubernetes)
	if err != nil {
		return nil, err
	}
	client := kube.NewClient(api)
	r.conn = &connection{runner: opts.Runner, client: client, jobs: store.New(store.Options{
		Client: client, Namespace: opts.Runner.Kubernetes.GetNamespace(), Runner: func() *common.RunnerConfig { return opts.Runner },
		SystemID: opts.SystemID, Process: store.ThisProcess(), Clock: opts.Clock, WarnOnce: r.warnOnce,
	})}
	return r.conn, nil
}

// list looks in every namespace if the runner's jobs can go there.
func (r *Reaper) list(ctx context.Context, s *sweep, k *common.KubernetesConfig) ([]podFacts, error) {
	if k.NamespacePerJob || k.NamespaceOverwriteAllowed != "" {
		if pods, err := s.list(ctx, metav1.NamespaceAll); !apierrors.IsForbidden(err) {
			return pods, err
		}
		r.warnOnce("The runner may not list pods in all namespaces, so the reaper sweeps only " + k.GetNamespace())
	}
	return s.list(ctx, k.GetNamespace())
}

// overSince stands in for the time of a job's end, which GitLab does not give.
func (r *Reaper) overSince(pod podFacts) time.Time {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.foundOver == nil {
		return pod.lastEvent()
	}
	if _, known := r.foundOver[pod.uid]; !known {
		r.foundOver[pod.uid] = r.opts.Clock.Now()
	}
	return r.foundOver[pod.uid]
}

func (r *Reaper) forgetAllBut(pods []podFacts) {
	present := make(map[types.UID]bool, len(pods))
	for _, pod := range pods {
		present[pod.uid] = true
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.foundOver, func(uid types.UID, _ time.Time) bool { return !present[uid] })
}

// CheckTimeout warns, once for each value, of a job's timeout that busy_max_age would cut short.
func (r *Reaper) CheckTimeout(timeout time.Duration) {
	opts, _ := r.current()
	if limits := opts.Runner.Kubernetes.Reaper; limits != nil && timeout > limits.GetBusyMaxAge() {
		r.warnOnce(fmt.Sprintf("The reaper's busy_max_age is below a job's timeout (%s against %s), so a healthy job may be ended as hung",
			limits.GetBusyMaxAge(), timeout))
	}
}

// CountHung counts a job that its own manager has ended at busy_max_age.
func (r *Reaper) CountHung() {
	opts, _ := r.current()
	opts.Metrics.of(opts.Runner, opts.SystemID).capped.WithLabelValues(capBusy).Inc()
}
