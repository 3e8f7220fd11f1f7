package manager

import (
	"errors"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gitlabrunner/gitlab-runner/common"
)

func TestSIGQUITLetsJobsFinishAndTakesNoMore(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		job := w.submit("a", 1)[0]
		w.start(configOf(2, entry("a")))
		w.signal(syscall.SIGQUIT)
		w.signal(syscall.SIGQUIT)
		late := w.submit("a", 1)[0]
		w.rewrite(configOf(2, entry("a"), entry("b")))
		w.pass(time.Hour)
		assert.Equal(t, []string{"running", ""}, []string{job.state, late.state})
		assert.Equal(t, []string{"open", "retire removed=false"}, w.site("a").events)
		assert.Empty(t, w.site("b").events)
		_, state := w.get("/debug/process/state")
		assert.Equal(t, "graceful-shutdown\n", state)
		require.Empty(t, w.exit)

		job.finish(outcome{})
		require.NoError(t, <-w.exit)
		assert.Contains(t, w.site("a").events, "close")
	})
}

func TestSIGQUITCutsASettledLongPollAtOnce(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.start(configOf(1, entry("a")))
		w.pass(longPollSettles)
		w.signal(syscall.SIGQUIT)
		require.Len(t, w.exit, 1)
		assert.NoError(t, <-w.exit)
	})
}

func TestAJobThatGitLabIsAssigningSurvivesTheSignal(t *testing.T) {
	for name, tc := range map[string]struct {
		signal os.Signal
		want   string
	}{
		"SIGQUIT runs it":                   {signal: syscall.SIGQUIT, want: "running"},
		"SIGTERM receives it and aborts it": {signal: syscall.SIGTERM, want: "aborted"},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(t *testing.T, w *world) {
				w.site("a").railsTakes = 10 * time.Second
				job := w.submit("a", 1)[0]
				w.start(configOf(1, entry("a")))
				w.signal(tc.signal)
				w.pass(10 * time.Second)
				assert.Equal(t, tc.want, job.state)
			})
		})
	}
}

func TestSIGTERM(t *testing.T) {
	for name, tc := range map[string]struct {
		signals      []os.Signal
		ignoresAbort bool
		after        time.Duration
		err          string
	}{
		"aborts jobs":                {signals: []os.Signal{syscall.SIGTERM}},
		"aborts jobs during a drain": {signals: []os.Signal{syscall.SIGQUIT, syscall.SIGINT}},
		"waits shutdown_timeout":     {signals: []os.Signal{syscall.SIGTERM}, ignoresAbort: true, after: 30 * time.Second, err: "shutdown_timeout passed with 1 jobs"},
		"gives up when sent twice":   {signals: []os.Signal{syscall.SIGTERM, syscall.SIGTERM}, ignoresAbort: true, err: "second signal"},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(t *testing.T, w *world) {
				job := w.submit("a", 1, func(j *fakeJob) { j.ignoresAbort = tc.ignoresAbort })[0]
				w.start(configOf(1, entry("a")))
				began := time.Now()
				for _, signal := range tc.signals {
					w.signal(signal)
				}
				err := <-w.exit
				assert.Equal(t, tc.after, time.Since(began))
				if tc.ignoresAbort {
					job.finish(outcome{})
					assert.ErrorContains(t, err, tc.err)
					return
				}
				require.NoError(t, err)
				assert.Equal(t, "aborted", job.state)
			})
		})
	}
}

func TestASingleRunEnds(t *testing.T) {
	t.Run("after its jobs", func(t *testing.T) {
		inWorld(t, func(t *testing.T, w *world) {
			w.manager.maxJobs = 2
			jobs := w.submit("a", 3)
			w.start(configOf(1, entry("a")))
			jobs[0].finish(outcome{})
			jobs[1].finish(outcome{})
			require.NoError(t, <-w.exit)
			assert.Len(t, w.site("a").queue, 1)
		})
	})
	t.Run("when idle, counted from its last job", func(t *testing.T) {
		inWorld(t, func(t *testing.T, w *world) {
			w.manager.idleLimit = 20 * time.Second
			job := w.submit("a", 1)[0]
			w.start(configOf(1, entry("a")))
			w.pass(time.Minute)
			job.finish(outcome{})
			ended := time.Now()
			require.NoError(t, <-w.exit)
			assert.Equal(t, 20*time.Second, time.Since(ended))
		})
	})
}

func TestReloadLeavesRunningJobsAlone(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		a, b, c := w.submit("a", 2), w.submit("b", 1), w.submit("c", 1)
		w.start(configOf(9, entry("a", limit(1)), entry("b"), entry("same")))
		w.rewrite(configOf(9, entry("same"), entry("c"), entry("a", limit(2))))
		w.pass(moment)
		assert.Equal(t, []int{2, 1, 1}, []int{runningOf(a), runningOf(b), runningOf(c)})
		assert.Equal(t, []int{1, 2}, []int{a[0].config.Limit, a[1].config.Limit})
		assert.Equal(t, []string{"open", "reconfigure glrt-a"}, w.site("a").events)
		assert.Equal(t, []string{"open"}, w.site("same").events)

		w.pass(time.Minute)
		assert.Equal(t, []string{"open", "retire removed=true"}, w.site("b").events)
		b[0].finish(outcome{})
		assert.Equal(t, []string{"open", "retire removed=true", "close"}, w.site("b").events)
	})
}

