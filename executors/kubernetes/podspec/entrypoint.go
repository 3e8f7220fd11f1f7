package podspec

import (
	"path"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gitlabrunner/gitlab-runner/internal/driver"
)

var (
	shellNames = []string{"sh", "bash", "ash", "dash", "ksh", "zsh"}
	// readsArguments matches a script that refers to its arguments.
	readsArguments = regexp.MustCompile(`\$\{?[@*0-9]`)
	readsName      = regexp.MustCompile(`\$\{?0`)
)

// setCommand sets how c gets to run the driver: at once, or as the arguments of an entrypoint.
// The job's entrypoint replaces the image's, and [""] stands for none.
func (b *builder) setCommand(c *corev1.Container, argv, entrypoint []string) {
	if !b.plan.HonorsEntrypoint || isCleared(entrypoint) {
		c.Command = each(argv, literal)
		return
	}
	// An entrypoint may open a shell and ignore its arguments. The runner then types the command into that.
	c.Stdin = c.Name == driver.Build
	command, args := entrypointCommand(entrypoint, argv)
	if len(command) == 0 && len(entrypoint) > 0 {
		b.warn("Ignoring image:entrypoint: its script does not run its arguments, so the job could not start")
	}
	// Only the entrypoint's words are the job's. The driver's text stays, whatever a masked value shares with it.
	own := sets.New(entrypoint...)
	encode := func(word string) string {
		if own.Has(word) {
			return b.throughSecret(c, word, literal)
		}
		return literal(word)
	}
	c.Command, c.Args = each(command, encode), each(args, encode)
}

// entrypointCommand returns what makes entrypoint run argv. A shell does not simply run its arguments, and
// one whose script never would is left out, as upstream leaves out every entrypoint of a job.
func entrypointCommand(entrypoint, argv []string) (command, args []string) {
	line := driver.ExecLine(argv)
	at := slices.IndexFunc(entrypoint, func(word string) bool { return slices.Contains(shellNames, path.Base(word)) })
	if at < 0 {
		if len(entrypoint) > 0 && entrypoint[len(entrypoint)-1] == "-c" {
			return entrypoint, []string{line} // su and its like
		}
		return entrypoint, argv
	}
	switch inline, operands := shellOptions(entrypoint[at+1:]); {
	case len(operands) == 0 && inline:
		return entrypoint, []string{line}
	case len(operands) == 0:
		if last := len(entrypoint) - 1; endsOptions(entrypoint[last]) {
			entrypoint = entrypoint[:last]
		}
		return entrypoint, []string{"-c", line}
	case !inline:
		return entrypoint, argv
	case !readsArguments.MatchString(operands[0]):
		return nil, argv
	case len(operands) == 1 && !readsName.MatchString(operands[0]):
		// The first word after a script is its $0.
		return entrypoint, append([]string{entrypoint[at]}, argv...)
	default:
		return entrypoint, argv
	}
}

// shellOptions reports whether a shell's arguments include the option c, and returns those after its options.
func shellOptions(words []string) (inline bool, operands []string) {
	for i := 0; i < len(words); i++ {
		switch word := words[i]; {
		case endsOptions(word):
			return inline, words[i+1:]
		case word == "--rcfile", word == "--init-file":
			i++
		case strings.HasPrefix(word, "--"):
		case strings.HasPrefix(word, "-"), strings.HasPrefix(word, "+"):
			inline = inline || strings.Contains(word, "c")
			i += strings.Count(strings.ToLower(word), "o") // as in -euo pipefail
		default:
			return inline, words[i:]
		}
	}
	return inline, nil
}

func endsOptions(word string) bool { return word == "--" || word == "-" }

func isCleared(entrypoint []string) bool { return len(entrypoint) == 1 && entrypoint[0] == "" }
