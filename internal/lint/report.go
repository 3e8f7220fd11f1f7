package lint

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/gitlabrunner/gitlab-runner/internal/config"
	"github.com/gitlabrunner/gitlab-runner/internal/plural"
)

// Report is what is wrong with one file.
type Report struct {
	File             string
	Errors, Warnings []config.Problem
}

// File checks a configuration or a template. A file that cannot be read is an error like any other. strict
// makes warnings errors, except that of a missing token, since a template or a file in a repository has none.
func File(path string, strict bool) Report {
	report := Report{File: path}
	faults, others := problemsOf(path)
	for _, problem := range others {
		if problem.Unknown || strict && !problem.NoToken {
			report.Errors = append(report.Errors, problem)
		} else {
			report.Warnings = append(report.Warnings, problem)
		}
	}
	report.Errors = append(report.Errors, faults...)
	return report
}

func problemsOf(path string) (faults, others []config.Problem) {
	loaded, err := config.Load(path)
	if invalid, ok := errors.AsType[*config.Error](err); ok {
		return invalid.Faults, invalid.Warnings
	}
	if err != nil {
		return []config.Problem{{Message: err.Error()}}, nil
	}
	if len(loaded.All) == 0 {
		loaded.Warnings = append(loaded.Warnings, config.Problem{Message: "there is no [[runners]] entry; add one with `gitlab-runner register`"})
	}
	return nil, slices.Concat(loaded.Warnings, Traps(loaded))
}

// OK reports whether the file has no error.
func (r Report) OK() bool { return len(r.Errors) == 0 }

// finding is a problem as it is printed.
type finding struct {
	Severity string `json:"severity"`
	Line     int    `json:"line,omitempty"`
	Key      string `json:"key,omitempty"`
	Message  string `json:"message"`
}

// findings has the errors last, where the eye lands.
func (r Report) findings() []finding {
	list := []finding{}
	for _, p := range r.Warnings {
		list = append(list, finding{"warning", p.Line, p.Key, p.Message})
	}
	for _, p := range r.Errors {
		list = append(list, finding{"error", p.Line, p.Key, p.Message})
	}
	return list
}

// WriteText writes FILE:LINE: lines, as editors read them, and a count.
func (r Report) WriteText(w io.Writer) error {
	var text strings.Builder
	for _, f := range r.findings() {
		place := r.File
		if f.Line > 0 {
			place = fmt.Sprintf("%s:%d", r.File, f.Line)
		}
		fmt.Fprintf(&text, "%s: %s: %s\n", place, f.Severity, config.Problem{Key: f.Key, Message: f.Message})
	}
	fmt.Fprintf(&text, "%s, %s\n", plural.Count(len(r.Errors), "error"), plural.Count(len(r.Warnings), "warning"))
	_, err := io.WriteString(w, text.String())
	return err
}

// WriteJSON writes the report as one object.
func (r Report) WriteJSON(w io.Writer) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(struct {
		OK       bool      `json:"ok"`
		File     string    `json:"file"`
		Problems []finding `json:"problems"`
	}{r.OK(), r.File, r.findings()})
}
