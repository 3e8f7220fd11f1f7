package moa

import (
	"errors"
	"fmt"
	"maps"
	"slices"
)

// valueBytes is what each value costs beside its text, so that an array of numbers is not free.
const valueBytes = 8

var (
	errSensitive = errors.New("a sensitive input cannot be used in an expression")
	errTooDeep   = fmt.Errorf("this value is nested deeper than the limit of %d levels", MaxDepth)
	errTooMuch   = fmt.Errorf("the job's expressions handle more than the limit of %d MiB of data in all", MaxDataBytes>>20)
)

// budget is how many more bytes expressions may handle. An operation pays before it starts, because a short
// expression can name a large input thousands of times.
type budget int

func (b *budget) spend(bytes int) error {
	*b -= budget(bytes)
	if *b < 0 {
		return errTooMuch
	}
	return nil
}

// spendOn pays for going through the whole of value. It refuses one that is too deep or has a sensitive part.
func (b *budget) spendOn(value any) error { return b.spendAtDepth(1, value) }

func (b *budget) spendAtDepth(depth int, value any) error {
	if depth > MaxDepth {
		return errTooDeep
	}
	size, parts := valueBytes, []any(nil)
	switch value := value.(type) {
	case Sensitive:
		return errSensitive
	case string:
		size += len(value)
	case []any:
		parts = value
	case map[string]any:
		// The order decides which of two errors is reported.
		for _, key := range slices.Sorted(maps.Keys(value)) {
			parts = append(parts, key, value[key])
		}
	}
	if err := b.spend(size); err != nil {
		return err
	}
	for _, part := range parts {
		if err := b.spendAtDepth(depth+1, part); err != nil {
			return err
		}
	}
	return nil
}

// text turns value into text, and pays for the larger of the two.
func (b *budget) text(value any) (string, error) {
	before := *b
	if err := b.spendOn(value); err != nil {
		return "", err
	}
	text, err := toText(value)
	if err != nil {
		return "", err
	}
	paid := int(before - *b)
	return text, b.spend(max(0, len(text)-paid))
}
