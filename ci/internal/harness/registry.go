package harness

import (
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"

	"github.com/google/go-containerregistry/pkg/registry"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/cluster"
)

// NewRegistry returns an empty image registry, for ServeRegistry.
func NewRegistry() http.Handler { return registry.New(registry.Logger(log.New(io.Discard, "", 0))) }

// ServeRegistry serves a registry until the test ends, and lets the nodes pull from it over plain HTTP.
func (w *World) ServeRegistry(handler http.Handler) (address string) {
	w.t.Helper()
	listener, err := net.Listen("tcp", cluster.Hub+":0")
	w.must(err)
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: handler}}
	server.Start()
	w.t.Cleanup(server.Close)

	address = listener.Addr().String()
	dir := filepath.Join(w.Cluster.RegistriesDir(), address)
	w.writeAt(filepath.Join(dir, "hosts.toml"), fmt.Sprintf("server = %[1]q\n[host.%[1]q]\n", server.URL))
	w.t.Cleanup(func() { os.RemoveAll(dir) })
	return address
}
