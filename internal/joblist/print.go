package joblist

import (
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/gitlabrunner/gitlab-runner/internal/printable"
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
			cells[i] = printable.Cell(text)
		}
		fmt.Fprintln(table, strings.Join(cells[:columns], "\t"))
	}
	row("JOB", "PROJECT", "PHASE", "AGE", "POD", "NODE", "NAMESPACE")
	for _, j := range jobs {
		row(strconv.FormatInt(j.ID, 10), j.Project, j.Phase, duration.HumanDuration(j.age(now)), j.PodName, j.Node, j.Namespace)
	}
	return table.Flush()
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
	return printable.WriteJSON(out, list)
}

// age is never negative, even if this machine's clock is behind the cluster's.
func (j *Job) age(now time.Time) time.Duration { return max(now.Sub(j.Created), 0) }
