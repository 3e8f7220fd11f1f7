package doctor

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

//go:generate go test -run TestTheChartHasTheTable -update

func TestTheChartKnowsEveryFeature(t *testing.T) {
	template, err := os.ReadFile("../../deploy/chart/templates/_helpers.tpl")
	require.NoError(t, err)
	for _, p := range permissions {
		assert.True(t, strings.Contains(string(template), "\n"+p.feature.name+": "), "runner.features lacks %q", p.feature.name)
	}
}

func TestTheChartHasTheTable(t *testing.T) {
	const file = "../../deploy/chart/permissions.yaml"
	var want strings.Builder
	want.WriteString("# Generated from internal/doctor/permissions.go by `make generate`. DO NOT EDIT.\n")
	for _, p := range permissions {
		resource, group, _ := strings.Cut(p.resource, ".")
		fmt.Fprintf(&want, "- feature: %s\n  scope: %s\n  rule: {apiGroups: [%q], resources: [%s], verbs: [%s]}\n",
			p.feature.name, strings.Trim(string(p.scope), "`"), group, resource, strings.ReplaceAll(p.verbs, " ", ", "))
	}

	if *update {
		require.NoError(t, os.WriteFile(file, []byte(want.String()), 0o600))
		return
	}
	text, err := os.ReadFile(file)
	require.NoError(t, err)
	assert.Equal(t, want.String(), string(text), "run `make generate`")
}
