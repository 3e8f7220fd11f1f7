package autoscaler

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gitlabrunner/gitlab-runner/internal/poolrecord"
)

// seenPool describes a pool of four pods as a manager has seen it at the time monday.
type seenPool struct {
	name string
	// record is zero for a pool of upstream's runner.
	record poolrecord.Record
	// age is that of the heartbeat by its timestamp, and watched is how long we have seen it unchanged.
	age, watched                  time.Duration
	renewed, otherToken, deleting bool
}

func (p seenPool) observation(t *testing.T) observation {
	d := &appsv1.Deployment{}
	d.Name, d.UID, d.Labels = p.name, types.UID(p.name), map[string]string{labelShortToken: "token"}
	setReplicas(d, 4)
	require.NoError(t, p.record.Annotate(d, monday.Add(-p.age)))
	if p.record == (poolrecord.Record{}) {
		delete(d.Annotations, poolrecord.AnnotationRecord)
	}
	if p.otherToken {
		d.Labels[labelShortToken] = "other"
	}
	if p.deleting {
		d.DeletionTimestamp = &metav1.Time{Time: monday}
	}
	return observation{deployment: d, since: monday.Add(-p.watched), renewed: p.renewed}
}

func TestClassify(t *testing.T) {
	const second, minute = time.Second, time.Minute
	type states = map[string]ownership
	me := identity{
		name: "mine", shortToken: "token",
		record: poolrecord.Record{Holder: "me", Runner: "runner", WorkloadKey: "chart", Pod: "ci-new-a"},
	}
	live, released := poolrecord.Record{Holder: "x", Pod: "ci-new-b"}, poolrecord.Record{Holder: "x", Released: true}
	tests := map[string]struct {
		phase  phase
		target int
		uptime time.Duration
		pools  []seenPool
		want   states
		next   phase
	}{
		"an empty namespace ends the hand-over": {want: states{}, next: phaseSteady},
		"pools with our record are ours under any name": {
			phase: phaseSteady,
			pools: []seenPool{{name: "mine", record: me.record}, {name: "old", record: me.record, otherToken: true}},
			want:  states{"mine": owned, "old": inherited}, next: phaseSteady,
		},
		"a pool that is being deleted is left alone": {
			pools: []seenPool{{name: "mine", record: me.record, deleting: true}},
			want:  states{"mine": terminating}, next: phaseSteady,
		},
		"a restart takes all the pools of its former self at once": {
			target: 4, pools: []seenPool{{name: "mine", record: live}, {name: "old", record: live}},
			want: states{"mine": owned, "old": inherited}, next: phaseSteady,
		},
		"a restart that would shrink the pool waits for a heartbeat": {
			phase: phaseConfirming, target: 3, pools: []seenPool{{name: "mine", record: live, watched: 29 * second}},
			want: states{"mine": unconfirmed}, next: phaseConfirming,
		},
		"the wait ends when no heartbeat comes": {
			phase: phaseConfirming, target: 3, pools: []seenPool{{name: "mine", record: live, watched: 30 * second}},
			want: states{"mine": owned}, next: phaseSteady,
		},
		"the wait ends when a heartbeat comes": {
			phase: phaseConfirming, target: 3, pools: []seenPool{{name: "mine", record: live, renewed: true}},
			want: states{"mine": shared}, next: phaseSteady,
		},
		"a pool that was taken from us is not taken back": {
			phase: phaseSteady, target: 9, pools: []seenPool{{name: "mine", record: live, watched: 49 * second}},
			want: states{"mine": shared}, next: phaseSteady,
		},
		"a shared pool is taken when its holder falls silent": {
			phase: phaseSteady, pools: []seenPool{{name: "mine", record: live, watched: 50 * second}},
			want: states{"mine": owned}, next: phaseSteady,
		},
		"a pool with our name and no record is taken at once": {
			target: noPool, pools: []seenPool{{name: "mine"}},
			want: states{"mine": owned}, next: phaseSteady,
		},
		"a new manager can wait for two holders": {
			pools: []seenPool{{name: "mine", record: live}, {name: "old", record: poolrecord.Record{Holder: "y"}}},
			want:  states{"mine": unconfirmed, "old": awaited}, next: phaseConfirmingAndAwaiting,
		},
		"a live pool is awaited during a short overlap": {
			phase: phaseAwaiting, uptime: 19 * second, pools: []seenPool{{name: "old", record: live, renewed: true}},
			want: states{"old": awaited}, next: phaseAwaiting,
		},
		"a live pool is a peer's after the overlap": {
			phase: phaseAwaiting, uptime: 20 * second, pools: []seenPool{{name: "old", record: live, renewed: true}},
			want: states{"old": foreign}, next: phaseSteady,
		},
		"a pool of another revision is awaited for longer": {
			phase: phaseAwaiting, uptime: 4 * minute,
			pools: []seenPool{{name: "old", record: poolrecord.Record{Holder: "x", Pod: "ci-old-b"}, renewed: true}},
			want:  states{"old": awaited}, next: phaseAwaiting,
		},
		"a rollout that never ends leaves a peer": {
			phase: phaseAwaiting, uptime: 5 * minute,
			pools: []seenPool{{name: "old", record: poolrecord.Record{Holder: "x", Pod: "ci-old-b"}, renewed: true}},
			want:  states{"old": foreign}, next: phaseSteady,
		},
		"a successor inherits a released pool and awaits no other": {
			pools: []seenPool{{name: "old", record: released}, {name: "peer", record: poolrecord.Record{Holder: "y"}}},
			want:  states{"old": inherited, "peer": foreign}, next: phaseSteady,
		},
		"a peer leaves a released pool to a successor at first": {
			phase: phaseSteady, pools: []seenPool{{name: "old", record: released, watched: 19 * second}},
			want: states{"old": foreign}, next: phaseSteady,
		},
		"a peer inherits a released pool that no successor takes": {
			phase: phaseSteady, pools: []seenPool{{name: "old", record: released, watched: 20 * second}},
			want: states{"old": inherited}, next: phaseSteady,
		},
		"an old timestamp may come from a slow clock": {
			pools: []seenPool{{name: "old", record: live, age: 9 * minute}},
			want:  states{"old": awaited}, next: phaseAwaiting,
		},
		"an old timestamp counts once a heartbeat is missed": {
			phase: phaseAwaiting, pools: []seenPool{{name: "old", record: live, age: minute, watched: 25 * second}},
			want: states{"old": inherited}, next: phaseSteady,
		},
		"a very old timestamp counts at start": {
			pools: []seenPool{{name: "old", record: live, age: 10 * minute}},
			want:  states{"old": inherited}, next: phaseSteady,
		},
		"a very old timestamp does not count after an outage": {
			phase: phaseSteady, pools: []seenPool{{name: "old", record: live, age: time.Hour}},
			want: states{"old": foreign}, next: phaseSteady,
		},
		"upstream's heartbeat may take longer": {
			phase: phaseSteady, pools: []seenPool{{name: "a", watched: 79 * second}, {name: "b", watched: 80 * second}},
			want: states{"a": foreign, "b": inherited}, next: phaseSteady,
		},
		"our runner is recognised under another token": {
			pools: []seenPool{
				{name: "rotated", otherToken: true, record: poolrecord.Record{Holder: "x", Runner: "runner"}},
				{name: "registered", otherToken: true, record: poolrecord.Record{Holder: "y", WorkloadKey: "chart"}},
				{name: "in our pod", otherToken: true, record: poolrecord.Record{Holder: "z", WorkloadKey: "chart", Pod: "ci-new-a"}},
			},
			want: states{"rotated": awaited, "registered": awaited, "in our pod": foreign}, next: phaseAwaiting,
		},
		"another runner's pool is abandoned after a long silence": {
			phase: phaseSteady,
			pools: []seenPool{
				{name: "quiet", otherToken: true, record: released, watched: 4 * minute},
				{name: "gone", otherToken: true, record: live, watched: 5 * minute},
				{name: "upstream quiet", otherToken: true, age: 59 * minute, watched: minute},
				{name: "upstream gone", otherToken: true, age: time.Hour, watched: minute},
			},
			want: states{"quiet": foreign, "gone": abandoned, "upstream quiet": foreign, "upstream gone": abandoned},
			next: phaseSteady,
		},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			s := snapshot{phase: tt.phase, me: me, target: tt.target, started: monday.Add(-tt.uptime), now: monday}
			for _, p := range tt.pools {
				s.pools = append(s.pools, p.observation(t))
			}
			pools, next := s.classify()
			got := states{}
			for state, deployments := range pools {
				for _, d := range deployments {
					got[d.Name] = state
				}
			}
			assert.Equal(t, tt.want, got)
			assert.Equal(t, tt.next, next)
		})
	}
}

