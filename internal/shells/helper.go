package shells

import (
	"maps"
	"slices"
	"strings"
)

const helperProgram = "gitlab-runner-helper"

// helperCall is one run of the helper's program. helper_image may pin any release from 16.0 on, and
// each dies of a flag that it does not know.
type helperCall struct {
	env       map[string]string // secrets go here, where no process list shows them
	arguments []string          // shell words
	optional  []string          // shell words for flags that the call can do without; see probeHelper
	redact    bool              // keep URLs out of the log
}

// add appends literal arguments.
func (c *helperCall) add(groups ...[]string) {
	c.arguments = append(c.arguments, quoteAll(slices.Concat(groups...))...)
}

// addOptional appends literal arguments that only a recent helper gets.
func (c *helperCall) addOptional(groups ...[]string) {
	c.optional = append(c.optional, quoteAll(slices.Concat(groups...))...)
}

// requireHelper ends the stage, which is then no fault, if the helper image lacks the program.
func (s *script) requireHelper(action string) {
	s.line("if ! command -v {} >/dev/null; then", helperProgram)
	s.warnf("Missing %s. %s is disabled.", helperProgram, action)
	s.code("exit 0; fi")
	// The helper stages archives there, and a read-only root has no /tmp to write to.
	s.line(`[ -w "${TMPDIR:-/tmp}" ] || export TMPDIR={}`, s.Job.TempDir())
}

// probeHelper sets _runner_recent if the helper's command takes all of flags. The default image does.
func (s *script) probeHelper(command string, flags ...string) {
	if s.Job.Runner.Kubernetes.HelperImage == "" {
		s.code("_runner_recent=1")
		return
	}
	s.code("_runner_recent=; if " + probe(command, flags...) + "; then _runner_recent=1; fi")
}

// probe is a command that succeeds if the helper's command takes these flags, and does no work.
func probe(command string, flags ...string) string {
	return words(slices.Concat([]string{helperProgram, command}, flags, []string{"--help"})...) + " >/dev/null 2>&1"
}

// tryHelper makes the call and leaves its exit code in _runner_status.
func (s *script) tryHelper(call helperCall) {
	var env strings.Builder
	for _, key := range slices.Sorted(maps.Keys(call.env)) {
		env.WriteString(key + "=" + quote(call.env[key]) + " ")
	}
	s.untraced(func() {
		s.code("set -- " + strings.Join(call.arguments, " "))
		if len(call.optional) > 0 {
			s.code(`[ -z "$_runner_recent" ] || set -- "$@" ` + strings.Join(call.optional, " "))
		}
		s.code("_runner_status=0")
		command := env.String() + helperProgram + ` "$@"`
		if call.redact {
			s.redacted(call.arguments[0], command)
		} else {
			s.code(command + " || _runner_status=$?")
		}
	})
}

// redacted runs a command line of the helper so that it shows no URL. The default image is too old to
// see to that itself.
func (s *script) redacted(name, command string) {
	s.code("if " + probe(name, "--redact-url") + "; then")
	s.code(command + " --redact-url || _runner_status=$?")
	s.code("else")
	s.code("_runner_output=$(" + command + " 2>&1) || _runner_status=$?")
	s.code(`printf '%s\n' "$_runner_output" | sed 's#[a-z0-9]*://[^ "]*#[redacted]#g'`)
	s.code("fi")
}

// callHelper makes the call, and ends the stage if it fails.
func (s *script) callHelper(call helperCall) {
	s.tryHelper(call)
	s.code(`[ "$_runner_status" -eq 0 ] || exit "$_runner_status"`)
}

// each repeats flag for every value that is not empty.
func each(flag string, values ...string) []string {
	var list []string
	for _, value := range values {
		if value != "" {
			list = append(list, flag, value)
		}
	}
	return list
}

// selection names the files of an archive. The helper expands variables and patterns in paths.
func selection(paths []string, untracked bool) []string {
	list := each("--path", paths...)
	if untracked {
		list = append(list, "--untracked")
	}
	return list
}
