package prepull

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/labels"
)

var ourLabels = labels.Set{"pool": "ours"}

func inPool(pod labels.Set) bool { return labels.Equals(pod, ourLabels) }

func TestWhichNodesMayPull(t *testing.T) {
	pause := runnerPod{node: "n", pauseLabels: ourLabels}
	for name, c := range map[string]struct {
		pods []runnerPod
		want verb
	}{
		"our pause pod":                    {[]runnerPod{pause}, pull},
		"another pool's pause pod":         {[]runnerPod{{node: "n", pauseLabels: labels.Set{"pool": "theirs"}}}, wait},
		"only a job":                       {[]runnerPod{{node: "n"}}, wait},
		"ours, beside a running job":       {[]runnerPod{pause, {node: "n"}}, pull},
		"ours, beside a starting job":      {[]runnerPod{{node: "n", startingSince: noon}, pause}, wait},
		"ours, while a job starts far off": {[]runnerPod{{node: "other", startingSince: noon}, pause}, pull},
		"ours, beside a job that is stuck": {[]runnerPod{{node: "n", startingSince: noon.Add(-timeLimit)}, pause}, pull},
	} {
		t.Run(name, func(t *testing.T) {
			ns := nodes{}
			ns.observe("ours", inPool, c.pods, nil, noon)
			assert.Equal(t, c.want, decide(ns["n"], []image{{name: "a"}}, admitting, noon).verb)
		})
	}
}

func TestAPullThatNeverEndsIsSlowAndThenFails(t *testing.T) {
	pause := []runnerPod{{node: "n", pauseLabels: ourLabels}}
	stuck := []pullPod{{name: podName("n"), node: "n", pool: "ours", image: "a", state: pulling}}
	ns, now := nodes{}, noon
	for ; now.Sub(noon) < timeLimit; now = now.Add(10 * time.Second) {
		require.Empty(t, ns.observe("ours", inPool, pause, stuck, now))
		want := coverage{waiting: 1}
		if now.Sub(noon) >= slowAfter {
			want = coverage{slow: 1, failure: Failure{"a", "n", "the pull is still under way after 1m0s"}}
		}
		require.Equal(t, want, ns.coverage("a", new(reputation), now))
	}

	ns["n"].record(ns.observe("ours", inPool, pause, stuck, now)["n"], now)
	assert.Equal(t, coverage{failed: 1, failure: Failure{"a", "n", "the pull has not ended after 10m0s"}}, ns.coverage("a", new(reputation), now))
	assert.Equal(t, now.Add(slowFailureFactor*timeLimit), ns["n"].images["a"].next)
	assert.Empty(t, ns.observe("ours", inPool, pause, stuck, now), "a result counts once")

	ns.observe("ours", inPool, nil, nil, now.Add(forgetAfter))
	assert.Empty(t, ns)
}

func TestWhenAnImageIsDueAgain(t *testing.T) {
	worked, failure := result{image: "a"}, result{image: "a", failure: "not found"}
	for name, c := range map[string]struct {
		results []result
		wait    time.Duration
		failure string
	}{
		"a pull":                            {[]result{worked}, refreshInterval, ""},
		"a failure":                         {[]result{failure}, firstRetry, "not found"},
		"a third failure":                   {[]result{failure, failure, failure}, 4 * firstRetry, "not found"},
		"a pull after a failure":            {[]result{failure, worked}, refreshInterval, ""},
		"a failed refresh leaves the image": {[]result{worked, failure}, refreshInterval, ""},
	} {
		t.Run(name, func(t *testing.T) {
			n := nodes{}.use("n", noon)
			for _, r := range c.results {
				n.record(r, noon)
			}
			assert.Equal(t, c.failure, n.images["a"].failure)
			assert.InEpsilon(t, c.wait, n.images["a"].next.Sub(noon), 0.21, "waits have jitter")
		})
	}
}
