package spec

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestASavedSecretKeepsItsBytes(t *testing.T) {
	for name, tc := range map[string]struct{ value, stored string }{
		"text is stored as text": {"pä$s\n", `[{"key": "KEY", "value": "pä$s\n", "file": true, "masked": true}]`},
		"other bytes are base64": {"\xff\xfek", `[{"key": "KEY", "value": "", "value_base64": "//5r", "file": true, "masked": true}]`},
	} {
		t.Run(name, func(t *testing.T) {
			saved := Variables{{Key: "KEY", Value: tc.value, File: true, Masked: true}}
			data, err := json.Marshal(saved)
			require.NoError(t, err)
			assert.JSONEq(t, tc.stored, string(data))

			var loaded Variables
			require.NoError(t, json.Unmarshal(data, &loaded))
			assert.Equal(t, saved, loaded)
		})
	}
}
