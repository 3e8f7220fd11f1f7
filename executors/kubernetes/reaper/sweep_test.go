package reaper

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/utils/clock"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/podspec"
	"github.com/gitlabrunner/gitlab-runner/internal/kube/store"
)

// scene is an API server that has only pods, and the jobStatusSource on their jobs. It stages the races that a
// real cluster cannot be made to repeat.
type scene struct {
	mu      sync.Mutex
	pods    []corev1.Pod
	pages   int
	events  []string
	lookups map[int64]int
	// answer is called with the lock held, and told how often the job has been asked about.
	answer              func(pod *corev1.Pod, times int) jobStatus
	endJobErr, claimErr error
}

func newScene(pods int, answer func(*corev1.Pod, int) jobStatus) *scene {
	s := &scene{answer: answer, lookups: map[int64]int{}}
	for id := 1; id <= pods; id++ {
		name := strconv.Itoa(id)
		s.pods = append(s.pods, corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{
				Namespace: "ci", Name: name, UID: types.UID("uid-" + name), ResourceVersion: "1",
				CreationTimestamp: metav1.NewTime(now.Add(-3*day - time.Duration(id)*time.Second)),
				Labels:            map[string]string{podspec.LabelShortToken: "abcdefghi"},
				Annotations:       map[string]string{podspec.AnnotationJobID: name, podspec.AnnotationJobTimeout: "1h0m0s"},
			},
			Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "build", Command: []string{strings.Repeat("x", 8<<10)}}}},
		})
	}
	return s
}

func always(status jobStatus) func(*corev1.Pod, int) jobStatus {
	return func(*corev1.Pod, int) jobStatus { return status }
}

func (s *scene) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	w.Header().Set("Content-Type", "application/json")
	id, err := strconv.Atoi(path.Base(r.URL.Path))
	switch {
	case err != nil:
		s.pages++
		from, _ := strconv.Atoi(r.URL.Query().Get("continue"))
		limit, _ := strconv.Atoi(r.URL.Query().Get("limit"))
		page := corev1.PodList{Items: s.pods[from:min(from+limit, len(s.pods))]}
		if from+limit < len(s.pods) {
			page.Continue = strconv.Itoa(from + limit)
		}
		_ = json.NewEncoder(w).Encode(page)
	case r.Method == http.MethodGet:
		_ = json.NewEncoder(w).Encode(s.pods[id-1])
	default:
		var options metav1.DeleteOptions
		_ = json.NewDecoder(r.Body).Decode(&options)
		if p, pod := options.Preconditions, s.pods[id-1]; *p.UID != pod.UID || *p.ResourceVersion != pod.ResourceVersion {
			w.WriteHeader(http.StatusConflict)
			return
		}
		s.events = append(s.events, fmt.Sprint("delete ", id))
	}
}

func (s *scene) lookUp(_ context.Context, pod podFacts) jobStatus {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lookups[pod.jobID]++
	return s.answer(&s.pods[pod.jobID-1], s.lookups[pod.jobID])
}

func (s *scene) endJob(_ context.Context, pod podFacts, _ jobStatus, _ string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.events = append(s.events, fmt.Sprint("end ", pod.jobID))
	return s.endJobErr
}

func (s *scene) whileOwning(ctx context.Context, _ jobStatus, remove func(context.Context) bool) error {
	if s.claimErr == nil {
		remove(ctx)
	}
	return s.claimErr
}

func (s *scene) sweep(t testing.TB, dryRun bool) (Report, counters) {
	t.Helper()
	server := httptest.NewServer(s)
	defer server.Close()
	core, err := corev1client.NewForConfig(&rest.Config{Host: server.URL, QPS: -1, ContentConfig: rest.ContentConfig{ContentType: "application/json"}})
	require.NoError(t, err)
	pass := &sweep{
		core: core, source: s, clock: clocktesting.NewFakeClock(now), limits: defaults, dryRun: dryRun,
		counters: NewMetrics(nil).of(&common.RunnerConfig{}, ""), shortTokens: []string{"abcdefghi"}, overSince: podFacts.lastEvent,
	}
	pods, err := pass.list(t.Context(), "ci")
	require.NoError(t, err)
	return Report{DryRun: dryRun, Findings: pass.run(t.Context(), pods)}, pass.counters
}

func value(vec *prometheus.CounterVec, labels ...string) int {
	return int(testutil.ToFloat64(vec.WithLabelValues(labels...)))
}

func TestASweepReadsPagesAndDeletesTheOldestTenth(t *testing.T) {
	s := newScene(250, always(jobStatus{phase: jobOver, owner: ownerGone}))
	report, counters := s.sweep(t, false)
	assert.Equal(t, "25 deleted, 225 kept, 0 protected, 0 ignored", report.Summary())
	assert.Equal(t, 3, s.pages)
	assert.Equal(t, []string{"delete 250", "delete 226"}, []string{s.events[0], s.events[len(s.events)-1]})
	assert.Equal(t, []int{25, 1}, []int{value(counters.deleted, "job_over"), value(counters.capped, capDeletions)})
}

func TestADryRunChangesNothing(t *testing.T) {
	s := newScene(2, always(jobStatus{phase: jobLive, owner: ownerGone}))
	report, counters := s.sweep(t, true)
	assert.Equal(t, "2 to delete (dry run), 0 kept, 0 protected, 0 ignored", report.Summary())
	assert.Empty(t, s.events)
	assert.Zero(t, value(counters.deleted, "never_started"))
}

