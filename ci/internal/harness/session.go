package harness

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/cluster"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/host"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/images"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/progress"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/tools"
)

// The variables that steer a run; the package's comment explains them.
const (
	clusterVariable  = "E2E_CLUSTER"
	runnerVariable   = "E2E_RUNNER"
	helperVariable   = "E2E_HELPER"
	revisionVariable = "E2E_REVISION"
	raceVariable     = "E2E_RACE"
	// raceRunnerVariable hands the binary with the race detector to the processes that this one starts.
	raceRunnerVariable = "E2E_RACE_RUNNER"
	// helperImageVariable is set for the process on the cluster's network only.
	helperImageVariable = "E2E_HELPER_IMAGE"
)

// The images that are always on the nodes. Each has busybox.
const (
	BusyboxImage = "e2e.invalid/busybox:1"
	BashImage    = "e2e.invalid/bash:1"
	// NonRootImage has bash and runs as 1000:1000.
	NonRootImage = "e2e.invalid/nonroot:1"
	// GitImage has bash and git.
	GitImage = "e2e.invalid/git:1"
)

// session is the state of a process on the cluster's network.
var session struct {
	cluster *cluster.Cluster
	// unavailable says why there is no cluster.
	unavailable error
}

// Binary returns the path of the gitlab-runner under test. It is static, and so fit for images and packages.
func Binary() string { return os.Getenv(runnerVariable) }

// HelperImage returns the helper image that was built for this run.
func HelperImage() string { return os.Getenv(helperImageVariable) }

// Main is the TestMain of a package whose tests call New. Where no cluster can be had those tests are
// skipped, except with CI=true, where the run fails.
func Main(m *testing.M) {
	flag.Parse()
	if testing.Short() || flag.Lookup("test.list").Value.String() != "" {
		session.unavailable = errors.New("-short leaves out the tests that need a cluster")
	} else {
		session.unavailable = enter()
	}
	status := m.Run()
	if session.unavailable != nil {
		fmt.Printf("LEFT OUT: the end-to-end tests, because %v\n", session.unavailable)
		if os.Getenv("CI") == "true" {
			status = 1
		}
	}
	os.Exit(status)
}

// enter returns nil in a process on the cluster's network. Any other process prepares a cluster, runs
// itself again on that network, cleans up and exits; it returns only if it cannot have a cluster.
func enter() error {
	if os.Getenv(host.OuterNetworkVariable) != "" {
		var err error
		session.cluster, err = cluster.Open(os.Getenv(clusterVariable))
		return err
	}
	useSudo := os.Geteuid() != 0 && exec.Command("sudo", "--non-interactive", "true").Run() == nil
	if err := cluster.Check(); err != nil && !useSudo {
		return err
	}
	// The handler stays to the end, so that a second Ctrl-C cannot cut the clean-up short.
	ctx, _ := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGPIPE)
	err := supervise(ctx, useSudo)
	exit, exited := err.(*exec.ExitError) //nolint:errorlint // unwrapped, it is the child's, which has had its say
	switch {
	case ctx.Err() != nil:
		fmt.Fprintln(os.Stderr, "Interrupted. All that was started has been removed.")
		os.Exit(130)
	case exited:
		os.Exit(max(exit.ExitCode(), 1))
	case err != nil:
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
	return nil
}

