package autoscaler

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/cluster"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/managerpod"
	"github.com/gitlabrunner/gitlab-runner/internal/poolrecord"
)

type sizes = map[string]int

func TestHandOver(t *testing.T) {
	eight := testRunner(policy{IdleCount: 8})
	tests := map[string]struct {
		change func(*testing.T, *world, *manager)
		within time.Duration
	}{
		"restart": {within: 10 * time.Second, change: func(t *testing.T, w *world, old *manager) {
			old.Close(t.Context(), false)
			w.run(30 * time.Second)
			w.start(eight, "new")
		}},
		"crash": {within: time.Minute, change: func(_ *testing.T, w *world, old *manager) {
			w.kill(old)
			w.start(eight, "new")
		}},
		"rollout with a short overlap": {within: 10 * time.Second, change: func(t *testing.T, w *world, old *manager) {
			w.start(eight, "new")
			w.run(15 * time.Second)
			old.Close(t.Context(), false)
		}},
		"rollout whose new pod is slow to get ready": {within: 10 * time.Second, change: func(t *testing.T, w *world, old *manager) {
			w.start(eight, "new").reconciler.pod = "runner-77aa-new"
			w.run(3 * time.Minute)
			old.Close(t.Context(), false)
		}},
		"crash, and a token rotated meanwhile": {within: time.Minute, change: func(_ *testing.T, w *world, old *manager) {
			w.kill(old)
			rotated := *eight
			rotated.Token = "glrt-ZyXwVuTsRqPo"
			w.start(&rotated, "new")
		}},
		"crash of the successor halfway": {within: time.Minute, change: func(t *testing.T, w *world, old *manager) {
			old.Close(t.Context(), false)
			between := w.start(eight, "between")
			w.run(2 * time.Second)
			w.kill(between)
			w.start(eight, "new")
		}},
	}
	for name, tt := range tests {
		for offset := time.Duration(0); offset < heartbeatInterval; offset += 6 * time.Second {
			t.Run(fmt.Sprint(name, " at ", offset), func(t *testing.T) {
				w := newWorld(t)
				old := w.start(eight, "old")
				w.run(time.Minute + offset)
				w.reset()
				tt.change(t, w, old)
				w.run(tt.within)
				assert.Equal(t, sizes{"new": 8}, w.sizes())
				w.run(10 * time.Minute)
				assert.Equal(t, sizes{"new": 8}, w.sizes())
				assert.Equal(t, 8, w.least, "room was dropped")
				assert.Equal(t, 8, w.most, "room was held twice")
			})
		}
	}
}

// register starts a manager as a legacy token does: with a token, a runner ID and a system ID of its own.
func (w *world) register(id int64, workload types.UID, pod, name string) *manager {
	runner := testRunner(policy{IdleCount: 8})
	runner.ID, runner.Token, runner.Name = id, fmt.Sprint(id, "bCdEfGhIjKlMnOp"), cmp.Or(name, pod)
	m := w.start(runner, strconv.FormatInt(id, 10))
	m.reconciler.pod = pod
	m.reconciler.findWorkload = func(context.Context, *cluster.Client) (*managerpod.Workload, error) {
		return &managerpod.Workload{Reference: metav1.OwnerReference{UID: workload}}, nil
	}
	return m
}

func TestHandOverToANewRegistration(t *testing.T) {
	for how, name := range map[string]string{"the runner has a fixed name": "ci", "the runner is named after its pod": ""} {
		t.Run(how, func(t *testing.T) {
			w := newWorld(t)
			old := w.register(1, "chart", "runner-5d4f-a", name)
			w.run(time.Minute)
			w.reset()
			rolled := w.register(2, "chart", "runner-77aa-b", name)
			w.run(time.Minute)
			old.Close(t.Context(), false)
			w.run(10 * time.Second)
			require.Equal(t, sizes{"2": 8}, w.sizes())

			w.kill(rolled)
			w.register(3, "chart", "runner-77aa-c", name)
			w.run(time.Minute)
			assert.Equal(t, sizes{"3": 8}, w.sizes())
			assert.Equal(t, [2]int{8, 8}, [2]int{w.least, w.most})
		})
	}
}

