package cluster

import (
	"bytes"
	"context"
	"crypto/rand"
	"embed"
	"fmt"
	"os"
	"path/filepath"
	"text/template"

	"golang.org/x/sys/unix"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/certs"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/tools"
)

//go:embed files
var files embed.FS

var templates = template.Must(template.ParseFS(files, "files/*"))

var programs = []tools.Program{
	tools.Bash, tools.IP, tools.Mount, tools.Unshare, tools.Etcd, tools.Containerd, tools.Ctr, tools.Shim, tools.Runc,
	tools.APIServer, tools.ControllerManager, tools.Scheduler, tools.Kubelet, tools.Kubectl,
}

// Fetch gets the programs that a cluster needs, and returns their paths by name.
func Fetch(ctx context.Context) (map[string]string, error) {
	paths := map[string]string{}
	for _, program := range append([]tools.Program{tools.CNI, tools.Busybox}, programs...) {
		path, err := tools.Get(ctx, program)
		if err != nil {
			return nil, err
		}
		paths[program.Name] = path
	}
	return paths, nil
}

// layOut fills the cluster's folder with all that boot.sh reads.
func (c *Cluster) layOut(paths map[string]string) error {
	if err := c.makeFolders("bin", "etcd", "hold", "images", "log", "pid", "registries"); err != nil {
		return err
	}
	for _, program := range programs {
		if err := os.Symlink(paths[program.Name], c.path("bin", program.Name)); err != nil {
			return err
		}
	}
	for _, name := range []string{"boot.sh", "audit.yaml"} {
		if err := c.render(name, name, nil); err != nil {
			return err
		}
	}
	for i, node := range Nodes {
		if err := c.layOutNode(node, i+1, filepath.Dir(paths[tools.CNI.Name])); err != nil {
			return err
		}
	}
	return c.writeCredentials()
}

func (c *Cluster) layOutNode(node string, number int, cni string) error {
	if err := c.makeFolders(node+"/cni", node+"/lib", node+"/log"); err != nil {
		return err
	}
	var machine unix.Sysinfo_t
	if err := unix.Sysinfo(&machine); err != nil {
		return err
	}
	values := map[string]any{
		"Dir": c.path(node), "Number": number, "CNI": cni, "PauseImage": PauseImage, "Registries": c.RegistriesDir(),
		"ReservedMemory": max(0, int64(machine.Totalram)*int64(machine.Unit)-NodeMemory),
	}
	for name, folder := range map[string]string{"containerd.toml": node, "kubelet.yaml": node, "network.conflist": node + "/cni"} {
		if err := c.render(name, filepath.Join(folder, name), values); err != nil {
			return err
		}
	}
	return nil
}

func (c *Cluster) writeCredentials() error {
	ca, err := certs.NewCA()
	if err != nil {
		return err
	}
	server, err := ca.Issue("kube-apiserver", Hub, serviceAddress, "kubernetes.default.svc")
	if err != nil {
		return err
	}
	token := rand.Text()
	for name, content := range map[string][]byte{
		"ca.pem": ca.Cert, "cert.pem": server.Cert, "key.pem": server.Key,
		"tokens.csv": []byte(token + ",admin,admin,system:masters\n"),
		"kubeconfig": []byte(c.KubeconfigFor(APIAddress, token)),
	} {
		if err := os.WriteFile(c.path(name), content, 0o600); err != nil {
			return err
		}
	}
	return nil
}

// KubeconfigFor returns the text of a kubeconfig that reaches the API server through address.
func (c *Cluster) KubeconfigFor(address, token string) string {
	return fmt.Sprintf(`apiVersion: v1
kind: Config
current-context: e2e
contexts: [{name: e2e, context: {cluster: e2e, user: e2e}}]
clusters: [{name: e2e, cluster: {server: %q, certificate-authority: %q}}]
users: [{name: e2e, user: {token: %q}}]
`, "https://"+address, c.CAFile(), token)
}

func (c *Cluster) makeFolders(names ...string) error {
	for _, name := range names {
		if err := os.MkdirAll(c.path(name), 0o755); err != nil {
			return err
		}
	}
	return nil
}

func (c *Cluster) render(name, target string, values any) error {
	var text bytes.Buffer
	if err := templates.ExecuteTemplate(&text, name, values); err != nil {
		return err
	}
	return os.WriteFile(c.path(target), text.Bytes(), 0o600)
}
