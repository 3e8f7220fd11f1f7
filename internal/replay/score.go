package replay

import "time"

// Score is how a policy did. Its hours are pod-hours: the capacity for one job, for one hour.
type Score struct {
	Jobs, Warm int
	// MeanWait and P95Wait are the waits for a node, of all jobs. P95Wait is rounded up to a second.
	MeanWait, P95Wait time.Duration
	// BusyHours is the capacity that jobs used, and IdleHours the rest of the ready nodes' capacity.
	// PauseHours is the part of IdleHours that pause pods held.
	BusyHours, IdleHours, PauseHours float64
}

// WarmPercent returns the share of jobs that got a node at once.
func (s Score) WarmPercent() float64 { return 100 * float64(s.Warm) / float64(max(s.Jobs, 1)) }

// Reaches reports whether at least that share of jobs started warm.
func (s Score) Reaches(percent float64) bool { return s.WarmPercent() >= percent }

// tally adds up what happens between from and until.
type tally struct {
	from, until time.Duration
	sum         Score
	waitSeconds float64
	// waits counts the jobs by their wait in seconds, rounded up. No wait is longer than a node's boot.
	waits []int
}

func newTally(from, until time.Duration, model Model) tally {
	return tally{from: from, until: until, waits: make([]int, model.NodeBoot/time.Second+2)}
}

func (t *tally) addJob(arrived, started time.Duration) {
	if arrived < t.from {
		return
	}
	wait := started - arrived
	t.sum.Jobs++
	t.waitSeconds += wait.Seconds()
	t.waits[(wait+time.Second-1)/time.Second]++
}

func (t *tally) addTime(from, until time.Duration, busy, idle, paused int) {
	hours := float64(max(min(until, t.until)-max(from, t.from), 0)) / float64(time.Hour)
	t.sum.BusyHours += hours * float64(busy)
	t.sum.IdleHours += hours * float64(idle)
	t.sum.PauseHours += hours * float64(paused)
}

func (t *tally) score() Score {
	score := t.sum
	score.Warm = t.waits[0]
	score.MeanWait = time.Duration(t.waitSeconds / float64(max(score.Jobs, 1)) * float64(time.Second))
	for seconds, counted := 0, 0; 100*counted < 95*score.Jobs; seconds++ {
		counted += t.waits[seconds]
		score.P95Wait = time.Duration(seconds) * time.Second
	}
	return score
}