func TestAPodThatChangesAfterTheScanIsNotDeleted(t *testing.T) {
	orphan := jobStatus{phase: jobLive, owner: ownerGone}
	for name, tc := range map[string]struct {
		answer func(*corev1.Pod, int) jobStatus
		want   Reason
	}{
		"it starts": {func(pod *corev1.Pod, _ int) jobStatus {
			running := corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: metav1.NewTime(now)}}
			pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "build", State: running}}
			return orphan
		}, Changed},
		"a manager adopts it": {func(_ *corev1.Pod, times int) jobStatus {
			return []jobStatus{orphan, {phase: jobLive, owner: ownerAlive}}[times-1]
		}, Changed},
		"GitLab goes down": {func(_ *corev1.Pod, times int) jobStatus {
			return []jobStatus{{phase: jobOver, owner: ownerGone}, {fault: errors.New("502")}}[times-1]
		}, Unknown},
		"another pod takes its name": {func(pod *corev1.Pod, _ int) jobStatus {
			pod.UID = "new"
			return jobStatus{phase: jobOver, owner: ownerGone}
		}, Leaving},
		"it changes even after the fresh read": {func(pod *corev1.Pod, times int) jobStatus {
			pod.ResourceVersion = strconv.Itoa(1 + times)
			return jobStatus{phase: jobOver, owner: ownerGone}
		}, Changed},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(1, tc.answer)
			report, counters := s.sweep(t, false)
			assert.Equal(t, tc.want, report.Findings[0].Reason)
			assert.Empty(t, s.events)
			assert.Equal(t, tc.want == Changed, value(counters.changed) == 1)
		})
	}
}

func TestALiveJobIsToldBeforeItsPodGoes(t *testing.T) {
	s := newScene(1, always(jobStatus{phase: jobLive, owner: ownerGone}))
	s.endJobErr = errors.New("502")
	report, counters := s.sweep(t, false)
	require.ErrorContains(t, report.Err(), "1 of 1 pods")
	assert.Equal(t, []int{1, 1}, []int{value(counters.protected), value(counters.readErrors)})

	s.endJobErr = nil
	report, _ = s.sweep(t, false)
	require.NoError(t, report.Err())
	assert.Equal(t, []string{"end 1", "end 1", "delete 1"}, s.events)
}

func TestAJobThatSomeoneElseClaimsFirstIsLeftAlone(t *testing.T) {
	s := newScene(1, always(jobStatus{phase: jobLive, owner: ownerGone}))
	s.claimErr = apierrors.NewConflict(corev1.Resource("secrets"), "1-state", errors.New("it has changed"))
	report, _ := s.sweep(t, false)
	assert.Equal(t, Changed, report.Findings[0].Reason)
	assert.Empty(t, s.events)
}

func TestALoneSweepWatchesAnOwner(t *testing.T) {
	const never = 1000
	for name, tc := range map[string]struct {
		// The owner is undecided for that many lookups, and from then on it is known as then.
		undecidedFor int
		then         store.Liveness
		want         Action
		waits        time.Duration
	}{
		"it is gone at once": {then: ownerGone, want: Delete},
		"it stays silent":    {undecidedFor: 10, then: ownerGone, want: Delete, waits: store.TakeoverAfter},
		"it shows life":      {undecidedFor: 2, then: ownerAlive, want: Keep, waits: 2 * watchInterval},
		"it is never known":  {undecidedFor: never, want: Keep, waits: store.TakeoverAfter + 3*watchInterval},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				source := newScene(1, func(_ *corev1.Pod, times int) jobStatus {
					if times <= tc.undecidedFor {
						return jobStatus{phase: jobOver, owner: ownerUndecided}
					}
					return jobStatus{phase: jobOver, owner: tc.then}
				})
				pass := &sweep{source: source, clock: clock.RealClock{}, limits: defaults, watchOwners: true, overSince: podFacts.lastEvent}
				began := time.Now()
				findings := pass.scan(t.Context(), []podFacts{{jobID: 1, created: began.Add(-time.Hour)}})
				assert.Equal(t, tc.want, findings[0].Action)
				assert.Equal(t, tc.waits, time.Since(began))
			})
		})
	}
}

func TestFactsOf(t *testing.T) {
	at := func(minutes int) metav1.Time { return metav1.NewTime(now.Add(time.Duration(minutes) * time.Minute)) }
	pod := newScene(1, nil).pods[0]
	pod.Status.ContainerStatuses = []corev1.ContainerStatus{
		{Name: "build", State: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{StartedAt: at(2), FinishedAt: at(3)}}},
		{Name: "helper", State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: at(1)}}},
	}
	facts := factsOf(&pod, []string{"older", "abcdefghi"}, "ci")
	assert.Equal(t, []any{int64(1), time.Hour, at(2).Time, at(3).Time}, []any{facts.jobID, facts.timeout, facts.started, facts.lastEvent()})
	assert.Zero(t, factsOf(&pod, []string{"another"}, "ci").jobID)

	pod.Status.ContainerStatuses[0].State.Terminated.StartedAt = metav1.Unix(0, 0)
	assert.Zero(t, factsOf(&pod, nil, "ci").started, "a container that could not start")
}

func BenchmarkSweep(b *testing.B) {
	for _, pods := range []int{500, 5000} {
		b.Run(strconv.Itoa(pods), func(b *testing.B) {
			s := newScene(pods, always(jobStatus{phase: jobLive}))
			for b.Loop() {
				s.sweep(b, false)
			}
		})
	}
}
