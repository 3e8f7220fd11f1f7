package cluster

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/streaming/pkg/httpstream"

	"github.com/gitlabrunner/gitlab-runner/internal/kube/podexec"
)

// Exec returns a way to run programs in a container. WebSocket comes first, since a SPDY
// stream costs a megabyte for its header compression. SPDY serves older servers, and proxies that pass
// nothing else.
func (c *Client) Exec(namespace, pod, container string) func(ctx context.Context, argv []string, stdin io.Reader, stdout, stderr io.Writer) error {
	return func(ctx context.Context, argv []string, stdin io.Reader, stdout, stderr io.Writer) error {
		// RBAC: get and create pods/exec
		address := c.Core.RESTClient().Post().Namespace(namespace).Resource("pods").Name(pod).SubResource("exec").
			VersionedParams(&corev1.PodExecOptions{
				Container: container, Command: argv, Stdin: stdin != nil, Stdout: true, Stderr: true,
			}, scheme.ParameterCodec).URL()
		streams := remotecommand.StreamOptions{Stdin: stdin, Stdout: stdout, Stderr: &firstWrite{stderr, &c.webSocketWorks}}

		stream, err := remotecommand.NewWebSocketExecutor(c.Config, http.MethodGet, address.String())
		if err != nil {
			return fmt.Errorf("preparing a WebSocket: %w", err)
		}
		err = podexec.Run(ctx, stream, streams)
		if c.webSocketWorks.Load() || !httpstream.IsUpgradeFailure(err) && !httpstream.IsHTTPSProxyError(err) {
			return err
		}
		stream, err = remotecommand.NewSPDYExecutor(c.Config, http.MethodPost, address)
		if err != nil {
			return fmt.Errorf("preparing a SPDY stream: %w", err)
		}
		streams.Stderr = stderr
		return podexec.Run(ctx, stream, streams)
	}
}

// firstWrite notes that something has come through.
type firstWrite struct {
	io.Writer
	seen *atomic.Bool
}

func (w *firstWrite) Write(data []byte) (int, error) {
	w.seen.Store(true)
	return w.Writer.Write(data)
}
