// Package driver is the program that runs stages inside a job's pod, and the protocol that talks to it.
//
// The build and helper containers each run serve.sh as their main process. The helper adds helper.sh,
// which hands out the work and copies all output into one log. The manager execs session.sh in the
// helper, and through it sends stages, reads the log and leaves notes for a successor. A session
// can break and be opened again at any time: a stage runs at most once, and the log is read by offset.
//
// A pod's spec holds only the two boot scripts, since each write of a pod costs the cluster in proportion to
// its size. The first session brings the rest.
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
	//go:embed boot_build.sh
	bootBuildScript string
	//go:embed boot_helper.sh
	bootHelperScript string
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

var (
	bootBuildProgram  = strings.ReplaceAll(compact(bootBuildScript), "\n", " ")
	bootHelperProgram = compact(bootHelperScript)
)

// program is what the helper's boot script runs: helper.sh, with the two texts that it takes as further arguments.
var program = `set -- "$@" ` + quote(compact(stageScript+usageScript+serveScript)) + " " + quote(compact(buildScript)) + "\n" +
	compact(helperScript)

// Layout says where the driver's two volumes are mounted.
type Layout struct {
	Shared  string `json:"shared"`  // in build and helper only: build's scripts, orders and output
	Private string `json:"private"` // in helper only: the log, the notes and the helper's scripts
}

// BuildCommand is the main process of the build container. It needs a POSIX sh and nothing else. outputLimit is
// the trace's limit in bytes; the output that the pod keeps stops growing well after that.
func (l Layout) BuildCommand(outputLimit int64) []string {
	return []string{"sh", "-c", bootBuildProgram, "ci-driver", l.Shared, capKiB(outputLimit)}
}

// HelperCommand is the main process of the helper container. outputLimit is as for BuildCommand.
func (l Layout) HelperCommand(outputLimit int64) []string {
	return []string{"bash", "-c", bootHelperProgram, "ci-driver", l.Shared, l.Private, capKiB(outputLimit)}
}

// ExecLine is the text that has a shell replace itself with argv.
func ExecLine(argv []string) string {
	line := "exec"
	for _, word := range argv {
		line += " " + quote(word)
	}
	return line
}

func quote(word string) string { return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'" }

func capKiB(outputLimit int64) string { return strconv.FormatInt(logCap(outputLimit)>>10, 10) }

func logCap(outputLimit int64) int64 { return 2*outputLimit + 1<<20 }

// compact drops comments and indentation, which would otherwise be sent to every pod.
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
