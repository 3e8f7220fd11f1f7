// Package reaper deletes the pods that no job needs, and never one that it cannot judge.
//
// A sweep lists a runner's pods (sweep.go), gathers evidence on each one's job (inquiry.go), and has one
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
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/driver"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/podspec"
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
	said         sync.Map

	mu   sync.Mutex
	opts Options
	// shortTokens includes those of earlier tokens, which a pod keeps where it may not be patched.
	shortTokens []string
	// foundOver holds when Run first found each pod's job over. It is nil for a lone Sweep.
	foundOver map[types.UID]time.Time
}

// New returns a Reaper. It makes no call.
func New(opts Options) *Reaper {
	r := &Reaper{opts: opts, reconfigured: make(chan struct{}, 1)}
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
	switch report, err := r.Sweep(ctx, false); {
	case ctx.Err() != nil:
	case apierrors.IsForbidden(err):
		r.sayOnce("The reaper does nothing, since the runner may not list pods")
	case err != nil:
		log.WithError(err).Warn("The reaper could not sweep")
	default:
		report.log(log)
	}
}

// Sweep judges every pod of the runner, and deletes those that must go unless dryRun or the config says not to.
// Its error means that the pods could not be listed; for faults with single pods, see Report.Err.
func (r *Reaper) Sweep(ctx context.Context, dryRun bool) (Report, error) {
	opts, shortTokens := r.current()
	k := &opts.Runner.Kubernetes
	client, err := cluster.Connect(k)
	if err != nil {
		return Report{}, err
	}
	limits := cmp.Or(k.Reaper, &common.KubernetesReaperConfig{})
	probe := func(ctx context.Context, pod podFacts, layout driver.Layout) (*driver.Pulse, error) {
		return driver.Probe(ctx, client.Exec(pod.Namespace, pod.Name, driver.Helper), layout)
	}
	s := &sweep{
		core:        client.Core,
		informant:   inquiry{Options: &opts, secrets: client.Core, limits: limits, probe: probe},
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
	for _, pod := range pods {
		r.CheckTimeout(pod.timeout)
	}
	return Report{DryRun: s.dryRun, Findings: s.run(ctx, pods)}, nil
}

// list looks in every namespace if the runner's jobs can go there.
func (r *Reaper) list(ctx context.Context, s *sweep, k *common.KubernetesConfig) ([]podFacts, error) {
	if k.NamespacePerJob || k.NamespaceOverwriteAllowed != "" {
		if pods, err := s.list(ctx, metav1.NamespaceAll); !apierrors.IsForbidden(err) {
			return pods, err
		}
		r.sayOnce("The runner may not list pods in all namespaces, so the reaper sweeps only " + k.GetNamespace())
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
		r.sayOnce(fmt.Sprintf("The reaper's busy_max_age is below a job's timeout (%s against %s), so a healthy job may be ended as hung",
			limits.GetBusyMaxAge(), timeout))
	}
}

// CountHung counts a job that its own manager has ended at busy_max_age.
func (r *Reaper) CountHung() {
	opts, _ := r.current()
	opts.Metrics.of(opts.Runner, opts.SystemID).capped.WithLabelValues(capBusy).Inc()
}

func (r *Reaper) sayOnce(message string) {
	if _, said := r.said.LoadOrStore(message, true); !said {
		opts, _ := r.current()
		opts.Log.Warn(message)
	}
}
