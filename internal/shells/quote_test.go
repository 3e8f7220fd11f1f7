package shells

import (
	"math/rand/v2"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var awkwardPieces = []string{
	"'", `"`, `\`, "$", "`", "$(false)", "${HOME}", "\n", "\r", "\t", " ", "*", "?", "[a]", "~", "#", "!", "&", ";", "|",
	"{}", "{a,b}", "%s", "%", `\c`, `\n`, "-n", "=", "a", "é", "日本", "\x01", "\x7f", "\x81", "\x88", "\xff", "\x1b[0m",
}

func awkwardText(random *rand.Rand) string {
	var text strings.Builder
	for range random.IntN(12) {
		if random.IntN(8) == 0 {
			text.WriteByte(byte(1 + random.IntN(255)))
		} else {
			text.WriteString(awkwardPieces[random.IntN(len(awkwardPieces))])
		}
	}
	return text.String()
}

func TestQuotedTextReachesACommandUnchanged(t *testing.T) {
	inEveryShell(t, func(p *pod) {
		random := rand.New(rand.NewPCG(1, 2))
		texts := make([]string, 3000)
		for i := range texts {
			texts[i] = awkwardText(random)
		}
		for _, locale := range []string{"C", "C.UTF-8"} {
			p.env = append(p.env, "LC_ALL="+locale)
			output, code := finish(p.T, p.command(`printf '%s\0' `+words(texts...)+"\n"))
			require.Zero(p, code)
			assert.Equal(p, texts, strings.Split(strings.TrimSuffix(output, "\x00"), "\x00"), locale)
		}
	})
}

func FuzzQuote(f *testing.F) {
	need(f, "dash")
	need(f, "bash")
	for _, seed := range []string{"", "plain", "a\x00b", "''", strings.Join(awkwardPieces, "")} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, shell := range []string{"dash", "bash"} {
			command := exec.CommandContext(t.Context(), shell)
			command.Stdin = strings.NewReader("printf '<%s>' " + quote(text) + "\n")
			output, _ := finish(t, command)
			assert.Equal(t, "<"+strings.ReplaceAll(text, "\x00", "")+">", output, shell)
		}
	})
}

func TestGitReadsConfigValuesUnchanged(t *testing.T) {
	need(t, "git")
	random := rand.New(rand.NewPCG(3, 4))
	var config gitConfig
	var want []string
	for range 500 {
		subsection, value := "x"+strings.ReplaceAll(awkwardText(random), "\n", ""), awkwardText(random)
		config = append(config, gitSetting{"url", subsection, "name", value})
		want = append(want, "url."+subsection+".name\n"+value)
	}
	command := exec.CommandContext(t.Context(), "git", "config", "--file", "-", "--null", "--list")
	command.Stdin = strings.NewReader(config.String())
	output, _ := finish(t, command)
	assert.Equal(t, append(want, ""), strings.Split(output, "\x00"))
}

func TestIsName(t *testing.T) {
	for name, tc := range map[string]struct {
		key  string
		want bool
	}{
		"a letter":               {key: "A", want: true},
		"an underscore":          {key: "_", want: true},
		"a digit after a letter": {key: "a_1", want: true},
		"empty":                  {key: "", want: false},
		"a digit first":          {key: "1A", want: false},
		"a dash":                 {key: "A-B", want: false},
		"a space":                {key: "A B", want: false},
		"a letter beyond ASCII":  {key: "é", want: false},
		"a path":                 {key: "../x", want: false},
	} {
		t.Run(name, func(t *testing.T) {
			assert.Equal(t, tc.want, isName(tc.key))
		})
	}
}
