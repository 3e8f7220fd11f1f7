package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/gitlabrunner/gitlab-runner/internal/textfile"
)

// An Entry is a [[runners]] table in the making. It holds only the keys that were given, known or not.
type Entry struct {
	values table
	// template is the file that was merged, and places has the lines of the keys that were taken from it.
	template string
	places   places
}

// Text returns the value of one of the entry's own keys, such as "url", or "" if it has none.
func (e *Entry) Text(key string) string {
	text, _ := e.values[key].(string)
	return text
}

// Set gives one of the entry's own keys a string or an int64.
func (e *Entry) Set(key string, value any) { e.values[key] = value }

// SetToken gives the entry a token and its dates.
func (e *Entry) SetToken(token Token) { maps.Copy(e.values, token.values()) }

// Source names the template, in which a Problem's line is counted. It is empty without one.
func (e *Entry) Source() string {
	if e.template == "" {
		return ""
	}
	return "the flags and " + e.template
}

// Runner checks the entry, and returns it with the warnings about it. If it is refused, the error is an *Error.
func (e *Entry) Runner() (Checked, []Problem, error) {
	source := cmp.Or(e.Source(), "the runner's configuration")
	loaded, err := build(EntryRefused-1, source, table{"runners": []table{e.values}}, e.places)
	if invalid, ok := errors.AsType[*Error](err); ok {
		invalid.Faults, invalid.Warnings = relative(invalid.Faults), relative(invalid.Warnings)
	}
	if err != nil {
		return Checked{}, nil, err
	}
	entry := loaded.Entries[0]
	entry.Faults = relative(entry.Faults)
	// Whether a token is needed is for the caller to say.
	warnings := slices.DeleteFunc(loaded.Warnings, func(p Problem) bool { return p.Key == "runners[0]" })
	return entry, relative(warnings), nil
}

func relative(problems []Problem) []Problem {
	for i := range problems {
		problems[i].Key = strings.TrimPrefix(problems[i].Key, "runners[0].")
	}
	return problems
}

// MergeTemplate fills what the entry leaves unset or at zero from the one [[runners]] table of a file.
// Tables merge key by key, and a list is taken whole. The template's token and global keys are left out.
func (e *Entry) MergeTemplate(path string) ([]Problem, error) {
	data, err := textfile.Read(path)
	if err != nil {
		return nil, fmt.Errorf("reading the template: %w", err)
	}
	doc, err := parse(path, data)
	if err != nil {
		return nil, err
	}
	r := &report{places: doc.places}
	decoder{report: r}.decodeConfig(table{"runners": orEmptyList(doc.values["runners"])})
	// Entry.Runner checks the keys once they are merged, when a flag may have replaced a wrong value.
	r.warnings = nil
	r.faults = slices.DeleteFunc(r.faults, func(p Problem) bool { return strings.HasPrefix(p.Key, "runners[0].") })

	entries := tables(doc.values["runners"])
	if len(entries) != 1 && len(r.faults) == 0 {
		r.fault("runners", "a template needs exactly one [[runners]] table, and this has %d", len(entries))
	}
	if len(r.faults) > 0 {
		return nil, r.refusal(path)
	}
	for _, key := range slices.Sorted(maps.Keys(doc.values)) {
		if key != "runners" {
			r.warn(JoinKey("", key), "is outside [[runners]], so register does not take it from a template")
		}
	}
	delete(entries[0], "token")
	taken := fillFromTemplate(r, runnerSchema(), "runners[0]", e.values, entries[0])
	if len(r.faults) > 0 {
		return nil, r.refusal(path)
	}
	e.template, e.places = path, doc.places.linesWithin(taken)
	return earliest(r.warnings), nil
}

func orEmptyList(value any) any {
	if value == nil {
		return []any{}
	}
	return value
}

// fillFromTemplate returns the paths of the values that it took from the template.
func fillFromTemplate(r *report, s *setting, path string, given, template table) (taken []string) {
	for _, key := range slices.Sorted(maps.Keys(template)) {
		at := JoinKey(path, key)
		own, isGiven := given[key]
		ownTable, isTable := own.(table)
		templateTable, fitsTable := template[key].(table)
		switch {
		case !isGiven:
			given[key], taken = template[key], append(taken, at)
		case s.isMap():
		case isTable && fitsTable:
			taken = append(taken, fillFromTemplate(r, s.child(key), at, ownTable, templateTable)...)
		case isTable && s.child(key).isMap():
			r.warn(at, "is %s where a table belongs, so only what the flags and variables say is saved", describe(template[key]))
		case isTable:
			r.faultOf(wrongType, at, "is %s where a table belongs; write its keys under %s", describe(template[key]), s.child(key).header())
		case isBlank(own) && !isBlank(template[key]):
			r.warn(at, "is taken from the template, which beats a flag or variable that says %v", own)
			given[key], taken = template[key], append(taken, at)
		}
	}
	return taken
}
