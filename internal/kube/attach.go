package kube

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/remotecommand"
)

// WriteStdin sends text to the standard input of a container's main process, and leaves that input open.
// It uses SPDY, which needs no other verb than upstream's Role has, and whose memory does not matter for so short a stream.
func (c *Client) WriteStdin(ctx context.Context, namespace, pod, container, text string) error {
	// RBAC: create pods/attach
	address := c.API.Core.RESTClient().Post().Namespace(namespace).Resource("pods").Name(pod).SubResource("attach").
		VersionedParams(&corev1.PodAttachOptions{Container: container, Stdin: true, Stderr: true}, scheme.ParameterCodec).URL()
	stream, err := remotecommand.NewSPDYExecutor(c.API.Config, http.MethodPost, address)
	if err != nil {
		return fmt.Errorf("preparing a SPDY stream: %w", err)
	}
	return stream.StreamWithContext(ctx, remotecommand.StreamOptions{Stdin: strings.NewReader(text), Stderr: io.Discard})
}
