// Package manual tests the README and the pages under docs.
package manual

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/extension"
	"github.com/yuin/goldmark/text"
)

var repository = os.DirFS("../..")

// A page is what the tests need of a Markdown file.
type page struct {
	links, anchors []string
	blocks         []codeBlock
}

type codeBlock struct{ language, code string }

// readPages returns the Markdown files at the top and under docs, by their path in the repository.
func readPages(t *testing.T) map[string]page {
	t.Helper()
	pages := map[string]page{}
	for _, pattern := range []string{"*.md", "docs/*.md", "docs/*/*.md"} {
		names, err := fs.Glob(repository, pattern)
		require.NoError(t, err)
		require.NotEmpty(t, names, pattern)
		for _, name := range names {
			pages[name] = parsePage(t, readFile(t, name))
		}
	}
	return pages
}

func readFile(t *testing.T, name string) []byte {
	t.Helper()
	data, err := fs.ReadFile(repository, path.Clean(name))
	require.NoError(t, err)
	return data
}

func parsePage(t *testing.T, source []byte) page {
	t.Helper()
	var p page
	document := goldmark.New(goldmark.WithExtensions(extension.Table)).Parser().Parse(text.NewReader(source))
	require.NoError(t, ast.Walk(document, func(node ast.Node, entering bool) (ast.WalkStatus, error) {
		if !entering {
			return ast.WalkContinue, nil
		}
		switch node := node.(type) {
		case *ast.Link:
			p.links = append(p.links, string(node.Destination))
		case *ast.Heading:
			p.anchors = append(p.anchors, anchor(string(node.Lines().Value(source))))
		case *ast.FencedCodeBlock:
			p.blocks = append(p.blocks, codeBlock{string(node.Language(source)), string(node.Lines().Value(source))})
		}
		return ast.WalkContinue, nil
	}))
	return p
}

var punctuation = regexp.MustCompile(`[^\w -]`)

// anchor is the fragment that GitHub gives a heading.
func anchor(heading string) string {
	return strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(heading), ""), " ", "-")
}
