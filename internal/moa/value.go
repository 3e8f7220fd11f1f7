package moa

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
)

// kind is the type of a value. Values of different kinds compare in this order.
type kind int

const (
	nullKind kind = iota
	booleanKind
	numberKind
	stringKind
	arrayKind
	objectKind
)

func (k kind) String() string {
	return [...]string{"null", "a boolean", "a number", "a string", "an array", "an object"}[k]
}

func kindOf(value any) kind {
	switch value.(type) {
	case bool:
		return booleanKind
	case float64:
		return numberKind
	case string:
		return stringKind
	case []any:
		return arrayKind
	case map[string]any:
		return objectKind
	}
	return nullKind
}

func isTruthy(value any) bool {
	switch value := value.(type) {
	case bool:
		return value
	case float64:
		return value != 0
	case string:
		return value != ""
	case []any:
		return len(value) > 0
	case map[string]any:
		return len(value) > 0
	}
	return false
}

// toText writes a number without an exponent, and an array or an object as JSON.
func toText(value any) (string, error) {
	switch value := value.(type) {
	case nil:
		return "<null>", nil
	case string:
		return value, nil
	case float64:
		return strconv.FormatFloat(value, 'f', -1, 64), nil
	}
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	return strings.TrimSuffix(text.String(), "\n"), err
}

func toNumber(value any) (float64, error) {
	switch value := value.(type) {
	case float64:
		return value, nil
	case string:
		return parseNumber(value)
	}
	return 0, fmt.Errorf("num takes a string, not %s", kindOf(value))
}

func parseNumber(text string) (float64, error) {
	number, err := strconv.ParseFloat(text, 64)
	if errors.Is(err, strconv.ErrSyntax) || math.IsNaN(number) {
		return 0, errors.New("this string is not a number")
	}
	return finite(number)
}

// finite refuses a number that has overflowed, and turns -0 into 0.
func finite(number float64) (float64, error) {
	switch {
	case math.IsInf(number, 0):
		return 0, errors.New("this number is too large")
	case number == 0:
		return 0, nil
	}
	return number, nil
}
