package tools

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestMissingLibraries(t *testing.T) {
	installed := func(name string) bool { return slices.Contains([]string{"libc6", "libssl3"}, name) }
	for name, c := range map[string]struct {
		depends string
		want    []string
	}{
		"nothing for no field":          {"", nil},
		"skips what is installed":       {"libc6 (>= 2.34), libmnl0 (>= 1.0.3-4~)", []string{"libmnl0"}},
		"skips what is no library":      {"adduser, debconf (>= 0.5) | debconf-2.0, zlib1g:any", []string{"zlib1g"}},
		"takes the first alternative":   {"libelf1 | libelf1t64", []string{"libelf1"}},
		"any alternative is sufficient": {"libssl1.1 |\n libssl3", nil},
	} {
		t.Run(name, func(t *testing.T) { assert.Equal(t, c.want, missingLibraries(c.depends, installed)) })
	}
}

func FuzzMissingLibraries(f *testing.F) {
	f.Add("libc6 (>= 2.34), a | b:any,,|")
	f.Fuzz(func(t *testing.T, depends string) {
		for _, name := range missingLibraries(depends, func(string) bool { return false }) {
			assert.Contains(t, depends, name)
			assert.False(t, strings.ContainsAny(name, " ,|("))
		}
	})
}

// onlyOnPath gives the test an empty cache, and a PATH with just these scripts.
func onlyOnPath(t *testing.T, scripts map[string]string) (bin string) {
	bin = t.TempDir()
	for name, script := range scripts {
		text := "#!/bin/sh\nPATH='" + os.Getenv("PATH") + "'\n" + script
		require.NoError(t, os.WriteFile(filepath.Join(bin, name), []byte(text), 0o755))
	}
	t.Setenv("PATH", bin)
	t.Setenv(CacheVariable, t.TempDir())
	return bin
}

func TestGetPrefersThePathUnlessTheCopyWillNotDo(t *testing.T) {
	bin := onlyOnPath(t, map[string]string{"thing": ""})

	path, err := Get(t.Context(), Program{Name: "thing", Debian: "thing"})
	require.NoError(t, err)
	assert.Equal(t, filepath.Join(bin, "thing"), path)

	for _, program := range []Program{{Name: "thing", Pinned: true}, {Name: "thing", Static: true}} {
		_, err = Get(t.Context(), program)
		assert.ErrorContains(t, err, "thing is missing")
	}
}

func TestGetFetchesOnceAndRetriesAfterAFailure(t *testing.T) {
	// The client leaves half an environment at its first call, and a whole one at its second.
	bin := onlyOnPath(t, map[string]string{"micromamba": `
		echo call >>"$0.calls"
		mkdir -p "$5/bin" && touch "$5/bin/thing"
		[ "$(wc -l <"$0.calls")" -gt 1 ] || { echo "connection reset" >&2; exit 1; }`})
	program := Program{Name: "thing", Conda: "thing=1"}

	_, err := Get(t.Context(), program)
	require.ErrorContains(t, err, "connection reset")
	for range 2 {
		path, err := Get(t.Context(), program)
		require.NoError(t, err)
		assert.Equal(t, filepath.Join(CacheDir(), "conda", "thing-1", "bin", "thing"), path)
	}
	calls, err := os.ReadFile(filepath.Join(bin, "micromamba.calls"))
	require.NoError(t, err)
	assert.Equal(t, "call\ncall\n", string(calls))
}
