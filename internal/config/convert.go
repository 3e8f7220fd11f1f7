package config

import (
	"fmt"
	"math"
	"reflect"
	"strconv"
	"strings"
	"time"
)

// convert returns a value from a file, a flag or a variable as the type that its setting has: a string,
// bool, int64, float64, time.Duration or time.Time. It takes another type only where the meaning is plain.
// literal is the value as written, if it is a number.
func convert(value any, literal string, to reflect.Type) (any, error) {
	text, ok := asText(value, literal)
	moment, isMoment := value.(time.Time)
	switch {
	case to == timeType && isMoment:
		return moment, nil
	case !ok:
		return nil, fmt.Errorf("is %s where %s belongs", describe(value), withArticle(typeName(to)))
	case to.Kind() == reflect.String:
		return text, nil
	}
	if number, ok := value.(int64); ok {
		text = strconv.FormatInt(number, 10)
	}
	return parseAs(strings.TrimSpace(text), to)
}

// kindOfFault says whether upstream's decoder would take a value that is of no use to us, such as an integer
// that is out of range, or one without a unit in the place of a duration.
func kindOfFault(value any, to reflect.Type) faultKind {
	given := reflect.ValueOf(value)
	if given.Kind() == to.Kind() || (given.CanInt() && reflect.Zero(to).CanInt()) {
		return wrongValue
	}
	return wrongType
}

func parseAs(text string, to reflect.Type) (any, error) {
	switch {
	case to == durationType:
		return parseDuration(text)
	case to == timeType:
		if moment, err := time.Parse(time.RFC3339, text); err == nil {
			return moment, nil
		}
		return nil, fmt.Errorf("%q is not a time such as 2026-01-31T08:00:00Z", text)
	case to.Kind() == reflect.Bool:
		if truth, err := strconv.ParseBool(text); err == nil {
			return truth, nil
		}
		return nil, fmt.Errorf("%q is neither true nor false", text)
	case to.Kind() == reflect.Float64:
		if number, err := strconv.ParseFloat(text, 64); err == nil && !math.IsNaN(number) && !math.IsInf(number, 0) {
			return number, nil
		}
		return nil, fmt.Errorf("%q is not a number", text)
	}
	return parseInteger(text, to)
}

func parseInteger(text string, to reflect.Type) (int64, error) {
	// An int counts seconds, KiB or pods: within 32 bits, no product of it overflows.
	bits := 32
	if to.Kind() == reflect.Int64 {
		bits = 64
	}
	number, err := strconv.ParseInt(strings.TrimSuffix(text, ".0"), 10, bits)
	switch _, notDuration := time.ParseDuration(text); {
	case err == nil:
		return number, nil
	case number != 0:
		return 0, fmt.Errorf("%s is out of range", text)
	case notDuration == nil:
		return 0, fmt.Errorf("%q has a unit, but this setting takes a bare whole number", text)
	}
	return 0, fmt.Errorf("%q is not a whole number", text)
}

func parseDuration(text string) (time.Duration, error) {
	if duration, err := time.ParseDuration(text); err == nil {
		return duration, nil
	}
	// Upstream reads a bare number as nanoseconds, and older releases wrote durations so.
	// Nobody means less than a second by it.
	if nanoseconds, err := strconv.ParseInt(text, 10, 64); err == nil && nanoseconds >= int64(time.Second) {
		return time.Duration(nanoseconds), nil
	}
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		return 0, fmt.Errorf(`%[1]s has no unit; write a duration such as "%[1]ss" or "%[1]sm"`, text)
	}
	return 0, fmt.Errorf(`%q is not a duration; the units are s, m and h, as in "90s" or "48h"`, text)
}

func asText(value any, literal string) (string, bool) {
	switch value.(type) {
	case string, bool, int64, float64, time.Duration:
		if literal != "" {
			return literal, true
		}
		return fmt.Sprint(value), true
	}
	return "", false
}

func isText(value any) bool {
	_, ok := value.(string)
	return ok
}

func isZero(value any) bool { return reflect.ValueOf(value).IsZero() }

// describe names a value's type and not the value, which may be a secret.
func describe(value any) string {
	if _, ok := asList(value); ok {
		return "a list"
	}
	if _, ok := value.(table); ok {
		return "a table"
	}
	if value == nil {
		return "empty"
	}
	return withArticle(typeName(reflect.TypeOf(value)))
}

func typeName(t reflect.Type) string {
	switch {
	case t == durationType:
		return "duration"
	case t == timeType:
		return "time"
	case t.Kind() == reflect.String:
		return "string"
	case t.Kind() == reflect.Bool:
		return "boolean"
	case t.Kind() == reflect.Float64:
		return "number"
	}
	return "integer"
}

func withArticle(noun string) string {
	if noun == "integer" {
		return "an " + noun
	}
	return "a " + noun
}
