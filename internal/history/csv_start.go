package history

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

var (
	errNotATime    = errors.New("is not a date with a time of day, or is written unlike those above it; write it as 2026-03-02T14:05:09Z")
	errDayCount    = errors.New("looks like a spreadsheet's count of days; format the column as a date and time, and save it again")
	errClockChange = errors.New("falls in a change of daylight saving time, so it is not one moment; add its offset, as in 2026-10-25T02:30:00+02:00")
)

var (
	unixTime = regexp.MustCompile(`^(\d{10})(?:[.,](\d{1,9})|(\d{3}))?$`)
	dayCount = regexp.MustCompile(`^\d{5}([.,]\d+)?$`)
	// timestamp splits a text in capitals into its date, its time of day and its offset.
	timestamp = regexp.MustCompile(`^(.+?)(?:T|,? )(\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[AP]M)?) ?(Z|UTC|GMT|[-+]\d\d(?::?\d\d)?)?$`)
)

var (
	// plainDates can be read in only one way. With points, the day always comes before the month.
	plainDates = []string{
		"2006-1-2", "2006/1/2", "2006.1.2", "2.1.2006", "2.1.06",
		"2 Jan 2006", "2 January 2006", "2-Jan-2006", "2-Jan-06", "Jan 2, 2006", "January 2, 2006", "Mon, 2 Jan 2006",
	}
	dateOrders = []struct {
		name    string
		layouts []string
	}{
		{"dmy", []string{"2/1/2006", "2-1-2006", "2/1/06", "2-1-06"}},
		{"mdy", []string{"1/2/2006", "1-2-2006", "1/2/06", "1-2-06"}},
		{"ymd", []string{"06/01/02", "06-01-02"}},
	}
	timesOfDay = []string{"15:04:05", "15:04", "3:04:05PM", "3:04PM"}
	offsets    = []string{"Z07:00", "-0700", "-07", "MST"}
)

// start is a parsed cell of the column start. Its time is in UTC, so that equal moments compare as equal.
type start struct {
	time                    time.Time
	lacksZone, lacksSeconds bool
	// inClockChange is set if the clock skips this time, or shows it twice. That is no fault of the notation, so
	// it must not make another order of day, month and year the only one that fits.
	inClockChange bool
}

// parseStarts reads the column start, and says what it had to assume.
func parseStarts(cells []cell, opts FileOptions) (times []time.Time, notes []string, err error) {
	var notations []func(string) (start, error)
	for _, order := range dateOrders {
		if opts.DateOrder == "" || opts.DateOrder == order.name {
			layouts := slices.Concat(plainDates, order.layouts)
			notations = append(notations, func(text string) (start, error) { return parseStart(text, layouts, opts.Zone) })
		}
	}
	starts, err := parseColumn(startColumn, cells, notations, "give the order of day, month and year with --csv-dates dmy, mdy or ymd")
	if err != nil {
		return nil, nil, err
	}
	for i, start := range starts {
		if start.inClockChange {
			return nil, nil, cells[i].fault(startColumn, errClockChange)
		}
		times = append(times, start.time)
	}
	if slices.ContainsFunc(starts, func(s start) bool { return s.lacksZone }) {
		notes = append(notes, fmt.Sprintf("Times that name no zone are read as %s; --timezone changes that.", opts.Zone))
	}
	if slices.ContainsFunc(starts, func(s start) bool { return s.lacksSeconds }) {
		notes = append(notes, "There are times without seconds, so jobs may seem to come closer together than they did.")
	}
	return times, notes, nil
}

func parseStart(text string, dateLayouts []string, zone *time.Location) (start, error) {
	t, err := time.Parse(time.RFC3339, text)
	if err == nil {
		return start{time: t.UTC()}, nil
	}
	if match := unixTime.FindStringSubmatch(text); match != nil {
		seconds, _ := strconv.ParseInt(match[1], 10, 64)
		nanoseconds, _ := strconv.ParseInt((match[2] + match[3] + "000000000")[:9], 10, 64)
		return start{time: time.Unix(seconds, nanoseconds).UTC()}, nil
	}
	if dayCount.MatchString(text) {
		return start{}, errDayCount
	}

	match := timestamp.FindStringSubmatch(strings.ToUpper(strings.Join(strings.Fields(text), " ")))
	if match == nil {
		return start{}, errNotATime
	}
	date, isDate := parseAny(dateLayouts, match[1])
	clock, isClock := parseAny(timesOfDay, strings.ReplaceAll(match[2], " ", ""))
	offset, hasOffset := parseAny(offsets, match[3])
	if !isDate || !isClock || !hasOffset && match[3] != "" {
		return start{}, errNotATime
	}
	if hasOffset {
		zone = time.FixedZone(offset.Zone())
	}
	t = time.Date(date.Year(), date.Month(), date.Day(), clock.Hour(), clock.Minute(), clock.Second(), clock.Nanosecond(), zone)
	return start{
		time: t.UTC(), lacksZone: !hasOffset, lacksSeconds: strings.Count(match[2], ":") == 1,
		inClockChange: t.Hour() != clock.Hour() || t.Add(time.Hour).Hour() == t.Hour() || t.Add(-time.Hour).Hour() == t.Hour(),
	}, nil
}

func parseAny(layouts []string, text string) (parsed time.Time, ok bool) {
	for _, layout := range layouts {
		parsed, err := time.ParseInLocation(layout, text, time.UTC)
		if err == nil {
			return parsed, true
		}
	}
	return time.Time{}, false
}
