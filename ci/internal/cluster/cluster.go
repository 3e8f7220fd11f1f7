// Package cluster runs real Kubernetes on one Linux machine: etcd, the control plane, and two kubelets
// on containerd. It needs root, but no Docker and no registry. It lives in network, mount and PID
// namespaces of its own, with no route out, no DNS and no kube-proxy.
package cluster

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/host"
)

const (
	// Hub is the address at which pods reach programs that were started on the cluster's network.
	Hub = "10.77.0.1"
	// APIAddress is where the API server listens.
	APIAddress = Hub + ":443"
	// NodeMemory is the memory that each node offers to pods, in bytes.
	NodeMemory = 4 << 30
	// PauseImage is the nodes' sandbox image, and the runner's default for pause pods.
	PauseImage = "registry.k8s.io/pause:3.10"

	serviceAddress = "10.77.255.1"
)

// Nodes holds the nodes' names.
var Nodes = []string{"node1", "node2"}

// A Component is a process of the cluster that can be stopped.
type Component string

// The components of the control plane.
const (
	APIServer   Component = "apiserver"
	Controllers Component = "controllers"
	Scheduler   Component = "scheduler"
)

// Kubelet returns the kubelet of a node.
func Kubelet(node string) Component { return Component(node + "-kubelet") }

// A Cluster is a handle on the folder of a running cluster.
type Cluster struct {
	// Dir holds the cluster's state, and its logs under log/.
	Dir string

	pid    int
	tether io.Closer
}

// Open returns the running cluster whose folder is dir.
func Open(dir string) (*Cluster, error) {
	c, err := load(dir)
	if err != nil {
		return nil, err
	}
	if !c.running() {
		return nil, fmt.Errorf("the cluster in %s no longer runs", dir)
	}
	return c, nil
}

// Remove takes down the cluster whose folder is dir, also one that has died.
func Remove(dir string) error {
	c, err := load(dir)
	if err != nil {
		return err
	}
	return c.Down()
}

func load(dir string) (*Cluster, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	c := &Cluster{Dir: dir}
	c.pid, err = readPID(c.path("pid", "init"))
	if err != nil {
		return nil, fmt.Errorf("no cluster in %s: %w", dir, err)
	}
	return c, nil
}

func readPID(path string) (int, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(strings.TrimSpace(string(text)))
}

// running looks at the command line too, since another process may have the PID by now.
func (c *Cluster) running() bool {
	arguments, err := os.ReadFile(c.proc("cmdline"))
	return err == nil && strings.Contains(string(arguments), c.path("boot.sh"))
}

func (c *Cluster) path(names ...string) string {
	return filepath.Join(append([]string{c.Dir}, names...)...)
}

func (c *Cluster) proc(name string) string { return fmt.Sprintf("/proc/%d/%s", c.pid, name) }

// Kubeconfig returns the path of the administrator's kubeconfig.
func (c *Cluster) Kubeconfig() string { return c.path("kubeconfig") }

// CAFile returns the path of the certificate that signs the API server's.
func (c *Cluster) CAFile() string { return c.path("ca.pem") }

// AuditLog returns the path of the log of all API calls by service accounts.
func (c *Cluster) AuditLog() string { return c.path("log", "audit") }

// RegistriesDir returns the folder in which the nodes look for HOST/hosts.toml at each pull.
func (c *Cluster) RegistriesDir() string { return c.path("registries") }

// BinDir returns a folder that holds kubectl, ctr and the cluster's other programs.
func (c *Cluster) BinDir() string { return c.path("bin") }

// RESTConfig returns the administrator's client settings, which work on the cluster's network only.
func (c *Cluster) RESTConfig() (*rest.Config, error) {
	config, err := clientcmd.BuildConfigFromFlags("", c.Kubeconfig())
	if err != nil {
		return nil, err
	}
	config.QPS, config.WarningHandler = -1, rest.NoWarnings{}
	return config, nil
}

// Start starts cmd on the cluster's network, with the administrator's kubeconfig.
func (c *Cluster) Start(cmd *exec.Cmd) error {
	cmd.Env = append(cmd.Environ(), "KUBECONFIG="+c.Kubeconfig(), "NO_PROXY=10.77.0.0/16,"+Hub+","+os.Getenv("NO_PROXY"))
	return host.StartIn(c.proc("ns/net"), cmd)
}

// Stop kills a component and keeps it down until Resume.
func (c *Cluster) Stop(component Component) error {
	if err := c.hold(component); err != nil {
		return err
	}
	pid, err := readPID(c.path("pid", string(component)))
	if err != nil {
		return err
	}
	// The PID is one of the cluster's namespace. Its folder in the cluster's /proc works as a pidfd.
	process, err := os.Open(c.proc(fmt.Sprintf("root/proc/%d", pid)))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer process.Close()
	return unix.PidfdSendSignal(int(process.Fd()), unix.SIGKILL, nil, 0)
}

func (c *Cluster) hold(component Component) error {
	return os.WriteFile(c.path("hold", string(component)), nil, 0o600)
}

// Resume lets a stopped component start again. It does not wait for it.
func (c *Cluster) Resume(component Component) error {
	return os.RemoveAll(c.path("hold", string(component)))
}

// Down ends every process of the cluster and removes all that it made.
func (c *Cluster) Down() error {
	if c.running() {
		if err := syscall.Kill(c.pid, syscall.SIGKILL); err != nil {
			return err
		}
		// The first process of a PID namespace lingers until all others are gone.
		for deadline := time.Now().Add(time.Minute); c.lingers(); time.Sleep(50 * time.Millisecond) {
			if time.Now().After(deadline) {
				return fmt.Errorf("the cluster's first process, %d, does not end", c.pid)
			}
		}
	}
	if c.tether != nil {
		c.tether.Close()
	}
	c.removeCgroups()
	return os.RemoveAll(c.Dir)
}

func (c *Cluster) lingers() bool {
	status, err := os.ReadFile(c.proc("status"))
	return err == nil && !strings.Contains(string(status), "State:\tZ")
}

// removeCgroups removes what the killed containers leave behind, in the layouts of cgroup v2 and v1.
// The kernel refuses to remove a group that another cluster still uses.
func (c *Cluster) removeCgroups() {
	tasks, _ := filepath.Glob(c.path("node*/lib/containerd/io.containerd.runtime.v2.task/k8s.io/*"))
	v1, _ := filepath.Glob("/sys/fs/cgroup/*/k8s.io")
	for _, parent := range append(v1, "/sys/fs/cgroup/k8s.io") {
		for _, task := range tasks {
			_ = syscall.Rmdir(filepath.Join(parent, filepath.Base(task)))
		}
		_ = syscall.Rmdir(parent)
	}
}
