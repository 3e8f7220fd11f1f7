package replay

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gitlabrunner/gitlab-runner/internal/history"
)

const week = 7 * 24 * time.Hour

var (
	monday = time.Date(2026, time.March, 2, 0, 0, 0, 0, time.UTC)
	usual  = Options{Model: Model{NodeBoot: 90 * time.Second, NodeLinger: 5 * time.Minute, JobsPerNode: 1}, Zone: time.UTC}
)

// job starts so many minutes into Monday, and runs for so many.
func job(start, duration int) history.Job {
	return history.Job{Start: monday.Add(time.Duration(start) * time.Minute), Duration: time.Duration(duration) * time.Minute}
}

// pipelines returns count jobs in bursts of up to width, most of them in office hours.
func pipelines(seed uint64, count, width int, span time.Duration) []history.Job {
	random := rand.New(rand.NewPCG(seed, 0))
	var jobs []history.Job
	for len(jobs) < count {
		at := monday.Add(time.Duration(random.Int64N(int64(span))))
		if (at.Hour() < 8 || at.Hour() > 17) && random.IntN(30) > 0 {
			continue
		}
		for range min(1+random.IntN(width), count-len(jobs)) {
			jobs = append(jobs, history.Job{Start: at.Add(time.Duration(random.IntN(20)) * time.Second), Duration: time.Duration(random.IntN(2000)) * time.Second})
		}
	}
	slices.SortFunc(jobs, func(a, b history.Job) int { return a.Start.Compare(b.Start) })
	return jobs
}

func scoreOf(t *testing.T, jobs []history.Job, options Options, policies ...policy) Score {
	t.Helper()
	r := New(jobs, options)
	score, err := r.play(Candidate{Policies: policies}, window{r.first, r.end})
	require.NoError(t, err)
	return score
}

// A node boots in 2 minutes and lingers for 5. The history ends when its last job really ended.
func TestSimulation(t *testing.T) {
	type want struct{ warm, waitMinutes, idleMinutes int }
	for name, tc := range map[string]struct {
		jobs                       []history.Job
		policies                   []policy
		perNode, minNodes, maxPods int
		want                       want
	}{
		"without a pool a job waits for its node": {jobs: []history.Job{job(0, 10)}, want: want{0, 2, 0}},
		"a node that lingers serves the next job": {jobs: []history.Job{job(0, 10), job(15, 10)}, want: want{1, 2, 3}},
		"a node that has gone does not":           {jobs: []history.Job{job(0, 10), job(20, 10)}, want: want{0, 4, 5}},
		"a job that ends gives its place to one that waits": {
			jobs: []history.Job{job(0, 3), job(4, 2)}, want: want{0, 3, 0},
		},
		"a pause pod gives its place, and is replaced": {
			jobs: []history.Job{job(0, 10)}, policies: []policy{{IdleCount: 1}}, want: want{1, 0, 8},
		},
		"a burst is wider than the pool": {
			jobs: []history.Job{job(0, 10), job(0, 10), job(0, 10)}, policies: []policy{{IdleCount: 2}}, want: want{2, 2, 16},
		},
		"max_pause_pods caps the pool": {
			jobs: []history.Job{job(0, 10), job(0, 10)}, policies: []policy{{IdleCount: 5}}, maxPods: 1, want: want{1, 2, 8},
		},
		"scale_factor serves the second job": {
			jobs: []history.Job{job(0, 10), job(5, 5)}, policies: []policy{{ScaleFactor: 1}}, want: want{1, 2, 3 + 2*3},
		},
		"idle_time keeps the pool": {
			jobs: []history.Job{job(0, 1), job(30, 1)}, policies: []policy{{ScaleFactor: 1, IdleTime: time.Hour}}, want: want{1, 2, 28 + 5},
		},
		"idle_time runs out": {
			jobs: []history.Job{job(0, 1), job(30, 1)}, policies: []policy{{ScaleFactor: 1, IdleTime: 10 * time.Minute}}, want: want{0, 4, 16 + 5},
		},
		"a period warms a node before the job comes": {
			jobs:     []history.Job{job(0, 1), job(70, 1)},
			policies: []policy{{Periods: []string{"* 1 * * *"}, Timezone: "UTC", IdleCount: 1}}, want: want{1, 2, 5 + 8},
		},
		"two jobs fit on a node":  {jobs: []history.Job{job(0, 10), job(5, 5)}, perNode: 2, want: want{1, 2, 3}},
		"a node is never removed": {jobs: []history.Job{job(0, 10), job(60, 10)}, minNodes: 1, want: want{2, 0, 50}},
	} {
		t.Run(name, func(t *testing.T) {
			model := Model{NodeBoot: 2 * time.Minute, NodeLinger: 5 * time.Minute, JobsPerNode: max(tc.perNode, 1), MinNodes: tc.minNodes}
			score := scoreOf(t, tc.jobs, Options{Model: model, MaxPausePods: tc.maxPods}, tc.policies...)
			assert.Equal(t, len(tc.jobs), score.Jobs)
			assert.Equal(t, tc.want.warm, score.Warm)
			assert.InDelta(t, tc.want.waitMinutes, score.MeanWait.Minutes()*float64(score.Jobs), 1e-6)
			assert.InDelta(t, tc.want.idleMinutes, score.IdleHours*60, 1e-6)
		})
	}
}

