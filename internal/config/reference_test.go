package config

import (
	"flag"
	"fmt"
	"os"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

//go:generate go test -run TestGeneratedDocsAreFresh -update

var update = flag.Bool("update", false, "rewrite the generated parts of docs/")

// generated matches a part of the page that a test writes.
var generated = regexp.MustCompile(`(?s)(<!-- generated[^>]*-->\n).*?(<!-- end of generated -->)`)

func TestGeneratedDocsAreFresh(t *testing.T) {
	const path = "../../docs/reference/settings.md"
	page, err := os.ReadFile(path)
	require.NoError(t, err)
	parts := []string{settingsReference(), unsupportedReference()}
	marks := generated.FindAllSubmatchIndex(page, -1)
	require.Len(t, marks, len(parts), "%s has lost its markers", path)

	fresh, copied := "", 0
	for i, mark := range marks {
		fresh += string(page[copied:mark[3]]) + parts[i] + "\n"
		copied = mark[4]
	}
	fresh += string(page[copied:])

	if *update {
		require.NoError(t, os.WriteFile(path, []byte(fresh), 0o644))
		return
	}
	assert.Equal(t, fresh, string(page), "%s is stale; run: go test ./internal/config -run Generated -update", path)
}

// settingsReference has a section for each table with keys. A table like an earlier one refers to it.
func settingsReference() string {
	var page strings.Builder
	first := map[reflect.Type]*setting{}
	var section func(*setting)
	section = func(s *setting) {
		if _, listed := unsupportedKey(s.path); listed {
			return
		}
		title := "`" + s.header() + "`"
		if s == schema() {
			title = "Top of the file"
		}
		if earlier := first[s.elem()]; earlier != nil {
			fmt.Fprintf(&page, "\n### %s\n\nAs `%s`%s.\n", title, earlier.header(), ownFlags(s))
			return
		}
		first[s.elem()] = s
		if rows := settingRows(s); rows != "" {
			fmt.Fprintf(&page, "\n### %s\n\n%s", title, rows)
		}
		for _, child := range s.children {
			if child.isTable() {
				section(child)
			}
		}
	}
	section(schema())
	return page.String()
}

func ownFlags(s *setting) string {
	if prefix, ok := s.flagName(); ok {
		return fmt.Sprintf(", with flags that start `--%s-` and variables that start `%s_`", prefix, s.envName())
	}
	return ""
}

func settingRows(in *setting) string {
	var rows [][]string
	hasFlags := false
	for _, s := range in.children {
		if _, listed := unsupportedKey(s.path); listed || s.help() == "" {
			continue
		}
		names := ""
		if name, ok := s.flagName(); ok {
			hasFlags = true
			names = strings.TrimSuffix(code("--"+name)+"<br>"+code(s.envName()), "<br>")
		}
		meaning := strings.NewReplacer("*", `\*`, "$", `\$`).Replace(s.help())
		if choices := s.tag("oneof"); choices != "" {
			meaning += " One of " + code(strings.ReplaceAll(choices, " ", "`, `")) + "."
		}
		rows = append(rows, []string{code(s.key), typeText(s), defaultText(s), meaning, names})
	}
	if hasFlags {
		return markdownTable([]string{"Key", "Type", "Default", "Meaning", "Flag and variable"}, rows)
	}
	return markdownTable([]string{"Key", "Type", "Default", "Meaning"}, rows)
}

func typeText(s *setting) string {
	name := typeName(s.elem())
	switch {
	case s.isTable():
		return "list of tables"
	case s.isList():
		return "list of " + name + "s"
	case s.isMap():
		return "table of " + name + "s"
	case s.tag("check") == "quantity":
		return "quantity"
	}
	return name
}

func defaultText(s *setting) string {
	switch value := s.fallback().(type) {
	case nil:
		return ""
	case time.Duration:
		if s.elem() != durationType {
			return code(fmt.Sprint(int64(value / unitOf(s))))
		}
		return code(`"` + regexp.MustCompile(`([hm])(0m)?0s$`).ReplaceAllString(value.String(), "$1") + `"`)
	case string, []string:
		return code(fmt.Sprintf("%q", value))
	default:
		return code(fmt.Sprint(value))
	}
}

// unitOf returns what a setting's Get method makes of the number 1.
func unitOf(s *setting) time.Duration {
	owner := reflect.New(s.parent.elem())
	owner.Elem().FieldByIndex(s.field.Index).SetInt(1)
	return time.Duration(owner.MethodByName("Get" + s.field.Name).Call(nil)[0].Int())
}

func unsupportedReference() string {
	rows := func(entries []Unsupported) (rows [][]string) {
		for _, entry := range entries {
			rows = append(rows, []string{code(entry.Name), strings.ToUpper(entry.Reason[:1]) + entry.Reason[1:] + "."})
		}
		return rows
	}
	return "\n" + markdownTable([]string{"Key", "Why it has no effect"}, rows(unsupportedKeys)) +
		"\n" + markdownTable([]string{"Feature flag", "Why it has no effect"}, rows(unsupportedFlags))
}

func markdownTable(header []string, rows [][]string) string {
	if len(rows) == 0 {
		return ""
	}
	text := "| " + strings.Join(header, " | ") + " |\n" + strings.Repeat("|---", len(header)) + "|\n"
	for _, row := range rows {
		text += "| " + strings.Join(row[:len(header)], " | ") + " |\n"
	}
	return text
}

func code(text string) string {
	if text == "" {
		return ""
	}
	return "`" + text + "`"
}

// fallback returns the setting's default, from its Get method, or nil where that is the zero value.
func (s *setting) fallback() any {
	getter := reflect.New(s.parent.elem()).MethodByName("Get" + s.field.Name)
	if !getter.IsValid() {
		return nil
	}
	if value := getter.Call(nil)[0]; !value.IsZero() {
		return value.Interface()
	}
	return nil
}
