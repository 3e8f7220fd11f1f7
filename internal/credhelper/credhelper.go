// Package credhelper runs Docker's credential helpers in the manager.
package credhelper

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/docker/docker-credential-helpers/client"
	"github.com/docker/docker-credential-helpers/credentials"

	"github.com/gitlabrunner/gitlab-runner/internal/registryauth"
)

const (
	// maxOutput is kept of each of a helper's two streams. Logins have a few KiB at most.
	maxOutput = 64 << 10
	// pipeGrace is how long a program that the helper leaves behind may hold its streams open.
	pipeGrace = time.Second
	// identityToken is the user name with which a helper says that its secret is an OAuth refresh token.
	identityToken = "<token>"
)

// Error says why a helper gave no login. Its text quotes nothing that the helper wrote, so a job may see it.
type Error struct {
	cause error
	// Stderr is for the runner's own log.
	Stderr string
}

func (e *Error) Error() string { return e.cause.Error() }

// Get asks docker-credential-NAME on the manager's PATH for a login, which is empty if the helper has none.
// When ctx ends, the helper and its children are killed. Its errors are *Error.
func Get(ctx context.Context, request registryauth.Request) (registryauth.Login, error) {
	p := &program{cmd: exec.CommandContext(ctx, "docker-credential-"+request.Helper)}
	found, err := client.Get(p.withArguments, request.Address)
	switch {
	case credentials.IsErrCredentialsNotFound(err):
		return registryauth.Login{}, nil
	case err == nil && found.Username == identityToken:
		err = errors.New("it gave an identity token, which a kubelet cannot use")
	case err == nil:
		return registryauth.Login{Username: found.Username, Password: found.Secret}, nil
	case ctx.Err() != nil:
		err = context.Cause(ctx)
	case p.err != nil:
		err = p.err
	default:
		err = fmt.Errorf("its answer is not JSON of at most %d KiB", maxOutput>>10)
	}
	return registryauth.Login{}, &Error{cause: err, Stderr: strings.TrimSpace(p.stderr.kept.String())}
}

// program implements client.Program. The library's own has no limit on time or output.
type program struct {
	cmd            *exec.Cmd
	stdout, stderr head
	err            error
}

func (p *program) withArguments(arguments ...string) client.Program {
	p.cmd.Args = append(p.cmd.Args, arguments...)
	return p
}

func (p *program) Input(in io.Reader) { p.cmd.Stdin = in }

func (p *program) Output() ([]byte, error) {
	cmd := p.cmd
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &p.stdout, &p.stderr, pipeGrace
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	p.err = cmd.Run()
	if errors.Is(p.err, exec.ErrWaitDelay) {
		p.err = nil // It has answered, and left an agent running.
	}
	return p.stdout.kept.Bytes(), p.err
}

// head keeps the first maxOutput bytes that are written to it.
type head struct{ kept bytes.Buffer }

func (h *head) Write(data []byte) (int, error) {
	h.kept.Write(data[:min(len(data), maxOutput-h.kept.Len())])
	return len(data), nil
}