func TestOtherRegistrationsAreOtherRunners(t *testing.T) {
	w := newWorld(t)
	w.register(1, "chart", "runner-5d4f-a", "ci")
	w.run(time.Minute)
	w.register(2, "chart", "runner-5d4f-a", "ci")
	w.register(3, "chart", "runner-77aa-b", "other")
	w.register(4, "other", "runner-77aa-c", "ci")
	w.run(time.Second)
	assert.Equal(t, sizes{"1": 8, "2": 8, "3": 8, "4": 8}, w.sizes())
}

func TestHandOverKeepsTheCooldown(t *testing.T) {
	w, runner := newWorld(t), testRunner(policy{ScaleFactor: 1, IdleTime: 5 * time.Minute})
	old := w.start(runner, "old")
	old.SetJobs(4)
	w.run(time.Minute)
	old.Close(t.Context(), false)
	w.start(runner, "new")
	w.run(4 * time.Minute)
	assert.Equal(t, sizes{"new": 4}, w.sizes())
	w.run(62 * time.Second)
	assert.Equal(t, sizes{"new": 0}, w.sizes())
}

func TestLiveManagersKeepAPoolEach(t *testing.T) {
	w, runner := newWorld(t), testRunner(policy{IdleCount: 2})
	a := w.start(runner, "a")
	w.run(time.Minute)
	b := w.start(runner, "b")
	w.run(25 * time.Second)
	require.Equal(t, sizes{"a": 2, "b": 2}, w.sizes())

	w.reset()
	w.fault = errors.New("connection refused")
	w.run(20 * time.Minute)
	w.fault = nil
	w.run(5 * time.Minute)
	assert.Zero(t, a.timesLogged("Took over")+b.timesLogged("Took over"), "an outage is not a death")

	w.kill(b)
	c := w.start(runner, "c")
	w.run(time.Minute)
	assert.Equal(t, sizes{"a": 2, "c": 2}, w.sizes())
	assert.Equal(t, [2]int{4, 4}, [2]int{w.least, w.most}, "the successor gets the pool, not the peer")
	assert.Positive(t, c.timesLogged("Took over"))

	w.kill(c)
	w.run(90 * time.Second)
	assert.Equal(t, sizes{"a": 2}, w.sizes(), "with no successor, the peer clears it up")
}

func TestASlowClockIsNotDeath(t *testing.T) {
	w, runner := newWorld(t), testRunner(policy{IdleCount: 2})
	w.start(runner, "a")
	w.run(time.Minute)
	w.start(runner, "b")
	for range 300 {
		d := w.pools[deploymentName(runner, "a")]
		if poolrecord.HeartbeatAge(d, w.clock.Now()) < time.Minute {
			d.Annotations[poolrecord.AnnotationHeartbeat] = w.clock.Now().Add(-5 * time.Minute).Format(time.RFC3339)
		}
		w.run(time.Second)
	}
	assert.Equal(t, sizes{"a": 2, "b": 2}, w.sizes())
	assert.Zero(t, w.managers[1].timesLogged("Took over"))
}

func TestManagersWithOneSystemIDShareAPool(t *testing.T) {
	w := newWorld(t)
	first := w.start(testRunner(policy{IdleCount: 2}), "same")
	w.run(time.Minute)
	second := w.start(testRunner(policy{IdleCount: 3}), "same")
	w.run(time.Second)
	w.reset()
	w.run(10 * time.Minute)
	assert.Equal(t, [2]int{3, 3}, [2]int{w.least, w.most}, "they fight")
	assert.Equal(t, 1, first.timesLogged("Another manager keeps"))

	second.Close(t.Context(), false)
	w.run(11 * time.Second)
	assert.Equal(t, sizes{"same": 2}, w.sizes())
}

