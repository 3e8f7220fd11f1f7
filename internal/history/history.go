// Package history reads when a runner's past jobs started and how long they ran: from a CSV file, from the
// manager's JSON log, or from GitLab.
package history

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"golang.org/x/text/runes"
	"golang.org/x/text/transform"

	"github.com/gitlabrunner/gitlab-runner/internal/jsonlog"
	"github.com/gitlabrunner/gitlab-runner/internal/textfile"
)

const (
	// MaxJobs bounds a history, and with it the memory that a replay needs.
	MaxJobs = 1_000_000

	day         = 24 * time.Hour
	maxDuration = 31 * day
	maxSpan     = 3 * 366 * day
	// maxLine is the longest line that is read.
	maxLine = jsonlog.MaxLine
)

var errTooManyJobs = fmt.Errorf("there are more than %d jobs, which is the limit; use a shorter history", MaxJobs)

// Job is one past job.
type Job struct {
	Start    time.Time
	Duration time.Duration
}

// History is a runner's past jobs. It has at least one, and they are in the order of their start.
type History struct {
	Jobs []Job
	// Notes are sentences on what was left out or assumed.
	Notes []string
}

func newHistory(jobs []Job, notes []string) (History, error) {
	if len(jobs) == 0 {
		return History{}, errors.New("there is too little history to replay: no finished job was found")
	}
	// Of jobs that start together the longest go first, so that a replay does not count on short ones to free nodes.
	slices.SortFunc(jobs, func(a, b Job) int {
		return cmp.Or(a.Start.Compare(b.Start), cmp.Compare(b.Duration, a.Duration))
	})
	first, last := jobs[0].Start, jobs[len(jobs)-1].Start
	if last.Sub(first) > maxSpan {
		return History{}, fmt.Errorf("the jobs start between %s and %s, which is over the limit of three years; check those two dates",
			first.Format(time.DateOnly), last.Format(time.DateOnly))
	}
	return History{Jobs: jobs, Notes: notes}, nil
}

// noteCount returns a note with a count in it, or none if the count is 0.
func noteCount(format string, count int) []string {
	if count == 0 {
		return nil
	}
	return []string{fmt.Sprintf(format, count)}
}

// durationOf converts a count of seconds. ok is false if no job can have run for that long.
func durationOf(seconds float64) (duration time.Duration, ok bool) {
	if !(seconds >= 0 && seconds <= maxDuration.Seconds()) {
		return 0, false
	}
	return time.Duration(seconds * float64(time.Second)).Round(time.Millisecond), true
}

// FileOptions say how to read a file where the file itself does not.
type FileOptions struct {
	// Zone is the time zone of CSV times that name none. It is required.
	Zone *time.Location
	// DateOrder is "dmy", "mdy" or "ymd", and DecimalMark is "point" or "comma". Without them, a CSV file must
	// have only one reading.
	DateOrder, DecimalMark string
	// Runner chooses among the runners of a log.
	Runner Runner
}

// macLineEnds converts the line ends of Excel's "CSV (Macintosh)".
var macLineEnds = runes.Map(func(r rune) rune {
	if r == '\r' {
		return '\n'
	}
	return r
})

// Read reads a CSV file if its first lines have a header with the two columns, and otherwise a JSON log.
func Read(file io.Reader, opts FileOptions) (History, error) {
	text := bufio.NewReaderSize(textfile.NewReader(file), maxLine)
	head, err := text.Peek(maxLine)
	if err != nil && !errors.Is(err, io.EOF) {
		return History{}, err
	}
	if bytes.Contains(head, []byte("\r")) && !bytes.Contains(head, []byte("\n")) {
		return Read(transform.NewReader(text, macLineEnds), opts)
	}
	header, found := findHeader(head)
	if found {
		return readCSV(text, header, opts)
	}
	return readLog(text, opts.Runner)
}
