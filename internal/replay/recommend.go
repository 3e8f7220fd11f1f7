package replay

import (
	"cmp"
	"slices"
	"time"

	"github.com/gitlabrunner/gitlab-runner/internal/sizing"
)

// MinJobsPerPart is how many jobs each half of the history needs for a recommendation.
const MinJobsPerPart = 50

// Outcome says how a search ended.
type Outcome string

const (
	// Reached means that the candidate reaches the share on both parts.
	Reached Outcome = "reached"
	// FallsShort means that it reaches the share on the earlier part, but not on the later.
	FallsShort Outcome = "falls_short"
	// Unreachable means that no candidate reaches it on the earlier part. The candidate is the one that comes closest.
	Unreachable Outcome = "unreachable"
	// TooLittleHistory means that nothing was tried. The scores hold only the numbers of jobs.
	TooLittleHistory Outcome = "too_little_history"
)

// Recommendation is the result of a search for a share of warm starts.
type Recommendation struct {
	Percent   float64
	Outcome   Outcome
	Candidate Candidate
	// Split is where the earlier part ends and the later begins.
	Split          time.Time
	Earlier, Later Score
	// Caveat is set if the candidate was chosen on too little history to rely on it.
	Caveat string
}

// Recommend chooses the candidate with the fewest idle hours that starts percent of the earlier jobs warm, and
// scores it on the later jobs. These have no say in the choice.
func (r *Replay) Recommend(percent float64) (Recommendation, error) {
	found := Recommendation{Percent: percent, Outcome: TooLittleHistory, Split: r.middle}
	found.Earlier.Jobs = countBefore(r.jobs, r.middle)
	found.Later.Jobs = len(r.jobs) - found.Earlier.Jobs
	if min(found.Earlier.Jobs, found.Later.Jobs) < MinJobsPerPart {
		return found, nil
	}

	tried, err := r.search(percent)
	if err != nil {
		return Recommendation{}, err
	}
	best := slices.MinFunc(tried, func(a, b Result) int {
		return cmp.Or(
			cmp.Compare(min(b.Score.WarmPercent(), percent), min(a.Score.WarmPercent(), percent)),
			cmp.Compare(a.Score.IdleHours, b.Score.IdleHours))
	})
	found.Candidate, found.Earlier, found.Caveat = best.Candidate, best.Score, r.sizeCaveat()
	found.Later, err = r.play(best.Candidate, window{r.middle, r.end})
	switch {
	case !found.Earlier.Reaches(percent):
		found.Outcome = Unreachable
	case !found.Later.Reaches(percent):
		found.Outcome = FallsShort
	default:
		found.Outcome = Reached
	}
	return found, err
}

// search bisects each family for the smallest size that reaches percent, and returns all that it tried.
func (r *Replay) search(percent float64) (tried []Result, err error) {
	try := func(candidate Candidate) (reaches bool) {
		score, playErr := r.play(candidate, window{r.first, r.middle})
		tried, err = append(tried, Result{candidate, score}), cmp.Or(err, playErr)
		return score.Reaches(percent)
	}
	for _, candidate := range r.baselines() {
		try(candidate)
	}
	for _, idleTime := range []time.Duration{0, 10 * time.Minute, 30 * time.Minute, 2 * time.Hour} {
		for _, factor := range []float64{0.25, 0.5, 1, 2} {
			try(scaled(factor, idleTime)(0))
		}
	}
	earlier := r.jobs[:countBefore(r.jobs, r.middle)]
	largest := sizing.Capped(widestBurst(earlier, r.options.Model.NodeBoot), r.options.MaxPausePods)
	for _, family := range r.families() {
		if !try(family(largest)) {
			continue
		}
		for low, high := 1, largest; low < high; {
			size := (low + high) / 2
			reaches := try(family(size))
			if reaches {
				high = size
			} else {
				low = size + 1
			}
		}
	}
	return tried, err
}

// families returns the kinds of policy to search, the simplest first. Schedules are fitted to the earlier part.
func (r *Replay) families() []family {
	families := []family{fixed, scaled(0.5, 0), scaled(0.5, 30*time.Minute), scaled(1, 0), scaled(1, 30*time.Minute)}
	for _, idleTime := range []time.Duration{15 * time.Minute, 30 * time.Minute, time.Hour, 2 * time.Hour, 4 * time.Hour} {
		families = append(families, onDemand(idleTime))
	}
	if r.days() < enoughDays {
		return families
	}
	earlier := r.jobs[:countBefore(r.jobs, r.middle)]
	for _, days := range []string{weekdays, everyDay} {
		for _, share := range []float64{0.6, 0.8, 0.9, 0.98} {
			busy, found := busiestHours(earlier, r.options.Zone, days, share)
			if found {
				families = append(families, scheduled(busy, r.options.Zone, 0), scheduled(busy, r.options.Zone, 0.5))
			}
		}
	}
	return families
}