func TestANamesakeShrinksAPoolOnlyIfItsHolderIsDead(t *testing.T) {
	for name, tt := range map[string]struct {
		policies []policy
		after    sizes
		warnings int
	}{
		"a smaller pool": {[]policy{{IdleCount: 1}}, sizes{"same": 1}, 1},
		"no pool":        {nil, sizes{}, 0},
	} {
		for offset := time.Duration(0); offset < heartbeatInterval; offset += 6 * time.Second {
			t.Run(fmt.Sprint(name, " at ", offset), func(t *testing.T) {
				w := newWorld(t)
				first := w.start(testRunner(policy{IdleCount: 3}), "same")
				w.run(time.Minute + offset)
				w.reset()
				second := w.start(testRunner(tt.policies...), "same")
				w.run(10*time.Minute + offset)
				assert.Equal(t, [2]int{3, 3}, [2]int{w.least, w.most})
				assert.Equal(t, [2]int{0, tt.warnings}, [2]int{first.timesLogged("Another manager"), second.timesLogged("Another manager")})

				w.kill(first)
				w.kill(second)
				restarted := w.start(testRunner(tt.policies...), "same")
				w.run(35 * time.Second)
				assert.Equal(t, tt.after, w.sizes())
				assert.Zero(t, restarted.timesLogged("Another manager"))
			})
		}
	}
}

func TestARestartKeepsTheRoomOfJobsThatItHasYetToAdopt(t *testing.T) {
	w, runner := newWorld(t), testRunner(policy{ScaleFactor: 1})
	crashed := w.start(runner, "same")
	crashed.SetJobs(4)
	w.run(time.Minute)
	w.kill(crashed)
	w.reset()
	restarted := w.start(runner, "same")
	for jobs := range 6 {
		restarted.SetJobs(jobs)
		w.run(time.Second)
	}
	assert.Equal(t, [2]int{4, 5}, [2]int{w.least, w.most})
}

func TestPoolsThatOthersLeft(t *testing.T) {
	const other = "glrt-ZyXwVuTsRqPo"
	tests := map[string]struct {
		token, record string
		age           time.Duration
		// The pool is there after kept and, unless gone is 0, no longer after gone.
		kept, gone time.Duration
	}{
		"upstream's, long dead":          {age: 2 * time.Hour, gone: 5 * time.Second},
		"upstream's, just dead":          {kept: 75 * time.Second, gone: 90 * time.Second},
		"a later format":                 {record: `{"format":2}`, kept: 75 * time.Second, gone: 90 * time.Second},
		"another runner's, by upstream":  {token: other, kept: 59 * time.Minute, gone: 61 * time.Minute},
		"another runner's, released":     {token: other, record: `{"format":1,"holder":"x","released":true}`, kept: 4 * time.Minute, gone: 6 * time.Minute},
		"another runner's, no heartbeat": {token: other, age: -1, kept: 2 * time.Hour},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			w, theirs := newWorld(t), testRunner(policy{IdleCount: 2})
			if tt.token != "" {
				theirs.Token = tt.token
			}
			d, err := Deployment(theirs, "left", monday)
			require.NoError(t, err)
			d.Annotations = map[string]string{poolrecord.AnnotationRecord: tt.record}
			if tt.age >= 0 {
				d.Annotations[poolrecord.AnnotationHeartbeat] = monday.Add(-tt.age).Format(time.RFC3339)
			}
			w.store(d)
			w.start(testRunner(policy{IdleCount: 2}), "new")
			w.run(tt.kept)
			assert.Equal(t, 2, w.sizes()["left"])
			if tt.gone > 0 {
				w.run(tt.gone - tt.kept)
				assert.Equal(t, sizes{"new": 2}, w.sizes())
			}
		})
	}
}

func TestOtherRevision(t *testing.T) {
	for name, tt := range map[string]struct {
		a, b string
		want bool
	}{
		"another template hash":  {a: "gitlab-runner-5d4f-abcde", b: "gitlab-runner-77aa-fghij", want: true},
		"the same template hash": {a: "gitlab-runner-5d4f-abcde", b: "gitlab-runner-5d4f-fghij"},
		"another Deployment":     {a: "blue-5d4f-abcde", b: "green-77aa-fghij"},
		"a StatefulSet's pods":   {a: "runner-0", b: "runner-1"},
		"managers outside pods":  {},
	} {
		t.Run(name, func(t *testing.T) { assert.Equal(t, tt.want, otherRevision(tt.a, tt.b)) })
	}
}
