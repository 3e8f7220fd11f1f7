package textfile

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestRead(t *testing.T) {
	largest := strings.Repeat("#", MaxSize)
	for name, tc := range map[string]struct{ saved, want, wantErr string }{
		"empty":                       {},
		"shorter than a mark":         {saved: "a", want: "a"},
		"UTF-8":                       {saved: "ü\r\n", want: "ü\r\n"},
		"UTF-8 with a mark":           {saved: "\xef\xbb\xbfü", want: "ü"},
		"UTF-16, little end first":    {saved: "\xff\xfea\x00\xfc\x00", want: "aü"},
		"UTF-16, big end first":       {saved: "\xfe\xff\x00a\x00\xfc", want: "aü"},
		"no mark, so nothing changes": {saved: "a\x00\xfc\x00", want: "a\x00\xfc\x00"},
		"at the limit":                {saved: largest, want: largest},
		"over the limit":              {saved: largest + "#", wantErr: "over the limit of 4 MiB"},
	} {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "file")
			require.NoError(t, os.WriteFile(path, []byte(tc.saved), 0o600))
			text, err := Read(path)
			if tc.wantErr != "" {
				require.ErrorContains(t, err, tc.wantErr)
				return
			}
			require.NoError(t, err)
			assert.Equal(t, tc.want, string(text))
		})
	}
}
