// Package printable writes what users have named so that neither a terminal nor a spreadsheet obeys it.
package printable

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// Cell returns text for a table in a terminal. It quotes text that could steer the terminal or break the table.
func Cell(text string) string { return cmp.Or(quoteIfNeeded(text), "-") }

func quoteIfNeeded(text string) string {
	if !utf8.ValidString(text) || strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }) {
		return strconv.Quote(text)
	}
	return text
}

// CSVField returns text that a spreadsheet takes for neither a formula nor a number. Unless it begins with a letter,
// it gets an apostrophe. So does each part after a semicolon, where spreadsheets in many countries begin a new cell.
func CSVField(text string) string {
	parts := strings.Split(quoteIfNeeded(text), ";")
	for i, part := range parts {
		if first, _ := utf8.DecodeRuneInString(part); part != "" && !unicode.IsLetter(first) {
			parts[i] = "'" + part
		}
	}
	return strings.Join(parts, ";")
}

// WriteJSON writes a value with indents. JSON allows some control characters as they are, but a terminal would
// obey those, so they are escaped too.
func WriteJSON(out io.Writer, value any) error {
	text, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	var safe strings.Builder
	for _, r := range string(text) {
		if r == '\n' || unicode.IsPrint(r) {
			safe.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&safe, `\u%04x`, unit)
		}
	}
	_, err = fmt.Fprintln(out, safe.String())
	return err
}
