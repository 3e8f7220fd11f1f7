package kubernetes

import (
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/jobstate"
)

const (
	// scanInterval is how often the cache of pods is looked through, which costs no call.
	scanInterval = time.Second
	// listInterval is how often other namespaces are listed, for a runner whose jobs may go there.
	listInterval = 30 * time.Second
	maxProbes    = 8
)

// suspect is a pod of this runner that we do not drive.
type suspect struct {
	pod   *corev1.Pod
	owner string    // its last known owner's instance
	due   time.Time // no call is made for it before then
	// mute is since when its driver cannot be asked.
	mute time.Time
}

// lookout finds the jobs of managers that have gone.
type lookout struct {
	*Executor
	adopt     func(*Orphan)
	suspects  map[string]*suspect // by namespace and name
	abroad    []*corev1.Pod       // pods in other namespaces
	listed    time.Time
	unplaced  []*corev1.Pod // pods to be
	rosterDue time.Time

	mu    sync.Mutex
	heard map[string]time.Time // each owner's last sign of life
}

// Adopt looks for jobs whose owner has fallen silent until ctx ends. It claims each, and hands it to
// adopt, which must not block and must have the job resumed. surveyed is called once, after the
// first look at all of the runner's pods.
func (e *Executor) Adopt(ctx context.Context, adopt func(*Orphan), surveyed func()) {
	l := &lookout{Executor: e, adopt: adopt, heard: map[string]time.Time{}}
	surveyed = sync.OnceFunc(surveyed)
	for wait := scanInterval / 100; e.sleep(ctx, wait) == nil; wait = min(2*wait, scanInterval) {
		// The manager reports what is wrong; a job that we took now would be worse off.
		conn, home, err := e.connect()
		if err != nil || e.Fit(ctx) != nil {
			continue
		}
		complete := home.informer.HasSynced() || home.forbidden.Load()
		roster := jobstate.RosterOf(conn.Core.Secrets(home.key.namespace), e.config().Token)
		l.survey(slices.Concat(l.readRoster(ctx, roster), home.list(), l.listAbroad(ctx, conn, home)))
		l.examine(ctx, conn)
		if complete {
			surveyed()
		}
	}
}

func (l *lookout) listAbroad(ctx context.Context, conn *connection, home *watch) []*corev1.Pod {
	k := &l.config().Kubernetes
	if !k.NamespacePerJob && k.NamespaceOverwriteAllowed == "" {
		if home.forbidden.Load() {
			l.sayOnce(noWatch)
		}
		return nil
	}
	if l.opts.Clock.Since(l.listed) < listInterval {
		return l.abroad
	}
	l.listed = l.opts.Clock.Now()
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	list, err := conn.Core.Pods(metav1.NamespaceAll).List(ctx, metav1.ListOptions{ // RBAC: list pods, in all namespaces
		LabelSelector: home.key.selector, FieldSelector: "metadata.namespace!=" + home.key.namespace, ResourceVersion: "0",
	})
	if isDenial(err) {
		l.sayOnce("The runner may not list pods in all namespaces, so it takes over only jobs in its own")
	}
	if err == nil {
		l.abroad = nil
		for i := range list.Items {
			_, _ = trim(&list.Items[i])
			l.abroad = append(l.abroad, &list.Items[i])
		}
	}
	return l.abroad
}

// survey brings the suspects up to date. Of two pods with one name, the later counts.
func (l *lookout) survey(pods []*corev1.Pod) {
	held, suspects, owners := l.held(), map[string]*suspect{}, map[string]time.Time{}
	for _, pod := range pods {
		if jobstate.SecretName(pod) == "" {
			continue
		}
		key := pod.Namespace + "/" + pod.Name
		s := l.suspects[key]
		if s == nil {
			s = &suspect{owner: jobstate.Creator(pod)}
		}
		if _, ours := slices.BinarySearch(held, key); ours || s.due.IsZero() && s.owner == l.instance {
			// Long after we have let go of it, it is a pod that we failed to delete.
			s.due = later(s.due, l.opts.Clock.Now().Add(maxSilence))
		}
		s.pod, suspects[key], owners[s.owner] = pod, s, l.heard[s.owner]
	}
	l.suspects, l.heard = suspects, owners
}

// examine asks about the suspects that are due. One pod of each owner comes first: while that owner
// is heard there, its other pods cost no call.
func (l *lookout) examine(ctx context.Context, conn *connection) {
	asked := map[string]bool{}
	for _, sample := range []bool{true, false} {
		var due []*suspect
		for _, s := range l.suspects {
			now := l.opts.Clock.Now()
			if now.Before(s.due) || now.Sub(l.heard[s.owner]) < maxSilence || sample && asked[s.owner] {
				continue
			}
			asked[s.owner], due = true, append(due, s)
		}
		var probes errgroup.Group
		probes.SetLimit(maxProbes)
		for _, s := range due {
			probes.Go(func() error {
				l.question(ctx, conn, s)
				return nil
			})
		}
		_ = probes.Wait()
	}
}

func (l *lookout) hear(owner string, at time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.heard[owner] = later(l.heard[owner], at)
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
