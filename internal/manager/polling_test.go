package manager

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/internal/network"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

// moment is far less than check_interval, and enough for some answers from Rails.
const moment = 200 * time.Millisecond

func limit(n int) func(*common.RunnerConfig) { return func(r *common.RunnerConfig) { r.Limit = n } }

func requests(n int) func(*common.RunnerConfig) {
	return func(r *common.RunnerConfig) { r.RequestConcurrency = n }
}

func TestAJobEndsTheLongPollAndIsTakenAtOnce(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.start(configOf(100, entry("a")))
		for range 10 {
			jobs := w.submit("a", 1)
			w.pass(moment)
			require.Equal(t, 1, runningOf(jobs))
		}
	})
}

func TestAnIdleRunnersRateOfRequests(t *testing.T) {
	for name, tc := range map[string]struct {
		edit func(*site)
		want int
	}{
		"one for each long poll":                 {func(*site) {}, 12},
		"check_interval where GitLab holds none": {func(s *site) { s.neverHolds = true }, 200},
		"check_interval where answers are slow":  {func(s *site) { s.neverHolds, s.railsTakes = true, 300*time.Millisecond }, 200},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(t *testing.T, w *world) {
				tc.edit(w.site("a"))
				w.start(configOf(10, entry("a", requests(8))))
				w.pass(10 * time.Minute)
				assert.InDelta(t, tc.want, len(w.site("a").requests), eagerBurst)
				assert.Equal(t, 1, w.site("a").mostOpen)
			})
		})
	}
}

func TestABurstUsesRequestConcurrency(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.site("a").railsTakes = 100 * time.Millisecond
		w.start(configOf(30, entry("a", requests(8))))
		jobs := w.submit("a", 31)
		w.pass(750 * time.Millisecond)
		assert.Equal(t, 30, runningOf(jobs))
		assert.Equal(t, 8, w.site("a").mostOpen)
		jobs[0].finish(outcome{})
		w.pass(moment)
		assert.Equal(t, "running", jobs[30].state)
	})
}

func TestStrictCheckIntervalSpacesEvenJobs(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		jobs := w.submit("a", 9)
		w.start(configOf(9, entry("a", requests(4), func(r *common.RunnerConfig) { r.StrictCheckInterval = true })))
		w.pass(6 * time.Second)
		assert.Equal(t, 3, runningOf(jobs))
	})
}

func TestLimitsHoldUnderRandomLoad(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		random := rand.New(rand.NewPCG(1, 2))
		w.start(configOf(5, entry("a", limit(2), requests(3)), entry("b", requests(4)), entry("c", limit(1))))
		jobs := map[string][]*fakeJob{}
		for step := range 1500 {
			if name := string(rune('a' + random.IntN(3))); step < 300 && random.IntN(3) == 0 {
				jobs[name] = append(jobs[name], w.submit(name, 1+random.IntN(2))...)
			}
			w.pass(time.Duration(random.IntN(500)) * time.Millisecond)
			used := func(name string) int { return runningOf(jobs[name]) + w.site(name).open }
			require.LessOrEqual(t, used("a"), 2)
			require.LessOrEqual(t, used("c"), 1)
			require.LessOrEqual(t, used("a")+used("b")+used("c"), 5)
			for _, job := range w.jobs {
				if job.state == "running" && random.IntN(6) == 0 {
					job.finish(outcome{})
				}
			}
		}
		for _, job := range w.jobs {
			require.Equal(t, "ended", job.state, "job %d", job.payload.ID)
		}
	})
}

func TestALongPollStarvesNoOtherRunner(t *testing.T) {
	t.Run("with fewer slots than runners", func(t *testing.T) {
		inWorld(t, func(t *testing.T, w *world) {
			w.start(configOf(1, entry("a"), entry("b"), entry("c")))
			for _, name := range []string{"c", "a", "b"} {
				w.pass(time.Minute)
				job := w.submit(name, 1)[0]
				w.pass(3*time.Second + moment)
				require.Equal(t, "running", job.state)
				job.finish(outcome{})
			}
		})
	})
	t.Run("when a job has made slots scarce", func(t *testing.T) {
		inWorld(t, func(t *testing.T, w *world) {
			w.start(configOf(2, entry("a"), entry("b")))
			w.pass(10 * time.Second)
			jobs := w.submit("b", 2)
			w.pass(moment)
			assert.Equal(t, 2, runningOf(jobs))
		})
	})
}

func TestBusyRunnersTakeTurns(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		a, b := w.submit("a", 10), w.submit("b", 10)
		w.start(configOf(1, entry("a"), entry("b")))
		for range 8 {
			for _, job := range w.jobs {
				if job.state == "running" {
					job.finish(outcome{})
					break
				}
			}
			w.pass(moment)
		}
		assert.Equal(t, []string{"ended", "ended"}, []string{a[2].state, b[2].state})
	})
}

func TestGitLabsRetryAfterIsKept(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		s := w.site("a")
		s.requestErr = &network.StatusError{Status: http.StatusTooManyRequests, RetryAfter: time.Minute}
		w.start(configOf(1, entry("a")))
		w.with(func() { s.requestErr = nil })
		jobs := w.submit("a", 1)
		w.signal(syscall.SIGHUP)
		w.pass(58 * time.Second)
		assert.Len(t, s.requests, 1)
		w.pass(2 * time.Second)
		assert.Equal(t, 1, runningOf(jobs))
	})
}

func TestAnOutageDoesNotMakeARunnerUnhealthy(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.site("a").requestErr = errors.New("connection refused")
		w.start(configOf(1, entry("a")))
		w.pass(time.Hour)
		s := w.site("a")
		w.with(func() { s.requestErr = nil })
		jobs := w.submit("a", 1)
		w.pass(maxBackoff + moment)
		assert.Equal(t, 1, runningOf(jobs))
	})
}

