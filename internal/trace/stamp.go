package trace

import (
	"bytes"
	"fmt"
	"time"
)

// The streams that a timestamp names.
const (
	runnerStream  = 0x00
	jobStream     = 0x01
	serviceStream = 0x0f
)

const stampLength = len("2026-09-03T10:00:00.123456Z 00O ")

// stream is one source of text in the trace.
type stream struct {
	id     byte
	prefix string // goes before each line
	held   []byte // not yet masked
	open   bool   // its last line has no end yet
	// inToken says that the stream was flushed within a token, whose rest may come next.
	inToken bool
}

// header is a timestamp without its last byte, which differs from line to line.
func (s *stream) header(now time.Time) []byte {
	header := now.UTC().AppendFormat(make([]byte, 0, stampLength), "2006-01-02T15:04:05.000000Z")
	return fmt.Appendf(header, " %02xO", s.id)
}

// lines appends text to out with the header, if there is one, and the prefix before each line. Every
// line with a header ends in a newline; a "+" tells GitLab that the line before it did not.
func (s *stream) lines(out, text, header []byte) []byte {
	for line := range bytes.Lines(text) {
		switch {
		case header != nil && s.open:
			out = append(append(out, header...), '+')
		case header != nil:
			out = append(append(append(out, header...), ' '), s.prefix...)
		case !s.open:
			out = append(out, s.prefix...)
		}
		out = append(out, line...)
		s.open = line[len(line)-1] != '\n'
		if s.open && header != nil {
			out = append(out, '\n')
		}
	}
	return out
}

// truncate cuts text to at most size bytes, within neither a character nor a timestamp, and ends its line.
func truncate(text []byte, size int, stamped bool) []byte {
	text = text[:runeStart(text, size)]
	line := bytes.LastIndexByte(text, '\n') + 1
	if stamped && len(text)-line <= stampLength {
		return text[:line]
	}
	return append(text, '\n')
}
