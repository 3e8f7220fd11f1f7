package config

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/internal/textfile"
)

// An Entry is a [[runners]] table in the making. It holds only the keys that were given, known or not.
type Entry struct {
	values table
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

// Runner checks the entry, and returns its settings and the warnings about them.
func (e *Entry) Runner() (*common.RunnerConfig, []Problem, error) {
	loaded, err := build("the runner's configuration", table{"runners": []table{e.values}}, nil)
	if invalid, ok := errors.AsType[*Error](err); ok {
		invalid.Faults, invalid.Warnings = relative(invalid.Faults), relative(invalid.Warnings)
	}
	if err != nil {
		return nil, nil, err
	}
	// Whether a token is needed is for the caller to say.
	warnings := slices.DeleteFunc(loaded.Warnings, func(p Problem) bool { return p.Key == "runners[0]" })
	return loaded.All[0], relative(warnings), nil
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
	r.decodeConfig(table{"runners": orEmptyList(doc.values["runners"])})
	// Entry.Runner warns of the same keys once they are merged.
	r.warnings = nil

	entries := tables(doc.values["runners"])
	if len(entries) != 1 && len(r.faults) == 0 {
		r.fault("runners", "a template needs exactly one [[runners]] table, and this has %d", len(entries))
	}
	if len(r.faults) > 0 {
		return r.result(path)
	}
	for _, key := range slices.Sorted(maps.Keys(doc.values)) {
		if key != "runners" {
			r.warn(JoinKey("", key), "is outside [[runners]], so register does not take it from a template")
		}
	}
	delete(entries[0], "token")
	r.fill(runnerSchema(), "runners[0]", e.values, entries[0])
	return r.result(path)
}

func orEmptyList(value any) any {
	if value == nil {
		return []any{}
	}
	return value
}

func (r *report) fill(s *setting, path string, given, template table) {
	for _, key := range slices.Sorted(maps.Keys(template)) {
		own, isGiven := given[key]
		ownTable, isTable := own.(table)
		templateTable, _ := template[key].(table)
		switch {
		case !isGiven:
			given[key] = template[key]
		case s.isMap():
		case isTable:
			r.fill(s.child(key), JoinKey(path, key), ownTable, templateTable)
		case isBlank(own) && !isBlank(template[key]):
			r.warn(JoinKey(path, key), "is taken from the template, which beats a flag or variable that says %v", own)
			given[key] = template[key]
		}
	}
}
