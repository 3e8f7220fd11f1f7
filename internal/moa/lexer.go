package moa

import (
	"regexp"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

type tokenKind int

const (
	endOfText tokenKind = iota
	nameToken
	numberToken
	// symbolToken is an operator, a bracket, an opening quote, or any character that Moa does not know.
	symbolToken
)

type token struct {
	kind   tokenKind
	text   string
	offset int
}

var (
	numberPattern  = regexp.MustCompile(`^\d+(\.\d+)?([eE][+-]?\d+)?`)
	twoCharSymbols = map[string]bool{"==": true, "!=": true, "<=": true, ">=": true, "&&": true, "||": true}
	escapes        = map[byte]byte{
		'\\': '\\', '"': '"', '/': '/', 'a': '\a', 'b': '\b', 'f': '\f', 'n': '\n', 'r': '\r', 't': '\t', 'v': '\v',
	}
)

// lexer reads source from offset on. The parser tells it when it is inside a string.
type lexer struct {
	source string
	offset int
}

func (l *lexer) rest() string { return l.source[l.offset:] }

// skip moves past prefix, and reports whether it was there.
func (l *lexer) skip(prefix string) bool {
	found := strings.HasPrefix(l.rest(), prefix)
	if found {
		l.offset += len(prefix)
	}
	return found
}

// next reads one token. It reads }} as two, since those may close two objects.
func (l *lexer) next() token {
	rest := strings.TrimLeftFunc(l.rest(), unicode.IsSpace)
	first, size := utf8.DecodeRuneInString(rest)
	kind := symbolToken
	switch {
	case rest == "":
		kind = endOfText
	case first == '_' || unicode.IsLetter(first):
		kind, size = nameToken, len(rest)-len(strings.TrimLeftFunc(rest, isNamePart))
	case '0' <= first && first <= '9':
		kind, size = numberToken, len(numberPattern.FindString(rest))
	case len(rest) >= 2 && twoCharSymbols[rest[:2]]:
		size = 2
	}
	start := len(l.source) - len(rest)
	l.offset = start + size
	return token{kind, rest[:size], start}
}

func isNamePart(r rune) bool { return r == '_' || unicode.IsLetter(r) || unicode.IsDigit(r) }

// singleQuoted reads the rest of the string that began at start, with its closing quote.
func (l *lexer) singleQuoted(start int) (string, error) {
	var content strings.Builder
	for !l.skip(`'`) {
		switch {
		case l.rest() == "":
			return "", errorAt(start, "this string has no closing quote")
		case l.skip(`\\`), l.skip(`\'`):
			content.WriteByte(l.source[l.offset-1])
		default:
			content.WriteByte(l.source[l.offset])
			l.offset++
		}
	}
	return content.String(), nil
}

// doubleQuoted reads on in the string that began at start, and stops before its closing quote or an expression.
func (l *lexer) doubleQuoted(start int) (string, error) {
	var content strings.Builder
	for {
		switch rest := l.rest(); {
		case rest == "" || rest == `\`:
			return "", errorAt(start, "this string has no closing quote")
		case rest[0] == '"' || strings.HasPrefix(rest, opening):
			return content.String(), nil
		case rest[0] != '\\':
			content.WriteByte(rest[0])
			l.offset++
		case l.skip(escapedOpening):
			content.WriteString(opening)
		case escapes[rest[1]] != 0:
			content.WriteByte(escapes[rest[1]])
			l.offset += 2
		case rest[1] == 'u':
			text, err := l.unicodeEscapes()
			if err != nil {
				return "", err
			}
			content.WriteString(text)
		default:
			return "", errorAt(l.offset, `unknown escape sequence; write \\ for a backslash`)
		}
	}
}

// unicodeEscapes reads all the \uXXXX that follow each other, since two of them may be one character.
func (l *lexer) unicodeEscapes() (string, error) {
	const digits = 4
	var units []uint16
	for start := l.offset; l.skip(`\u`); start = l.offset {
		hex := l.rest()[:min(digits, len(l.rest()))]
		unit, err := strconv.ParseUint(hex, 16, 16)
		if err != nil || len(hex) < digits {
			return "", errorAt(start, `\u needs four hexadecimal digits`)
		}
		units = append(units, uint16(unit))
		l.offset += digits
	}
	return string(utf16.Decode(units)), nil
}
