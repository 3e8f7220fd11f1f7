// Package jsonlog finds the entries in a log that a manager has written with log_format = "json".
package jsonlog

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"iter"
	"strings"
)

// MaxLine is how much of a line is read.
const MaxLine = 1 << 20

// The manager's messages on the end of a job. Upstream's runner logs the same ones.
const succeededMessage, failedPrefix = "Job succeeded", "Job failed"

// Entries yields each line that holds a JSON object, from the object's start. An entry is valid until the next
// one, and one that is longer than MaxLine is cut short. An error is the last thing yielded.
func Entries(log io.Reader) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		text := bufio.NewReaderSize(log, MaxLine)
		for {
			line, err := text.ReadSlice('\n')
			// kubectl can put a time and the pod's name before each line.
			if start := bytes.Index(line, []byte(`{"`)); start >= 0 && !yield(line[start:], nil) {
				return
			}
			for errors.Is(err, bufio.ErrBufferFull) {
				_, err = text.ReadSlice('\n')
			}
			if errors.Is(err, io.EOF) {
				return
			}
			if err != nil {
				yield(nil, err)
				return
			}
		}
	}
}

// MayHave reports whether an entry has a string that begins with message. Most entries are about something else,
// and this saves decoding them.
func MayHave(entry []byte, message string) bool { return bytes.Contains(entry, []byte(`"`+message)) }

// MayEndJob is MayHave for the messages that EndsJob accepts.
func MayEndJob(entry []byte) bool {
	return MayHave(entry, succeededMessage) || MayHave(entry, failedPrefix)
}

// EndsJob reports whether an entry with this message closes a job.
func EndsJob(message string) bool {
	return message == succeededMessage || strings.HasPrefix(message, failedPrefix)
}
