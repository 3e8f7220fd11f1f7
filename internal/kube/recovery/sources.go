package recovery

import (
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gitlabrunner/gitlab-runner/internal/jobpod"
	"github.com/gitlabrunner/gitlab-runner/internal/kube"
	"github.com/gitlabrunner/gitlab-runner/internal/kube/pod"
	"github.com/gitlabrunner/gitlab-runner/internal/kube/store"
)

const (
	// listInterval is how often the sources that cost a call are read.
	listInterval = 75 * time.Second
	// idleIndexInterval is how often the index is read while no other manager is known to have a job.
	idleIndexInterval = 30 * time.Second
)

// candidate is a job that the cluster shows a trace of.
type candidate struct {
	// pods say that they are the job's.
	pods []*corev1.Pod
	// legacy says that the job was begun in format 1, and onRoster that it is listed there as waiting for a quota.
	legacy, onRoster bool
}

func (c *candidate) hasLivePod(ref *jobpod.Ref) bool {
	return ref != nil && slices.ContainsFunc(c.pods, func(p *corev1.Pod) bool { return p.Name == ref.Name && isLive(p) })
}

func isLive(p *corev1.Pod) bool { return p.DeletionTimestamp == nil }

// sources finds jobs by their pods, in the index, and among the Secrets. Each finds some that the others miss.
type sources struct {
	opts *Options

	indexed, listed, roster []store.Key
	// otherNamespaces holds the pods of format 1 there, whose records are beside them.
	otherNamespaces []*corev1.Pod
	// kept holds the kept pods of any token. The watch loses sight of ours when that changes.
	kept           []*corev1.Pod
	listDue        time.Time
	indexDue       time.Time
	othersHaveJobs bool
}

// gather returns all that is known, and an error if some of it could not be brought up to date.
func (s *sources) gather(ctx context.Context) (map[store.Key]*candidate, error) {
	err := errors.Join(s.readIndex(ctx), s.list(ctx))
	if s.opts.Pods.IsForbidden() {
		s.opts.WarnOnce(pod.NoWatch)
	}

	jobs := map[store.Key]*candidate{}
	of := func(key store.Key) *candidate {
		if jobs[key] == nil {
			jobs[key] = new(candidate)
		}
		return jobs[key]
	}
	for _, key := range slices.Concat(s.indexed, s.listed, s.opts.HandOff.offered()) {
		of(key)
	}
	for _, key := range s.roster {
		of(key).legacy, of(key).onRoster = true, true
	}
	for _, p := range append(s.opts.Pods.List(), s.otherNamespaces...) {
		if key, ok := store.KeyFor(p, s.opts.Runner().Kubernetes.GetNamespace()); ok {
			job := of(key)
			job.pods, job.legacy = append(job.pods, p), job.legacy || store.IsLegacy(p)
		}
	}
	s.othersHaveJobs = false
	for key, job := range jobs {
		ending := len(job.pods) > 0 && !slices.ContainsFunc(job.pods, isLive)
		s.othersHaveJobs = s.othersHaveJobs || !ending && s.opts.Store.Held(key) == nil
	}
	// A listed job of our own needs no visit, and would be taken for another manager's once it is over.
	s.listed = slices.DeleteFunc(s.listed, func(key store.Key) bool { return s.opts.Store.Held(key) != nil })
	return jobs, err
}

// readIndex makes no call while this manager's own heartbeat keeps the index fresh.
func (s *sources) readIndex(ctx context.Context) error {
	if time.Now().Before(s.indexDue) {
		return nil
	}
	maxAge := idleIndexInterval
	if s.othersHaveJobs {
		maxAge = store.HeartbeatInterval + 2*scanInterval
	}
	keys, err := s.opts.Store.Indexed(ctx, maxAge)
	switch {
	case err == nil:
		s.indexed = keys
	case kube.IsDenied(err):
		s.indexDue = time.Now().Add(listInterval)
		return nil
	}
	return err
}

func (s *sources) list(ctx context.Context) error {
	if time.Now().Before(s.listDue) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, kube.CallTimeout)
	defer cancel()
	var errs [4]error
	s.listed, errs[0] = s.opts.Store.List(ctx)
	s.roster, errs[1] = s.opts.Store.LegacyWaiting(ctx)
	s.otherNamespaces, errs[2] = s.listOtherNamespaces(ctx)
	s.kept, errs[3] = s.listKept(ctx)
	// doctor says what is lost without each of these permissions.
	err := errors.Join(slices.DeleteFunc(errs[:], kube.IsDenied)...)
	s.listDue = time.Now().Add(listInterval)
	if err != nil {
		s.listDue = time.Now().Add(store.HeartbeatInterval)
	}
	return err
}

func (s *sources) listKept(ctx context.Context) (pods []*corev1.Pod, err error) {
	k := &s.opts.Runner().Kubernetes
	if k.KeepFailedPodsFor == 0 {
		return nil, nil
	}
	options := metav1.ListOptions{LabelSelector: kube.LabelKept + "=true", ResourceVersion: "0"}
	list, err := s.opts.Client.API.Core.Pods(k.GetNamespace()).List(ctx, options) // RBAC: list pods
	if err != nil {
		return nil, err
	}
	for i := range list.Items {
		pods = append(pods, &list.Items[i])
	}
	return pods, nil
}

// takeKept returns each list of kept pods once, since nothing brings it up to date.
func (s *sources) takeKept() []*corev1.Pod {
	kept := s.kept
	s.kept = nil
	return kept
}

func (s *sources) listOtherNamespaces(ctx context.Context) (pods []*corev1.Pod, err error) {
	runner := s.opts.Runner()
	if k := &runner.Kubernetes; !k.NamespacePerJob && k.NamespaceOverwriteAllowed == "" {
		return nil, nil
	}
	list, err := s.opts.Client.API.Core.Pods(metav1.NamespaceAll).List(ctx, metav1.ListOptions{ // RBAC: list pods, in all namespaces
		LabelSelector: pod.Selector(runner.ShortToken()), FieldSelector: "metadata.namespace!=" + runner.Kubernetes.GetNamespace(), ResourceVersion: "0",
	})
	if err != nil {
		return nil, err
	}
	for _, p := range list.Items {
		if store.IsLegacy(&p) {
			pods = append(pods, &corev1.Pod{ObjectMeta: p.ObjectMeta})
		}
	}
	return pods, nil
}
