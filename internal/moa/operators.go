package moa

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
)

var (
	comparisons = map[string]func(order int) bool{
		"==": func(order int) bool { return order == 0 },
		"!=": func(order int) bool { return order != 0 },
		"<":  func(order int) bool { return order < 0 },
		"<=": func(order int) bool { return order <= 0 },
		">":  func(order int) bool { return order > 0 },
		">=": func(order int) bool { return order >= 0 },
	}
	arithmetic = map[string]func(a, b float64) float64{
		"+": func(a, b float64) float64 { return a + b },
		"-": func(a, b float64) float64 { return a - b },
		"*": func(a, b float64) float64 { return a * b },
		"/": func(a, b float64) float64 { return a / b },
		"%": math.Mod,
	}
)

func applyUnary(operator string, operand any) (any, error) {
	number, isNumber := operand.(float64)
	switch {
	case operator == "!":
		return !isTruthy(operand), nil
	case !isNumber:
		return nil, fmt.Errorf("%s takes a number, not %s", operator, kindOf(operand))
	case operator == "-":
		return finite(-number)
	}
	return number, nil
}

// applyBinary applies an operator that compares or calculates.
func applyBinary(operator string, left, right any) (any, error) {
	if holds, isComparison := comparisons[operator]; isComparison {
		return holds(compare(left, right)), nil
	}
	leftKind, rightKind := kindOf(left), kindOf(right)
	switch {
	case operator == "+" && leftKind == stringKind && rightKind == stringKind:
		return left.(string) + right.(string), nil
	case leftKind != numberKind || rightKind != numberKind:
		return nil, fmt.Errorf("%s does not take %s and %s; str() and num() convert values", operator, leftKind, rightKind)
	case (operator == "/" || operator == "%") && right == 0.0:
		return nil, errors.New("division by zero")
	}
	return finite(arithmetic[operator](left.(float64), right.(float64)))
}

func compare(left, right any) int {
	if order := cmp.Compare(kindOf(left), kindOf(right)); order != 0 {
		return order
	}
	switch left := left.(type) {
	case bool:
		return cmp.Compare(rank(left), rank(right.(bool)))
	case float64:
		return cmp.Compare(left, right.(float64))
	case string:
		return cmp.Compare(left, right.(string))
	case []any:
		return slices.CompareFunc(left, right.([]any), compare)
	case map[string]any:
		return compareObjects(left, right.(map[string]any))
	}
	return 0
}

func rank(value bool) int {
	if value {
		return 1
	}
	return 0
}

// compareObjects goes by the number of keys, then the sorted keys, then their values.
func compareObjects(left, right map[string]any) int {
	leftKeys, rightKeys := slices.Sorted(maps.Keys(left)), slices.Sorted(maps.Keys(right))
	if order := cmp.Or(cmp.Compare(len(left), len(right)), slices.Compare(leftKeys, rightKeys)); order != 0 {
		return order
	}
	return slices.CompareFunc(leftKeys, rightKeys, func(key, _ string) int { return compare(left[key], right[key]) })
}

func index(container, key any) (any, error) {
	switch container := container.(type) {
	case map[string]any:
		name, isString := key.(string)
		if !isString {
			return nil, fmt.Errorf("an object's key must be a string, not %s", kindOf(key))
		}
		return lookUp(container, "key", name)
	case []any:
		position, isNumber := key.(float64)
		switch {
		case !isNumber:
			return nil, fmt.Errorf("an array's index must be a number, not %s", kindOf(key))
		case position != math.Trunc(position) || position < 0 || position >= float64(len(container)):
			return nil, fmt.Errorf("an array of length %d has no index %v", len(container), position)
		}
		return readable(container[int(position)])
	}
	return nil, fmt.Errorf("%s has no keys or elements", kindOf(container))
}

// lookUp returns a member of object. noun is what its error calls a key.
func lookUp(object map[string]any, noun, key string) (any, error) {
	value, found := object[key]
	if !found {
		return nil, fmt.Errorf("unknown %s %.80q", noun, key)
	}
	return readable(value)
}

func readable(value any) (any, error) {
	if _, isSensitive := value.(Sensitive); isSensitive {
		return nil, errSensitive
	}
	return value, nil
}
