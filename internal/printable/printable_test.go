package printable

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestNamesStayText(t *testing.T) {
	for name, c := range map[string]struct{ text, cell, field string }{
		"a plain name":                {"test: [größe, 1/3]", "test: [größe, 1/3]", "test: [größe, 1/3]"},
		"no name":                     {"", "-", ""},
		"a formula":                   {"=1+1", "=1+1", "'=1+1"},
		"a formula after a space":     {" @SUM(A1)", " @SUM(A1)", "' @SUM(A1)"},
		"a full-width formula":        {"＝1+1", "＝1+1", "'＝1+1"},
		"a formula after a semicolon": {"a;-1+1;b", "a;-1+1;b", "a;'-1+1;b"},
		"a number":                    {"3.10", "3.10", "'3.10"},
		"an escape sequence":          {"a\x1b[2J", `"a\x1b[2J"`, `'"a\x1b[2J"`},
		"an 8-bit escape":             {"a\u009b2J", `"a\u009b2J"`, `'"a\u009b2J"`},
		"a tab and a new line":        {"a\t\n=1", `"a\t\n=1"`, `'"a\t\n=1"`},
		"a change of direction":       {"a\u202eb", `"a\u202eb"`, `'"a\u202eb"`},
	} {
		t.Run(name, func(t *testing.T) {
			assert.Equal(t, c.cell, Cell(c.text))
			assert.Equal(t, c.field, CSVField(c.text))

			var out strings.Builder
			require.NoError(t, WriteJSON(&out, c.text))
			line := strings.TrimSpace(out.String())
			assert.Equal(t, line, Cell(line), "the JSON is printable")
			var back string
			require.NoError(t, json.Unmarshal([]byte(line), &back))
			assert.Equal(t, c.text, back)
		})
	}
}
