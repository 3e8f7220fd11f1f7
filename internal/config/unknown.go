package config

import (
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// otherExecutors are the tables in which a runner's entry configures executors that we do not have.
var otherExecutors = []string{"docker", "machine", "ssh", "parallels", "virtualbox", "custom", "instance", "autoscaler"}

const keptByGitLab = "GitLab keeps this setting, on the runner's page"

// commonMistakes are keys of a runner's entry, folded, whose correction no similar name would show.
var commonMistakes = map[string]string{
	"tags":            keptByGitLab,
	"taglist":         keptByGitLab,
	"rununtagged":     keptByGitLab,
	"locked":          keptByGitLab,
	"preclonescript":  "it is now named pre_get_sources_script",
	"postclonescript": "it is now named post_get_sources_script",
}

// checkUnknownKey warns of a key that its table does not have, unless it is upstream's and harmless.
func checkUnknownKey(r *report, in *setting, path, key string, value any) {
	name := JoinKey(in.path, strings.ToLower(key))
	if _, listed := unsupportedKey(name); listed {
		checkSupported(r, name, path, value)
		return
	}
	values, isTable := value.(table)
	if in == runnerSchema() && isTable && slices.Contains(otherExecutors, strings.ToLower(key)) {
		if strings.EqualFold(key, "autoscaler") && !isBlank(value) {
			r.warn(path, "configures other executors; pause pods are set in [runners.kubernetes.autoscaler]")
		}
		return
	}

	message := "unknown key, ignored"
	if advice := suggest(r, in, key); advice != "" {
		message += "; " + advice
	} else if isTable && len(values) == 0 {
		return
	}
	r.addWarning(Problem{Key: path, Message: message, Unknown: true})
}

// suggest says what the author probably meant: the same key in another table, or a similar one.
func suggest(r *report, in *setting, key string) string {
	if !r.wantsAdvice() {
		return ""
	}
	if advice, known := commonMistakes[fold(key)]; known && in == runnerSchema() {
		return advice
	}
	local, distance := nearest(key, in.children, settingKey)
	if distance > 1 {
		// Among equals the first wins, so look below this table, then in ever wider circles.
		for around := in; around != nil; around = around.parent {
			if elsewhere, far := nearest(key, around.descendants(), settingKey); far < distance && far <= 1 {
				return placeOf(elsewhere)
			}
		}
	}
	if local == nil {
		return ""
	}
	return "did you mean " + local.key + "?"
}

func settingKey(s *setting) string { return s.key }

func placeOf(s *setting) string {
	switch {
	case s.isTable() || s.isMap():
		return "did you mean " + s.header() + "?"
	case s.parent == schema():
		return s.key + " belongs at the top of the file, above the first table"
	}
	return s.key + " belongs in " + s.parent.header()
}

// nearest returns the candidate whose name is fewest edits from the word, and that number. If none is
// close, it returns the zero value and a large number.
func nearest[T any](word string, candidates []T, name func(T) string) (best T, distance int) {
	const far = 1 << 10
	distance = far
	word = fold(word)
	allowed := min(len(word)/4+1, 6)
	for _, candidate := range candidates {
		folded := fold(name(candidate))
		if max(len(folded)-len(word), len(word)-len(folded)) > allowed {
			continue
		}
		if edits := levenshtein.ComputeDistance(word, folded); edits <= allowed && edits < distance {
			best, distance = candidate, edits
		}
	}
	return best, distance
}

var separators = strings.NewReplacer("_", "", "-", "")

// fold makes snake_case, kebab-case and camelCase alike.
func fold(name string) string { return separators.Replace(strings.ToLower(name)) }
