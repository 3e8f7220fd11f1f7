// Package recovery finds the jobs whose manager has gone.
//
// A scan gathers every job that the cluster shows a trace of, and puts those that are new on a workqueue.
// A visit to a job ends in one of a few actions, which decide chooses, and says when the next is due. While
// a job's owner sends its heartbeat, a visit makes no call.
package recovery

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/workqueue"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/internal/backoff"
	"github.com/gitlabrunner/gitlab-runner/internal/jobpod"
	"github.com/gitlabrunner/gitlab-runner/internal/kube"
	"github.com/gitlabrunner/gitlab-runner/internal/kube/pod"
	"github.com/gitlabrunner/gitlab-runner/internal/kube/store"
)

const (
	workers = 8
	// scanInterval is how often the cache of pods is looked through, which costs no call.
	scanInterval = time.Second
	// longWait follows a visit that found nothing that a manager could do.
	longWait = 10 * store.TakeoverAfter
)

// Options are what a scan works with.
type Options struct {
	Client *kube.Client
	Store  *store.Store
	// Pods is the watch on the runner's own namespace.
	Pods     *pod.Watch
	Runner   func() *common.RunnerConfig
	Log      logrus.FieldLogger
	WarnOnce func(message string)
	// CheckReady says why this manager could not run a job now. A job that it took would be worse off.
	CheckReady func(context.Context) error
	// JobIsLive asks GitLab about the job that has this token.
	JobIsLive func(ctx context.Context, jobToken string) (bool, error)
	// Adopt gets each job that has been claimed. It must not block, and must have the job run.
	Adopt func(*store.Record, *store.Claim)
	// Synced is called once, when every job that was there at the start has had its first visit.
	Synced func()
	// PreviousToken says that Runner has the token from before a rotation. HandOff is shared with the scan of the other.
	PreviousToken bool
	HandOff       *HandOff
}

type recovery struct {
	opts    Options
	sources *sources
	queue   workqueue.TypedRateLimitingInterface[store.Key]

	mu   sync.Mutex
	jobs map[store.Key]*candidate
	// unread holds the jobs whose record is read without waiting for their owner's silence: those that may be
	// this manager's own from before a restart, those in format 1, and those with no pod, which may be over.
	unread map[store.Key]bool
}

// Run scans until ctx ends.
func Run(ctx context.Context, opts Options) {
	r := &recovery{
		opts: opts, sources: &sources{opts: &opts}, unread: map[store.Key]bool{},
		queue: workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[store.Key](time.Second, store.HeartbeatInterval)),
	}
	var group sync.WaitGroup
	defer group.Wait()
	defer r.queue.ShutDown()
	for range workers {
		group.Go(func() { r.work(ctx) })
	}
	// The jobs that are there at the start may be this manager's own from before a restart.
	starting, synced := true, sync.OnceFunc(opts.Synced)
	for waits := backoff.New(scanInterval/100, scanInterval); waits.Wait(ctx) == nil; {
		if opts.CheckReady(ctx) != nil {
			continue
		}
		r.deleteSpentPods(ctx)
		complete := opts.Pods.HasSynced()
		jobs, err := r.sources.gather(ctx)
		unread := r.update(jobs, starting)
		if unread == 0 && !starting {
			synced()
		}
		starting = starting && (!complete || err != nil)
	}
}

// update queues the jobs that are new or have gained or lost a pod, and returns how many records are still unread.
func (r *recovery) update(jobs map[store.Key]*candidate, starting bool) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	keys := make([]store.Key, 0, len(jobs))
	for key, now := range jobs {
		keys = append(keys, key)
		before := r.jobs[key]
		if before == nil && (starting || now.legacy || len(now.pods) == 0) {
			r.unread[key] = true
		}
		if before == nil || len(now.pods) != len(before.pods) {
			r.queue.Add(key)
		}
	}
	r.jobs = jobs
	r.opts.Store.Watch(keys)
	return len(r.unread)
}

func (r *recovery) work(ctx context.Context) {
	for {
		key, closed := r.queue.Get()
		if closed {
			return
		}
		r.mu.Lock()
		job, unread := r.jobs[key], r.unread[key]
		r.mu.Unlock()

		var wait time.Duration
		var err error
		if job != nil && ctx.Err() == nil {
			wait, err = r.visit(ctx, key, job, unread)
		}
		if err != nil {
			r.opts.Log.WithError(err).Debugf("Cannot tell who owns the job of Secret %s", key)
			r.queue.AddRateLimited(key)
		} else {
			r.mu.Lock()
			delete(r.unread, key)
			r.mu.Unlock()
			r.queue.Forget(key)
		}
		if wait > 0 {
			r.queue.AddAfter(key, wait)
		}
		r.queue.Done(key)
	}
}