func TestSimulationProperties(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 1))
		jobs := pipelines(seed, 1+random.IntN(200), 10, 24*time.Hour)
		model := Model{
			NodeBoot: time.Duration(1000+random.IntN(300_000)) * time.Millisecond, NodeLinger: time.Duration(random.IntN(3)) * time.Minute,
			JobsPerNode: 1 + random.IntN(4), MinNodes: random.IntN(2),
		}
		options := Options{Model: model}
		score := scoreOf(t, jobs, options, policy{IdleCount: random.IntN(4), ScaleFactor: random.Float64(), IdleTime: time.Duration(random.IntN(9)) * time.Minute})
		require.Equal(t, len(jobs), score.Jobs, "seed %d", seed)
		require.LessOrEqual(t, score.MeanWait, model.NodeBoot, "seed %d", seed)
		require.LessOrEqual(t, score.PauseHours, score.IdleHours+1e-9, "seed %d", seed)

		score = scoreOf(t, jobs, options, policy{IdleCount: widestBurst(jobs, model.NodeBoot)})
		require.Equal(t, len(jobs), score.Warm, "seed %d: a pool as wide as the widest burst", seed)
		busy := 0.0
		for _, job := range jobs {
			busy += job.Duration.Hours()
		}
		require.InDelta(t, busy, score.BusyHours, 1e-6, "seed %d", seed)
	}
}

func TestRecommend(t *testing.T) {
	steady := pipelines(1, 3000, 6, 4*week)
	growing := slices.Concat(steady[:countBefore(steady, monday.Add(2*week))], later(pipelines(2, 3000, 30, 2*week), 2*week))
	for name, tc := range map[string]struct {
		jobs    []history.Job
		percent float64
		maxPods int
		want    Outcome
	}{
		"jobs that stay alike":     {jobs: slices.Concat(pipelines(1, 1500, 6, 2*week), later(pipelines(1, 1500, 5, 2*week), 2*week)), percent: 90, want: Reached},
		"pipelines that get wider": {jobs: growing, percent: 90, want: FallsShort},
		"a cap that is too low":    {jobs: steady, percent: 99, maxPods: 1, want: Unreachable},
		"too few jobs":             {jobs: steady[:80], percent: 90, want: TooLittleHistory},
		"one job":                  {jobs: steady[:1], percent: 90, want: TooLittleHistory},
	} {
		t.Run(name, func(t *testing.T) {
			options := usual
			options.MaxPausePods = tc.maxPods
			found, err := New(tc.jobs, options).Recommend(tc.percent)
			require.NoError(t, err)
			assert.Equal(t, tc.want, found.Outcome)
			assert.Equal(t, len(tc.jobs), found.Earlier.Jobs+found.Later.Jobs)
		})
	}
}

// everyMinutes returns count jobs, of which the first starts so many minutes into Monday.
func everyMinutes(step, first, count int) []history.Job {
	var jobs []history.Job
	for i := range count {
		jobs = append(jobs, job(first+i*step, 5))
	}
	return jobs
}

func TestWhereTheHistoryIsSplit(t *testing.T) {
	const quarter = 90 * 24 * 60
	twentyDays := everyMinutes(120, 0, 240)
	for name, tc := range map[string]struct {
		jobs    []history.Job
		earlier int
		want    Outcome
	}{
		"in the middle of its time":     {slices.Concat(everyMinutes(120, 0, 50), everyMinutes(60, 6000, 100)), 50, Reached},
		"a stray job long before":       {slices.Concat([]history.Job{job(-quarter, 5)}, twentyDays), 120, Reached},
		"a stray job long after":        {slices.Concat(twentyDays, []history.Job{job(quarter, 5)}), 120, Reached},
		"after a burst with the median": {slices.Concat([]history.Job{job(-quarter, 5)}, everyMinutes(0, 0, 60), everyMinutes(120, 120, 50)), 61, Reached},
		"just enough jobs":              {slices.Concat([]history.Job{job(-quarter, 5)}, twentyDays[:99]), 50, Reached},
		"one job too few":               {slices.Concat([]history.Job{job(-quarter, 5)}, twentyDays[:98]), 49, TooLittleHistory},
		"all jobs start together":       {everyMinutes(0, 0, 200), 0, TooLittleHistory},
	} {
		t.Run(name, func(t *testing.T) {
			found, err := New(tc.jobs, usual).Recommend(90)
			require.NoError(t, err)
			assert.Equal(t, tc.want, found.Outcome)
			assert.Equal(t, tc.earlier, found.Earlier.Jobs)
			assert.Equal(t, len(tc.jobs)-tc.earlier, found.Later.Jobs)
		})
	}
}

