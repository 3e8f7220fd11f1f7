package trace

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sirupsen/logrus/hooks/test"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gitlabrunner/gitlab-runner/internal/network"
)

// fakeGitLab keeps one job. Its hook sees each call before and after it has had its effect.
type fakeGitLab struct {
	trace  []byte
	status string
	final  *network.Update
	calls  []time.Time
	hook   func(done bool) (*network.Reply, error)
}

func (g *fakeGitLab) call(effect func() network.Reply) (network.Reply, error) {
	g.calls = append(g.calls, time.Now())
	var reply network.Reply
	for _, done := range []bool{false, true} {
		if done {
			reply = effect()
		}
		if g.hook == nil {
			continue
		}
		if other, err := g.hook(done); err != nil {
			return network.Reply{}, err
		} else if other != nil {
			return *other, nil
		}
	}
	return reply, nil
}

func (g *fakeGitLab) UpdateJob(_ context.Context, _ int64, _ string, u network.Update) (network.Reply, error) {
	return g.call(func() network.Reply {
		if u.State != network.Running {
			g.final, g.status = &u, string(u.State)
		}
		return network.Reply{Status: http.StatusOK, JobStatus: g.status}
	})
}

func (g *fakeGitLab) PatchTrace(_ context.Context, _ int64, _ string, offset int64, data []byte, _ bool) (network.Reply, error) {
	return g.call(func() network.Reply {
		if len(data) > maxPatch {
			return network.Reply{Status: http.StatusRequestEntityTooLarge}
		}
		if offset != int64(len(g.trace)) {
			return network.Reply{Status: http.StatusRequestedRangeNotSatisfiable, TraceSize: int64(len(g.trace))}
		}
		g.trace = append(g.trace, data...)
		return network.Reply{Status: http.StatusAccepted, TraceSize: int64(len(g.trace))}
	})
}

func (g *fakeGitLab) checksum() string { return fmt.Sprintf("crc32:%08x", crc32.ChecksumIEEE(g.trace)) }

func newUploader(t *testing.T, gitlab *fakeGitLab, checkpoint *[]Mark) *Uploader {
	t.Helper()
	log, _ := test.NewNullLogger()
	return NewUploader(newTrace(t, 1<<30, false), Options{
		GitLab: gitlab, Log: log, RetryLimit: 10,
		Checkpoint: func(_ context.Context, marks []Mark) error {
			if checkpoint == nil {
				return errors.New("no connection")
			}
			*checkpoint = marks
			return nil
		},
	})
}

// runDuring runs Run for as long as work takes.
func runDuring(c *Uploader, work func()) error {
	ctx, cancel := context.WithCancel(context.Background())
	result := make(chan error)
	go func() { result <- c.Run(ctx) }()
	work()
	cancel()
	return <-result
}

func podLog(lines int) string {
	var log strings.Builder
	for i := range lines {
		fmt.Fprintf(&log, "line %d has hunter2hunter2 in it\n", i)
	}
	return log.String()
}

// feed writes the pod's log from an offset, in random pieces over time, until stop says so.
func feed(c *Uploader, random *rand.Rand, log string, from, piece int, stop func() bool) {
	for from < len(log) && !stop() {
		end := min(len(log), from+1+random.IntN(piece))
		c.trace.Output([]byte(log[from:end]), int64(end))
		from = end
		time.Sleep(time.Second + time.Millisecond)
	}
}

func TestDeliversEverythingThroughFaults(t *testing.T) {
	for seed := range uint64(12) {
		synctest.Test(t, func(t *testing.T) {
			faults, gitlab := rand.New(rand.NewPCG(seed, 1)), new(fakeGitLab)
			gitlab.hook = func(done bool) (*network.Reply, error) {
				switch n := faults.IntN(20); {
				case n == 0:
					return nil, errors.New("connection reset")
				case n == 1:
					return &network.Reply{Status: http.StatusBadGateway}, nil
				case n == 2 && !done && gitlab.final == nil && len(gitlab.trace) < 1<<20:
					gitlab.trace = gitlab.trace[:len(gitlab.trace)/2]
				}
				return nil, nil
			}
			c, log := newUploader(t, gitlab, new([]Mark)), podLog(100_000)
			require.NoError(t, runDuring(c, func() { feed(c, rand.New(rand.NewPCG(seed, 2)), log, 0, 600_000, func() bool { return false }) }))
			require.NoError(t, c.Finish(t.Context(), network.Update{State: network.Failed}))
			require.True(t, strings.ReplaceAll(log, "hunter2hunter2", masked) == string(gitlab.trace), "seed %d", seed)
			assert.Equal(t, gitlab.checksum(), gitlab.final.Checksum)
		})
	}
}

