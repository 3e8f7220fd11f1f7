package harness

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/cluster"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/host"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/images"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/tools"
)

// Program returns a program's path, and fetches it first if need be. Where this machine cannot get
// it the test is skipped, except with CI=true.
//
//	w.Program(tools.Program{Name: "prometheus", Debian: "prometheus"})
func (w *World) Program(program tools.Program) string {
	w.t.Helper()
	path, err := tools.Get(w.Ctx, program)
	w.mustOrLeaveOut(err)
	return path
}

func (w *World) mustOrLeaveOut(err error) {
	w.t.Helper()
	if test, ok := w.t.(interface{ Skip(...any) }); ok && err != nil && os.Getenv("CI") != "true" {
		test.Skip("LEFT OUT:", err)
	}
	w.must(err)
}

// FreeAddress returns a host and port for a server that pods can reach.
func (w *World) FreeAddress() string {
	w.t.Helper()
	listener, err := net.Listen("tcp", cluster.Hub+":0")
	w.must(err)
	defer listener.Close()
	return listener.Addr().String()
}

// Serve runs a server until the test ends, and waits until it accepts connections at address. Its
// output is printed after a failure.
func (w *World) Serve(cmd *exec.Cmd, address string) {
	w.t.Helper()
	name := filepath.Base(cmd.Path)
	log, err := os.CreateTemp(w.Dir, name+"-*.log")
	w.must(err)
	defer log.Close()
	w.logs[name+" at "+address] = log.Name()
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = log, log, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	w.must(cmd.Start())
	w.t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	w.Until(name+" listens at "+address, func() bool {
		connection, err := net.Dial("tcp", address)
		return err == nil && connection.Close() == nil
	})
}

// Kubectl runs kubectl as the administrator in the world's namespace, and returns its output.
func (w *World) Kubectl(args ...string) string {
	w.t.Helper()
	args = append([]string{"--namespace", w.Namespace, "--cache-dir", filepath.Join(w.Cluster.Dir, "kubectl")}, args...)
	output, err := exec.CommandContext(w.Ctx, filepath.Join(w.Cluster.BinDir(), "kubectl"), args...).CombinedOutput()
	if err != nil {
		w.fatalf("kubectl %v: %v\n%s", args[4:], err, host.Tail(string(output), 30))
	}
	return string(output)
}

// Image builds an image, puts it on the nodes and returns its reference, which ends in name and a tag.
func (w *World) Image(name string, spec images.Spec) string {
	w.t.Helper()
	image, err := images.Build(w.Ctx, spec)
	if errors.Is(err, tools.ErrNoApt) {
		w.mustOrLeaveOut(err)
	}
	w.must(err)
	return w.LoadImage(name, image)
}

// LoadImage is Image for one that is built already. The tag comes from the content.
func (w *World) LoadImage(name string, image v1.Image) string {
	w.t.Helper()
	id, err := image.ConfigName()
	w.must(err)
	reference := fmt.Sprintf("e2e.invalid/%s:%s", name, id.Hex[:12])
	w.must(w.Cluster.Load(w.Ctx, reference, image))
	return reference
}
