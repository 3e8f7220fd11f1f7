package autoscaler

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clocktest "k8s.io/utils/clock/testing"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/internal/sizing"
)

var monday = time.Date(2026, time.March, 2, 12, 0, 0, 0, time.UTC)

func testSchedule(t *testing.T, limit int, policies ...policy) schedule {
	t.Helper()
	s, err := newSchedule(&common.KubernetesAutoscalerConfig{MaxPausePods: limit, Policy: policies})
	require.NoError(t, err)
	return s
}

func during(period string, idleCount int) policy {
	return policy{Periods: []string{period}, Timezone: "UTC", IdleCount: idleCount}
}

func TestDesired(t *testing.T) {
	tests := map[string]struct {
		policies          []policy
		limit, jobs, want int
	}{
		"no policy in force wants none":           {policies: []policy{during("* * * * sun", 5)}, jobs: 9},
		"the last matching policy wins":           {policies: []policy{{IdleCount: 9}, during("* 12 * * *", 2), during("* 13 * * *", 5)}, want: 2},
		"idle_count is the floor":                 {policies: []policy{{IdleCount: 3, ScaleFactor: 0.5}}, jobs: 2, want: 3},
		"scaling rounds up":                       {policies: []policy{{ScaleFactor: 0.5}}, jobs: 5, want: 3},
		"an exact product is not rounded up":      {policies: []policy{{ScaleFactor: 1.1}}, jobs: 10, want: 11},
		"scale_factor_limit caps scaling":         {policies: []policy{{ScaleFactor: 2, ScaleFactorLimit: 4}}, jobs: 9, want: 4},
		"scale_factor_limit spares idle_count":    {policies: []policy{{IdleCount: 6, ScaleFactor: 2, ScaleFactorLimit: 4}}, jobs: 9, want: 6},
		"max_pause_pods caps everything":          {policies: []policy{{IdleCount: 6}}, limit: 2, want: 2},
		"a huge factor does not overflow":         {policies: []policy{{ScaleFactor: math.Inf(1)}}, limit: 8, jobs: 1, want: 8},
		"a huge factor still wants none for none": {policies: []policy{{ScaleFactor: math.Inf(1)}}},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			assert.Equal(t, tt.want, testSchedule(t, tt.limit, tt.policies...).desiredSize(tt.jobs, monday))
		})
	}
}

func TestCooldownCountsFromTheFallInDemand(t *testing.T) {
	clock := clocktest.NewFakeClock(monday)
	d := newDemand(clock)
	d.setSchedule(testSchedule(t, 0, policy{ScaleFactor: 2, IdleTime: time.Minute}))
	d.setJobs(3)
	clock.Step(time.Hour)
	d.setJobs(1)
	clock.Step(59 * time.Second)
	assert.Equal(t, 6, d.need().target)
	clock.Step(time.Second)
	assert.Equal(t, 2, d.need().target)

	d.setJobs(0)
	d.setSchedule(testSchedule(t, 0, policy{ScaleFactor: 2, IdleTime: time.Minute}))
	assert.Equal(t, 2, d.need().target, "a reload that changes no policy keeps the cooldown")
	d.setSchedule(testSchedule(t, 1, policy{ScaleFactor: 2, IdleTime: time.Minute}))
	assert.Equal(t, 0, d.need().target, "an edit applies at once")
}

func TestReadingTheNeedChangesNothing(t *testing.T) {
	clock := clocktest.NewFakeClock(monday)
	d := newDemand(clock)
	d.setSchedule(testSchedule(t, 0, during("* 13 * * *", 4)))
	cooldown, changed := d.cooldown, d.changed
	clock.Step(time.Hour)

	assert.Equal(t, 4, d.need().target)
	assert.Equal(t, cooldown, d.cooldown)
	assert.Equal(t, changed, d.changed, "waiters were woken")
}

