package config

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// maxProblems bounds the faults, and the warnings, that are reported for one file.
const maxProblems = 200

// A Problem is something wrong with one key.
type Problem struct {
	// Key is the path to the key, such as runners[0].kubernetes.cpu_request. It is empty for a fault of syntax.
	Key string
	// Line is 0 for a value that comes from no file.
	Line    int
	Message string
	// Unknown marks a key that this runner has never heard of.
	Unknown bool
	// NoToken marks the warning that an entry has no token, which is as it should be in a template.
	NoToken bool
	// Severity is zero for a warning.
	Severity Severity
}

func (p Problem) String() string {
	text := p.Message
	if p.Key != "" {
		text = p.Key + ": " + text
	}
	if p.Line > 0 {
		text = fmt.Sprintf("line %d: %s", p.Line, text)
	}
	return text
}

// Error holds every fault of a configuration that is refused.
type Error struct {
	// Source is the file's path, or says where else the settings came from.
	Source string
	Faults []Problem
	// Warnings may explain a fault: a missing key is often a misspelt one.
	Warnings []Problem
}

func (e *Error) Error() string {
	if len(e.Faults) == 1 {
		return e.Source + ": " + e.Faults[0].String()
	}
	var text strings.Builder
	fmt.Fprintf(&text, "%s has %d faults:", e.Source, len(e.Faults))
	for _, fault := range e.Faults {
		text.WriteString("\n  " + fault.String())
	}
	return text.String()
}

// A report collects the problems of one document.
type report struct {
	places   places
	faults   Faults
	warnings []Problem
}

// fault notes a wrong or missing value.
func (r *report) fault(key, format string, args ...any) { r.faultOf(wrongValue, key, format, args...) }

func (r *report) faultOf(kind faultKind, key, format string, args ...any) {
	r.faults = append(r.faults, Problem{
		Key: key, Line: r.places.line(key), Message: fmt.Sprintf(format, args...), Severity: severityOf(key, kind),
	})
}

func (r *report) warn(key, format string, args ...any) {
	r.addWarning(Problem{Key: key, Message: fmt.Sprintf(format, args...)})
}

func (r *report) warnNoToken(key, format string, args ...any) {
	r.addWarning(Problem{Key: key, Message: fmt.Sprintf(format, args...), NoToken: true})
}

func (r *report) addWarning(problem Problem) {
	problem.Line = r.places.line(problem.Key)
	r.warnings = append(r.warnings, problem)
}

// forget drops what was found in a table.
func (r *report) forget(table string) {
	inside := func(p Problem) bool { return within(p.Key, table) }
	r.faults = slices.DeleteFunc(r.faults, inside)
	r.warnings = slices.DeleteFunc(r.warnings, inside)
}

// refusal returns all that was found, in the order of the file.
func (r *report) refusal(source string) *Error {
	return &Error{Source: source, Faults: earliest(r.faults), Warnings: earliest(r.warnings)}
}

// faultsByEntry sorts the faults by their entry's path. Those outside any entry are under "".
func (r *report) faultsByEntry() map[string]Faults {
	sorted := map[string]Faults{}
	for _, fault := range r.faults {
		entry, _, _ := strings.Cut(fault.Key, ".")
		if !strings.HasPrefix(entry, "runners[") {
			entry = ""
		}
		sorted[entry] = append(sorted[entry], fault)
	}
	return sorted
}

func earliest(problems []Problem) []Problem {
	slices.SortStableFunc(problems, func(a, b Problem) int { return cmp.Compare(a.Line, b.Line) })
	if len(problems) <= maxProblems {
		return problems
	}
	rest := problems[maxProblems:]
	return append(slices.Clone(problems[:maxProblems]), Problem{
		Message:  fmt.Sprintf("and %d more", len(rest)),
		Unknown:  slices.ContainsFunc(rest, func(p Problem) bool { return p.Unknown }),
		Severity: Faults(rest).Worst(),
	})
}

// wantsAdvice turns false once the search for similar names would cost more than anyone will read.
func (r *report) wantsAdvice() bool { return len(r.warnings) < maxProblems }

// JoinKey returns the path of a key in a table, as a Problem spells it.
func JoinKey(table, key string) string {
	if key == "" || strings.ContainsFunc(key, needsQuotes) {
		key = strconv.Quote(key)
	}
	if table == "" {
		return key
	}
	return table + "." + key
}

func needsQuotes(r rune) bool {
	return !strings.ContainsRune("abcdefghijklmnopqrstuvwxyz_ABCDEFGHIJKLMNOPQRSTUVWXYZ-0123456789", r)
}

// nth returns the path of a list's element.
func nth(list string, i int) string { return list + "[" + strconv.Itoa(i) + "]" }

// within reports whether a path is that of a table or a list, or of something in it.
func within(path, table string) bool {
	rest, ok := strings.CutPrefix(path, table)
	return ok && (rest == "" || rest[0] == '.' || rest[0] == '[')
}
