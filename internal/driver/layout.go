// Package driver is the program that runs stages inside a job's pod, and the protocol that talks to it.
//
// The build and helper containers each run serve.sh as their main process. The helper adds helper.sh,
// which hands out the work and copies all output into one log. The manager execs session.sh in the
// helper, and through it sends stages, reads the log and leaves notes for a successor. A session
// can break and be opened again at any time: a stage runs at most once, and the log is read by offset.
package driver

import (
	_ "embed"
	"strconv"
	"strings"
)

// The containers that run stages.
const (
	Build  = "build"
	Helper = "helper"
)

var (
	//go:embed stage.sh
	stageScript string
	//go:embed usage.sh
	usageScript string
	//go:embed serve.sh
	serveScript string
	//go:embed build.sh
	buildScript string
	//go:embed helper.sh
	helperScript string
	//go:embed session.sh
	sessionScript string
)

// Both containers run commonProgram first. The helper's command holds it once, for itself and for the build container.
var (
	commonProgram = compact(stageScript + usageScript + serveScript)
	buildProgram  = compact(buildScript)
	helperProgram = compact(helperScript)
)

// Layout says where the driver's two volumes are mounted.
type Layout struct {
	Shared  string `json:"shared"`  // in build and helper only: build's scripts, orders and output
	Private string `json:"private"` // in helper only: the log, the notes and the helper's scripts
}

// BuildCommand is the main process of the build container. It needs a POSIX sh and nothing else. It runs the program
// that the helper writes to the shared folder, so that no word of it is on a command line for a job's `pkill -f` to match.
// outputLimit is the trace's limit in bytes; the output that the pod keeps stops growing well after that.
func (l Layout) BuildCommand(outputLimit int64) []string {
	const start = `set +e; until [ -e "$1/driver.written" ]; do sleep 0.05 || sleep 1; done 2>/dev/null; exec sh "$1/driver" "$@"`
	return []string{"sh", "-c", start, "ci-driver", l.Shared, capKiB(outputLimit)}
}

// HelperCommand is the main process of the helper container. outputLimit is as for BuildCommand.
func (l Layout) HelperCommand(outputLimit int64) []string {
	return []string{"bash", "-c", helperProgram, "ci-driver", l.Shared, l.Private, capKiB(outputLimit), commonProgram, buildProgram}
}

// ExecLine is the text that has a shell replace itself with argv.
func ExecLine(argv []string) string {
	line := "exec"
	for _, word := range argv {
		line += " '" + strings.ReplaceAll(word, "'", `'\''`) + "'"
	}
	return line
}

func capKiB(outputLimit int64) string { return strconv.FormatInt(logCap(outputLimit)>>10, 10) }

func logCap(outputLimit int64) int64 { return 2*outputLimit + 1<<20 }

// compact drops comments and indentation, which would otherwise be in every pod spec.
func compact(script string) string {
	var out strings.Builder
	for line := range strings.Lines(script) {
		line = strings.TrimLeft(line, " \t")
		if line != "\n" && !strings.HasPrefix(line, "#") {
			out.WriteString(line)
		}
	}
	return out.String()
}
