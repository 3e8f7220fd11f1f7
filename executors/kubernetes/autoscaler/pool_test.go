package autoscaler

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

func TestCallsAtRest(t *testing.T) {
	for name, room := range map[string]int{"a whole pool": 100, "a pool that finds no room": 1} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.room = room
			m := w.start(testRunner(policy{IdleCount: 3}), "a")
			w.run(time.Minute)
			for minute := range 25 {
				w.reset()
				m.SetJobs(minute)
				w.run(time.Minute)
				assert.LessOrEqual(t, w.calls, 10, "minute %d", minute)
			}
		})
	}
}

func TestARunnerWithNoPoolLooksOnce(t *testing.T) {
	for name, fault := range map[string]error{
		"it may list Deployments":     nil,
		"it may not list Deployments": apierrors.NewForbidden(appsv1.Resource("deployments"), "", errors.New("cannot list")),
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.fault = fault
			m := w.start(testRunner(), "a")
			m.SetJobs(3)
			w.run(time.Hour)
			m.Close(t.Context(), false)
			assert.Equal(t, 1, w.calls)
			assert.Empty(t, m.logs.AllEntries())
		})
	}
}

func TestPoolIsPutBack(t *testing.T) {
	runner := testRunner(policy{IdleCount: 3})
	name := deploymentName(runner, "a")
	tests := map[string]func(*world, *appsv1.Deployment){
		"scaled":     func(_ *world, d *appsv1.Deployment) { setReplicas(d, 9) },
		"edited":     func(_ *world, d *appsv1.Deployment) { d.Spec.Template.Spec.NodeSelector = map[string]string{"a": "b"} },
		"paused":     func(_ *world, d *appsv1.Deployment) { d.Spec.Paused = true },
		"unlabelled": func(_ *world, d *appsv1.Deployment) { d.Labels = nil },
		"replaced":   func(_ *world, d *appsv1.Deployment) { d.Annotations, d.Spec.Selector.MatchLabels = nil, nil },
		"deleted":    func(w *world, _ *appsv1.Deployment) { delete(w.pools, name) },
	}
	for how, edit := range tests {
		t.Run(how, func(t *testing.T) {
			w := newWorld(t)
			w.start(runner, "a")
			w.run(time.Minute)
			before := w.pools[name].DeepCopy()
			edit(w, w.pools[name])
			w.run(13 * time.Second)
			require.Contains(t, w.pools, name)
			assert.Equal(t, before.Spec, w.pools[name].Spec)
			assert.Equal(t, before.Labels, w.pools[name].Labels)
		})
	}
}

func TestReload(t *testing.T) {
	w := newWorld(t)
	m := w.start(testRunner(policy{IdleCount: 4}), "a")
	w.run(5 * time.Second)
	version := w.version
	m.Reconfigure(testRunner(policy{IdleCount: 4}))
	w.run(5 * time.Second)
	assert.Equal(t, version, w.version, "nothing changed, so nothing is written")

	broken := testRunner(policy{IdleCount: 4})
	broken.Kubernetes.MemoryRequest = "much"
	m.Reconfigure(broken)
	w.reset()
	w.run(time.Minute)
	assert.Equal(t, 1, m.timesLogged("Keeping the pause pods as they are"))

	rotated := testRunner(policy{IdleCount: 4})
	rotated.Token, rotated.ID = "glrt-ZyXwVuTsRqPo", 0
	m.Reconfigure(rotated)
	w.run(10 * time.Second)
	assert.Len(t, w.pools, 1)
	assert.Contains(t, w.pools, deploymentName(rotated, "a"))
	assert.Equal(t, [2]int{4, 4}, [2]int{w.least, w.most})

	m.Reconfigure(testRunner())
	w.run(time.Second)
	assert.Empty(t, w.pools)
}