// Random policies meet random load across the night on which Berlin's clocks go back.
func TestPolicyProperties(t *testing.T) {
	for seed := range uint64(60) {
		random := rand.New(rand.NewPCG(seed, 0))
		limit, idleTime := random.IntN(12), time.Duration(random.IntN(20))*time.Minute
		policies := make([]policy, 1+random.IntN(3))
		for i := range policies {
			policies[i] = policy{
				Periods: []string{fmt.Sprintf("* %d-%d * * *", random.IntN(4), 3+random.IntN(4))}, Timezone: "Europe/Berlin",
				IdleCount: random.IntN(5), ScaleFactor: float64(random.IntN(8)) / 4, ScaleFactorLimit: random.IntN(9), IdleTime: idleTime,
			}
		}
		s := testSchedule(t, limit, policies...)
		clock := clocktest.NewFakeClock(time.Date(2026, time.October, 24, 21, 0, 0, 0, time.UTC))
		d := newDemand(clock)
		d.setSchedule(s)

		last, lastMet := d.need(), clock.Now()
		for range 600 {
			clock.Step(time.Duration(random.IntN(120)) * time.Second)
			d.tick()
			now := clock.Now()
			if between := d.need(); between.desiredSize >= between.target {
				if between.target < last.target {
					require.GreaterOrEqual(t, now.Sub(lastMet), min(idleTime, sizing.NoPolicyIdleTime), "seed %d: shrank early", seed)
				}
				last, lastMet = between, now
			}
			if random.IntN(5) == 0 {
				d.setJobs(random.IntN(10))
			}
			n := d.need()
			require.GreaterOrEqual(t, n.target, n.desiredSize, "seed %d: growth waited", seed)
			require.Equal(t, n.target, sizing.Capped(n.target, limit), "seed %d: past max_pause_pods", seed)
			if n.target < last.target {
				require.GreaterOrEqual(t, now.Sub(lastMet), min(idleTime, sizing.NoPolicyIdleTime), "seed %d: shrank early", seed)
			}
			if n.target == n.desiredSize {
				lastMet = now
			}
			require.LessOrEqual(t, now.Sub(lastMet), max(idleTime, sizing.NoPolicyIdleTime), "seed %d: held too long", seed)
			last = n
		}
		clock.Step(time.Hour)
		require.Zero(t, d.need().target, "seed %d: not at zero outside every period", seed)
	}
}

func TestForecastFollowsDaylightSaving(t *testing.T) {
	config := &common.KubernetesAutoscalerConfig{Policy: []policy{
		{Periods: []string{"* 1-3 * * *"}, Timezone: "Europe/Berlin", IdleCount: 1, IdleTime: 10 * time.Minute},
	}}
	for name, tt := range map[string]struct {
		day     string
		minutes int
	}{
		"the clocks go forward": {day: "2026-03-28", minutes: 130},
		"an ordinary night":     {day: "2026-06-01", minutes: 190},
		"the clocks go back":    {day: "2026-10-24", minutes: 250},
	} {
		t.Run(name, func(t *testing.T) {
			start, err := time.Parse(time.DateTime, tt.day+" 12:00:00")
			require.NoError(t, err)
			sizes, err := Forecast(config, 0, start, start.Add(24*time.Hour))
			require.NoError(t, err)
			minutes := 0
			for _, size := range sizes {
				minutes += size
			}
			assert.Equal(t, tt.minutes, minutes)
		})
	}
}

func TestLint(t *testing.T) {
	office := during("* 8-17 * * mon-fri", 5)
	tests := map[string]struct {
		policies []policy
		want     string
	}{
		"no pool":                         {},
		"the general policy first":        {policies: []policy{{}, office}},
		"one day a year is enough":        {policies: []policy{during("* * 29 2 *", 1), during("* * 1-28 * *", 1)}},
		"the general policy last":         {policies: []policy{office, {}}, want: "policy[0]: never applies, because the last matching policy wins and policy[1]"},
		"hidden by two policies together": {policies: []policy{office, during("* 0-11 * * *", 1), during("* 12-23 * * *", 1)}, want: "policy[0]: never"},
		"a date that does not exist":      {policies: []policy{during("* * 30 2 *", 1)}, want: "no date that exists"},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			warnings := Lint(testRunner(tt.policies...))
			if tt.want == "" {
				assert.Empty(t, warnings)
				return
			}
			require.Len(t, warnings, 1)
			assert.Contains(t, warnings[0], tt.want)
		})
	}

	runner := testRunner(office)
	runner.Kubernetes.MemoryRequest = ""
	assert.Equal(t, []string{"kubernetes.autoscaler: pause pods request nothing, so they hold no room; set cpu_request and memory_request"}, Lint(runner))
}

func TestDescribe(t *testing.T) {
	assert.Equal(t, "none", Describe(testRunner()))
	assert.Equal(t, "2 pause pods", Describe(testRunner(policy{IdleCount: 2})))
	assert.Equal(t, "up to 5 pause pods by schedule, more as jobs run", Describe(testRunner(policy{ScaleFactor: 1}, during("* 8 * * *", 5))))
}
