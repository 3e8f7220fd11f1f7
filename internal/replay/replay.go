package replay

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/internal/history"
	"github.com/gitlabrunner/gitlab-runner/internal/sizing"
)

// A history with fewer jobs or days than these is too little to go by. Each half then lacks a whole week.
const (
	enoughJobs = 200
	enoughDays = 14
)

// minGap is the shortest time without a job that does not count as history. Otherwise one stray job would make a
// few minutes pass for enough days.
const minGap = enoughDays * 24 * time.Hour

// Options is all that a replay needs besides the jobs.
type Options struct {
	Model Model
	// Present is the runner's policies, if it has any.
	Present []common.AutoscalerPolicyConfig
	// MaxPausePods caps every candidate, unless it is 0.
	MaxPausePods int
	// Zone is the time zone of the schedules that are tried. It must have an IANA name.
	Zone *time.Location
}

// Replay is a history, ready to be played under any policy.
type Replay struct {
	jobs    []history.Job
	options Options
	// middle divides the earlier part, on which policies are chosen, from the later.
	first, middle, last, end time.Time
	// gaps is the sum of the times between one start and the next that are minGap or longer.
	gaps time.Duration
}

// Result is one candidate's score.
type Result struct {
	Candidate Candidate
	Score     Score
}

// New prepares jobs, which must be at least one, in the order of their start.
func New(jobs []history.Job, options Options) *Replay {
	r := &Replay{jobs: jobs, options: options, first: jobs[0].Start, last: jobs[len(jobs)-1].Start}
	r.middle, r.end = splitTime(jobs), r.last.Add(time.Nanosecond)
	for i, job := range jobs {
		if end := job.Start.Add(job.Duration); end.After(r.end) {
			r.end = end
		}
		if gap := job.Start.Sub(jobs[max(i-1, 0)].Start); gap >= minGap {
			r.gaps += gap
		}
	}
	return r
}

// splitTime returns the middle of the jobs' time span. If that leaves a part with too few jobs, it returns the start
// that divides the jobs most evenly.
func splitTime(jobs []history.Job) time.Time {
	smallerPart := func(t time.Time) int {
		earlier := countBefore(jobs, t)
		return min(earlier, len(jobs)-earlier)
	}
	first, last := jobs[0].Start, jobs[len(jobs)-1].Start
	middle := first.Add(last.Sub(first) / 2)
	if smallerPart(middle) >= MinJobsPerPart {
		return middle
	}
	// Jobs that start together stay in one part, so the split goes before or after all that start with the median job.
	median := jobs[len(jobs)/2].Start
	next := countBefore(jobs, median.Add(time.Nanosecond))
	if next < len(jobs) && smallerPart(jobs[next].Start) > smallerPart(median) {
		return jobs[next].Start
	}
	return median
}

// days leaves out the gaps, and counts a day that has begun as a whole one.
func (r *Replay) days() int { return int(math.Ceil((r.last.Sub(r.first) - r.gaps).Hours() / 24)) }

// Caveats returns sentences on why the figures may mislead.
func (r *Replay) Caveats() []string {
	var caveats []string
	if caveat := r.sizeCaveat(); caveat != "" {
		caveats = append(caveats, caveat)
	}
	if r.days() < enoughDays {
		caveats = append(caveats, "No schedule is tried on so few days.")
	}
	if r.gaps > 0 {
		caveats = append(caveats, fmt.Sprintf("Long gaps with no job make up %.0f days. They do not count as history, but they add idle hours "+
			"to any policy that keeps pods through them. Remove stray jobs, if there are any.", r.gaps.Hours()/24))
	}
	if slices.ContainsFunc(r.options.Present, func(p policy) bool { return p.PreemptiveMode }) {
		caveats = append(caveats, "With preemptive_mode, jobs wait in GitLab's queue, which the history does not show. Real bursts may have been wider.")
	}
	if slices.ContainsFunc(r.options.Present, func(p policy) bool { return len(p.Periods) > 0 && p.Timezone == "" }) {
		zone, _ := r.last.Local().Zone()
		caveats = append(caveats, fmt.Sprintf("The present policy has periods with no timezone, which are read in this machine's (%s). Set TZ if the manager's differs.", zone))
	}
	return caveats
}

// sizeCaveat returns a sentence if the history is too little to go by, and otherwise nothing.
func (r *Replay) sizeCaveat() string {
	if len(r.jobs) >= enoughJobs && r.days() >= enoughDays {
		return ""
	}
	return fmt.Sprintf("This is too little history to size a pool by: that takes %d jobs and %d days.", enoughJobs, enoughDays)
}

// Compare scores the present policy, no pool and a range of others on the whole history.
func (r *Replay) Compare() ([]Result, error) {
	var results []Result
	for _, candidate := range append(r.baselines(), r.samples()...) {
		score, err := r.play(candidate, window{r.first, r.end})
		if err != nil {
			return nil, err
		}
		results = append(results, Result{candidate, score})
	}
	return results, nil
}

func (r *Replay) play(candidate Candidate, scored window) (Score, error) {
	schedule, err := sizing.NewSchedule(candidate.Policies, r.options.MaxPausePods)
	if err != nil {
		return Score{}, err
	}
	return simulate(r.jobs, schedule, r.options.Model, scored), nil
}

func (r *Replay) baselines() []Candidate {
	if len(r.options.Present) == 0 {
		return []Candidate{{Name: NoPoolName}}
	}
	return []Candidate{{PresentName, r.options.Present}, {Name: NoPoolName}}
}

// samples returns a few candidates of each kind, in sizes that suit the history.
func (r *Replay) samples() []Candidate {
	sizes := sampleSizes(sizing.Capped(widestBurst(r.jobs, r.options.Model.NodeBoot), r.options.MaxPausePods))
	var samples []Candidate
	for _, size := range sizes {
		samples = append(samples, fixed(size))
	}
	samples = append(samples, scaled(0.5, 0)(0), scaled(1, 0)(0), scaled(1, 30*time.Minute)(0))
	families := []family{onDemand(time.Hour)}
	if r.days() >= enoughDays {
		busy, found := busiestHours(r.jobs, r.options.Zone, weekdays, 0.8)
		if !found {
			busy, _ = busiestHours(r.jobs, r.options.Zone, everyDay, 0.8)
		}
		families = append(families, scheduled(busy, r.options.Zone, 0), scheduled(busy, r.options.Zone, 0.5))
	}
	for _, family := range families {
		for _, size := range slices.Compact([]int{sizes[len(sizes)/2], sizes[len(sizes)*2/3]}) {
			samples = append(samples, family(size))
		}
	}
	// Half of one pod is none, so two families can give the same candidate.
	return slices.CompactFunc(samples, func(a, b Candidate) bool { return a.Name == b.Name })
}

// sampleSizes returns up to ten round numbers that end with largest.
func sampleSizes(largest int) []int {
	var sizes []int
	for size := 1; size < largest; size *= 2 {
		sizes = append(sizes, size)
		if size >= 8 && size*3/2 < largest {
			sizes = append(sizes, size*3/2)
		}
	}
	sizes = append(sizes, largest)
	return sizes[max(len(sizes)-10, 0):]
}

// countBefore returns how many jobs start before t.
func countBefore(jobs []history.Job, t time.Time) int {
	count, _ := slices.BinarySearchFunc(jobs, t, func(job history.Job, t time.Time) int { return job.Start.Compare(t) })
	return count
}
