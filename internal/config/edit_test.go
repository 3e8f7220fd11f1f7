package config

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sirupsen/logrus/hooks/test"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var rotated = Token{
	Value:      "glrt-rotated",
	ObtainedAt: time.Date(2026, 1, 2, 3, 4, 5, 999, time.UTC),
	ExpiresAt:  time.Date(2026, 2, 2, 4, 0, 0, 0, time.FixedZone("", 3600)),
}

const (
	commentedTop = `# Owned by the platform team.
concurrent = 2 # more on Mondays
future_key = [1, 2]

`
	commentedFirst = `[[runners]]
  name = "one"
  url = "$GITLAB"
  Token   = 'glrt-one' # rotated monthly
  script = """
[[runners]]
token = "glrt-one"
"""
  # About the pods:
  [runners.docker]
    image = "alpine"
`
	commentedSecond = `
# The second runner.
[[runners]]
  token_expires_at = 2025-01-01T00:00:00Z
  token = "glrt-two"
`
	commented = commentedTop + commentedFirst + commentedSecond
)

func readFile(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(data)
}

func entryWith(token string) *Entry {
	return &Entry{values: table{"token": token, "url": "https://gitlab.example.com", "executor": "kubernetes"}}
}

func TestEditsChangeOnlyWhatTheyMust(t *testing.T) {
	for name, tc := range map[string]struct {
		edit func(path string) error
		want string
	}{
		"a token without dates": {
			func(path string) error { return SaveToken(path, "glrt-one", rotated) },
			strings.Replace(commented, "Token   = 'glrt-one' # rotated monthly", `token = "glrt-rotated" # rotated monthly
  token_obtained_at = 2026-01-02T03:04:05Z
  token_expires_at = 2026-02-02T03:00:00Z`, 1),
		},
		"a token with a date": {
			func(path string) error { return SaveToken(path, "glrt-two", rotated) },
			strings.NewReplacer("2025-01-01T00:00:00Z", "2026-02-02T03:00:00Z",
				`"glrt-two"`, "\"glrt-rotated\"\n  token_obtained_at = 2026-01-02T03:04:05Z").Replace(commented),
		},
		"removing the first entry": {
			func(path string) error { return RemoveRunners(path, "glrt-one") },
			commentedTop + commentedSecond,
		},
		"removing all entries": {
			func(path string) error { return RemoveRunners(path, "glrt-one", "glrt-two") },
			commentedTop + "\n# The second runner.\n",
		},
		"adding an entry": {
			func(path string) error { return AppendRunner(path, entryWith("glrt-three")) },
			commented + "\n[[runners]]\n  executor = \"kubernetes\"\n  token = \"glrt-three\"\n  url = \"https://gitlab.example.com\"\n",
		},
	} {
		for _, lineEnd := range []string{"\n", "\r\n"} {
			t.Run(fmt.Sprintf("%s %q", name, lineEnd), func(t *testing.T) {
				path := writeFile(t, strings.ReplaceAll(commented, "\n", lineEnd))
				require.NoError(t, tc.edit(path))
				assert.Equal(t, strings.ReplaceAll(tc.want, "\n", lineEnd), readFile(t, path))
			})
		}
	}
}

func TestEditsKeepEverySettingHoweverTheFileIsWritten(t *testing.T) {
	for name, text := range savedForms() {
		t.Run(name, func(t *testing.T) {
			path := writeFile(t, text)
			require.NoError(t, AppendRunner(path, entryWith("glrt-guest")))
			require.NoError(t, SaveToken(path, "glrt-first-token-0001", rotated))
			require.NoError(t, RemoveRunners(path, "glrt-guest"))

			want := cleanConfig()
			runner := want.Runners[0]
			runner.Token, runner.TokenObtainedAt, runner.TokenExpiresAt = rotated.Value, rotated.ObtainedAt.Truncate(time.Second), rotated.ExpiresAt.UTC()
			loaded, err := Load(path)
			require.NoError(t, err)
			assert.Equal(t, want, loaded.Config)
		})
	}
}

func TestUnknownKeysSurviveWhereTheTextCannot(t *testing.T) {
	path := writeFile(t, `future = {a = 1}`+"\n"+`runners = [{token = "glrt-one", later = ["x"]}]`)
	require.NoError(t, AppendRunner(path, entryWith("glrt-two")))
	doc, err := readDocument(path)
	require.NoError(t, err)
	assert.Equal(t, table{"a": int64(1)}, doc.values["future"])
	assert.Equal(t, []table{{"token": "glrt-one", "later": []any{"x"}}, entryWith("glrt-two").values}, tables(doc.values["runners"]))
}

