package shells

import (
	_ "embed"
	"fmt"
	"strings"
)

// Terminal codes, as GitLab's log viewer reads them.
const (
	green     = "\x1b[32;1m"
	yellow    = "\x1b[0;33m"
	reset     = "\x1b[0;m"
	clearLine = "\x1b[0K"
)

//go:embed prelude.sh
var prelude string

// script is the text of one stage while it is being written.
type script struct {
	Input

	stage  Stage
	traced bool // CI_DEBUG_TRACE
	text   strings.Builder
}

// begin writes what every stage starts with.
func (s *script) begin() {
	s.text.WriteString(prelude)
	if !InBuildContainer(s.stage) && !s.handsOver() {
		s.code("umask 0000")
	}
	if s.traced {
		s.code("set -x")
	}
}

// code writes a line of shell as it is.
func (s *script) code(line string) {
	s.text.WriteString(line)
	s.text.WriteByte('\n')
}

// line writes a line of shell in which each {} stands for the next value, quoted.
func (s *script) line(template string, values ...string) {
	for _, value := range values {
		before, after, _ := strings.Cut(template, "{}")
		s.text.WriteString(before)
		s.text.WriteString(quote(value))
		template = after
	}
	s.code(template)
}

// run writes a command whose words are all literal.
func (s *script) run(command ...string) {
	s.code(words(command...))
}

// println prints text. It avoids echo, which in dash reads backslashes.
func (s *script) println(text string) {
	s.line(`printf '%s\n' {}`, text)
}

func (s *script) noticef(format string, args ...any) {
	s.println(green + fmt.Sprintf(format, args...) + reset)
}

func (s *script) warnf(format string, args ...any) {
	s.println(yellow + fmt.Sprintf(format, args...) + reset)
}

// untraced keeps what write writes out of CI_DEBUG_TRACE, which would show secrets that no mask covers.
func (s *script) untraced(write func()) {
	if !s.traced {
		write()
		return
	}
	s.code("{ set +x; } 2>/dev/null")
	write()
	s.code("set -x")
}

// writeFile gives the file at path exactly this content.
func (s *script) writeFile(path, content string) {
	pieces := strings.Split(content, "\x00")
	format := "%s" + strings.Repeat(`\000%s`, len(pieces)-1)
	s.untraced(func() {
		s.run(append([]string{"_runner_write", path, format}, pieces...)...)
	})
}

// ensureDir makes a folder, and starts no process where it exists.
func (s *script) ensureDir(path string) {
	s.line("[ -d {} ] || mkdir -p {}", path, path)
}