func TestARefusedTokenPausesRequestsUntilTheIntervalOrAReload(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		s := w.site("a")
		s.token = "another"
		w.start(configOf(1, entry("a")))
		w.pass(59 * time.Minute)
		assert.Len(t, s.requests, 3)
		status, text := w.get("/health/ready")
		assert.Equal(t, http.StatusServiceUnavailable, status)
		assert.Contains(t, text, "refuses the token")
		w.pass(2 * time.Minute)
		assert.Len(t, s.requests, 4)

		jobs := w.submit("a", 1)
		w.rewrite(configOf(1, entry("a", func(r *common.RunnerConfig) { r.Token = "another" })))
		w.pass(moment)
		assert.Equal(t, 1, runningOf(jobs))
	})
}

func TestAnUnreadyRunnerLeavesJobsInTheQueueAndSaysWhy(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.start(configOf(2, entry("a"), entry("b")))
		s := w.site("a")
		w.with(func() { s.unready = errors.New("may not create pods") })
		jobs, others := w.submit("a", 1), w.submit("b", 1)
		w.pass(time.Minute)
		assert.Equal(t, []int{0, 1}, []int{runningOf(jobs), runningOf(others)})
		assert.Equal(t, 1, w.timesLogged("may not create pods"))
		status, text := w.get("/health/ready")
		assert.Equal(t, http.StatusServiceUnavailable, status)
		assert.Equal(t, "runner \"a\" (a) takes no jobs: may not create pods\n", text)

		w.with(func() { s.unready = nil })
		w.pass(readinessInterval + 3*time.Second + moment)
		assert.Equal(t, 1, runningOf(jobs))
		status, _ = w.get("/health/ready")
		assert.Equal(t, http.StatusOK, status)
	})
}

func TestAJobIsAskedForOnlyWithRoomReserved(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		room := make(chan struct{}, 1)
		w.site("a").room = room
		jobs, others := w.submit("a", 2), w.submit("b", 1)
		w.start(configOf(3, entry("a"), entry("b", limit(1))))
		assert.Equal(t, []int{0, 1}, []int{runningOf(jobs), runningOf(others)})
		room <- struct{}{}
		w.pass(time.Minute)
		require.Equal(t, 1, runningOf(jobs))
		jobs[0].progress.placed()
		w.pass(moment)
		assert.Equal(t, 2, runningOf(jobs))
		assert.Equal(t, 2, w.site("a").jobCount)
	})
}

func TestARequestIsWithdrawnWhenItsRoomGoes(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		a := w.site("a")
		a.room = make(chan struct{}, 1)
		a.room <- struct{}{}
		w.start(configOf(3, entry("a")))
		w.pass(10 * time.Second)
		require.Equal(t, 1, a.open)
		a.loseRoom()
		w.pass(longPollSettles)
		jobs := w.submit("a", 1)
		w.pass(time.Minute)
		require.Zero(t, runningOf(jobs))
		a.room <- struct{}{}
		w.pass(10 * time.Second)
		assert.Equal(t, 1, runningOf(jobs))
	})
}

func TestAdoptedJobsHoldSlotsAndConcurrencyIDs(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.start(configOf(4, entry("a")))
		orphan := w.newJob(42)
		w.site("a").adopt(work{
			assignment: spec.Assignment{Payload: orphan.payload, ConcurrentID: 1},
			run:        func(ctx context.Context, p progress) outcome { return w.play(ctx, orphan, p) },
		})
		jobs := append(w.submit("a", 2), w.submit("a", 2, func(j *fakeJob) { j.payload.Info.ProjectID = 7 })...)
		w.pass(time.Minute)
		assert.Equal(t, 3, runningOf(jobs))
		assert.Equal(t, 4, w.site("a").jobCount)

		orphan.finish(outcome{handedOver: true})
		w.pass(moment)
		var ids [][2]int
		for _, job := range jobs {
			ids = append(ids, [2]int{job.assignment.ConcurrentID, job.assignment.ProjectConcurrentID})
		}
		assert.Equal(t, [][2]int{{0, 1}, {2, 2}, {3, 0}, {1, 1}}, ids)
	})
}

func TestAPanicFailsOnlyItsJob(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		before := w.submit("a", 1)
		w.submit("a", 1, func(j *fakeJob) { j.panics = true })
		after := w.submit("a", 1)
		w.start(configOf(2, entry("a")))
		assert.Equal(t, 2, runningOf(append(before, after...)))
		assert.Equal(t, []string{"2: the job met a bug in the runner; the runner's own log has the details"}, w.site("a").failed)
		assert.Equal(t, 1, w.timesLogged("index out of range"))
	})
}

func TestAJobThatCannotBeReadIsFailedByName(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.site("a").requestErr = &network.UnusableJobError{ID: 9, Token: "t", Cause: errors.New("too large")}
		w.manager.maxJobs = 1
		w.start(configOf(1, entry("a")))
		assert.Equal(t, []string{"9: too large"}, w.site("a").failed)
	})
}

func TestTheLogSaysHowLongAJobWaitedForItsFirstNode(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		job := w.submit("a", 1)[0]
		w.start(configOf(1, entry("a")))
		waited := time.Since(job.assignment.Received)
		job.progress.placed()
		w.pass(time.Minute)
		job.progress.placed()
		job.finish(outcome{})
		assert.Equal(t, 1, w.timesLogged(fmt.Sprint("waiting_s:", waited.Seconds(), "]")))
	})
}
