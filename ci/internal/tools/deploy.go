package tools

// The programs that deploy/ is tested with.
var (
	Helm       = Program{Name: "helm", Pinned: true, Conda: "kubernetes-helm=4.2", Go: "helm.sh/helm/v4/cmd/helm@v4.2.4"}
	Prometheus = Program{Name: "prometheus", Debian: "prometheus"}
	Promtool   = Program{Name: "promtool", Debian: "prometheus"}
)
