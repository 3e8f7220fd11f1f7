package commands

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/term"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/internal/config"
)

// interview asks upstream's questions in upstream's order, so that piped answers still fit.
func (r *registration) interview(p *prompter, entry *config.Entry) error {
	entry.Set("url", p.require("the GitLab instance URL (for example, https://gitlab.com/)", entry.Text("url"), p.readLine))
	if entry.Text("token") == "" && r.registrationToken == "" {
		r.registrationToken = p.require("the runner's token", "", p.readSecret)
	}
	entry.Set("name", p.ask("a name for the runner", entry.Text("name"), p.readLine))
	if entry.Text("token") == "" && !common.IsAuthenticationToken(r.registrationToken) {
		r.server.Tags = p.ask("tags for the runner (comma-separated)", r.server.Tags, p.readLine)
		r.server.MaintenanceNote = p.ask("an optional maintenance note for the runner", r.server.MaintenanceNote, p.readLine)
	}
	entry.Set("executor", p.ask("an executor", entry.Text("executor"), p.readLine))
	return p.err
}

// A prompter asks questions. After one that could not be answered it asks no more, and has err.
type prompter struct {
	in    io.Reader
	lines *bufio.Scanner
	out   io.Writer
	ended bool
	err   error
}

func newPrompter(in io.Reader, out io.Writer) *prompter {
	return &prompter{in: in, lines: bufio.NewScanner(in), out: out}
}

// ask takes an empty answer, or the end of the input, for the fallback.
func (p *prompter) ask(what, fallback string, read func() string) string {
	if p.ended {
		return fallback
	}
	if fallback != "" {
		what += " [" + fallback + "]"
	}
	fmt.Fprintf(p.out, "Enter %s:\n", what)
	return cmp.Or(strings.TrimSpace(read()), fallback)
}

// require asks until there is an answer.
func (p *prompter) require(what, fallback string, read func() string) string {
	for {
		if answer := p.ask(what, fallback, read); answer != "" {
			return answer
		}
		if p.ended {
			p.err = cmp.Or(p.err, fmt.Errorf("the input ended without %s; in a script, pass --non-interactive with --url and --token", what))
			return ""
		}
	}
}

func (p *prompter) readLine() string {
	p.ended = !p.lines.Scan()
	return p.lines.Text()
}

// readSecret keeps the answer off the screen.
func (p *prompter) readSecret() string {
	file, ok := p.in.(*os.File)
	if !ok || !isTerminal(file) {
		return p.readLine()
	}
	secret, err := term.ReadPassword(int(file.Fd()))
	p.ended = err != nil
	return string(secret)
}
