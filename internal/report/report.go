// Package report sums the summaries in managers' logs by project and job name, and advises on each job's requests.
package report

import (
	"cmp"
	"encoding/json"
	"fmt"
	"hash/maphash"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gitlabrunner/gitlab-runner/internal/jsonlog"
	"github.com/gitlabrunner/gitlab-runner/internal/printable"
	"github.com/gitlabrunner/gitlab-runner/internal/summary"
	"github.com/gitlabrunner/gitlab-runner/internal/textfile"
)

// These limits bound the memory that a report needs.
const (
	MaxJobs   = 5_000_000
	MaxGroups = 50_000
	// maxName is in bytes. GitLab allows a job's name 255 characters.
	maxName = 1024
)

// Report is the sums of some logs.
type Report struct {
	// From and To are when the first and the last job were picked up.
	From time.Time `json:"from"`
	To   time.Time `json:"to"`
	// Rows has the most wasteful first.
	Rows    []Row   `json:"rows"`
	Total   Sums    `json:"total"`
	LeftOut LeftOut `json:"left_out"`
}

// LeftOut counts what is missing from a report.
type LeftOut struct {
	Repeats        int `json:"repeats"`
	Damaged        int `json:"damaged"`
	WithoutSummary int `json:"without_summary"`
	// Figures counts figures of usage. Their jobs still count.
	Figures int `json:"figures"`
	// Ungrouped counts the jobs that are in the total, but have no row.
	Ungrouped int `json:"ungrouped"`
	// FirstDamage says what is wrong with the first of Damaged.
	FirstDamage string `json:"first_damage,omitempty"`
}

func (l *LeftOut) addDamage(why string) {
	l.Damaged++
	l.FirstDamage = cmp.Or(l.FirstDamage, shorten(why))
}

// Notes returns sentences on the counts that are not zero.
func (l *LeftOut) Notes() (notes []string) {
	note := func(count int, text string) {
		if count > 0 {
			notes = append(notes, fmt.Sprintf("%s: %d.", text, count))
		}
	}
	note(l.Repeats, "Summaries of a job that was already counted are left out")
	note(l.Damaged, "Summaries that are damaged, impossible or longer than 1 MiB are left out")
	if l.FirstDamage != "" {
		notes = append(notes, "The first of those: "+printable.Cell(l.FirstDamage))
	}
	note(l.WithoutSummary, "Jobs that an earlier release or another runner closed with no summary are left out")
	note(l.Figures, "Figures of usage that cannot be true are left out")
	note(l.Ungrouped, fmt.Sprintf("Jobs past the limit of %d pairs of project and job name count only in the totals", MaxGroups))
	return notes
}

type groupKey struct{ project, jobName string }

// Builder collects a Report from one log after another.
type Builder struct {
	maxJobs, maxGroups int

	// seen has a hash of each job's IDs. The project's is among them, because two GitLabs use the same job IDs.
	seen   map[uint64]struct{}
	seed   maphash.Seed
	groups map[groupKey]*group
	report Report
}

// NewBuilder returns a Builder that has read nothing.
func NewBuilder() *Builder {
	return &Builder{
		maxJobs: MaxJobs, maxGroups: MaxGroups,
		seen: map[uint64]struct{}{}, seed: maphash.MakeSeed(), groups: map[groupKey]*group{},
	}
}

// Read adds the jobs of a log. It returns how many summaries that has, counting those of jobs seen before.
func (b *Builder) Read(log io.Reader) (summaries int, err error) {
	for entry, err := range jsonlog.Entries(textfile.NewReader(log)) {
		if err != nil {
			return summaries, err
		}
		s, ok := b.decode(entry)
		if !ok {
			continue
		}
		summaries++
		b.add(s)
		if len(b.seen) > b.maxJobs {
			return summaries, fmt.Errorf("there are more than %d jobs, which is the limit; report on a shorter time", b.maxJobs)
		}
	}
	return summaries, nil
}

func (b *Builder) decode(entry []byte) (s summary.Summary, ok bool) {
	if !jsonlog.MayEndJob(entry) {
		return s, false
	}
	var line struct {
		summary.Summary

		Message string `json:"msg"`
	}
	err := json.Unmarshal(entry, &line)
	switch {
	case err != nil:
		b.report.LeftOut.addDamage(err.Error())
	case !jsonlog.EndsJob(line.Message):
	case line.Cause == "":
		b.report.LeftOut.WithoutSummary++
	case !isPossible(line.Summary):
		b.report.LeftOut.addDamage(fmt.Sprintf("job %d has an ID, a time or a size that is missing or out of range", line.Job))
	default:
		return line.Summary, true
	}
	return s, false
}

func (b *Builder) add(s summary.Summary) {
	r := &b.report
	id := maphash.Comparable(b.seed, [2]int64{s.Project, s.Job})
	if _, repeated := b.seen[id]; repeated {
		r.LeftOut.Repeats++
		return
	}
	b.seen[id] = struct{}{}

	s, dropped := dropImplausibleUsage(s)
	r.LeftOut.Figures += dropped
	if r.From.IsZero() || s.ReceivedAt.Before(r.From) {
		r.From = s.ReceivedAt.UTC()
	}
	if s.ReceivedAt.After(r.To) {
		r.To = s.ReceivedAt.UTC()
	}
	r.Total.add(s)

	key := groupKey{shorten(cmp.Or(s.ProjectPath, strconv.FormatInt(s.Project, 10))), shorten(s.JobName)}
	if b.groups[key] == nil {
		if len(b.groups) == b.maxGroups {
			r.LeftOut.Ungrouped++
			return
		}
		b.groups[key] = &group{}
	}
	b.groups[key].add(s)
}

func shorten(name string) string {
	if len(name) <= maxName {
		return name
	}
	return strings.ToValidUTF8(name[:maxName], "") + "…"
}

// Report returns the sums of what has been read.
func (b *Builder) Report() Report {
	report := b.report
	report.Total = report.Total.rounded()
	report.Rows = make([]Row, 0, len(b.groups))
	for key, g := range b.groups {
		report.Rows = append(report.Rows, g.row(key))
	}
	slices.SortFunc(report.Rows, func(a, b Row) int {
		return cmp.Or(cmp.Compare(b.Waste, a.Waste), cmp.Compare(b.Hours, a.Hours), cmp.Compare(a.Project, b.Project), cmp.Compare(a.JobName, b.JobName))
	})
	return report
}
