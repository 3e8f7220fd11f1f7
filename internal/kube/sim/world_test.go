package sim

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// world is one seed's cluster, GitLab and managers. One lock guards it all.
type world struct {
	ctx   context.Context
	began time.Time
	tasks sync.WaitGroup
	// narrowRole may not list Secrets or patch pods. In a silent outage, calls hang rather than fail.
	narrowRole, silentOutages bool

	mu     sync.Mutex
	random *rand.Rand

	version        int
	secrets        map[string]*corev1.Secret
	pods           map[string]*fakePod
	podEvents      []podEvent
	podsChanged    broadcast
	quotaFullUntil time.Time
	downUntil      [2]time.Time
	// onCreate, if set, decides whether a new Secret is stored. The answer is lost either way.
	onCreate func(store func())
	// late says that the request that is having its effect was on its way for long.
	late bool

	jobs  map[int64]*fakeJob
	queue []*fakeJob

	managers  [3]*manager
	processes int
	exited    map[string]bool

	history    []happening
	violations map[*fakeJob][]string
	counts     map[string]int
}

type happening struct {
	jobID int64
	text  string
}

func newWorld(ctx context.Context, seed uint64, jobs int) *world {
	w := &world{
		ctx: ctx, began: time.Now(), random: rand.New(rand.NewPCG(seed, 0)), narrowRole: seed%2 == 0, silentOutages: seed%3 == 0,
		secrets: map[string]*corev1.Secret{}, pods: map[string]*fakePod{}, jobs: map[int64]*fakeJob{},
		exited: map[string]bool{}, violations: map[*fakeJob][]string{}, counts: map[string]int{},
	}
	for id := range int64(jobs) {
		j := &fakeJob{id: id + 1, duration: w.between(time.Second, time.Minute), timeout: time.Hour, exitCode: 3 * w.random.IntN(2)}
		if w.chance(0.3) {
			j.timeout = j.duration.Truncate(time.Second) + time.Minute
		}
		w.jobs[j.id], w.queue = j, append(w.queue, j)
	}
	w.locked(func() {
		for slot := range w.managers {
			// Two of them share a system ID.
			w.startManagerLocked(slot, fmt.Sprint("r_", slot/2))
		}
	})
	return w
}

func (w *world) locked(do func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	do()
}

func (w *world) chance(p float64) bool { return w.random.Float64() < p }

func (w *world) between(least, most time.Duration) time.Duration {
	return least + time.Duration(w.random.Int64N(int64(most-least)))
}

func (w *world) logLocked(jobID int64, format string, args ...any) {
	w.history = append(w.history, happening{jobID, fmt.Sprintf("%7.2f ", time.Since(w.began).Seconds()) + fmt.Sprintf(format, args...)})
}

// storyOf tells what happened to a job, and to the world meanwhile.
func (w *world) storyOf(j *fakeJob) string {
	isOwn := func(h happening) bool { return h.jobID == j.id }
	first, last := max(0, slices.IndexFunc(w.history, isOwn)), 0
	for i, h := range w.history {
		if isOwn(h) {
			last = i
		}
	}
	var story strings.Builder
	for i, h := range w.history {
		if isOwn(h) || h.jobID == 0 && first-100 <= i && i <= last {
			story.WriteString(h.text + "\n")
		}
	}
	return story.String()
}

func (w *world) violateLocked(j *fakeJob, format string, args ...any) {
	w.violations[j] = append(w.violations[j], fmt.Sprintf(format, args...))
	w.logLocked(j.id, "VIOLATION: "+format, args...)
}

func (w *world) checkOwnerLocked(m *manager, jobID int64, what string) {
	if j := w.jobs[jobID]; j != nil && j.owner != nil && j.owner != m && w.secrets[j.record] != nil {
		w.violateLocked(j, "promise 2: %s %s, but %s owns the job", m, what, j.owner)
	}
}

// faults lists what can go wrong. Each lasts until the given time, where that applies, so several overlap.
var faults = map[string]func(w *world, m *manager, until time.Time){
	"kill":                  func(w *world, m *manager, _ time.Time) { m.callsToLive = 1 + w.random.IntN(60) },
	"freeze":                func(_ *world, m *manager, until time.Time) { m.frozenUntil = until },
	"partition from API":    func(_ *world, m *manager, until time.Time) { m.cutOffUntil[apiServer] = until },
	"partition from GitLab": func(_ *world, m *manager, until time.Time) { m.cutOffUntil[gitLabServer] = until },
	"lost and late answers": func(_ *world, m *manager, until time.Time) { m.flakyUntil = until },
	"API outage":            func(w *world, _ *manager, until time.Time) { w.downUntil[apiServer] = until },
	"GitLab outage":         func(w *world, _ *manager, until time.Time) { w.downUntil[gitLabServer] = until },
	"full quota":            func(w *world, _ *manager, until time.Time) { w.quotaFullUntil = until },
	"SIGTERM": func(w *world, m *manager, _ time.Time) {
		for id := range m.jobs {
			w.jobs[id].interrupted = true
		}
		m.stop()
	},
	"eviction": func(w *world, _ *manager, _ time.Time) {
		w.destroyPodLocked(func(p *fakePod) { p.terminateLocked(int64(1 + w.random.IntN(120))) })
	},
	"forced deletion": func(w *world, _ *manager, _ time.Time) { w.destroyPodLocked((*fakePod).removeLocked) },
	"look-alike pod": func(w *world, _ *manager, _ time.Time) {
		w.destroyPodLocked(func(p *fakePod) {
			p.removeLocked()
			real := p.object.DeepCopy()
			w.addPodLocked(&corev1.Pod{
				ObjectMeta: metav1.ObjectMeta{Namespace: real.Namespace, Name: real.Name, Labels: real.Labels, Annotations: real.Annotations},
				Spec:       corev1.PodSpec{Containers: real.Spec.Containers},
			}, lookAlike)
		})
	},
}

// destroyPodLocked picks a pod, half of the time one that has had no user code.
func (w *world) destroyPodLocked(destroy func(*fakePod)) {
	early := w.chance(0.5)
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(w.pods)), func(name string) bool {
		p := w.pods[name]
		return p.origin == lookAlike || p.object.DeletionTimestamp != nil || early && p.job.committedTo != ""
	})
	if len(names) > 0 {
		p := w.pods[names[w.random.IntN(len(names))]]
		p.job.destroyed = append(p.job.destroyed, p.object.UID)
		w.logLocked(p.job.id, "the fault hits pod %s", p.object.Name)
		destroy(p)
	}
}

// injectFaults returns when every job has been picked up.
func (w *world) injectFaults(seed uint64) {
	random, names := rand.New(rand.NewPCG(seed, 1)), slices.Sorted(maps.Keys(faults))
	for waiting := true; waiting; {
		time.Sleep(time.Duration(random.IntN(30_000)) * time.Millisecond)
		name, slot, lasts := names[random.IntN(len(names))], random.IntN(len(w.managers)), time.Duration(1+random.IntN(90))*time.Second
		w.locked(func() {
			waiting = len(w.queue) > 0
			if m := w.managers[slot]; !m.dead {
				w.logLocked(0, "fault: %s (%s, %s)", name, m, lasts)
				w.counts["faults"]++
				faults[name](w, m, time.Now().Add(lasts))
			}
		})
	}
	w.locked(func() {
		for _, m := range w.managers {
			m.callsToLive = 0
		}
	})
}
