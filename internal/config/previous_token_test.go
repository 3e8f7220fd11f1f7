package config

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestSaveTokenKeepsEachRunnersPreviousToken(t *testing.T) {
	for name, prepare := range map[string]func(path string) error{
		"no file":        func(string) error { return nil },
		"a damaged file": func(path string) error { return os.WriteFile(path, []byte(`{"a":`), 0o600) },
		"a JSON null":    func(path string) error { return os.WriteFile(path, []byte("null"), 0o600) },
	} {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "config.toml")
			require.NoError(t, os.WriteFile(path, []byte("[[runners]]\ntoken = 'a1'\n[[runners]]\ntoken = 'b1'\n"), 0o600))
			require.NoError(t, prepare(previousTokensPath(path)))
			assert.Empty(t, PreviousToken(path, "a1"))

			for _, rotation := range [][2]string{{"a1", "a2"}, {"b1", "b2"}, {"a2", "a3"}} {
				require.NoError(t, SaveToken(path, rotation[0], Token{Value: rotation[1]}))
			}

			assert.Equal(t, "a2", PreviousToken(path, "a3"))
			assert.Equal(t, "b1", PreviousToken(path, "b2"))
			assert.Empty(t, PreviousToken(path, "a2"), "only the last one is kept")
			info, err := os.Stat(previousTokensPath(path))
			require.NoError(t, err)
			assert.Equal(t, os.FileMode(0o600), info.Mode())
		})
	}
}

func TestSaveTokenWorksWhereThePreviousOneCannotBeKept(t *testing.T) {
	path := filepath.Join(t.TempDir(), "config.toml")
	require.NoError(t, os.WriteFile(path, []byte("[[runners]]\ntoken = 'old'\n"), 0o600))
	require.NoError(t, os.Mkdir(previousTokensPath(path), 0o700))

	require.NoError(t, SaveToken(path, "old", Token{Value: "new"}))

	saved, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.Contains(t, string(saved), `"new"`)
}

func TestThePreviousTokenBelongsToTheConfigsOwner(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can give a file away")
	}
	path := writeFile(t, "[[runners]]\ntoken = 'old'\n")
	require.NoError(t, os.Chown(path, 1234, 1234))

	require.NoError(t, SaveToken(path, "old", Token{Value: "new"}))

	info, err := os.Stat(previousTokensPath(path))
	require.NoError(t, err)
	assert.EqualValues(t, 1234, info.Sys().(*syscall.Stat_t).Uid)
}
