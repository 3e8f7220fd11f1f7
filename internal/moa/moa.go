// Package moa evaluates Moa, the language of the ${{ }} expressions with which a GitLab job reads its inputs.
//
// Values are those of encoding/json: nil, bool, float64, string, []any and map[string]any. The same text and
// values always give the same result or the same error.
package moa

import (
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"
)

const (
	// MaxExpressionBytes bounds one expression, with its braces.
	MaxExpressionBytes = 64 << 10
	// MaxDepth bounds the nesting of an expression, and that of a value which is compared or turned into text.
	MaxDepth = 100
	// MaxDataBytes bounds all the data that one Interpolator joins, compares, converts and inserts.
	MaxDataBytes = 4 << 20

	opening        = "${{"
	closing        = "}}"
	escapedOpening = `\` + opening
)

// Sensitive stands in for a value that must not show. It has no content, and to read it is an error.
type Sensitive struct{}

// Interpolator fills in the expressions of one job. It is not safe for concurrent use.
type Interpolator struct {
	evaluator evaluator
}

// NewInterpolator returns an Interpolator whose expressions can read the given names.
func NewInterpolator(names map[string]any) *Interpolator {
	return &Interpolator{evaluator{names: names, budget: MaxDataBytes}}
}

// Interpolate replaces each expression in text with its result, and each \${{ with ${{. Results are not
// searched for more expressions. An error begins with its line and column in text.
func (i *Interpolator) Interpolate(text string) (string, error) {
	result, err := i.interpolate(text)
	if located, ok := errors.AsType[*offsetError](err); ok {
		before := text[:located.offset]
		line := 1 + strings.Count(before, "\n")
		column := 1 + utf8.RuneCountInString(before[strings.LastIndexByte(before, '\n')+1:])
		return "", fmt.Errorf("line %d, column %d: %w", line, column, err)
	}
	return result, err
}

// interpolate evaluates each expression before it parses the next, so that it holds one syntax tree at a time.
func (i *Interpolator) interpolate(text string) (string, error) {
	var result strings.Builder
	for offset := 0; ; {
		plain, _, found := strings.Cut(text[offset:], opening)
		if !found {
			return result.String() + plain, nil
		}
		offset += len(plain)
		plain, escaped := strings.CutSuffix(plain, `\`)
		result.WriteString(plain)
		if escaped {
			result.WriteString(opening)
			offset += len(opening)
			continue
		}
		expression, end, err := parse(text, offset)
		if err != nil {
			return "", err
		}
		piece, err := i.evaluator.text(expression)
		if err != nil {
			return "", err
		}
		result.WriteString(piece)
		offset = end
	}
}

// offsetError is an error at a byte offset of the text.
type offsetError struct {
	offset int
	error
}

func errorAt(offset int, format string, args ...any) error {
	return &offsetError{offset, fmt.Errorf(format, args...)}
}

// locate gives err an offset, unless it is nil or has one.
func locate(offset int, err error) error {
	if _, located := errors.AsType[*offsetError](err); located || err == nil {
		return err
	}
	return &offsetError{offset, err}
}