func TestSuccessorGoesOnAtTheRightByte(t *testing.T) {
	for seed := range uint64(100) {
		synctest.Test(t, func(t *testing.T) {
			random, gitlab, log := rand.New(rand.NewPCG(seed, 1)), new(fakeGitLab), podLog(40)
			var checkpoint []Mark
			first, dead := newUploader(t, gitlab, &checkpoint), make(chan struct{})
			var left []Mark
			lives := 2 + random.IntN(12)
			gitlab.hook = func(bool) (*network.Reply, error) {
				lives--
				if lives == 0 {
					left = checkpoint
					close(dead)
				}
				if lives <= 0 {
					return nil, errors.New("killed")
				}
				return nil, nil
			}
			require.NoError(t, runDuring(first, func() {
				feed(first, random, log, 0, 50, func() bool { return false })
				<-dead
			}))

			gitlab.hook = nil
			second := newUploader(t, gitlab, &checkpoint)
			second.trace.Advance(Cursor{}, "taken over\n")
			cursor, err := second.Resume(t.Context(), left)
			require.NoError(t, err)
			second.trace.Output([]byte(log[cursor.Offset:]), int64(len(log)))
			require.NoError(t, second.Finish(t.Context(), network.Update{State: network.Success}))
			require.Equal(t, strings.ReplaceAll(log, "hunter2hunter2", masked), strings.Replace(string(gitlab.trace), "taken over\n", "", 1), "seed %d", seed)
			assert.Equal(t, gitlab.checksum(), gitlab.final.Checksum)
		})
	}
}

func TestASuccessorAddsNothingToALogThatHasItsResult(t *testing.T) {
	gitlab, checkpoint := new(fakeGitLab), new([]Mark)
	first := newUploader(t, gitlab, checkpoint)
	first.trace.Advance(Cursor{Ended: true}, "the result\n")
	first.trace.endPatchNow(true)
	require.NoError(t, first.patchAll(t.Context()))

	second := newUploader(t, gitlab, checkpoint)
	second.trace.Infof("taken over")
	cursor, err := second.Resume(t.Context(), *checkpoint)
	require.NoError(t, err)
	assert.True(t, cursor.Ended)
	require.NoError(t, second.Finish(t.Context(), network.Update{State: network.Success}))
	assert.Equal(t, "the result\n", string(gitlab.trace))
	assert.Equal(t, gitlab.checksum(), gitlab.final.Checksum)
}

func TestChecksumIsLeftOutBehindUnknownBytes(t *testing.T) {
	for _, resume := range []bool{true, false} {
		gitlab := &fakeGitLab{trace: []byte("someone else's words\n")}
		c := newUploader(t, gitlab, new([]Mark))
		c.trace.Output([]byte("ours\n"), 5)
		if resume {
			_, err := c.Resume(t.Context(), nil)
			require.NoError(t, err)
		}
		require.NoError(t, c.Finish(t.Context(), network.Update{State: network.Success}))
		assert.Equal(t, "someone else's words\nours\n", string(gitlab.trace))
		assert.Empty(t, gitlab.final.Checksum)
	}
}

func TestALatePatchOfThePredecessorDoesNotGarbleTheLog(t *testing.T) {
	const first, late, banner = "one\n", "two\nthree\n", "succeeded\n"
	marks := []Mark{
		{Size: 4, CRC: crc32.ChecksumIEEE([]byte(first)), Cursor: Cursor{Offset: 4}},
		{Size: 14, CRC: crc32.ChecksumIEEE([]byte(first + late)), Cursor: Cursor{Offset: 14}},
	}
	for arrival := range 8 {
		t.Run(fmt.Sprint("at step ", arrival), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				gitlab, step := &fakeGitLab{trace: []byte(first)}, 0
				gitlab.hook = func(bool) (*network.Reply, error) {
					if step == arrival && len(gitlab.trace) == len(first) {
						gitlab.trace = append(gitlab.trace, late...)
					}
					step++
					return nil, nil
				}
				u := newUploader(t, gitlab, new([]Mark))
				u.trace.Advance(Cursor{}, banner)
				cursor, err := u.Resume(t.Context(), marks)
				require.NoError(t, err)
				u.trace.Output([]byte((first + late + "four\n")[cursor.Offset:]), 19)
				require.NoError(t, u.Finish(t.Context(), network.Update{State: network.Success}))
				assert.Equal(t, first+late+"four\n", strings.NewReplacer(banner, "", Line(Plain, ""), "").Replace(string(gitlab.trace)))
				assert.Equal(t, gitlab.checksum(), gitlab.final.Checksum)
			})
		})
	}
}

