package manual

import (
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestLinksLeadSomewhere(t *testing.T) {
	pages := readPages(t)
	for name, p := range pages {
		t.Run(name, func(t *testing.T) {
			for _, link := range p.links {
				switch {
				case strings.HasPrefix(link, "https://"):
				case strings.HasPrefix(link, "#"):
					assertExists(t, pages, name+link)
				default:
					assertExists(t, pages, path.Join(path.Dir(name), link))
				}
			}
		})
	}
}

func TestTheReadmeLinksToEveryPage(t *testing.T) {
	pages := readPages(t)
	for name := range pages {
		if name != "README.md" {
			assert.Contains(t, pages["README.md"].links, name)
		}
	}
}

// mention matches a page's path in a comment, a message, the chart or an alert.
var mention = regexp.MustCompile(`\bdocs/[\w/-]+\.md(#[\w-]+)?`)

func TestOtherFilesNamePagesThatExist(t *testing.T) {
	pages := readPages(t)
	// Git's own files, and what make builds.
	ignored := []string{".git", "dist", "out", "gitlab-runner"}
	mentions := 0
	require.NoError(t, fs.WalkDir(repository, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case slices.Contains(ignored, name) && entry.IsDir():
			return fs.SkipDir
		case slices.Contains(ignored, name) || !entry.Type().IsRegular():
			return nil
		}
		for _, target := range mention.FindAllString(string(readFile(t, name)), -1) {
			mentions++
			t.Run(name, func(t *testing.T) { assertExists(t, pages, target) })
		}
		return nil
	}))
	assert.Positive(t, mentions)
}

// assertExists checks a path in the repository, which may end in an anchor.
func assertExists(t *testing.T, pages map[string]page, target string) {
	t.Helper()
	name, fragment, hasFragment := strings.Cut(target, "#")
	_, err := fs.Stat(repository, name)
	if assert.NoError(t, err) && hasFragment {
		assert.Contains(t, pages[name].anchors, fragment, "%s has no such heading", name)
	}
}
