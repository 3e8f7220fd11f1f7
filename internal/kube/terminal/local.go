package terminal

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"golang.org/x/term"
	"k8s.io/client-go/tools/remotecommand"

	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/cluster"
	"github.com/gitlabrunner/gitlab-runner/internal/jobpod"
)

// RunLocal is Run for a program's standard streams. If input and output are both a terminal, the command gets
// one too, which follows its size. Otherwise the bytes pass as they are, and errors stay apart from output.
func RunLocal(ctx context.Context, client *cluster.Client, pod jobpod.Ref, command []string, in io.Reader, out, errOut io.Writer) error {
	keyboard, screen := descriptor(in), descriptor(out)
	if !term.IsTerminal(keyboard) || !term.IsTerminal(screen) {
		return Run(ctx, client, pod, command, remotecommand.StreamOptions{Stdin: in, Stdout: out, Stderr: errOut})
	}
	// A signal must not end the program while the terminal is in raw mode.
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT)
	defer stop()
	before, err := term.MakeRaw(keyboard)
	if err != nil {
		return fmt.Errorf("putting the terminal in raw mode: %w", err)
	}
	defer func() { _ = term.Restore(keyboard, before) }()

	sizes := &sizeQueue{screen: screen, resized: make(chan os.Signal, 1), done: ctx.Done()}
	sizes.resized <- syscall.SIGWINCH
	signal.Notify(sizes.resized, syscall.SIGWINCH)
	defer signal.Stop(sizes.resized)
	return Run(ctx, client, pod, command, remotecommand.StreamOptions{Stdin: in, Stdout: out, Tty: true, TerminalSizeQueue: sizes})
}

func descriptor(stream any) int {
	if file, ok := stream.(*os.File); ok {
		return int(file.Fd())
	}
	return -1
}

// sizeQueue implements remotecommand.TerminalSizeQueue.
type sizeQueue struct {
	screen  int
	resized chan os.Signal
	done    <-chan struct{}
}

func (q *sizeQueue) Next() *remotecommand.TerminalSize {
	select {
	case <-q.done:
		return nil
	case <-q.resized:
	}
	width, height, err := term.GetSize(q.screen)
	if err != nil {
		return nil
	}
	return &remotecommand.TerminalSize{Width: uint16(width), Height: uint16(height)}
}