func TestRemoval(t *testing.T) {
	w, runner := newWorld(t), testRunner(policy{IdleCount: 2})
	m := w.start(runner, "a")
	w.run(time.Minute)
	require.Equal(t, sizes{"a": 2}, w.sizes())
	m.Close(t.Context(), true)
	w.run(time.Minute)
	assert.Empty(t, w.pools, "the runner was removed")

	m = w.start(runner, "b")
	w.run(time.Minute)
	w.start(testRunner(), "c")
	w.run(10 * time.Second)
	require.Equal(t, sizes{"b": 2}, w.sizes())
	m.Close(t.Context(), false)
	w.run(3 * time.Second)
	assert.Empty(t, w.pools, "the section was removed in a rollout")
}

func TestPoolFollowsAJobAtOnce(t *testing.T) {
	w := newWorld(t)
	m := w.start(testRunner(policy{ScaleFactor: 2}), "a")
	w.run(63 * time.Second)
	assert.Empty(t, w.pools)
	m.SetJobs(1)
	w.run(time.Second)
	assert.Equal(t, sizes{"a": 2}, w.sizes())
}

func TestIdleRequestsAreThoseOfReadyPodsAndCountOnce(t *testing.T) {
	w, runner := newWorld(t), testRunner(policy{IdleCount: 5})
	runner.Kubernetes.CPURequest, runner.Kubernetes.MemoryRequest = "1500m", "2Gi"
	idle := func(m *manager) []float64 {
		all := m.reconciler.metrics.all
		return []float64{testutil.ToFloat64(all.idleCPU), testutil.ToFloat64(all.idleMemory)}
	}
	w.room = 3
	holder := w.start(runner, "a")
	w.run(time.Minute)
	twin := w.start(runner, "a")
	w.run(2 * time.Minute)
	assert.ElementsMatch(t, [][]float64{{4.5, 6 << 30}, {0, 0}}, [][]float64{idle(holder), idle(twin)})

	holder.Close(t.Context(), false)
	assert.Zero(t, testutil.CollectAndCount(holder.reconciler.metrics.all.idleCPU))
}

func TestGiveWay(t *testing.T) {
	w, runner := newWorld(t), testRunner(policy{IdleCount: 8})
	a := w.start(runner, "a")
	w.run(time.Minute)
	var steps []int
	for range 4 {
		a.GiveWay()
		w.run(time.Second)
		a.GiveWay()
		w.run(time.Second)
		steps = append(steps, w.sizes()["a"])
	}
	assert.Equal(t, []int{7, 5, 1, 0}, steps)
	w.run(quotaHold)
	assert.Equal(t, 8, w.sizes()["a"])

	draining := w.start(runner, "b")
	w.run(time.Second)
	draining.Close(t.Context(), false)
	draining.GiveWay()
	w.run(12 * time.Second)
	assert.Equal(t, sizes{"a": 7}, w.sizes(), "a manager with no pods to give asks the others")
	w.run(quotaHold)
	assert.Equal(t, sizes{"a": 8}, w.sizes())
}

// reserveAll takes every reservation that is to be had now, up to ten.
func reserveAll(t *testing.T, m *manager) []func() {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	var releases []func()
	for range 10 {
		_, release, err := m.Reserve(ctx)
		if err != nil {
			break
		}
		releases = append(releases, release)
	}
	return releases
}

func TestPreemptiveMode(t *testing.T) {
	w := newWorld(t)
	w.room = 2
	m := w.start(testRunner(policy{IdleCount: 3, PreemptiveMode: true}), "a")
	assert.Empty(t, reserveAll(t, m), "no pause pod runs yet")
	w.run(5 * time.Second)
	held := reserveAll(t, m)
	require.Len(t, held, 2, "a pending pause pod holds no room")

	held[0]()
	held[0]()
	assert.Len(t, reserveAll(t, m), 1, "a request that brought no job frees its room once")

	m.SetJobs(1)
	w.room = 1
	held[1]()
	assert.Empty(t, reserveAll(t, m), "the job has taken the room, though no listing shows it yet")
	w.run(5 * time.Second)
	assert.Empty(t, reserveAll(t, m))

	granted := make(chan error)
	go func() {
		_, _, err := m.Reserve(t.Context())
		granted <- err
	}()
	w.room = 2
	w.run(11 * time.Second)
	require.NoError(t, <-granted)
}

