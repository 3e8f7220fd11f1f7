// Command cluster keeps a test cluster running between test runs.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"syscall"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/cluster"
)

const usage = `usage: cluster up DIR            start a cluster whose state is in DIR
       cluster exec DIR CMD...   run CMD, such as kubectl, on its network
       cluster down DIR          stop it and remove DIR`

func main() {
	err := run(os.Args[1:])
	if exit, ok := err.(*exec.ExitError); ok { //nolint:errorlint // only the user's own command fails unwrapped
		os.Exit(exit.ExitCode())
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(args []string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	switch {
	case len(args) == 2 && args[0] == "up":
		c, err := cluster.Up(ctx, args[1], cluster.Detached)
		if err == nil {
			fmt.Printf("Tests use it with E2E_CLUSTER=%s\n", c.Dir)
		}
		return err
	case len(args) == 2 && args[0] == "down":
		return cluster.Remove(args[1])
	case len(args) > 2 && args[0] == "exec":
		return execute(ctx, args[1], args[2:])
	}
	return errors.New(usage)
}

func execute(ctx context.Context, dir string, command []string) error {
	c, err := cluster.Open(dir)
	if err != nil {
		return err
	}
	if err := os.Setenv("PATH", c.BinDir()+":"+os.Getenv("PATH")); err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	if err := c.Start(cmd); err != nil {
		return err
	}
	return cmd.Wait()
}
