package commands

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestManagersRefuseToStartOnBadInput(t *testing.T) {
	c := newCLI(t)
	for _, command := range []string{"run", "reap"} {
		assert.Contains(t, c.run(1, command), c.path, "a missing file")
	}

	c.configure(`concurrent = "many"`, "glrt-good")
	assert.Contains(t, c.run(1, "run"), "concurrent")

	c.configure("")
	assert.Contains(t, c.run(1, "run", "--listen-address", strings.TrimPrefix(c.url, "http://")), "address already in use")
	assert.Contains(t, c.run(1, "run", "--working-directory", c.path), "--working-directory")
	assert.Contains(t, c.run(1, "reap"), "no registered runner")

	c.configure("", "glrt-good")
	assert.Contains(t, c.run(1, "run-single", "--runner", "other"), `no runner is named "other"`)
	assert.Contains(t, c.run(1, "run-single", "--url", c.url, "--executor", "kubernetes"), "token")
	assert.Empty(t, c.calls)
}

func TestNoJobIsAskedForWhileTheClusterIsAway(t *testing.T) {
	c := newCLI(t)
	cluster := httptest.NewServer(http.NotFoundHandler())
	defer cluster.Close()
	output := c.run(0, "run-single", "--wait-timeout", "2",
		"--url", c.url, "--token", "glrt-good", "--executor", "kubernetes", "--kubernetes-host", cluster.URL)
	assert.Contains(t, output, "the cluster at "+cluster.URL+" does not answer")
	assert.Empty(t, c.calls)
}