func TestAReservationIsRevokedWhenItsRoomGoes(t *testing.T) {
	w := newWorld(t)
	m := w.start(testRunner(policy{IdleCount: 1, PreemptiveMode: true}), "a")
	w.run(5 * time.Second)
	held, release, err := m.Reserve(t.Context())
	require.NoError(t, err)
	w.run(time.Minute)
	require.NoError(t, held.Err())

	w.room = 0
	w.run(15 * time.Second)
	require.Error(t, held.Err())
	release()
	assert.Empty(t, reserveAll(t, m))
}

func TestAReservationIsRevokedWhenAPreemptivePeriodBeginsWithNoRoom(t *testing.T) {
	for name, tt := range map[string]struct {
		room    int
		revoked bool
	}{
		"no pause pod runs": {room: 0, revoked: true},
		"a pause pod runs":  {room: 1, revoked: false},
	} {
		t.Run(name, func(t *testing.T) {
			w, later := newWorld(t), during("30-59 * * * *", 1)
			w.room, later.PreemptiveMode = tt.room, true
			m := w.start(testRunner(policy{IdleCount: 1}, later), "a")
			held, _, err := m.Reserve(t.Context())
			require.NoError(t, err)
			w.run(30 * time.Minute)
			require.NoError(t, held.Err())
			w.run(5 * time.Second)
			assert.Equal(t, tt.revoked, held.Err() != nil)
		})
	}
}

func TestPlacingAJobRevokesNoOtherReservation(t *testing.T) {
	w := newWorld(t)
	m := w.start(testRunner(policy{IdleCount: 2, PreemptiveMode: true}), "a")
	w.run(5 * time.Second)
	held, _, err := m.Reserve(t.Context())
	require.NoError(t, err)
	placed := reserveAll(t, m)[0]
	m.SetJobs(1)
	w.room = 1
	w.run(time.Second)
	placed()
	w.run(time.Minute)
	assert.NoError(t, held.Err())
}

func TestPreemptiveModeNeverDeadlocks(t *testing.T) {
	w := newWorld(t)
	atZero := w.start(testRunner(policy{ScaleFactor: 1, PreemptiveMode: true}), "a")
	w.run(time.Minute)
	assert.Len(t, reserveAll(t, atZero), 1)

	w.fault = apierrors.NewForbidden(appsv1.Resource("deployments"), "", errors.New("cannot list"))
	forbidden := w.start(testRunner(policy{IdleCount: 1, PreemptiveMode: true}), "b")
	w.run(time.Minute)
	assert.Len(t, reserveAll(t, forbidden), 10)
	assert.Equal(t, 1, forbidden.timesLogged("cannot list"))

	w.fault = errors.New("timeout")
	cutOff := w.start(testRunner(policy{IdleCount: 1, PreemptiveMode: true}), "c")
	w.run(30 * time.Second)
	assert.Empty(t, reserveAll(t, cutOff), "a short outage lets no job through")
	w.run(time.Minute)
	assert.Len(t, reserveAll(t, cutOff), 10)
}

func TestAManagerWarnsOnceOfEmptyPodsAndLeavesUnusedPoliciesToLint(t *testing.T) {
	runner := testRunner(during("* 8-17 * * *", 5), policy{})
	runner.Kubernetes.MemoryRequest = ""
	require.Len(t, Lint(runner), 2)

	m := newWorld(t).start(runner, "a")
	m.Reconfigure(runner)
	require.Len(t, m.logs.AllEntries(), 1)
	assert.Equal(t, 1, m.timesLogged("pause pods request nothing"))
}
