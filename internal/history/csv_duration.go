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
	errNotSeconds = errors.New("is not a number of seconds, or is written unlike those above it")
	errOutOfRange = errors.New("is not between 0 and 31 days")
)

// parseDurations reads the column duration_s.
func parseDurations(cells []cell, separator rune, mark string) ([]time.Duration, error) {
	// Were a point there to group thousands, the shorter jobs would have none.
	lacksPoint := func(c cell) bool { return !strings.Contains(c.text, ".") || strings.Contains(c.text, ",") }
	if mark == "" && separator == ',' && !slices.ContainsFunc(cells, lacksPoint) {
		mark = "point"
	}
	var notations []func(string) (time.Duration, error)
	if mark != "comma" {
		notations = append(notations, durationParser(".", ","))
	}
	if mark != "point" {
		notations = append(notations, durationParser(",", "."))
	}
	return parseColumn(durationColumn, cells, notations, "say which is the decimal mark with --csv-decimal point or --csv-decimal comma")
}

// durationParser reads a number with these marks, or h:mm:ss.
func durationParser(decimal, thousands string) func(string) (time.Duration, error) {
	grouping := thousands + "'’ \u00a0\u202f"
	fraction := fmt.Sprintf(`(?:[%s]\d+)?`, decimal)
	number := regexp.MustCompile(`^[-+]?(?:\d+|[1-9]\d{0,2}(?:[` + grouping + `]\d{3})+)` + fraction + `(?:[eE][-+]?\d+)?$`)
	clock := regexp.MustCompile(`^(\d+):([0-5]\d):([0-5]\d` + fraction + `)$`)
	plain := func(r rune) rune {
		switch {
		case strings.ContainsRune(grouping, r):
			return -1
		case string(r) == decimal:
			return '.'
		}
		return r
	}
	return func(text string) (time.Duration, error) {
		parts := []string{text}
		if !number.MatchString(text) {
			match := clock.FindStringSubmatch(text)
			if match == nil {
				return 0, errNotSeconds
			}
			parts = match[1:]
		}
		seconds := 0.0
		for _, part := range parts {
			value, _ := strconv.ParseFloat(strings.Map(plain, part), 64) // One that is too large is infinite.
			seconds = seconds*60 + value
		}
		duration, ok := durationOf(seconds)
		if !ok {
			return 0, errOutOfRange
		}
		return duration, nil
	}
}
