package network

import (
	"net/http"

	"github.com/gitlabrunner/gitlab-runner/common"
)

// NewHTTPClient returns a client for calls to the runner's GitLab that this package does not make. It uses the
// runner's TLS files, and follows no redirect to another server.
func NewHTTPClient(runner *common.RunnerConfig, opts Options) (*http.Client, error) {
	client, err := New(runner, "", opts)
	if err != nil {
		return nil, err
	}
	return &http.Client{Transport: client.transport, CheckRedirect: checkRedirect, Timeout: callTimeout}, nil
}
