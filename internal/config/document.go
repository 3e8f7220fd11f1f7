package config

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/BurntSushi/toml"
)

// A table holds TOML values by key.
type table = map[string]any

// A document is a TOML file as text and as values.
type document struct {
	// text is UTF-8 with bare line feeds, whichever line ends the file has.
	text string
	crlf bool
	// values has the known keys in their declared letter case.
	values table
	places places
	// statements are the headers and the outermost key/value pairs, in order.
	statements []place
}

// parse reads the syntax of a file. A fault is an *Error.
func parse(source string, data []byte) (*document, error) {
	doc := &document{
		text:   strings.ReplaceAll(string(data), "\r\n", "\n"),
		crlf:   bytes.Contains(data, []byte("\r\n")),
		values: table{},
	}
	fault := checkEncoding(doc.text)
	if fault == nil {
		fault = doc.read()
	}
	if fault != nil {
		fault.Severity = FileRefused
		return nil, &Error{Source: source, Faults: []Problem{*fault}}
	}
	return doc, nil
}

func (d *document) read() *Problem {
	found, fault := locate(d.text)
	if fault != nil {
		return fault
	}
	d.places, d.statements = found.places, found.statements

	_, err := toml.Decode(string(found.canonical), &d.values)
	if syntax, ok := errors.AsType[toml.ParseError](err); ok {
		line := syntax.Position.Line
		return &Problem{Line: line, Message: "not valid TOML: " + withoutValue(syntax.Message) + syntaxHint(d.text, line)}
	}
	if err != nil {
		return &Problem{Message: "not valid TOML: " + err.Error()}
	}
	return nil
}

// quotesValue matches the parser's messages that repeat a bare value, which may be a secret.
var quotesValue = regexp.MustCompile(`(?i)^(expected value but found "|invalid (integer|float|datetime))| is out of range for `)

func withoutValue(message string) string {
	if quotesValue.MatchString(message) {
		return "the value needs quotes, or is a number or date that cannot be read"
	}
	return message
}

func checkEncoding(text string) *Problem {
	number := 0
	for line := range strings.Lines(text) {
		number++
		if !utf8.ValidString(line) || strings.Contains(line, "\x00") {
			return &Problem{Line: number, Message: "this is not UTF-8 text; save the file as UTF-8"}
		}
	}
	return nil
}

// syntaxHint names the usual causes that the parser's own message hides.
func syntaxHint(text string, number int) string {
	lines := strings.SplitN(text, "\n", number+1)
	if number < 1 || number > len(lines) {
		return ""
	}
	line := lines[number-1]
	key, _, isPair := strings.Cut(line, "=")
	key = strings.TrimSpace(key)
	switch {
	case strings.ContainsAny(line, "“”‘’"):
		return "; the line has typographic quotes, where TOML needs straight ones"
	case strings.Contains(line, "\u00a0"):
		return "; the line has a no-break space"
	case strings.Contains(line, "\r"):
		return "; lines must end with LF or CRLF, not with CR alone"
	case strings.HasPrefix(key, "```"):
		return "; remove the Markdown fence around the file"
	case strings.Contains(line, "{{"):
		return "; the line looks like a Helm template that was not rendered"
	case isPair && strings.Contains(key, "/") && !strings.ContainsAny(key, `"'`):
		return fmt.Sprintf("; put the key in quotes: %q", key)
	}
	return ""
}

// tables returns a list of tables, whichever way the file spells it.
func tables(value any) []table {
	list, _ := asList(value)
	found := make([]table, len(list))
	for i, item := range list {
		found[i], _ = item.(table)
	}
	return found
}

func asList(value any) ([]any, bool) {
	switch value := value.(type) {
	case []any:
		return value, true
	case []table:
		list := make([]any, len(value))
		for i, item := range value {
			list[i] = item
		}
		return list, true
	}
	return nil, false
}

// isBlank reports whether a value says nothing: it is zero, empty, or a table of such values.
func isBlank(value any) bool {
	if list, ok := asList(value); ok {
		return len(list) == 0
	}
	if values, ok := value.(table); ok {
		for _, item := range values {
			if !isBlank(item) {
				return false
			}
		}
		return true
	}
	return value == nil || isZero(value)
}