// visit returns when the next one is due.
func (r *recovery) visit(ctx context.Context, key store.Key, job *candidate, unread bool) (time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*kube.CallTimeout)
	defer cancel()
	jobs := r.opts.Store
	if claim := jobs.Held(key); claim != nil {
		return store.TakeoverAfter, r.deleteStrays(ctx, claim, job.pods)
	}
	if wait := jobs.DueIn(key); wait > 0 && !unread {
		return wait, nil
	}

	record, seen, err := r.look(ctx, key, job)
	switch {
	case kube.IsDenied(err):
		r.opts.WarnOnce("The runner may not get and update secrets, so it cannot take over another manager's jobs")
		return longWait, nil
	case errors.Is(err, store.ErrUnreadable) && r.opts.HandOff.offer(key):
		if r.opts.PreviousToken {
			jobs.Forget(key) // No one will read that token's index again.
			return longWait, nil
		}
		// The job may end under the previous token, and leave its entry in this index. Or its record may be
		// sealed anew, by a manager that then dies.
		return store.TakeoverAfter, nil
	case errors.Is(err, store.ErrUnreadable):
		r.opts.Log.WithError(err).Warn("A job cannot be taken over")
		return longWait, nil
	case err != nil:
		return 0, err
	}
	switch decide(seen) {
	case forget:
		jobs.Forget(key)
		return longWait, r.forgetLegacy(ctx, key, job)
	case deleteRecord:
		return store.TakeoverAfter, jobs.Remove(ctx, record)
	case leaveToReaper:
		if ref := record.State.Pod; len(ref.Resting) > 0 && ref.UID != "" {
			err = pod.Annotate(ctx, r.opts.Client, *ref, ref.Resting)
		}
		if err != nil && kube.KindOf(err) == kube.Unavailable {
			return 0, err
		}
		return longWait, nil
	case adopt:
		claim, err := jobs.TakeOver(ctx, record)
		if err != nil {
			return 0, err
		}
		claim.Publish(ctx)
		r.opts.Adopt(record, claim)
		return store.TakeoverAfter, r.forgetLegacy(ctx, key, job)
	default:
		return max(jobs.DueIn(key), scanInterval), nil
	}
}

// look reads what decide needs to know.
func (r *recovery) look(ctx context.Context, key store.Key, job *candidate) (*store.Record, observation, error) {
	record, err := r.opts.Store.Read(ctx, key)
	if apierrors.IsNotFound(err) {
		return nil, observation{missing: true, early: job.legacy && r.opts.Store.DueIn(key) > 0}, nil
	}
	if err != nil {
		return nil, observation{}, err
	}
	var seen observation
	seen.owner, err = r.opts.Store.OwnerOf(ctx, record)
	if err != nil || seen.owner != store.Gone {
		return record, seen, err
	}
	seen.superseded, err = r.opts.Store.IsSuperseded(ctx, record)
	if err != nil {
		return nil, seen, err
	}
	// The reaper does not see the pods of a token that this process has never used.
	reaped := r.opts.Runner().Kubernetes.Reaper != nil && !r.opts.PreviousToken
	if reaped && job.hasLivePod(record.State.Pod) && !record.State.Pod.Kept {
		live, err := r.opts.JobIsLive(ctx, record.Assignment.Payload.Token)
		seen.zombie = err == nil && !live
	}
	return record, seen, r.opts.CheckReady(ctx)
}

// observation is what a look at a job has shown.
type observation struct {
	// missing says that there is no record. It is early if a manager of format 1 may be about to write one.
	missing, early bool
	owner          store.Liveness
	// superseded says that the job has gone on in another pod, under another record of format 1.
	superseded bool
	// zombie says that GitLab has ended the job, and that a reaper is configured and will find its pod.
	zombie bool
}

type action int

const (
	leave action = iota
	// forget takes the job out of the index. The cluster removes whatever its record owned.
	forget
	deleteRecord
	leaveToReaper
	// adopt is also how a job that is over gets its objects deleted.
	adopt
)

func decide(seen observation) action {
	switch {
	case seen.missing && !seen.early:
		return forget
	case seen.missing, seen.owner != store.Gone:
		return leave
	case seen.superseded:
		return deleteRecord
	case seen.zombie:
		return leaveToReaper
	}
	return adopt
}

// deleteStrays removes the pods that say they are the job's, and that its record does not name.
func (r *recovery) deleteStrays(ctx context.Context, claim *store.Claim, pods []*corev1.Pod) error {
	var errs []error
	for _, p := range pods {
		if !isStray(p, claim.State().Pod) {
			continue
		}
		errs = append(errs, claim.Do(ctx, func(ctx context.Context) error { return r.deletePod(ctx, p, nil) }))
	}
	return errors.Join(errs...)
}

// deleteSpentPods removes the kept pods whose time is up. They have no owner, so any manager may.
func (r *recovery) deleteSpentPods(ctx context.Context) {
	for _, p := range append(r.opts.Pods.List(), r.sources.takeKept()...) {
		if !isLive(p) || !pod.IsSpent(p, time.Now()) {
			continue
		}
		if err := r.deletePod(ctx, p, new(r.opts.Runner().Kubernetes.GetCleanupGracePeriodSeconds())); err != nil {
			r.opts.Log.WithError(err).Debugf("Cannot delete the kept pod %s", p.Name)
			return
		}
	}
}

// deletePod takes a pod that is gone, or is another by now, for deleted.
func (r *recovery) deletePod(ctx context.Context, p *corev1.Pod, grace *int64) error {
	ctx, cancel := context.WithTimeout(ctx, kube.CallTimeout)
	defer cancel()
	options := metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(p.UID)), GracePeriodSeconds: grace}
	err := r.opts.Client.API.Core.Pods(p.Namespace).Delete(ctx, p.Name, options) // RBAC: delete pods
	if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
		return nil
	}
	return err
}

// isStray leaves a pod with the record's name to the job, whose own view of it may be newer than the cache.
func isStray(p *corev1.Pod, named *jobpod.Ref) bool {
	return isLive(p) && named != nil && p.Name != named.Name
}

func (r *recovery) forgetLegacy(ctx context.Context, key store.Key, job *candidate) error {
	if !job.onRoster {
		return nil
	}
	return r.opts.Store.ForgetLegacy(ctx, key)
}
