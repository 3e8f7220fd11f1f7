package trace

import (
	"bytes"
	"cmp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	masked = "[MASKED]"
	// maxLine is how much of a line with no end is held back before it is let through in pieces.
	maxLine = 8 << 10
	// maxToken is the longest token or URL parameter that is masked whole.
	maxToken = 64 << 10
	// minPart is the shortest part of a secret that is masked by itself. Less would match ordinary text.
	minPart   = 4
	clearLine = "\033[0K"
)

var (
	urlParameters = []string{
		"private_token=", "authenticity_token=", "rss_token=",
		"x-amz-signature=", "x-amz-credential=", "x-amz-security-token=",
	}
	gitLabPrefixes = []string{
		"gloas-", "gldt-", "glrt-", "glrtr-", "glcbt-", "glptt-", "glft-", "glimt-",
		"glagent-", "glsoat-", "glffct-", "gltok-", "_gitlab_session=",
	}
)

// Secrets is what must not show in a log.
type Secrets struct {
	Values []string
	// Prefixes start tokens. "glpat-" always does, and with AllTokens so do GitLab's other prefixes.
	Prefixes  []string
	AllTokens bool
}

// masker hides secrets. It takes only as much of its input as it can judge for good, so a successor
// may go on from any offset at which it stopped.
//
// Upstream's buildlogger is not used because its result depends on how writes are chunked, it shows
// the rest of two secrets that overlap, and it ignores every prefix after the fifteenth.
type masker struct {
	values   [][]byte
	prefixes [][]byte
	longest  int // of the values
	lead     int // the longest text that announces a token or a parameter
}

func newMasker(secrets Secrets) *masker {
	prefixes := append([]string{"glpat-"}, secrets.Prefixes...)
	if secrets.AllTokens {
		prefixes = append(prefixes, gitLabPrefixes...)
	}
	m := &masker{values: distinct(secrets.Values), prefixes: distinct(prefixes)}
	for _, value := range m.values {
		m.longest = max(m.longest, len(value))
	}
	for _, lead := range slices.Concat(prefixes, urlParameters) {
		m.lead = max(m.lead, len(lead)+1)
	}
	return m
}

func distinct(texts []string) [][]byte {
	var list [][]byte
	for _, text := range texts {
		text = strings.TrimSpace(text)
		if text != "" {
			list = append(list, []byte(text))
		}
	}
	slices.SortFunc(list, bytes.Compare)
	return slices.CompactFunc(list, bytes.Equal)
}

// learnParts is for a text that must be written out now. If it ends within a secret, both parts of that
// secret are masked from now on. It reports whether the text ends within a token, whose rest is not known.
func (m *masker) learnParts(text []byte) (inToken bool) {
	for _, value := range slices.Clone(m.values) {
		for at := max(0, len(text)-len(value)+1); at < len(text); at++ {
			if rest, found := bytes.CutPrefix(value, text[at:]); found {
				m.learn(value[:len(text)-at])
				m.learn(rest)
				break
			}
		}
	}
	return slices.ContainsFunc(m.prefixes, func(prefix []byte) bool {
		at := bytes.LastIndex(text, prefix)
		return at >= 0 && run(text, at, len(prefix), endsToken).end == len(text)
	})
}

func (m *masker) learn(part []byte) {
	if len(part) >= minPart && !slices.ContainsFunc(m.values, func(value []byte) bool { return bytes.Equal(value, part) }) {
		m.values = append(m.values, part)
	}
}

// span is a secret at [start, end), known by what stands from lead on.
type span struct{ lead, start, end int }

// mask returns the masked form of text[:taken]. Unless final, the rest must come again, with more.
func (m *masker) mask(text []byte, final bool) (out []byte, taken int) {
	spans := m.find(text)
	taken = len(text)
	if !final {
		taken = m.safeCut(text, spans)
	}
	if len(spans) == 0 {
		return text[:taken], taken
	}
	slices.SortFunc(spans, func(a, b span) int { return cmp.Compare(a.start, b.start) })
	at := 0
	for _, s := range spans {
		if s.start >= taken {
			break
		}
		if s.start >= at {
			out = append(append(out, text[at:s.start]...), masked...)
		}
		at = max(at, min(s.end, taken))
	}
	return append(out, text[at:taken]...), taken
}

