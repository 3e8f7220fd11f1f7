package main

import (
	"net/http"
	"slices"
	"syscall"
	"time"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/cluster"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/gitlab"
)

const (
	// pastTakeover is long enough for a silent manager to lose its jobs and then come back.
	pastTakeover = 75 * time.Second
	// terminationGrace is how long a manager has between SIGTERM and SIGKILL.
	terminationGrace = 40 * time.Second
	// silenceNoticed is how long a client of the API server may take to give a silent connection up.
	silenceNoticed = 50 * time.Second
	// targetPatience is how long a fault waits for something to strike.
	targetPatience = 10 * time.Second
)

type fault struct {
	name string
	// longest bounds the time from its beginning to the first call of its end.
	longest time.Duration
	// begin uses choice to pick among the targets. It returns nil if there is none now.
	begin func(s *soak, choice int) *activeFault
}

type activeFault struct {
	target string
	due    time.Time
	// end is called from due on, until it reports that the fault is over.
	end func() bool
}

var faults = []fault{
	{"manager killed and restarted", 10 * time.Second, killManager((*soak).start)},
	{"manager killed and replaced", 10 * time.Second, killManager((*soak).replace)},
	{"manager sent SIGTERM and restarted", 0, terminateManager((*soak).start)},
	{"manager sent SIGTERM and replaced", 0, terminateManager((*soak).replace)},
	{"manager frozen", pastTakeover, freezeManager},
	{"manager cut off from the API server", pastTakeover, cutOffManager},
	{"streams cut", 0, cutStreams},
	{"streams gone silent", 0, silenceStreams},
	{"API server restarted", 10 * time.Second, stopAPIServer},
	{"GitLab down", 30 * time.Second, gitLabFault(gitlab.Fault{Status: http.StatusBadGateway})},
	{"GitLab rate-limiting", 10 * time.Second, gitLabFault(gitlab.Fault{Status: http.StatusTooManyRequests, RetryAfter: 2 * time.Second})},
	{"answers to log patches lost", 10 * time.Second, gitLabFault(gitlab.Fault{Route: gitlab.PatchTrace, LoseReply: true})},
	{"answers to job updates lost", 10 * time.Second, gitLabFault(gitlab.Fault{Route: gitlab.UpdateJob, LoseReply: true})},
	{"pod deleted", 0, podFault{remove: deletePod(2)}.begin},
	{"pod deleted by force", 0, podFault{remove: deletePod(0)}.begin},
	{"pod evicted", 0, podFault{remove: evictPod}.begin},
	{"pod held by a finalizer", pastTakeover, podFault{hold: true}.begin},
	{"pod deleted and held by a finalizer", pastTakeover, podFault{hold: true, remove: deletePod(2)}.begin},
}

// deal draws from a shuffled deck, which gives a short run every kind of fault.
func (s *soak) deal() fault {
	if len(s.deck) == 0 {
		s.deck = slices.Clone(faults)
		s.faultDice.Shuffle(len(s.deck), func(i, j int) { s.deck[i], s.deck[j] = s.deck[j], s.deck[i] })
	}
	next := s.deck[0]
	s.deck = s.deck[1:]
	return next
}

// inject throws the dice first, so that what the fault finds cannot shift the later faults.
func (s *soak) inject(f fault) {
	choice, length := s.faultDice.IntN(1<<30), s.upTo(f.longest)
	var begun *activeFault
	deadline := time.Now().Add(targetPatience)
	s.runWhile(func() bool {
		begun = f.begin(s, choice)
		return begun == nil && time.Now().Before(deadline)
	})
	if begun == nil {
		s.skipped[f.name]++
		s.say("%s: no target", f.name)
		return
	}
	s.injected[f.name]++
	if len(s.active) > 0 {
		s.overlapped++
	}
	begun.due = time.Now().Add(length)
	s.active = append(s.active, *begun)
	s.say("%s: %s, %s", f.name, begun.target, length.Round(time.Second))
}

func (s *soak) endFaults() {
	s.active = slices.DeleteFunc(s.active, func(f activeFault) bool { return time.Now().After(f.due) && f.end() })
}

// until makes a fault that undo ends.
func until(target string, undo func()) *activeFault {
	return &activeFault{target: target, end: func() bool {
		undo()
		return true
	}}
}

// pick returns one of the items that fit, or nil.
func pick[T any](items []*T, choice int, fits func(*T) bool) *T {
	items = slices.DeleteFunc(slices.Clone(items), func(item *T) bool { return !fits(item) })
	if len(items) == 0 {
		return nil
	}
	return items[choice%len(items)]
}

func killManager(then func(*soak, *manager)) func(*soak, int) *activeFault {
	return func(s *soak, choice int) *activeFault {
		m := pick(s.managers, choice, (*manager).isUp)
		if m == nil {
			return nil
		}
		m.kill()
		return until(m.name(), func() { then(s, m) })
	}
}

func terminateManager(then func(*soak, *manager)) func(*soak, int) *activeFault {
	return func(s *soak, choice int) *activeFault {
		m := pick(s.managers, choice, (*manager).isUp)
		if m == nil {
			return nil
		}
		m.process.terminated = time.Now()
		m.Signal(syscall.SIGTERM)
		return &activeFault{target: m.name(), end: func() bool {
			if m.Running() && time.Since(m.process.terminated) < terminationGrace {
				return false
			}
			m.kill()
			then(s, m)
			return true
		}}
	}
}

func freezeManager(s *soak, choice int) *activeFault {
	m := pick(s.managers, choice, func(m *manager) bool { return m.isUp() && !m.process.frozen })
	if m == nil {
		return nil
	}
	p := m.process
	p.frozen = true
	m.Signal(syscall.SIGSTOP)
	return until(m.name(), func() {
		p.frozen = false
		if p.ended.IsZero() {
			m.Signal(syscall.SIGCONT)
		}
	})
}

func cutOffManager(s *soak, choice int) *activeFault {
	m := pick(s.managers, choice, func(m *manager) bool { return m.isUp() && !m.cutOff })
	if m == nil {
		return nil
	}
	set := func(down bool) {
		m.cutOff = down
		m.proxy.SetDown(down)
	}
	set(true)
	return until(m.name(), func() { set(false) })
}

func cutStreams(s *soak, choice int) *activeFault {
	m := s.managers[choice%len(s.managers)]
	m.proxy.Cut()
	return until(m.name(), func() {})
}

func silenceStreams(s *soak, choice int) *activeFault {
	m := s.managers[choice%len(s.managers)]
	m.proxy.Silence()
	m.process.stalledUntil = time.Now().Add(silenceNoticed)
	return until(m.name(), func() {})
}

func stopAPIServer(s *soak, _ int) *activeFault {
	if s.apiDown {
		return nil
	}
	s.apiDown = true
	resume, stopped := s.Stop(cluster.APIServer), time.Now()
	return &activeFault{target: "all", end: func() bool {
		// The server that was just killed might still answer.
		if time.Since(stopped) < time.Second {
			return false
		}
		resume()
		s.apiDown = s.Core.RESTClient().Get().AbsPath("/readyz").MaxRetries(0).Timeout(time.Second).Do(s.Ctx).Error() != nil
		if time.Since(stopped) > s.Patience {
			s.t.Errorf("the API server has not come back")
			s.t.FailNow()
		}
		return !s.apiDown
	}}
}

func gitLabFault(f gitlab.Fault) func(*soak, int) *activeFault {
	return func(s *soak, _ int) *activeFault { return until("all", s.GitLab.Inject(f)) }
}