func TestALongGapDoesNotCountAsHistory(t *testing.T) {
	stray := []history.Job{job(-90*24*60, 5)}
	for name, tc := range map[string]struct {
		jobs      []history.Job
		tooLittle bool
	}{
		"before four hours":  {everyMinutes(1, 0, 240), true},
		"before twenty days": {everyMinutes(120, 0, 240), false},
	} {
		t.Run(name, func(t *testing.T) {
			r := New(slices.Concat(stray, tc.jobs), usual)
			assert.Contains(t, strings.Join(r.Caveats(), "\n"), "Long gaps with no job make up 90 days.")
			found, err := r.Recommend(90)
			require.NoError(t, err)
			assert.Equal(t, tc.tooLittle, found.Caveat != "")
		})
	}
}

func later(jobs []history.Job, by time.Duration) []history.Job {
	for i := range jobs {
		jobs[i].Start = jobs[i].Start.Add(by)
	}
	return jobs
}

func TestTheChoiceIsCheapestAndIgnoresTheLaterJobs(t *testing.T) {
	jobs := pipelines(3, 3000, 6, 4*week)
	r := New(jobs, usual)
	found, err := r.Recommend(85)
	require.NoError(t, err)
	require.True(t, found.Earlier.Reaches(85))
	assert.NotEmpty(t, found.Candidate.Policies[len(found.Candidate.Policies)-1].Periods, "these jobs keep office hours")
	for size := range 20 {
		score, err := r.play(fixed(size), window{r.first, r.middle})
		require.NoError(t, err)
		assert.False(t, score.Reaches(85) && score.IdleHours < found.Earlier.IdleHours, "idle_count %d is cheaper", size)
	}

	again, err := New(slices.Concat(jobs, slices.Repeat(jobs[len(jobs)-1:], 500)), usual).Recommend(85)
	require.NoError(t, err)
	assert.Equal(t, found.Candidate, again.Candidate)
	assert.Equal(t, found.Earlier, again.Earlier)
	assert.Less(t, again.Later.WarmPercent(), found.Later.WarmPercent())
}

func TestAScheduleWithoutATimeZoneHasACaveat(t *testing.T) {
	for name, tc := range map[string]struct {
		policy  policy
		caveats int
	}{
		"periods alone":      {policy{Periods: []string{"* 8-17 * * *"}}, 1},
		"periods and a zone": {policy{Periods: []string{"* 8-17 * * *"}, Timezone: "UTC"}, 0},
		"no periods":         {policy{IdleCount: 1}, 0},
	} {
		t.Run(name, func(t *testing.T) {
			options := usual
			options.Present = []policy{tc.policy}
			assert.Len(t, New(pipelines(1, 300, 6, 4*week), options).Caveats(), tc.caveats)
		})
	}
}

func TestBusiestHoursMayPassMidnight(t *testing.T) {
	busy, _ := busiestHours([]history.Job{job(12*60, 1), job(23*60, 1), job(23*60, 1), job(25*60, 1), job(25*60, 1)}, time.UTC, everyDay, 0.8)
	assert.Equal(t, "* 23-1 * * *", busy.period())
}

func TestSchedulesCoverOnlyDaysThatHaveJobs(t *testing.T) {
	for name, tc := range map[string]struct {
		daysAfterMonday    []int
		compared, searched []string
	}{
		"only weekends":         {[]int{5, 6}, []string{"* 10-10 * * *"}, []string{"* 10-10 * * *"}},
		"weekdays and weekends": {[]int{0, 6}, []string{"* 10-10 * * mon-fri"}, []string{"* 10-10 * * mon-fri", "* 10-10 * * *"}},
	} {
		t.Run(name, func(t *testing.T) {
			var jobs []history.Job
			for day := range 28 {
				if slices.Contains(tc.daysAfterMonday, day%7) {
					jobs = append(jobs, everyMinutes(2, (day*24+10)*60, 30)...)
				}
			}
			r := New(jobs, usual)
			var searched []Candidate
			for _, family := range r.families() {
				searched = append(searched, family(1))
			}
			assert.Equal(t, tc.compared, periodsOf(r.samples()))
			assert.Equal(t, tc.searched, periodsOf(searched))
		})
	}
}

func periodsOf(candidates []Candidate) []string {
	var periods []string
	for _, candidate := range candidates {
		for _, policy := range candidate.Policies {
			periods = append(periods, policy.Periods...)
		}
	}
	return slices.Compact(periods)
}

// BenchmarkReplay does all the work of --warm 90.
func BenchmarkReplay(b *testing.B) {
	for _, size := range []struct{ jobs, weeks int }{{16_000, 6}, {160_000, 6}, {160_000, 60}} {
		b.Run(fmt.Sprintf("jobs=%d/weeks=%d", size.jobs, size.weeks), func(b *testing.B) {
			jobs := pipelines(1, size.jobs, 30, time.Duration(size.weeks)*week)
			for b.Loop() {
				r := New(jobs, usual)
				_, err := r.Compare()
				require.NoError(b, err)
				_, err = r.Recommend(90)
				require.NoError(b, err)
			}
		})
	}
}
