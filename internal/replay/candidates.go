package replay

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/internal/history"
)

// The names of the two candidates that are not made up.
const (
	PresentName = "present policy"
	NoPoolName  = "no pool"
)

type policy = common.AutoscalerPolicyConfig

// Candidate is a runner's whole list of policies.
type Candidate struct {
	Name     string
	Policies []common.AutoscalerPolicyConfig
}

// A family is candidates of one kind, by their number of pause pods. More pods start more jobs warm.
type family func(size int) Candidate

// unscheduled names a policy that always applies.
func unscheduled(p policy) Candidate {
	var settings []string
	if p.IdleCount > 0 {
		settings = append(settings, fmt.Sprint("idle_count ", p.IdleCount))
	}
	if p.ScaleFactor > 0 {
		settings = append(settings, fmt.Sprint("scale_factor ", p.ScaleFactor))
	}
	if p.ScaleFactorLimit > 0 {
		settings[len(settings)-1] += fmt.Sprint(" up to ", p.ScaleFactorLimit)
	}
	if p.IdleTime > 0 {
		settings = append(settings, "idle_time "+FormatDuration(p.IdleTime))
	}
	return Candidate{strings.Join(settings, ", "), []policy{p}}
}

// FormatDuration writes 30m and 2h, where Go writes 30m0s and 2h0m0s.
func FormatDuration(d time.Duration) string {
	return strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(d.String())
}

func fixed(size int) Candidate { return unscheduled(policy{IdleCount: size}) }

// scaled keeps a floor, and more while many jobs run.
func scaled(factor float64, idleTime time.Duration) family {
	return func(size int) Candidate {
		return unscheduled(policy{IdleCount: size, ScaleFactor: factor, IdleTime: idleTime})
	}
}

// onDemand fills the pool when any job comes, and empties it when none has run for idleTime.
func onDemand(idleTime time.Duration) family {
	return func(size int) Candidate {
		return unscheduled(policy{ScaleFactor: float64(size), ScaleFactorLimit: size, IdleTime: idleTime})
	}
}

// scheduled keeps the pool during busy hours, and a share of it at other times.
func scheduled(busy hours, zone *time.Location, otherwise float64) family {
	return func(size int) Candidate {
		c := Candidate{Name: fmt.Sprintf("idle_count %d %s", size, busy)}
		if floor := int(otherwise * float64(size)); floor > 0 {
			c.Name += fmt.Sprint(", else ", floor)
			c.Policies = []policy{{IdleCount: floor}}
		}
		c.Policies = append(c.Policies, policy{Periods: []string{busy.period()}, Timezone: zone.String(), IdleCount: size})
		return c
	}
}

// hours is a run of whole hours on the wall clock, which may pass midnight, on the days of a cron field.
type hours struct {
	first, count int
	days         string
}

const everyDay, weekdays = "*", "mon-fri"

func (h hours) last() int { return (h.first + h.count - 1) % 24 }

func (h hours) period() string { return fmt.Sprintf("* %d-%d * * %s", h.first, h.last(), h.days) }

func (h hours) String() string {
	return fmt.Sprintf("%02d:00-%02d:59 %s", h.first, h.last(), strings.Replace(h.days, everyDay, "daily", 1))
}

// busiestHours returns the shortest run of hours in which a share of those days' jobs start. It is never the whole
// day, which would hide the policy for other times. found is false if no job starts on those days.
func busiestHours(jobs []history.Job, zone *time.Location, days string, share float64) (best hours, found bool) {
	var byHour [24]int
	total := 0
	for _, job := range jobs {
		t := job.Start.In(zone)
		if days == everyDay || t.Weekday() != time.Saturday && t.Weekday() != time.Sunday {
			byHour[t.Hour()]++
			total++
		}
	}
	if total == 0 {
		return hours{}, false
	}
	var sums [24]int
	for count := 1; count < 24; count++ {
		for first := range sums {
			sums[first] += byHour[(first+count-1)%24]
		}
		most := slices.Max(sums[:])
		best = hours{first: slices.Index(sums[:], most), count: count, days: days}
		if float64(most) >= share*float64(total) {
			break
		}
	}
	return best, true
}

// widestBurst returns the most jobs that start within one boot of a node. A pool of that size starts all jobs warm.
func widestBurst(jobs []history.Job, boot time.Duration) int {
	widest, first := 0, 0
	for last, job := range jobs {
		for job.Start.Sub(jobs[first].Start) >= boot {
			first++
		}
		widest = max(widest, last-first+1)
	}
	return widest
}
