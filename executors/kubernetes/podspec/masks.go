package podspec

import (
	"fmt"
	"iter"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

const (
	maskedText = "[MASKED]"
	// carrierPrefix starts the name of a variable that carries a masked value from the Secret into a
	// command or a sub path.
	carrierPrefix = "_RUNNER_MASKED_"
)

// masks finds a job's masked values in a text. It goes by content, since GitLab resolves most references
// before it sends a job.
type masks struct {
	sorted []string
	// remover drops every value in one pass, however many there are.
	remover *strings.Replacer
}

// newMasks takes values that are not empty, and sorts them.
func newMasks(values []string) masks {
	slices.Sort(values)
	values = slices.Compact(values)

	var pairs []string
	for _, value := range values {
		pairs = append(pairs, value, "")
	}
	return masks{sorted: values, remover: strings.NewReplacer(pairs...)}
}

func (m masks) foundIn(text string) bool { return len(m.remover.Replace(text)) < len(text) }

// redact replaces the masked parts of text. A message needs this before it cuts, quotes or splits what a
// job wrote, because the log's masker knows a value only when it is whole and unchanged.
func (m masks) redact(text string) string {
	var out strings.Builder
	for plain, masked := range m.split(text) {
		out.WriteString(plain)
		if masked != "" {
			out.WriteString(maskedText)
		}
	}
	return out.String()
}

// redactPart is for a message about a part that was cut from whole, perhaps through a masked value.
func (m masks) redactPart(part, whole string) string {
	if !strings.Contains(m.redact(whole), part) {
		return maskedText
	}
	return part
}

// split yields text as pairs of a plain part and the masked part after it, which is empty in the last
// pair. Values that overlap make one part.
func (m masks) split(text string) iter.Seq2[string, string] {
	return func(yield func(plain, masked string) bool) {
		if !m.foundIn(text) {
			yield(text, "")
			return
		}
		done := 0
		for start := 0; start < len(text); start++ {
			end := start + m.longestPrefixOf(text[start:])
			if end == start {
				continue
			}
			for inside := start + 1; inside < end; inside++ {
				end = max(end, inside+m.longestPrefixOf(text[inside:]))
			}
			if !yield(text[done:start], text[start:end]) {
				return
			}
			done, start = end, end-1
		}
		yield(text[done:], "")
	}
}

// longestPrefixOf returns the length of the longest value with which text starts, or 0. Such a value is
// also a prefix of the last value that sorts before text, so each round cuts text to what those two share.
func (m masks) longestPrefixOf(text string) int {
	for {
		i, found := slices.BinarySearch(m.sorted, text)
		switch {
		case found:
			return len(text)
		case i == 0:
			return 0
		}
		before, shared := m.sorted[i-1], 0
		for shared < len(before) && before[shared] == text[shared] {
			shared++
		}
		text = text[:shared]
	}
}

// throughSecret returns text for a field of c in which the kubelet expands $(NAME). Each masked part
// becomes a reference to a variable that c gets from the Secret, and escape is applied to the rest.
func (b *builder) throughSecret(c *corev1.Container, text string, escape func(string) string) string {
	var out strings.Builder
	for plain, masked := range b.vars.masks.split(text) {
		out.WriteString(escape(plain))
		if masked != "" {
			out.WriteString("$(" + b.carrier(c, masked) + ")")
		}
	}
	return out.String()
}

// carrier names the variable that holds value in c. It comes after the job's own variables, so that it
// beats one of the same name.
func (b *builder) carrier(c *corev1.Container, value string) string {
	key := carrierKey{container: c.Name, value: value}
	name, known := b.vars.carriers[key]
	if known {
		return name
	}
	name = fmt.Sprint(carrierPrefix, len(b.vars.carriers)+1)
	b.vars.carriers[key] = name
	c.Env = append(c.Env, b.envVar(envEntry{key: name, value: value, hidden: true}))
	return name
}

type carrierKey struct{ container, value string }

// serviceWords returns a service's command or arguments. They go in as written, apart from masked values:
// pipelines use the kubelet's $(NAME) in them.
func (b *builder) serviceWords(c *corev1.Container, words []string) []string {
	return each(words, func(word string) string {
		if !b.vars.masks.foundIn(word) {
			return word
		}
		return b.throughSecret(c, word, escapeUnfinished)
	})
}

// escapeUnfinished escapes a "$" at the end of text and each "$(" that text does not close. The kubelet
// would read either together with the reference that follows.
func escapeUnfinished(text string) string {
	var out strings.Builder
	lastClose := strings.LastIndexByte(text, ')')
	for at := 0; at < len(text); {
		rest, length := text[at:], 1
		switch {
		case strings.HasPrefix(rest, "$$"):
			length = 2
		case strings.HasPrefix(rest, "$(") && at < lastClose:
			length = strings.IndexByte(rest, ')') + 1
		case strings.HasPrefix(rest, "$("), rest == "$":
			out.WriteByte('$')
		}
		out.WriteString(rest[:length])
		at += length
	}
	return out.String()
}

// hideSubPaths turns each sub path of c that holds a masked value into an expression.
func (b *builder) hideSubPaths(c *corev1.Container) {
	for i := range c.VolumeMounts {
		mount := &c.VolumeMounts[i]
		if !b.vars.masks.foundIn(mount.SubPath) {
			continue
		}
		// The API server cannot check an expression, and the kubelet would quote the path in the pod's status.
		if path.IsAbs(mount.SubPath) || slices.Contains(strings.Split(mount.SubPath, "/"), "..") {
			b.refuse("the sub_path %.200q leads out of its volume", b.vars.masks.redact(mount.SubPath))
		}
		mount.SubPath, mount.SubPathExpr = "", b.throughSecret(c, mount.SubPath, literal)
	}
}