func TestAFileThatDoesNotLoadIsRefusedWholeAndSaidOnce(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.start(configOf(1, entry("a")))
		w.with(func() { w.loadErr = errors.New("line 3: bad") })
		w.rewrite(nil)
		jobs := w.submit("a", 2)
		w.pass(time.Minute)
		assert.Equal(t, 1, runningOf(jobs))
		assert.Equal(t, []string{"open"}, w.site("a").events)
		assert.Equal(t, 1, w.timesLogged("line 3: bad"))
	})
}

func TestAFileThatIsHalfWrittenIsNotTakenUp(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.start(configOf(1, entry("a")))
		w.with(func() { w.file, w.version = configOf(1), 1 })
		w.pass(reloadInterval)
		w.rewrite(configOf(2, entry("a")))
		assert.Equal(t, []string{"open"}, w.site("a").events)
	})
}

func TestSIGHUPReloadsAtOnce(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.start(configOf(1))
		w.with(func() {
			w.file = configOf(1, entry("a"))
		})
		w.signal(syscall.SIGHUP)
		assert.Equal(t, []string{"open"}, w.site("a").events)
	})
}

func TestMatch(t *testing.T) {
	type runners = []*common.RunnerConfig
	r := func(name, token string, id int64) *common.RunnerConfig {
		return &common.RunnerConfig{Name: name, Token: token, ID: id}
	}
	for name, tc := range map[string]struct {
		before, after runners
		want          []int
	}{
		"renamed and reordered":             {runners{r("a", "1", 0), r("b", "2", 0)}, runners{r("a", "2", 0), r("b", "1", 0)}, []int{1, 0}},
		"a new token under the same ID":     {runners{r("a", "1", 7)}, runners{r("b", "2", 7)}, []int{0}},
		"a new token under the same name":   {runners{r("a", "1", 0)}, runners{r("a", "2", 0)}, []int{0}},
		"another runner of the same name":   {runners{r("a", "1", 7)}, runners{r("a", "2", 8)}, []int{-1}},
		"a namesake is added in front":      {runners{r("a", "1", 0)}, runners{r("a", "2", 0), r("a", "1", 0)}, []int{-1, 0}},
		"the same ID on a different GitLab": {runners{r("a", "1", 7)}, runners{{Name: "a", Token: "2", ID: 7, URL: "https://other"}}, []int{-1}},
	} {
		t.Run(name, func(t *testing.T) { assert.Equal(t, tc.want, match(tc.before, tc.after)) })
	}
}

func expiring(r *common.RunnerConfig) {
	r.TokenObtainedAt, r.TokenExpiresAt = time.Now(), time.Now().Add(4*time.Hour)
}

func TestTokensRotateAtThreeQuartersOfTheirLife(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		first := w.submit("a", 1)
		w.start(configOf(3, entry("a", expiring, limit(2)), entry("lasting")))
		w.pass(3*time.Hour - 2*time.Second)
		assert.Equal(t, "glrt-a", w.site("a").token)
		w.pass(3*time.Hour + time.Minute)
		assert.Equal(t, []string{"glrt-a++", "glrt-lasting"}, []string{w.file.Runners[0].Token, w.file.Runners[1].Token})
		assert.Equal(t, []string{"open", "reconfigure glrt-a+", "reconfigure glrt-a++"}, w.site("a").events)

		later := w.submit("a", 2)
		w.pass(time.Minute)
		assert.Equal(t, []int{1, 1}, []int{runningOf(first), runningOf(later)}, "the job from before still counts against limit")
		assert.Zero(t, w.timesLogged("forbidden"))
	})
}

func TestATokenOfUnknownAgeRotatesAtOnce(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.start(configOf(1, entry("a", func(r *common.RunnerConfig) { r.TokenExpiresAt = time.Now().Add(time.Hour) })))
		w.pass(time.Minute)
		assert.Equal(t, "glrt-a+", w.file.Runners[0].Token)
	})
}

func TestRotationCanBeTurnedOff(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.start(configOf(1, entry("a", expiring, func(r *common.RunnerConfig) {
			r.Environment = []string{"FF_DISABLE_AUTOMATIC_TOKEN_ROTATION=true"}
		})))
		w.pass(3*time.Hour + time.Minute)
		assert.Equal(t, "glrt-a", w.site("a").token)
		assert.Equal(t, 1, w.timesLogged("token will expire"))
	})
}

func TestATokenThatCannotBeSavedIsNotTradedIn(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.canSaveErr = errors.New("read-only file system")
		w.start(configOf(1, entry("a", expiring)))
		w.pass(3*time.Hour + time.Minute)
		assert.Equal(t, "glrt-a", w.site("a").token)
		assert.Equal(t, 1, w.timesLogged("read-only file system"))

		w.with(func() { w.canSaveErr = nil })
		w.pass(5 * time.Minute)
		assert.Equal(t, "glrt-a+", w.file.Runners[0].Token)
	})
}

func TestARotatedTokenOutlivesAFailedSaveAndAReload(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.saveErr = errors.New("disk full")
		w.start(configOf(1, entry("a", expiring)))
		w.pass(3*time.Hour + time.Minute)
		w.signal(syscall.SIGHUP)
		jobs := w.submit("a", 1)
		w.pass(moment)
		assert.Equal(t, 1, runningOf(jobs))

		w.with(func() { w.saveErr = nil })
		w.pass(saveRetry)
		assert.Equal(t, "glrt-a+", w.file.Runners[0].Token)
	})
}
