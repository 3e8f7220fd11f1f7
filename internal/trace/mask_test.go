package trace

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gitlab.com/gitlab-org/gitlab-runner/common/buildlogger"
)

// maskInPieces masks text as it would arrive in pieces of the sizes that next gives.
func maskInPieces(m *masker, text string, next func() int) (result string, mostHeld int) {
	var out, held []byte
	for rest := []byte(text); len(rest) > 0; {
		n := min(next(), len(rest))
		held, rest = append(held, rest[:n]...), rest[n:]
		part, taken := m.mask(held, false)
		out, held = append(out, part...), held[taken:]
		mostHeld = max(mostHeld, len(held))
	}
	part, _ := m.mask(held, true)
	return string(append(out, part...)), mostHeld
}

func maskWhole(m *masker, text string) string {
	out, _ := m.mask([]byte(text), true)
	return string(out)
}

func TestMask(t *testing.T) {
	m := newMasker(Secrets{Values: []string{" aabXYZ12345\n", "12345678", "two\nlines", ""}, Prefixes: []string{"acme_"}, AllTokens: true})
	for name, c := range map[string]struct{ text, want string }{
		"a value, trimmed":         {"x aabXYZ12345 y", "x [MASKED] y"},
		"after its own start":      {"xaaabXYZ12345", "xa[MASKED]"},
		"values that overlap":      {"aabXYZ12345678.", "[MASKED]."},
		"values side by side":      {"1234567812345678", "[MASKED][MASKED]"},
		"a value of two lines":     {"a\ntwo\nlines\ntwo\nothers\n", "a\n[MASKED]\ntwo\nothers\n"},
		"tokens":                   {"glpat-a.b=c_d-e, acme_1 _gitlab_session=f;", "glpat-[MASKED], acme_[MASKED] _gitlab_session=[MASKED];"},
		"a bare prefix":            {"glpat- x", "glpat- x"},
		"parameters in any case":   {"/?a=1&Private_Token=é2&b=3?X-Amz-Signature=4\n", "/?a=1&Private_Token=[MASKED]&b=3?X-Amz-Signature=[MASKED]\n"},
		"a name that only ends so": {"?my_private_token=1 private_token=2", "?my_private_token=1 private_token=2"},
	} {
		t.Run(name, func(t *testing.T) {
			for _, size := range []int{1, 3, 1000} {
				got, _ := maskInPieces(m, c.text, func() int { return size })
				assert.Equal(t, c.want, got, "in pieces of %d", size)
			}
		})
	}
}

func TestMaskKnowsEveryPrefixOfALongList(t *testing.T) {
	var prefixes []string
	for i := range 30 {
		prefixes = append(prefixes, fmt.Sprintf("prefix%d-", i))
	}
	m := newMasker(Secrets{Prefixes: prefixes, AllTokens: true})
	for _, prefix := range append(prefixes, gitLabPrefixes...) {
		assert.Equal(t, prefix+masked, maskWhole(m, prefix+"abc"))
	}
}

func randomText(random *rand.Rand, parts []string, count int) string {
	var text strings.Builder
	for range count {
		text.WriteString(parts[random.IntN(len(parts))])
	}
	return text.String()
}

func TestMaskDoesNotDependOnChunks(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for round := range 400 {
		values := []string{"a" + randomText(random, []string{"a", "b", "é"}, 7), "b" + randomText(random, []string{"a", "\n", "\r"}, 6) + "b"}
		parts := append([]string{"a", "b", "é", " ", "glpat-", "?rss_token=", values[0][:4], values[1][:5]}, values...)
		count, piece := 200, 20
		if round%10 == 0 {
			// Lines so long that they must be cut.
			values[1], parts[7], parts[9], count, piece = "bbbbbbab", "bbb", "bbbbbbab", 12_000, 5000
		} else {
			parts = append(parts, "\n", "\r", clearLine)
		}
		m, text := newMasker(Secrets{Values: values}), randomText(random, parts, count)
		got, _ := maskInPieces(m, text, func() int { return 1 + random.IntN(piece) })
		require.Equal(t, maskWhole(m, text), got, "round %d", round)
		for _, value := range values {
			require.NotContains(t, got, value, "round %d", round)
		}
	}
}

func TestMaskHoldsLittleOfAnEndlessLine(t *testing.T) {
	m := newMasker(Secrets{Values: []string{"ssssssss"}})
	for _, text := range []string{strings.Repeat("x", 1<<20), strings.Repeat("s", 1<<20), "glpat-" + strings.Repeat("x", 1<<20)} {
		got, held := maskInPieces(m, text, func() int { return maxWrite })
		assert.Less(t, held, 2*maxToken)
		assert.NotContains(t, got, "ssssssss")
	}
}

type upstreamTrace struct{ bytes.Buffer }

func (*upstreamTrace) IsStdout() bool { return false }

func TestMaskAgreesWithUpstreamWhereSecretsStandApart(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	parts := []string{"plain words ", "\n", "hunter2hunter2 ", "https://host/?a=b&c=d ", "acme-abc "}
	for _, lead := range append(gitLabPrefixes, "glpat-") {
		parts = append(parts, lead+"Ab1.x_y-z= ")
	}
	for _, key := range []string{"private_token", "rss_token", "X-Amz-Signature", "x-amz-credential", "authenticity_token"} {
		parts = append(parts, "https://host/?"+key+"=a%2Fb&next=1 ")
	}
	text := randomText(random, parts, 2000)

	var theirs upstreamTrace
	logger := buildlogger.New(&theirs, nil, buildlogger.Options{MaskPhrases: []string{"hunter2hunter2"}, MaskTokenPrefixes: []string{"acme-"}, MaskAllDefaultTokens: true})
	stream := logger.Stream(1, buildlogger.Stdout)
	_, err := io.WriteString(stream, text)
	require.NoError(t, err)
	require.NoError(t, stream.Close())
	assert.Equal(t, theirs.String(), maskWhole(newMasker(Secrets{Values: []string{"hunter2hunter2"}, Prefixes: []string{"acme-"}, AllTokens: true}), text))
}

func FuzzMask(f *testing.F) {
	f.Add("xaaabXYZ12345\n?rss_token=1\rglpat-2", "aabXYZ12345", uint8(2))
	f.Fuzz(func(t *testing.T, text, value string, size uint8) {
		if len(text) > maxToken {
			t.Skip("past the longest token that is masked whole")
		}
		m := newMasker(Secrets{Values: []string{value}})
		got, _ := maskInPieces(m, text, func() int { return int(size) + 1 })
		assert.Equal(t, maskWhole(m, text), got)
	})
}