func supervise(ctx context.Context, useSudo bool) error {
	scratch, err := os.MkdirTemp("", "e2e-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	binary, err := runnerBinary(ctx, scratch)
	if err != nil {
		return err
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	again := append([]string{self}, os.Args[1:]...)
	if useSudo {
		return runAsRoot(ctx, again, binary)
	}

	c, release, err := acquireCluster(ctx, scratch)
	if err != nil {
		return err
	}
	defer release()
	helperImage := "e2e.invalid/helper:" + filepath.Base(scratch)
	if err := loadImages(ctx, c, helperImage, cmp.Or(os.Getenv(helperVariable), binary)); err != nil {
		return err
	}
	defer c.Unload(context.WithoutCancel(ctx), helperImage) //nolint:errcheck // it only saves space on a kept cluster

	return runInside(ctx, c, again,
		clusterVariable+"="+c.Dir, runnerVariable+"="+binary, helperImageVariable+"="+helperImage, "TMPDIR="+scratch,
		fmt.Sprintf("%s=/proc/%d/ns/net", host.OuterNetworkVariable, os.Getpid()))
}

// runnerBinary returns the binary that the user named, or builds one. Under E2E_RACE it also builds the
// twin with the race detector, which needs cgo and so cannot be the helper.
func runnerBinary(ctx context.Context, scratch string) (string, error) {
	if given := os.Getenv(runnerVariable); given != "" {
		if _, err := os.Stat(given); err != nil {
			return "", fmt.Errorf("%s: %w", runnerVariable, err)
		}
		return filepath.Abs(given)
	}
	binary := filepath.Join(scratch, "gitlab-runner")
	return binary, progress.Step("Building gitlab-runner", func() error {
		source, err := host.ProjectRoot()
		if err != nil {
			return err
		}
		if revision := os.Getenv(revisionVariable); revision != "" {
			export, lock, err := exportRevision(ctx, source, revision)
			if err != nil {
				return err
			}
			defer lock.Close()
			source = export
		}
		if os.Getenv(raceVariable) == "1" {
			twin := filepath.Join(scratch, "race", "gitlab-runner")
			if err := build(ctx, source, scratch, "1", "-race", "-o", twin); err != nil {
				return err
			}
			if err := os.Setenv(raceRunnerVariable, twin); err != nil {
				return err
			}
		}
		return build(ctx, source, scratch, "0", "-o", binary)
	})
}

func build(ctx context.Context, source, scratch, cgo string, flags ...string) error {
	cmd := exec.CommandContext(ctx, "go", append([]string{"build", "-ldflags=-s -w"}, flags...)...)
	cmd.Dir, cmd.Env = source, append(os.Environ(), "CGO_ENABLED="+cgo, "GOTMPDIR="+scratch)
	_, err := host.Output(cmd)
	return err
}

// runAsRoot leaves HOME to sudo, so that root's files go to root's cache folder and not the user's.
func runAsRoot(ctx context.Context, command []string, binary string) error {
	args := []string{"--non-interactive", "env"}
	for _, variable := range os.Environ() {
		name, _, _ := strings.Cut(variable, "=")
		if name == "PATH" || name == "CI" || strings.HasPrefix(name, "E2E_") || strings.HasSuffix(strings.ToUpper(name), "PROXY") {
			args = append(args, variable)
		}
	}
	cmd := exec.CommandContext(ctx, "sudo", append(append(args, runnerVariable+"="+binary), command...)...)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	return cmd.Run()
}

func acquireCluster(ctx context.Context, scratch string) (c *cluster.Cluster, release func(), err error) {
	if dir := os.Getenv(clusterVariable); dir != "" {
		c, err = cluster.Open(dir)
		return c, func() {}, err
	}
	c, err = cluster.Up(ctx, filepath.Join(scratch, "cluster"), cluster.Tethered)
	return c, func() {
		if err := progress.Step("Removing the cluster", c.Down); err != nil {
			fmt.Fprintln(os.Stderr, err)
		}
	}, err
}

func loadImages(ctx context.Context, c *cluster.Cluster, helperImage, helperBinary string) error {
	bash := []tools.Program{tools.Bash}
	// An ID of its own lets this run unload its helper image while another uses the same binary.
	helper := images.Helper(helperBinary)
	helper.Files["/etc/image-name"] = helperImage
	return progress.Step("Building images and loading them onto the nodes", func() error {
		for name, spec := range map[string]images.Spec{
			BusyboxImage: {},
			BashImage:    {Programs: bash},
			NonRootImage: {Programs: bash, User: "1000:1000"},
			GitImage:     {Programs: []tools.Program{tools.Bash, tools.Git}},
			helperImage:  helper,
		} {
			image, err := images.Build(ctx, spec)
			if err != nil {
				return err
			}
			if err := c.Load(ctx, name, image); err != nil {
				return err
			}
		}
		return nil
	})
}

// runInside runs the command in a process group of its own, so that no runner or server outlives it.
func runInside(ctx context.Context, c *cluster.Cluster, command []string, environment ...string) error {
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Env = append(os.Environ(), environment...)
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = os.Stdout, os.Stderr, time.Second
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	if err := c.Start(cmd); err != nil {
		return err
	}
	defer syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) //nolint:errcheck // the group is usually empty
	return cmd.Wait()
}