func TestEditsThatCannotWorkLeaveTheFileAlone(t *testing.T) {
	t.Setenv("TOKEN", "glrt-one")
	for name, tc := range map[string]struct{ text, want string }{
		"a token from a variable": {text: "[[runners]]\ntoken = '$TOKEN'", want: "comes from the environment"},
		"another token":           {text: "[[runners]]\ntoken = 'glrt-two'", want: "no entry has this runner's token"},
		"broken syntax":           {text: "[[runners]]\ntoken = 'glrt-one", want: "not valid TOML"},
	} {
		t.Run(name, func(t *testing.T) {
			path := writeFile(t, tc.text)
			assert.ErrorContains(t, CanSaveToken(path, "glrt-one"), tc.want)
			assert.ErrorContains(t, SaveToken(path, "glrt-one", rotated), tc.want)
			assert.Equal(t, tc.text, readFile(t, path))
		})
	}

	const oneTable = "[runners]\nname = 'mine'"
	path := writeFile(t, oneTable)
	assert.ErrorContains(t, CanAppend(path), "double brackets")
	assert.ErrorContains(t, AppendRunner(path, entryWith("glrt-one")), "double brackets")
	assert.Equal(t, oneTable, readFile(t, path))
}

func TestATokenIsSavedDespiteAFaultySetting(t *testing.T) {
	path := writeFile(t, head+"limit = 'many'\n")
	require.NoError(t, SaveToken(path, "glrt-first-token-0001", rotated))
	assert.Contains(t, readFile(t, path), rotated.Value)
	assert.Contains(t, readFile(t, path), "limit = 'many'")
}

func TestSavingIsPrivateAndKeepsLinks(t *testing.T) {
	target := writeFile(t, commented)
	link := filepath.Join(t.TempDir(), "link.toml")
	require.NoError(t, os.Symlink(target, link))
	require.NoError(t, CanSaveToken(link, "glrt-two"))
	require.NoError(t, SaveToken(link, "glrt-two", rotated))

	assert.Contains(t, readFile(t, target), rotated.Value)
	info, err := os.Stat(target)
	require.NoError(t, err)
	assert.Equal(t, os.FileMode(0o600), info.Mode())
	left, err := os.ReadDir(filepath.Dir(target))
	require.NoError(t, err)
	assert.Len(t, left, 1, "a temporary file was left")
}

func TestEditsAtTheSameTimeAllArriveAndReadersSeeWholeFiles(t *testing.T) {
	path := filepath.Join(t.TempDir(), "new", "config.toml")
	var editors sync.WaitGroup
	for i := range 8 {
		editors.Go(func() {
			assert.NoError(t, AppendRunner(path, entryWith(fmt.Sprint("glrt-", i))))
			if loaded, err := Load(path); assert.NoError(t, err) {
				assert.NotEmpty(t, loaded.Config.Runners)
			}
		})
	}
	editors.Wait()

	loaded, err := Load(path)
	require.NoError(t, err)
	assert.Len(t, loaded.Config.Runners, 8)
	folder, err := os.Stat(filepath.Dir(path))
	require.NoError(t, err)
	assert.Equal(t, os.FileMode(0o700), folder.Mode().Perm())
}

func TestSystemID(t *testing.T) {
	log, logged := test.NewNullLogger()
	for name, tc := range map[string]struct{ saved, want string }{
		"is kept":                {"r_anotherHost1", "^r_anotherHost1$"},
		"is kept as it is typed": {"\ufeffs_0123456789ab\r\n", "^s_0123456789ab$"},
		"is replaced if broken":  {"s_short", systemIDPattern.String()},
	} {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "config.toml")
			require.NoError(t, os.WriteFile(systemIDPath(path), []byte(tc.saved), 0o600))
			id := SystemID(path, log)
			assert.Regexp(t, tc.want, id)
			again, saved := ReadSystemID(path)
			assert.Equal(t, id, again)
			assert.True(t, saved)
		})
	}
	assert.Empty(t, logged.Entries)

	belowAFile := filepath.Join(writeFile(t, ""), "config.toml")
	assert.Regexp(t, systemIDPattern, SystemID(belowAFile, log))
	assert.Contains(t, logged.LastEntry().Message, "Cannot save the system ID")

	// printf gitlab-runner | openssl dgst -sha256 -hmac 0123456789abcdef
	assert.Equal(t, "s_7a8ab7a73253", systemIDOf([]byte("0123456789abcdef")))
}
