package credits

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var update = flag.Bool("update", false, "rewrite the table in CREDITS.md")

// accepted gives a phrase for each licence that the binary may hold. Any other is for a person to read.
var accepted = map[string]string{
	"Apache-2.0": "apache license version 2.0",
	"BSD":        "redistribution and use in source and binary forms",
	"ISC":        "distribute this software for any purpose with or without fee",
	"MIT":        "permission is hereby granted free of charge",
	"MPL-2.0":    "mozilla public license version 2.0",
}

func licencesOf(m module) []string {
	all := strings.ToLower(strings.Join(slices.Collect(maps.Values(m.files)), " "))
	all = strings.Join(strings.Fields(strings.ReplaceAll(all, ",", "")), " ")
	return slices.DeleteFunc(slices.Sorted(maps.Keys(accepted)), func(name string) bool { return !strings.Contains(all, accepted[name]) })
}

func TestCreditsAreCurrent(t *testing.T) {
	const page, header = "../../../CREDITS.md", "| Module | Licences |\n|---|---|\n"
	modules, err := linked(t.Context())
	require.NoError(t, err)
	var table strings.Builder
	for _, m := range modules[2:] {
		assert.NotEmpty(t, licencesOf(m), "%s has no licence that we accept", m.path)
		fmt.Fprintf(&table, "| `%s` | %s |\n", m.path, strings.Join(licencesOf(m), ", "))
	}
	text, err := os.ReadFile(page)
	require.NoError(t, err)
	before, _, found := strings.Cut(string(text), header)
	require.True(t, found, "the page has lost the table's header")
	want := before + header + table.String()

	if *update {
		require.NoError(t, os.WriteFile(page, []byte(want), 0o600))
		return
	}
	assert.Equal(t, want, string(text), "run `make generate`")
}

func TestLicencesBeginWithOursAndHoldTheNotices(t *testing.T) {
	text, err := Licences(t.Context())
	require.NoError(t, err)
	assert.Regexp(t, `^==== github.com/gitlabrunner/gitlab-runner: LICENSE\n\nMIT License`, text)
	assert.Regexp(t, `(?m)^==== gitlab.com/gitlab-org/gitlab-runner v\S+: LICENSE$`, text)
	assert.Regexp(t, `(?m)^==== github.com/prometheus/client_golang v\S+: NOTICE$`, text)
}
