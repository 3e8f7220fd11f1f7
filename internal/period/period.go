// Package period reads cron expressions as sets of minutes on a wall clock.
package period

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	_ "time/tzdata" // The manager's image need not carry zone files.

	cron "github.com/netresearch/go-cron"
)

const (
	fieldCount   = 5
	allMonthDays = 1<<32 - 2 // bits 1 to 31
	allWeekdays  = 1<<7 - 1  // bits 0 to 6
)

// Set is the minutes that any of some periods covers. The zero Set holds every minute.
type Set struct {
	periods  []*cron.SpecSchedule
	location *time.Location
}

// Parse reads five-field cron expressions in an IANA time zone. No periods means every
// minute, and no zone means the process's own. The error names every faulty input.
func Parse(periods []string, timezone string) (Set, error) {
	location, err := loadLocation(timezone)
	faults := []error{err}
	set := Set{location: location}
	for _, text := range periods {
		schedule, err := parsePeriod(text)
		if err != nil {
			faults = append(faults, fmt.Errorf("%q is not a period: %w", text, err))
		}
		set.periods = append(set.periods, schedule)
	}
	if err := errors.Join(faults...); err != nil {
		return Set{}, err
	}
	return set, nil
}

// Contains reports whether the wall clock shows one of the set's minutes at t. An hour that
// daylight saving repeats is covered twice, and one that it skips is not covered at all.
func (s Set) Contains(t time.Time) bool {
	if len(s.periods) == 0 {
		return true
	}
	t = t.In(s.location)
	hour, minute, _ := t.Clock()
	return slices.ContainsFunc(s.periods, func(p *cron.SpecSchedule) bool {
		return has(p.Minute, minute) && has(p.Hour, hour) && coversDay(p, t)
	})
}

// coversDay keeps cron's rule that, when both day fields are narrowed, either one is enough.
func coversDay(p *cron.SpecSchedule, t time.Time) bool {
	_, month, day := t.Date()
	if !has(p.Month, int(month)) {
		return false
	}
	byDate, byWeekday := has(p.Dom, day), has(p.Dow, int(t.Weekday()))
	if p.Dom&allMonthDays == allMonthDays || p.Dow&allWeekdays == allWeekdays {
		return byDate && byWeekday
	}
	return byDate || byWeekday
}

func has(bits uint64, value int) bool {
	return bits&(1<<value) != 0
}

func loadLocation(timezone string) (*time.Location, error) {
	if timezone == "" {
		return time.Local, nil
	}
	location, err := time.LoadLocation(timezone)
	if err != nil {
		return nil, fmt.Errorf(`%q is not a time zone; try a name such as "UTC" or "Europe/Berlin"`, timezone)
	}
	return location, nil
}

func parsePeriod(text string) (*cron.SpecSchedule, error) {
	fields := strings.Fields(text)
	if len(fields) != fieldCount {
		return nil, fmt.Errorf(`it has %d fields; write minute, hour, day, month and weekday, as in "* 8-17 * * mon-fri"`, len(fields))
	}
	parsed, err := cron.ParseStandard(strings.Join(fields, " "))
	if err != nil {
		return nil, err
	}
	schedule, ok := parsed.(*cron.SpecSchedule)
	if !ok {
		return nil, errors.New("it is an interval, not a set of minutes")
	}
	return schedule, nil
}
