package doctor

import (
	"flag"
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/sets"
)

var update = flag.Bool("update", false, "rewrite the table in docs/reference/permissions.md")

// rbacComment matches such as "// RBAC: list, watch pods", up to the resource's group.
var rbacComment = regexp.MustCompile(`// RBAC: ((?:(?:create|get|list|watch|update|patch|delete)(?:,| and)? )+)([a-z/]+)`)

func TestTheTableListsTheCallsThatTheCodeMakes(t *testing.T) {
	listed, called := sets.New[string](), sets.New[string]()
	for _, p := range permissions {
		resource, _, _ := strings.Cut(p.resource, ".")
		for verb := range strings.FieldsSeq(p.verbs) {
			listed.Insert(verb + " " + resource)
		}
	}
	module := os.DirFS("../..")
	scan := func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return err
		}
		source, err := fs.ReadFile(module, path)
		for _, match := range rbacComment.FindAllStringSubmatch(string(source), -1) {
			for verb := range strings.FieldsSeq(strings.NewReplacer(",", "", " and", "").Replace(match[1])) {
				called.Insert(verb + " " + match[2])
			}
		}
		return err
	}
	require.NoError(t, fs.WalkDir(module, "executors", scan))
	require.NoError(t, fs.WalkDir(module, "internal", scan))

	assert.Empty(t, sets.List(called.Difference(listed)), "calls that the table lacks")
	assert.Empty(t, sets.List(listed.Difference(called)), "permissions that no call needs")
}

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
