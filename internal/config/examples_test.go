package config

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestExampleFileLoads(t *testing.T) {
	loaded, err := Load("../../config.toml.example")
	require.NoError(t, err)
	assert.Empty(t, loaded.Warnings)

	require.Len(t, loaded.Config.Runners, 1)
	k := loaded.Config.Runners[0].Kubernetes
	assert.Equal(t, map[string]string{"karpenter.sh/do-not-disrupt": "true"}, k.RunningPodAnnotations)
	assert.True(t, k.Autoscaler.Enabled())
	assert.NotEmpty(t, k.Autoscaler.PausePodLabels)
	assert.NotNil(t, k.Reaper)
}

var tomlBlock = regexp.MustCompile("(?ms)^ *```toml\n(.*?)^ *```")

func TestDocumentedExamplesLoad(t *testing.T) {
	pages, err := filepath.Glob("../../*.md")
	require.NoError(t, err)
	require.NoError(t, filepath.WalkDir("../../docs", func(path string, _ fs.DirEntry, err error) error {
		if strings.HasSuffix(path, ".md") {
			pages = append(pages, path)
		}
		return err
	}))

	examples := 0
	for _, page := range pages {
		text, err := os.ReadFile(page)
		require.NoError(t, err)
		for _, block := range tomlBlock.FindAllSubmatchIndex(text, -1) {
			examples++
			line := 1 + strings.Count(string(text[:block[0]]), "\n")
			name := fmt.Sprintf("%s:%d", strings.TrimPrefix(page, "../../"), line)
			loaded, err := Parse(name, []byte(asWholeFile(string(text[block[2]:block[3]]))))
			if assert.NoError(t, err) {
				assert.Empty(t, slices.DeleteFunc(loaded.Warnings, isAboutTheToken), name)
			}
		}
	}
	assert.Positive(t, examples)
}

// asWholeFile puts an example that starts inside a runner's entry into one.
func asWholeFile(example string) string {
	if strings.Contains(example, "[runners.") && !strings.Contains(example, "[[runners]]") {
		return "[[runners]]\n" + example
	}
	return example
}

// isAboutTheToken holds for the warning that an example has no real token.
func isAboutTheToken(p Problem) bool {
	return strings.Contains(p.Message, "has no token") || strings.Contains(p.Message, "expands to nothing")
}
