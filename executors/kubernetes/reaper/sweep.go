package reaper

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/utils/clock"
	"k8s.io/utils/ptr"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/podspec"
	"github.com/gitlabrunner/gitlab-runner/internal/kube/store"
)

const (
	pageSize = 100
	// lookupWorkers is how many pods are asked about at once.
	lookupWorkers = 8
	// stepTimeout bounds one page, one pod's lookup or one deletion.
	stepTimeout = 30 * time.Second
	// deletionGrace is in seconds. Nothing in the pod is worth waiting for, but zero would drop the pod from
	// the API while its containers still run.
	deletionGrace = 1
	// watchInterval is how often a sweep with watchOwners looks at an owner again.
	watchInterval = store.TakeoverAfter / 10
)

// Finding is the verdict on one pod, and what came of it.
type Finding struct {
	Pod types.NamespacedName
	// JobID is 0 for a pod that has no job.
	JobID int64
	Verdict
	// Err is the read or the deletion that failed, if one did.
	Err error
}

// jobStatusSource finds out about a pod's job, and tells its author when the reaper ends it.
type jobStatusSource interface {
	// lookUp leaves overSince to the caller. It is called for several pods at once.
	lookUp(ctx context.Context, pod podFacts) jobStatus
	endJob(ctx context.Context, pod podFacts, status jobStatus, why string) error
	whileOwning(ctx context.Context, status jobStatus, remove func(context.Context) (deleted bool)) error
}

// sweep is one pass over a runner's pods.
type sweep struct {
	core        corev1client.CoreV1Interface
	source      jobStatusSource
	clock       clock.Clock
	counters    counters
	limits      *common.KubernetesReaperConfig
	shortTokens []string
	namespace   string // the runner's own
	dryRun      bool
	// watchOwners is set for a sweep that no other follows. It watches each owner until that shows life or counts as gone.
	watchOwners bool
	// namespacePerJob says that a namespace named for a pod's job was made for it.
	namespacePerJob bool
	// overSince is when a pod's job, which GitLab now says is over, is taken to have ended.
	overSince func(podFacts) time.Time
}

// run returns the findings, oldest pod first.
func (s *sweep) run(ctx context.Context, pods []podFacts) []Finding {
	slices.SortStableFunc(pods, func(a, b podFacts) int { return a.created.Compare(b.created) })
	findings := s.scan(ctx, pods)

	jobPods := 0
	for _, pod := range pods {
		if pod.jobID != 0 {
			jobPods++
		}
	}
	limit, attempts := deletionLimit(jobPods), 0
	for i, pod := range pods {
		if findings[i].Action == Delete {
			attempts++
			switch {
			case attempts > limit:
				findings[i].Verdict = newVerdict(Keep, Deferred, "left for the next sweep, since one deletes at most %d pods; %s", limit, findings[i].Detail)
			case !s.dryRun:
				findings[i] = s.remove(ctx, pod)
			}
		}
		s.count(findings[i])
	}
	if attempts > limit {
		s.counters.capped.WithLabelValues(capDeletions).Inc()
	}
	s.counters.sweeps.WithLabelValues().Inc()
	return findings
}

// list reads the pods that carry the runner's label, a page at a time. All pages are read before any pod is
// asked about, since the server lets a listing expire.
func (s *sweep) list(ctx context.Context, namespace string) ([]podFacts, error) {
	options := metav1.ListOptions{
		LabelSelector: fmt.Sprintf("%s in (%s)", podspec.LabelShortToken, strings.Join(s.shortTokens, ",")),
		Limit:         pageSize,
	}
	var pods []podFacts
	for {
		page, err := s.page(ctx, namespace, options)
		if err != nil {
			return nil, err
		}
		for i := range page.Items {
			pods = append(pods, factsOf(&page.Items[i], s.shortTokens, s.namespace))
		}
		options.Continue = page.Continue
		if options.Continue == "" {
			return pods, nil
		}
	}
}

func (s *sweep) page(ctx context.Context, namespace string, options metav1.ListOptions) (*corev1.PodList, error) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	return s.core.Pods(namespace).List(ctx, options) // RBAC: list pods
}

// scan judges every pod. With watchOwners it judges again those that are kept only until their owner counts as gone.
func (s *sweep) scan(ctx context.Context, pods []podFacts) []Finding {
	findings, decided := make([]Finding, len(pods)), make([]bool, len(pods))
	deadline := s.clock.Now().Add(store.TakeoverAfter + 2*watchInterval)
	for {
		var workers errgroup.Group
		workers.SetLimit(lookupWorkers)
		for i, pod := range pods {
			if decided[i] {
				continue
			}
			workers.Go(func() error {
				finding, status := s.evaluate(ctx, pod)
				findings[i], decided[i] = finding, !s.waitsForOwner(pod, finding, status)
				return nil
			})
		}
		_ = workers.Wait() // Each fault is in its pod's finding.
		if !s.watchOwners || !slices.Contains(decided, false) || s.clock.Now().After(deadline) {
			return findings
		}
		select {
		case <-s.clock.After(watchInterval):
		case <-ctx.Done():
			return findings
		}
	}
}

