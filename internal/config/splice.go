package config

import (
	"slices"
	"strings"
)

// A change replaces a span of a document's text.
type change struct {
	start, end int
	text       string
}

func apply(text string, changes []change) string {
	slices.SortStableFunc(changes, func(a, b change) int { return a.start - b.start })
	var result strings.Builder
	done := 0
	for _, c := range changes {
		result.WriteString(text[done:max(done, c.start)] + c.text)
		done = max(done, c.end)
	}
	return result.String() + text[done:]
}

// setToken writes each key where it stands, or else on a new line below the token.
func (d *document) setToken(entry int, token Token) []change {
	at, values := nth("runners", entry), token.values()
	anchor := d.places[at+".token"]
	start, end := d.lineAround(anchor)
	indent := d.text[start:anchor.start]

	var changes []change
	for _, key := range []string{"token", "token_obtained_at", "token_expires_at"} {
		tables(d.values["runners"])[entry][key] = values[key]
		pair, _ := encode(table{key: values[key]}) // Strings and times always encode.
		pair = strings.TrimSpace(pair)
		if old, written := d.places[JoinKey(at, key)]; written {
			changes = append(changes, change{old.start, old.end, pair})
		} else {
			changes = append(changes, change{end, end, "\n" + indent + pair})
		}
	}
	return changes
}

// cut removes a table's statements and the comments between them. A comment above its header stays.
func (d *document) cut(at string) []change {
	var changes []change
	inside := false
	for _, statement := range d.statements {
		follows := inside
		inside = within(statement.path, at)
		if !inside {
			continue
		}
		start, end := d.lineAround(statement)
		if !follows {
			changes = append(changes, change{start: start})
		}
		changes[len(changes)-1].end = min(end+1, len(d.text))
	}
	return changes
}

// lineAround widens a place to whole lines, without the last line feed.
func (d *document) lineAround(p place) (start, end int) {
	rest, _, _ := strings.Cut(d.text[p.end:], "\n")
	return strings.LastIndexByte(d.text[:p.start], '\n') + 1, p.end + len(rest)
}