func TestHealthAfter(t *testing.T) {
	outage := errors.New("timeout")
	tests := map[string]struct {
		err          error
		sinceSuccess time.Duration
		podsBlocked  bool
		want         health
	}{
		"a pass that succeeds":          {want: healthy},
		"pods that are refused":         {podsBlocked: true, want: degraded},
		"a short outage":                {err: outage, sinceSuccess: 59 * time.Second, want: retrying},
		"a long outage":                 {err: outage, sinceSuccess: time.Minute, want: failed},
		"an outage with refused pods":   {err: outage, podsBlocked: true, want: failed},
		"an error that will not change": {err: apierrors.NewBadRequest("no"), want: failed},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			assert.Equal(t, tt.want, healthAfter(tt.err, tt.sinceSuccess, tt.podsBlocked))
		})
	}
}

// Managers of different releases share a namespace, so these bytes must not change within format 1.
func TestRecordFormat1(t *testing.T) {
	stored := map[string]string{
		"runner.gitlab.com/pause-heartbeat": "2026-03-02T12:00:00Z",
		"runner.gitlab.com/pause-holder": `{"format":1,"holder":"h","released":true,"runner":"9bd0150b35e78051",` +
			`"lineage":"b2246343d89eebf8","pod":"p","cooldown":{"size":2,"until":"2026-03-02T12:00:00Z","schedule":"s"}}`,
	}
	runner := testRunner()
	r := newIdentity(runner, "a").record
	r.Format, r.Holder, r.Released, r.Pod = 1, "h", true, "p"
	r.WorkloadKey = workloadKey(runner, "chart", "p")
	r.Cooldown = poolrecord.Cooldown{Size: 2, Until: monday, Schedule: "s"}
	assert.Equal(t, r, poolrecord.Read(&appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Annotations: stored}}))

	d := &appsv1.Deployment{}
	d.Annotations = map[string]string{"runner.gitlab.com/pause-give-way": "2026-03-02T11:59:59Z"}
	assert.True(t, poolrecord.ShrinkRequested(d))
	require.NoError(t, r.Annotate(d, monday))
	assert.Equal(t, stored, d.Annotations)
}
