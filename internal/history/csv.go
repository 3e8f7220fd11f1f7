package history

import (
	"bufio"
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode"
)

const (
	startColumn    = "start"
	durationColumn = "duration_s"
	// maxHeaderLine allows for a title, or a sep= line, above the header.
	maxHeaderLine = 20
	maxCSVSize    = 1 << 30
)

// header is a CSV file's row of column names.
type header struct {
	// linesAbove and bytesAbove measure what comes before it.
	linesAbove, bytesAbove int
	separator              rune
	names                  []string
}

// cell is one field of a row.
type cell struct {
	line int
	text string
}

func (c cell) fault(column string, cause error) error {
	return fmt.Errorf("line %d: %s %.60q %w", c.line, column, c.text, cause)
}

// findHeader looks for a line that names both columns. The separator is the one that makes it do so.
func findHeader(head []byte) (h header, found bool) {
	separators := ",;\t|"
	for line := range bytes.Lines(head) {
		declared, ok := strings.CutPrefix(strings.Trim(string(line), "\"\r\n"), "sep=")
		if ok {
			separators = declared + separators
		}
		for _, h.separator = range separators {
			record, _ := newCSVReader(bytes.NewReader(line), h.separator).Read()
			h.names = columnNames(record)
			if slices.Contains(h.names, startColumn) && slices.Contains(h.names, durationColumn) {
				return h, true
			}
		}
		h.linesAbove, h.bytesAbove = h.linesAbove+1, h.bytesAbove+len(line)
		if h.linesAbove == maxHeaderLine {
			break
		}
	}
	return header{}, false
}

// columnNames spells "Duration (s)" as "duration_s".
func columnNames(record []string) []string {
	names := make([]string, len(record))
	for i, name := range record {
		words := strings.FieldsFunc(strings.ToLower(name), func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) })
		names[i] = strings.Join(words, "_")
	}
	return names
}

func newCSVReader(text io.Reader, separator rune) *csv.Reader {
	reader := csv.NewReader(text)
	reader.Comma, reader.FieldsPerRecord, reader.ReuseRecord = separator, -1, true
	reader.TrimLeadingSpace = !unicode.IsSpace(separator)
	return reader
}

func readCSV(text *bufio.Reader, h header, opts FileOptions) (History, error) {
	startCells, durationCells, err := h.readColumns(text)
	if err != nil {
		return History{}, err
	}
	rows := len(startCells)
	startCells, durationCells = finishedRows(startCells, durationCells)
	starts, notes, err := parseStarts(startCells, opts)
	if err != nil {
		return History{}, err
	}
	durations, err := parseDurations(durationCells, h.separator, opts.DecimalMark)
	if err != nil {
		return History{}, err
	}
	jobs := make([]Job, len(starts))
	for i := range jobs {
		jobs[i] = Job{Start: starts[i], Duration: durations[i]}
	}
	return newHistory(jobs, slices.Concat(noteCount("Jobs with an empty duration_s are left out as unfinished: %d.", rows-len(jobs)), notes))
}

// finishedRows removes, in place, the rows that have no duration. A job that never ran has no start either, so this
// comes before the starts are parsed.
func finishedRows(starts, durations []cell) (keptStarts, keptDurations []cell) {
	keptStarts, keptDurations = starts[:0], durations[:0]
	for i, duration := range durations {
		if duration.text != "" {
			keptStarts, keptDurations = append(keptStarts, starts[i]), append(keptDurations, duration)
		}
	}
	return keptStarts, keptDurations
}

// readColumns returns the two columns' cells. It passes over empty rows, and the header wherever it is repeated.
func (h header) readColumns(text *bufio.Reader) (starts, durations []cell, err error) {
	start, duration := slices.Index(h.names, startColumn), slices.Index(h.names, durationColumn)
	for _, i := range []int{start, duration} {
		if slices.Contains(h.names[i+1:], h.names[i]) {
			return nil, nil, fmt.Errorf("line %d: two columns are named %s", h.linesAbove+1, h.names[i])
		}
	}
	_, _ = text.Discard(h.bytesAbove) // These bytes are in the buffer.
	limited := &io.LimitedReader{R: text, N: maxCSVSize}
	reader := newCSVReader(limited, h.separator)
	for {
		record, err := reader.Read()
		syntax, malformed := errors.AsType[*csv.ParseError](err)
		switch {
		case limited.N == 0:
			return nil, nil, errors.New("the file is over the limit of 1 GiB")
		case errors.Is(err, io.EOF):
			return starts, durations, nil
		case malformed:
			return nil, nil, fmt.Errorf("line %d: %w", h.linesAbove+syntax.StartLine, syntax.Err)
		case err != nil:
			return nil, nil, err
		}
		line, _ := reader.FieldPos(0)
		line += h.linesAbove
		switch {
		case isBlank(record):
		case len(record) <= max(start, duration), len(record) > len(h.names) && !isBlank(record[len(h.names):]):
			return nil, nil, fmt.Errorf("line %d: the header has %d fields, and this row has %d; a value with %q in it needs quotes",
				line, len(h.names), len(record), h.separator)
		case columnNames(record[start : start+1])[0] == startColumn:
		case len(starts) == MaxJobs:
			return nil, nil, errTooManyJobs
		default:
			starts, durations = append(starts, newCell(line, record[start])), append(durations, newCell(line, record[duration]))
		}
	}
}

// newCell copies its text, which would otherwise keep the whole row in memory.
func newCell(line int, text string) cell {
	return cell{line, strings.Clone(strings.TrimSpace(text))}
}

func isBlank(fields []string) bool {
	return !slices.ContainsFunc(fields, func(field string) bool { return strings.TrimSpace(field) != "" })
}

// parseColumn reads all of a column in one notation, and tries each notation in turn. So one 13/09/2025 settles
// the order for every date. If two notations fit and give different values, it fails with the advice in ambiguous.
func parseColumn[T comparable](name string, cells []cell, notations []func(string) (T, error), ambiguous string) ([]T, error) {
	var fits [][]T
	var fault error
	furthest := -1
	for _, parse := range notations {
		values, err := parseCells(cells, parse)
		if err == nil {
			fits = append(fits, values)
		} else if len(values) > furthest {
			furthest, fault = len(values), err
		}
	}
	if len(fits) == 0 {
		return nil, cells[furthest].fault(name, fault)
	}
	for i, value := range fits[0] {
		if slices.ContainsFunc(fits[1:], func(other []T) bool { return other[i] != value }) {
			return nil, fmt.Errorf("line %d: %s %q is ambiguous, and no other row settles it; %s", cells[i].line, name, cells[i].text, ambiguous)
		}
	}
	return fits[0], nil
}

// parseCells returns the values before the first fault.
func parseCells[T any](cells []cell, parse func(string) (T, error)) ([]T, error) {
	values := make([]T, 0, len(cells))
	for _, cell := range cells {
		value, err := parse(cell.text)
		if err != nil {
			return values, err
		}
		values = append(values, value)
	}
	return values, nil
}
