package doctor

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var update = flag.Bool("update", false, "rewrite the table in docs/reference/permissions.md")

func TestTheManualHasTheTable(t *testing.T) {
	const page, header = "../../docs/reference/permissions.md", "| Feature | Resource | Verbs | Scope | Needed | Without it |\n|---|---|---|---|---|---|\n"
	var table strings.Builder
	for _, p := range permissions {
		needed := "yes"
		if p.optional {
			needed = "no"
		}
		fmt.Fprintf(&table, "| %s | `%s` | %s | %s | %s | %s |\n",
			p.feature.name, p.resource, strings.ReplaceAll(p.verbs, " ", ", "), p.scope, needed, p.without)
	}
	text, err := os.ReadFile(page)
	require.NoError(t, err)
	before, rest, found := strings.Cut(string(text), header)
	require.True(t, found, "the page has lost the table's header")
	_, after, _ := strings.Cut(rest, "\n\n")
	want := before + header + table.String() + "\n" + after

	if *update {
		require.NoError(t, os.WriteFile(page, []byte(want), 0o600))
		return
	}
	assert.Equal(t, want, string(text), "run `make generate`")
}