// waitsForOwner reports whether a pod is kept only because its owner has not been watched for long enough.
func (s *sweep) waitsForOwner(pod podFacts, f Finding, status jobStatus) bool {
	undecided := status.owner == ownerUndecided && (status.phase == jobOver || status.record != nil)
	status.owner = ownerGone
	return undecided && f.Action == Keep && classify(pod, status, s.limits, s.clock.Now()).Action == Delete
}

func (s *sweep) evaluate(ctx context.Context, pod podFacts) (Finding, jobStatus) {
	var status jobStatus
	if pod.dependsOnJob() {
		ctx, cancel := context.WithTimeout(ctx, stepTimeout)
		defer cancel()
		status = s.source.lookUp(ctx, pod)
		if status.phase == jobOver {
			status.overSince = s.overSince(pod)
		}
	}
	return Finding{Pod: pod.NamespacedName, JobID: pod.jobID, Verdict: classify(pod, status, s.limits, s.clock.Now()), Err: status.fault}, status
}

// remove judges a pod afresh, and deletes it only as it then was.
func (s *sweep) remove(ctx context.Context, scanned podFacts) Finding {
	ctx, cancel := context.WithTimeout(ctx, 2*stepTimeout)
	defer cancel()
	finding := Finding{Pod: scanned.NamespacedName, JobID: scanned.jobID}
	withVerdict := func(v Verdict, err error) Finding {
		finding.Verdict, finding.Err = v, err
		return finding
	}
	fresh, err := s.core.Pods(scanned.Namespace).Get(ctx, scanned.Name, metav1.GetOptions{}) // RBAC: get pods
	switch {
	case apierrors.IsNotFound(err), err == nil && fresh.UID != scanned.uid:
		return withVerdict(newVerdict(Ignore, Leaving, "gone since the scan"), nil)
	case err != nil:
		return withVerdict(newVerdict(Protect, Unknown, "cannot read it again: %v", err), err)
	}

	pod := factsOf(fresh, s.shortTokens, s.namespace)
	finding, status := s.evaluate(ctx, pod)
	switch {
	case finding.Action == Keep:
		return withVerdict(newVerdict(Keep, Changed, "changed since the scan; %s", finding.Detail), nil)
	case finding.Action != Delete:
		return finding
	}
	var endErr, deleteErr error
	claimErr := s.source.whileOwning(ctx, status, func(ctx context.Context) bool {
		if status.phase == jobLive {
			// The job ends first, so that its log names the cause.
			endErr = s.source.endJob(ctx, pod, status, finding.Detail)
		}
		if endErr == nil {
			deleteErr = s.delete(ctx, pod)
		}
		return endErr == nil && deleteErr == nil
	})
	switch {
	case apierrors.IsConflict(claimErr), apierrors.IsNotFound(claimErr), apierrors.IsConflict(deleteErr):
		return withVerdict(newVerdict(Keep, Changed, "changed just before its deletion"), nil)
	case claimErr != nil:
		return withVerdict(newVerdict(Protect, Unknown, "%v", claimErr), claimErr)
	case endErr != nil:
		return withVerdict(newVerdict(Protect, Unknown, "cannot tell GitLab that %s: %v", finding.Detail, endErr), endErr)
	case !apierrors.IsNotFound(deleteErr):
		finding.Err = deleteErr
	}
	return finding
}

// delete removes the pod, and its namespace if that is the job's own. What the pod owns follows it.
func (s *sweep) delete(ctx context.Context, pod podFacts) error {
	err := s.core.Pods(pod.Namespace).Delete(ctx, pod.Name, metav1.DeleteOptions{ // RBAC: delete pods
		Preconditions:      &metav1.Preconditions{UID: &pod.uid, ResourceVersion: &pod.version},
		GracePeriodSeconds: ptr.To[int64](deletionGrace),
		PropagationPolicy:  ptr.To(metav1.DeletePropagationBackground),
	})
	if err != nil || !s.namespacePerJob || pod.Namespace != podspec.JobNamespace(pod.jobID) {
		return err
	}
	return s.core.Namespaces().Delete(ctx, pod.Namespace, metav1.DeleteOptions{}) // RBAC: delete namespaces
}

func (s *sweep) count(f Finding) {
	c := s.counters
	switch {
	case f.Action == Delete && f.Err != nil:
		c.deleteErrors.WithLabelValues().Inc()
	case f.Action == Delete && !s.dryRun:
		c.deleted.WithLabelValues(string(f.Reason)).Inc()
		if f.Reason == Hung {
			c.capped.WithLabelValues(capBusy).Inc()
		}
	case f.Action == Protect:
		c.protected.WithLabelValues().Inc()
		if f.Err != nil {
			c.readErrors.WithLabelValues().Inc()
		}
	case f.Reason == Busy:
		c.busy.WithLabelValues().Inc()
	case f.Reason == Changed:
		c.changed.WithLabelValues().Inc()
	}
}