func (m *masker) find(text []byte) []span {
	var spans []span
	for _, value := range m.values {
		first := len(spans)
		for at := index(text, value, 0); at >= 0; at = index(text, value, at+1) {
			if last := len(spans) - 1; last >= first && at < spans[last].end {
				spans[last].end = at + len(value)
			} else {
				spans = append(spans, span{at, at, at + len(value)})
			}
		}
	}
	for _, prefix := range m.prefixes {
		for at := index(text, prefix, 0); at >= 0; {
			s := run(text, at, len(prefix), endsToken)
			spans = append(spans, s)
			at = index(text, prefix, s.end)
		}
	}
	for _, separator := range [][]byte{{'?'}, {'&'}} {
		for at := index(text, separator, 0); at >= 0; at = index(text, separator, at+1) {
			for _, key := range urlParameters {
				if rest := text[at+1:]; len(rest) > len(key) && rest[len(key)-1] == '=' && strings.EqualFold(string(rest[:len(key)]), key) {
					spans = append(spans, run(text, at, 1+len(key), endsParameter))
				}
			}
		}
	}
	return slices.DeleteFunc(spans, func(s span) bool { return s.start == s.end })
}

// safeCut returns the last place at which text may be cut: at a line's end if it can, and never
// within a secret or within what may yet turn out to be one.
func (m *masker) safeCut(text []byte, spans []span) int {
	cut := lineEnd(text)
	if len(text)-cut > maxLine+m.lead {
		cut = runeStart(text, len(text)-m.lead)
	}
	for _, value := range m.values {
		for at := max(0, len(text)-len(value)+1); at < cut; at++ {
			if text[at] == value[0] && bytes.HasPrefix(value, text[at:]) {
				cut = at
			}
		}
	}
	slices.SortFunc(spans, func(a, b span) int { return cmp.Compare(b.lead, a.lead) })
	for _, s := range spans {
		if s.lead < cut && cut < s.end {
			cut = s.lead
		}
	}
	// A secret with no end cannot be held for ever.
	if len(text)-cut > maxToken+2*m.longest+m.lead {
		return runeStart(text, len(text)-m.longest-m.lead)
	}
	return cut
}

// lineEnd is the offset after the last line break. The erase code after a carriage return stays with
// it, since GitLab finds a section marker only on one line.
func lineEnd(text []byte) int {
	end := bytes.LastIndexByte(text, '\n') + 1
	if at := bytes.LastIndexByte(text[end:], '\r'); at >= 0 {
		rest := text[end+at+1:]
		switch {
		case bytes.HasPrefix(rest, []byte(clearLine)):
			return end + at + 1 + len(clearLine)
		case len(rest) == 0 || !bytes.HasPrefix([]byte(clearLine), rest):
			return end + at + 1
		}
	}
	return end
}

// runeStart moves at back to the start of the character that it is in.
func runeStart(text []byte, at int) int {
	for start := at; start >= 0 && start > at-utf8.UTFMax; start-- {
		if utf8.RuneStart(text[start]) {
			return start
		}
	}
	return at
}

func index(text, part []byte, from int) int {
	at := bytes.Index(text[from:], part)
	if at < 0 {
		return -1
	}
	return from + at
}

// run is the span that follows a lead of the given length, up to the first character that ends it.
func run(text []byte, lead, length int, ends func(rune) bool) span {
	start := lead + length
	if n := bytes.IndexFunc(text[start:], ends); n >= 0 {
		return span{lead, start, start + n}
	}
	return span{lead, start, len(text)}
}

func endsToken(r rune) bool {
	return r >= utf8.RuneSelf || !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("._=-", r)
}

func endsParameter(r rune) bool {
	return r == '?' || r == '&' || unicode.IsSpace(r) || unicode.IsControl(r)
}
