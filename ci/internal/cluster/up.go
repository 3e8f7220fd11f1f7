package cluster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/host"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/images"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/progress"
)

const startTimeout = 5 * time.Minute

// Lifetime says when a cluster ends, other than by Down.
type Lifetime string

const (
	// Tethered ends the cluster with this process, even if that is killed.
	Tethered Lifetime = "tethered"
	// Detached lets the cluster outlive this process.
	Detached Lifetime = "detached"
)

// Up fetches the programs that are missing and starts a cluster in dir, which must not exist.
// After an error nothing is left behind.
func Up(ctx context.Context, dir string, lifetime Lifetime) (*Cluster, error) {
	if err := Check(); err != nil {
		return nil, err
	}
	paths, err := Fetch(ctx)
	if err != nil {
		return nil, err
	}
	dir, err = filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	if err := os.Mkdir(dir, 0o700); err != nil {
		return nil, err
	}
	c := &Cluster{Dir: dir}
	err = progress.Step("Starting a Kubernetes cluster with two nodes", func() error {
		ctx, cancel := context.WithTimeout(ctx, startTimeout)
		defer cancel()
		if err := c.layOut(paths); err != nil {
			return err
		}
		if err := c.boot(lifetime); err != nil {
			return err
		}
		return c.bringUp(ctx)
	})
	if err != nil {
		if ctx.Err() == nil {
			err = fmt.Errorf("%w\n%s", err, c.logTails())
		}
		return nil, errors.Join(err, c.Down())
	}
	return c, nil
}

// Check says why this process cannot run a cluster, if it cannot.
func Check() error {
	if os.Geteuid() != 0 {
		return errors.New("the cluster needs root")
	}
	probe := exec.Command("true")
	probe.SysProcAttr = &syscall.SysProcAttr{Cloneflags: namespaces}
	if err := probe.Run(); err != nil {
		return fmt.Errorf("the cluster needs namespaces of its own, which a container must be privileged to make: %w", err)
	}
	// Only a nested cgroup has this file, and one that holds processes cannot pass controllers down.
	if _, err := os.Stat("/sys/fs/cgroup/cgroup.type"); err == nil {
		if processes, _ := os.ReadFile("/sys/fs/cgroup/cgroup.procs"); len(processes) > 0 {
			return errors.New("this container's top cgroup holds processes, so pods can get no limits: start it with --cgroupns=host")
		}
	}
	return nil
}

const namespaces = syscall.CLONE_NEWNET | syscall.CLONE_NEWNS | syscall.CLONE_NEWPID

// boot starts the first process. What needs the API server is held back: it would wait long to retry.
func (c *Cluster) boot(lifetime Lifetime) error {
	for _, component := range dependents() {
		if err := c.hold(component); err != nil {
			return err
		}
	}
	log, err := os.Create(c.path("log", "boot"))
	if err != nil {
		return err
	}
	defer log.Close()

	cmd := exec.Command(c.path("bin", "bash"), c.path("boot.sh"), string(lifetime))
	cmd.Dir, cmd.Stdout, cmd.Stderr = c.Dir, log, log
	cmd.Env = []string{
		"PATH=" + c.BinDir() + ":" + os.Getenv("PATH"), "LD_LIBRARY_PATH=" + os.Getenv("LD_LIBRARY_PATH"),
		"ETCD_UNSUPPORTED_ARCH=arm64",
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: namespaces, Setsid: true}
	c.tether, err = cmd.StdinPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	c.pid = cmd.Process.Pid
	go func() { _ = cmd.Wait() }()
	return os.WriteFile(c.path("pid", "init"), []byte(strconv.Itoa(c.pid)), 0o600)
}

func dependents() []Component {
	components := []Component{Controllers, Scheduler}
	for _, node := range Nodes {
		components = append(components, Kubelet(node))
	}
	return components
}

func (c *Cluster) bringUp(ctx context.Context) error {
	pause, err := images.Build(ctx, images.Pause())
	if err != nil {
		return err
	}
	if err := c.await(ctx, "containerd", func() error { return c.ctr(ctx, "version") }); err != nil {
		return err
	}
	if err := c.Load(ctx, PauseImage, pause); err != nil {
		return err
	}
	if err := c.await(ctx, "the API server", func() error { return c.kubectl(ctx, "get", "--raw", "/readyz") }); err != nil {
		return err
	}
	for _, component := range dependents() {
		if err := c.Resume(component); err != nil {
			return err
		}
	}
	for _, node := range Nodes {
		err := c.await(ctx, node, func() error { return c.kubectl(ctx, "wait", "--for=condition=Ready", "node/"+node) })
		if err != nil {
			return err
		}
	}
	return c.await(ctx, "the controllers", func() error { return c.kubectl(ctx, "get", "serviceaccount", "default") })
}

func (c *Cluster) await(ctx context.Context, what string, try func() error) error {
	for {
		err := try()
		if err == nil {
			return nil
		}
		if !c.running() {
			return errors.New("the cluster's first process has ended")
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("waiting for %s: %w", what, err)
		case <-time.After(400 * time.Millisecond):
		}
	}
}

func (c *Cluster) kubectl(ctx context.Context, args ...string) error {
	cmd := exec.CommandContext(ctx, c.path("bin", "kubectl"), append(args, "--cache-dir", c.path("kubectl"))...)
	if err := c.Start(cmd); err != nil {
		return err
	}
	return cmd.Wait()
}

func (c *Cluster) logTails() string {
	var report strings.Builder
	logs, _ := filepath.Glob(c.path("log", "*"))
	for _, log := range logs {
		if text, _ := os.ReadFile(log); len(text) > 0 {
			fmt.Fprintf(&report, "--- %s\n%s\n", filepath.Base(log), host.Tail(string(text), 6))
		}
	}
	return report.String()
}
