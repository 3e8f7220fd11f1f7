// Package replay plays past jobs through the pool's sizing rules on a model of a cluster, and searches for the
// cheapest policy that starts enough of them warm. It does no I/O.
package replay

import (
	"container/heap"
	"time"

	"github.com/gitlabrunner/gitlab-runner/internal/history"
	"github.com/gitlabrunner/gitlab-runner/internal/sizing"
)

// window is the part of a history that is scored. Jobs before it are played too, and those after it are not.
type window struct{ from, until time.Time }

// simulation is one policy at work on one history.
type simulation struct {
	origin, end time.Time
	now         time.Duration

	// Jobs get a node in the order of their arrival, so jobs[started:arrived] are waiting.
	jobs             []history.Job
	started, arrived int
	nextArrival      time.Duration
	running          endTimes

	schedule sizing.Schedule
	rule     sizing.Rule
	ruleEnds time.Duration
	pool     sizing.Cooldown

	nodes nodes
	tally tally
}

// simulate plays jobs, which must be in order and begin before the window ends. The pool starts out full.
func simulate(jobs []history.Job, schedule sizing.Schedule, model Model, scored window) Score {
	origin := jobs[0].Start
	s := simulation{
		origin: origin, end: scored.until, jobs: jobs[:countBefore(jobs, scored.until)], schedule: schedule,
		tally: newTally(scored.from.Sub(origin), scored.until.Sub(origin), model),
	}
	s.followSchedule()
	s.nodes = nodes{model: model, ready: model.nodesFor(s.rule.DesiredSize(0))}
	for s.started < len(s.jobs) || s.now < s.tally.until {
		next := s.nextEvent()
		idle := s.nodes.capacity() - len(s.running)
		s.tally.addTime(s.now, next, len(s.running), idle, min(s.pool.Size, idle))
		s.now = next
		s.step()
	}
	return s.tally.score()
}

// active counts jobs as the manager does, with those that wait for a node.
func (s *simulation) active() int { return len(s.running) + s.arrived - s.started }

func (s *simulation) nextEvent() time.Duration {
	next := min(s.nextArrival, s.ruleEnds, s.nodes.nextEvent())
	if len(s.running) > 0 {
		next = min(next, s.running[0])
	}
	if s.pool.Size > s.rule.DesiredSize(s.active()) {
		next = min(next, s.pool.Until.Sub(s.origin))
	}
	if s.now < s.tally.until {
		next = min(next, s.tally.until)
	}
	return next
}

// step applies all that happens at s.now.
func (s *simulation) step() {
	clock := s.origin.Add(s.now)
	s.pool = s.rule.Next(s.pool, s.active(), clock)
	if s.ruleEnds <= s.now {
		s.followSchedule()
	}
	s.nodes.advance(s.now)
	for len(s.running) > 0 && s.running[0] <= s.now {
		heap.Pop(&s.running)
	}
	for s.nextArrival <= s.now {
		s.arrived++
		s.nextArrival = s.arrival(s.arrived)
	}
	// A pause pod never keeps a job out, so all capacity that no job uses is free.
	for ; s.started < s.arrived && len(s.running) < s.nodes.capacity(); s.started++ {
		heap.Push(&s.running, s.now+s.jobs[s.started].Duration)
		s.tally.addJob(s.arrival(s.started), s.now)
	}
	s.pool = s.rule.Next(s.pool, s.active(), clock)
	s.nodes.scaleTo(s.active()+s.pool.Size, s.now)
}

func (s *simulation) arrival(job int) time.Duration {
	if job == len(s.jobs) {
		return never
	}
	return s.jobs[job].Start.Sub(s.origin)
}

func (s *simulation) followSchedule() {
	clock := s.origin.Add(s.now)
	s.rule, s.ruleEnds = s.schedule.RuleAt(clock), never
	change, found := s.schedule.NextChange(clock, s.end)
	if found {
		s.ruleEnds = change.Sub(s.origin)
	}
}

// endTimes is a heap of the times at which the running jobs end.
type endTimes []time.Duration

func (e endTimes) Len() int           { return len(e) }
func (e endTimes) Less(i, j int) bool { return e[i] < e[j] }
func (e endTimes) Swap(i, j int)      { e[i], e[j] = e[j], e[i] }
func (e *endTimes) Push(end any)      { *e = append(*e, end.(time.Duration)) }

// Pop returns nothing, because no caller needs the time.
func (e *endTimes) Pop() any {
	*e = (*e)[:len(*e)-1]
	return nil
}
