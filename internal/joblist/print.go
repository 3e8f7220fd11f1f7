package joblist

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"k8s.io/apimachinery/pkg/util/duration"
)

// WriteTable has a column for the namespace if the jobs are in more than one.
func WriteTable(out io.Writer, jobs []Job, now time.Time) error {
	columns := 6
	if slices.ContainsFunc(jobs, func(line Job) bool { return line.Namespace != jobs[0].Namespace }) {
		columns++
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	row := func(cells ...string) {
		for i, text := range cells {
			cells[i] = cell(text)
		}
		fmt.Fprintln(table, strings.Join(cells[:columns], "\t"))
	}
	row("JOB", "PROJECT", "PHASE", "AGE", "POD", "NODE", "NAMESPACE")
	for _, j := range jobs {
		row(strconv.FormatInt(j.ID, 10), j.Project, j.Phase, duration.HumanDuration(j.age(now)), j.PodName, j.Node, j.Namespace)
	}
	return table.Flush()
}

// cell quotes text that could steer a terminal or break the table.
func cell(text string) string {
	if !utf8.ValidString(text) || strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }) {
		return strconv.Quote(text)
	}
	return cmp.Or(text, "-")
}

// WriteJSON writes an array.
func WriteJSON(out io.Writer, jobs []Job, now time.Time) error {
	type aged struct {
		Job

		Age int64 `json:"age_seconds"`
	}
	list := make([]aged, len(jobs))
	for i, j := range jobs {
		list[i] = aged{j, int64(j.age(now).Seconds())}
	}
	text, err := json.MarshalIndent(list, "", "  ")
	if err != nil {
		return err
	}
	// JSON allows some control characters as they are, and a terminal would obey those.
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

// age is never negative, even if this machine's clock is behind the cluster's.
func (j *Job) age(now time.Time) time.Duration { return max(now.Sub(j.Created), 0) }
