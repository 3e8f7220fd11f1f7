package config

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestATokenComesFromItsFile(t *testing.T) {
	dir, path := t.TempDir(), filepath.Join(t.TempDir(), "config.toml")
	require.NoError(t, os.WriteFile(path, []byte("[[runners]]\nurl = 'https://gitlab.example.com'\ntoken = '$TOKEN'\nexecutor = 'kubernetes'\n"), 0o600))
	require.NoError(t, os.Mkdir(filepath.Join(dir, "..data"), 0o700))
	t.Setenv("TOKEN", "glrt-environment")
	t.Setenv(variablesDir, dir)
	before, err := Load(path)
	require.NoError(t, err)
	assert.Equal(t, "glrt-environment", before.All[0].Token)

	for name, text := range map[string]string{
		"bare": "glrt-file", "with a newline": "glrt-file\n", "from Windows": "\ufeffglrt-file\r\n", "in UTF-16": "\xff\xfeg\x00l\x00r\x00t\x00-\x00f\x00i\x00l\x00e\x00",
	} {
		t.Run(name, func(t *testing.T) {
			require.NoError(t, os.WriteFile(filepath.Join(dir, "TOKEN"), []byte(text), 0o600))
			after, err := Load(path)
			require.NoError(t, err)
			assert.Equal(t, "glrt-file", after.All[0].Token)
			digest, err := Digest(path)
			require.NoError(t, err)
			assert.Equal(t, after.Digest, digest)
			assert.NotEqual(t, before.Digest, digest, "a manager would not reload")
			assert.Error(t, CanSaveToken(path, "glrt-file"))
		})
	}

	t.Setenv(variablesDir, filepath.Join(dir, "missing"))
	_, err = Load(path)
	assert.ErrorContains(t, err, variablesDir)
}
