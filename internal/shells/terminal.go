package shells

import (
	_ "embed"
	"strings"
)

// TerminalGreeting is the first thing that a TerminalCommand prints. It shows that the exec has opened.
const TerminalGreeting = "\x1e"

const (
	// terminalMark is the first line of a script that takes --shell. Running any other script again would
	// run the job again. Later releases look for this line in the pods of this one.
	terminalMark = "# With --shell COMMAND, this script runs COMMAND in the job's environment, and nothing else."
	// inTerminal tests the script's arguments, which unlike variables a job cannot set.
	inTerminal = `[ "${1-}" = --shell ]`
)

//go:embed terminal.sh
var terminalScript string

// TerminalCommand runs command in a job's build container, in the project's folder and with the job's
// variables. With no command it runs a shell. The variables come from the latest step's script in the
// pod's shared folder, so none is on a command line.
func TerminalCommand(shared string, command []string) []string {
	return append([]string{"sh", "-c", terminalScript, "gitlab-runner-shell", shared, terminalMark}, command...)
}

// enterStep is enterProject for a stage in the build container, whose script also serves TerminalCommand.
func (s *script) enterStep() {
	s.code(terminalMark)
	// What the job's log would get, CI_DEBUG_TRACE above all, is kept from the terminal.
	s.code("if " + inTerminal + "; then exec 8>&1 9>&2 >/dev/null 2>&1; fi")
	s.begin()
	s.code("if " + inTerminal + "; then")
	s.leaveFilesAlone()
	s.code("fi")
	s.environment()
	s.run("cd", s.Job.ProjectDir)
	s.code("if " + inTerminal + "; then")
	s.execInTerminal()
	s.code("fi")
}

// leaveFilesAlone keeps a terminal from writing the file variables of a running job again. Once the clean-up
// has removed them, they go beside the script: the job's own folder may be on a volume that outlives the pod.
func (s *script) leaveFilesAlone() {
	s.code("set +e; _runner_copies=; _runner_write() { :; }")
	s.line("if [ ! -e {} ]; then", envFile(s.Job))
	s.code(`_runner_copies=${0%/*}/files.$$; mkdir -p "$_runner_copies"`)
	s.code(`_runner_write() { _runner_file=$_runner_copies/${1##*/}; shift; printf "$@" >"$_runner_file"; }`)
	s.code("fi")
}

func (s *script) execInTerminal() {
	s.code("set +x; command set +o pipefail")
	s.pointAtCopies()
	s.code("exec >&8 2>&9 8>&- 9>&-")
	s.line(`[ -d {} ] || echo "The project's folder has been removed." >&2`, s.Job.ProjectDir)
	s.code(`shift; exec "$@"`)
}

// pointAtCopies changes each variable that names a file variable's file, as KUBECONFIG=$CLUSTER_FILE does.
func (s *script) pointAtCopies() {
	var pairs []string
	for _, v := range s.Job.Env {
		if v.File && isName(v.Key) {
			pairs = append(pairs, withinQuotes.Replace(s.Job.FilePath(v.Key)), `'"$_runner_copies"'/`+v.Key)
		}
	}
	if len(pairs) == 0 {
		return
	}
	moved := strings.NewReplacer(pairs...)
	for _, v := range s.Job.Env {
		before := singleQuote(s.Job.Get(v.Key))
		if after := moved.Replace(before); after != before && isName(v.Key) {
			s.code(`[ -z "$_runner_copies" ] || command export ` + v.Key + "=" + after)
		}
	}
}