func TestOutputWaitsForItsCheckpoint(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gitlab := new(fakeGitLab)
		c := newUploader(t, gitlab, nil)
		require.NoError(t, runDuring(c, func() {
			c.trace.Advance(Cursor{}, "remark\n")
			time.Sleep(10 * time.Second)
			c.trace.Output([]byte("output\n"), 7)
			time.Sleep(10 * time.Second)
		}))
		assert.Equal(t, "remark\n", string(gitlab.trace))
		c.opts.Checkpoint = func(context.Context, []Mark) error { return nil }
		require.NoError(t, c.Finish(t.Context(), network.Update{State: network.Success}))
		assert.Equal(t, "remark\noutput\n", string(gitlab.trace))
	})
}

func TestWhatAReplyTellsTheUploader(t *testing.T) {
	for name, c := range map[string]struct {
		reply     network.Reply
		err       error
		canceling bool
		gap       time.Duration
	}{
		"cancel":             {reply: network.Reply{Status: 200, JobStatus: "canceling"}, canceling: true, gap: 3 * time.Second},
		"abort by status":    {reply: network.Reply{Status: 200, JobStatus: "canceled"}, err: ErrGone},
		"abort by 403":       {reply: network.Reply{Status: 403}, err: ErrGone},
		"a proxy's 404":      {reply: network.Reply{Status: 404}, gap: 3 * time.Second},
		"a rate limit":       {reply: network.Reply{Status: 429, RetryAfter: 50 * time.Second}, gap: 50 * time.Second},
		"no one is watching": {reply: network.Reply{Status: 200, Interval: time.Minute}, gap: maxQuiet},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				gitlab := &fakeGitLab{hook: func(bool) (*network.Reply, error) { return &c.reply, nil }}
				uploader := newUploader(t, gitlab, new([]Mark))
				require.ErrorIs(t, runDuring(uploader, func() { time.Sleep(time.Minute) }), c.err)
				select {
				case <-uploader.Canceling():
					assert.True(t, c.canceling)
				default:
					assert.False(t, c.canceling)
				}
				if c.err == nil {
					assert.Equal(t, c.gap, gitlab.calls[1].Sub(gitlab.calls[0]))
				}
			})
		})
	}
}

func TestTheResultKeepsToAPauseThatGitLabAskedFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gitlab := &fakeGitLab{hook: func(bool) (*network.Reply, error) {
			return &network.Reply{Status: 429, RetryAfter: 20 * time.Second}, nil
		}}
		c := newUploader(t, gitlab, nil)
		require.NoError(t, runDuring(c, func() { time.Sleep(2 * time.Second) }))
		gitlab.hook = nil
		require.NoError(t, c.Finish(t.Context(), network.Update{State: network.Success}))
		assert.Equal(t, 20*time.Second, gitlab.calls[1].Sub(gitlab.calls[0]))
	})
}

func TestFinishWaits(t *testing.T) {
	for name, c := range map[string]struct {
		reply   network.Reply
		lasts   time.Duration
		works   bool
		longest time.Duration
	}{
		"while the log is stored": {network.Reply{Status: 202, Interval: 8 * time.Second}, time.Hour, true, time.Hour + 8*time.Second},
		"through an outage":       {network.Reply{Status: 502}, 10 * time.Minute, true, 10*time.Minute + 10*time.Second},
		"but not for ever":        {network.Reply{Status: 502}, time.Hour, false, 1033 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				start := time.Now()
				gitlab := &fakeGitLab{hook: func(bool) (*network.Reply, error) {
					if time.Since(start) < c.lasts {
						return &c.reply, nil
					}
					return nil, nil
				}}
				err := newUploader(t, gitlab, nil).Finish(t.Context(), network.Update{State: network.Success})
				assert.Equal(t, c.works, err == nil, "%v", err)
				assert.LessOrEqual(t, time.Since(start), c.longest)
			})
		})
	}
}
