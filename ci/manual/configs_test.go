package manual

import (
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"text/template"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"github.com/gitlabrunner/gitlab-runner/internal/lint"
)

func TestConfigsPassStrictLint(t *testing.T) {
	guidesWithoutConfig := []string{"docs/guides/monitor.md", "docs/guides/troubleshooting.md"}
	for name, p := range readPages(t) {
		t.Run(name, func(t *testing.T) {
			configs := 0
			for _, block := range p.blocks {
				config := configIn(t, block)
				if config == "" {
					continue
				}
				configs++
				file := filepath.Join(t.TempDir(), "config.toml")
				require.NoError(t, os.WriteFile(file, []byte(config), 0o600))
				assert.Empty(t, lint.File(file, true).Errors, config)
			}
			if path.Dir(name) == "docs/guides" && !slices.Contains(guidesWithoutConfig, name) {
				assert.Positive(t, configs, "the guide has no config")
			}
		})
	}
}

// configIn returns the config.toml that a block shows, or "" if it shows none.
func configIn(t *testing.T, block codeBlock) string {
	t.Helper()
	switch {
	case block.language == "yaml":
		return configInValues(t, block.code)
	case block.language != "toml":
		return ""
	case strings.Contains(block.code, "[[runners]]"):
		return block.code
	}
	return "[[runners]]\n" + block.code
}

// configInValues renders the config in values for this project's chart or upstream's. Both take a template.
func configInValues(t *testing.T, document string) string {
	t.Helper()
	values := map[string]any{"image": "registry.example.com/runner:1"} // as an installed release has
	require.NoError(t, yaml.Unmarshal([]byte(document), &values), document)
	source, _ := values["config"].(string)
	if runners, ok := values["runners"].(map[string]any); ok {
		source, _ = runners["config"].(string)
	}
	parsed, err := template.New("config").Option("missingkey=error").Funcs(template.FuncMap{"upper": strings.ToUpper}).Parse(source)
	require.NoError(t, err)
	var config strings.Builder
	require.NoError(t, parsed.Execute(&config, map[string]any{"Values": values}))
	return config.String()
}
