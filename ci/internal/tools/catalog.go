package tools

// A Program is a command and the places where it can be had. The first source that this machine can
// use is taken, in the order of the fields.
type Program struct {
	// Name is the name of the executable.
	Name string
	// Conda holds conda-forge package specs, separated by spaces: "prometheus=3.5".
	Conda string
	// Debian names the Debian package.
	Debian string
	// Go is the main package to build: "example.com/cmd/x@v1.2.3", or with GoModule a bare path.
	Go string
	// GoModule is the module of this project, as a folder below its root, that pins Go's version.
	GoModule string
	// GoLinkerFlags is passed to the linker.
	GoLinkerFlags string
	// Pinned says that the version matters, so that a copy on PATH will not do.
	Pinned bool
	// Static says that a copy on PATH must need no shared library.
	Static bool
}

// The programs that the cluster and the checks need.
var (
	Bash       = Program{Name: "bash", Debian: "bash"}
	Busybox    = Program{Name: "busybox", Debian: "busybox-static", Static: true}
	Containerd = Program{Name: "containerd", Debian: "containerd"}
	Ctr        = Program{Name: "ctr", Debian: "containerd"}
	Shim       = Program{Name: "containerd-shim-runc-v2", Debian: "containerd"}
	Runc       = Program{Name: "runc", Debian: "runc"}
	Etcd       = Program{Name: "etcd", Debian: "etcd-server"}
	IP         = Program{Name: "ip", Debian: "iproute2"}
	Mount      = Program{Name: "mount", Debian: "mount"}
	Unshare    = Program{Name: "unshare", Debian: "util-linux"}
	Git        = Program{Name: "git", Debian: "git"}
	GitLFS     = Program{Name: "git-lfs", Debian: "git-lfs"}
	// CNI stands for all the CNI plugins, which share its folder.
	CNI = Program{Name: "host-local", Debian: "containernetworking-plugins"}

	APIServer         = kubernetes("kube-apiserver")
	ControllerManager = kubernetes("kube-controller-manager")
	Scheduler         = kubernetes("kube-scheduler")
	Kubelet           = kubernetes("kubelet")
	Kubectl           = kubernetes("kubectl")

	Shellcheck   = Program{Name: "shellcheck", Conda: "shellcheck=0.11", Debian: "shellcheck"}
	GolangciLint = Program{
		Name: "golangci-lint", Pinned: true,
		Conda: "golangci-lint=2.12.2", Go: "github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.12.2",
	}
	Actionlint = Program{
		Name: "actionlint", Pinned: true,
		Conda: "actionlint=1.7.12", Go: "github.com/rhysd/actionlint/cmd/actionlint@v1.7.12",
	}
	APIDiff = Program{Name: "apidiff", Pinned: true, Go: "golang.org/x/exp/cmd/apidiff@v0.0.0-20261121134650-e1094eeca1b5"}
)

func kubernetes(name string) Program {
	// A plain `go build` leaves the version at v0.0.0, which the API server refuses to emulate.
	const stamp = "-X k8s.io/component-base/version."
	return Program{
		Name: name, Pinned: true,
		Conda: "kubernetes-server=1.34 kubernetes-client=1.34",
		Go:    "k8s.io/kubernetes/cmd/" + name, GoModule: "ci/kubernetes",
		GoLinkerFlags: stamp + "gitVersion=v1.34.4 " + stamp + "gitMajor=1 " + stamp + "gitMinor=34",
	}
}
