// Package host runs programs and takes locks on the machine that carries the test cluster.
package host

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"
)

// OuterNetworkVariable names the machine's own network namespace to a process that was started on
// the cluster's network, which has no route out.
const OuterNetworkVariable = "E2E_OUTER_NETWORK"

// StartIn starts cmd in the network namespace at path, such as /proc/1234/ns/net.
func StartIn(path string, cmd *exec.Cmd) error {
	target, err := os.Open(path)
	if err != nil {
		return err
	}
	defer target.Close()

	// A namespace belongs to a thread, and a child inherits that of the thread that forks it.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	own, err := os.Open("/proc/thread-self/ns/net")
	if err != nil {
		return err
	}
	defer own.Close()
	if err := unix.Setns(int(target.Fd()), unix.CLONE_NEWNET); err != nil {
		return fmt.Errorf("entering the network %s: %w", path, err)
	}
	err = cmd.Start()
	if err := unix.Setns(int(own.Fd()), unix.CLONE_NEWNET); err != nil {
		panic(fmt.Sprintf("a thread is stranded in the network %s: %v", path, err))
	}
	return err
}

// Output runs cmd on the machine's own network, wherever the caller is, and returns its standard
// output without surrounding space. An error includes the end of what the command printed.
func Output(cmd *exec.Cmd) (string, error) {
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	var err error
	if outer := os.Getenv(OuterNetworkVariable); outer != "" {
		err = StartIn(outer, cmd)
	} else {
		err = cmd.Start()
	}
	if err == nil {
		err = cmd.Wait()
	}
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", filepath.Base(cmd.Path), err, Tail(stdout.String()+stderr.String(), 30))
	}
	return strings.TrimSpace(stdout.String()), nil
}

// Tail returns the last lines of text, each cut to a length that a terminal can show.
func Tail(text string, lines int) string {
	const width = 400
	all := strings.Split(strings.TrimRight(text, "\n"), "\n")
	last := all[max(0, len(all)-lines):]
	for i, line := range last {
		last[i] = line[:min(len(line), width)]
	}
	return strings.Join(last, "\n")
}

// Lock waits for an exclusive lock on the file at path. Closing the file releases it.
func Lock(path string) (*os.File, error) { return lock(path, unix.LOCK_EX) }

// LockShared is Lock for holders that exclude only those who call Lock.
func LockShared(path string) (*os.File, error) { return lock(path, unix.LOCK_SH) }

func lock(path string, how int) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	for {
		switch err := unix.Flock(int(file.Fd()), how); {
		case err == nil:
			return file, nil
		case !errors.Is(err, unix.EINTR):
			file.Close()
			return nil, fmt.Errorf("locking %s: %w", path, err)
		}
	}
}

// ProjectRoot returns the checkout that holds the working directory.
func ProjectRoot() (string, error) {
	dir, err := os.Getwd()
	if err != nil {
		return "", err
	}
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "ci", "internal")); err == nil {
			return dir, nil
		}
	}
	return "", errors.New("run this from a checkout of the project")
}
