// Package terminal runs a shell or a command in a job's build container, with the job's environment.
package terminal

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/streaming/pkg/httpstream"

	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/cluster"
	"github.com/gitlabrunner/gitlab-runner/internal/driver"
	"github.com/gitlabrunner/gitlab-runner/internal/jobpod"
	"github.com/gitlabrunner/gitlab-runner/internal/kube"
	"github.com/gitlabrunner/gitlab-runner/internal/kube/podexec"
	"github.com/gitlabrunner/gitlab-runner/internal/shells"
)

// RefOf returns what Run needs to know of a job's pod, or why that can have no terminal now.
func RefOf(pod *corev1.Pod) (jobpod.Ref, error) {
	ref := jobpod.Ref{Namespace: pod.Namespace, Name: pod.Name, UID: string(pod.UID)}
	switch {
	case pod.Spec.NodeName == "":
		return ref, fmt.Errorf("pod %s is still waiting for a node", pod.Name)
	case slices.ContainsFunc(pod.Status.ContainerStatuses, func(c corev1.ContainerStatus) bool {
		return c.Name == driver.Build && c.State.Terminated != nil
	}):
		return ref, fmt.Errorf("the build container of pod %s has ended", pod.Name)
	}
	for _, c := range pod.Spec.Containers {
		for _, mount := range c.VolumeMounts {
			if c.Name == driver.Build && mount.Name == jobpod.ScriptsVolume {
				ref.Layout.Shared = mount.MountPath
				return ref, nil
			}
		}
	}
	return ref, fmt.Errorf("pod %s has no build container with the runner's scripts", pod.Name)
}

// Run runs command, or a shell if that is empty, until it exits or ctx ends. The streams need a Stdin and a
// Stdout. An exit status other than 0 is an exec.ExitError of client-go.
func Run(ctx context.Context, client *cluster.Client, pod jobpod.Ref, command []string, streams remotecommand.StreamOptions) error {
	// RBAC: get and create pods/exec
	address := client.Core.RESTClient().Post().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("exec").
		VersionedParams(&corev1.PodExecOptions{
			Container: driver.Build, Command: shells.TerminalCommand(pod.Layout.Shared, command),
			Stdin: true, Stdout: true, Stderr: streams.Stderr != nil, TTY: streams.Tty,
		}, scheme.ParameterCodec).URL()
	webSocket, err := remotecommand.NewWebSocketExecutor(client.Config, http.MethodGet, address.String())
	if err != nil {
		return fmt.Errorf("preparing a WebSocket: %w", err)
	}
	spdy, err := remotecommand.NewSPDYExecutor(client.Config, http.MethodPost, address)
	if err != nil {
		return fmt.Errorf("preparing a SPDY stream: %w", err)
	}
	either, err := remotecommand.NewFallbackExecutor(webSocket, spdy, func(err error) bool {
		return httpstream.IsUpgradeFailure(err) || httpstream.IsHTTPSProxyError(err)
	})
	if err != nil {
		return err
	}

	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	g := &gate{ctx: ctx, stop: stop, verify: func() error { return verify(ctx, client, pod) }, opened: make(chan struct{}), in: streams.Stdin, out: streams.Stdout}
	streams.Stdin, streams.Stdout = g, g
	err = podexec.Run(ctx, either, streams)
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// verify checks that an exec leads to the job's pod. A deleted pod never comes back, so if the pod of that
// name has the UID after the exec has opened, it had it before too.
func verify(ctx context.Context, client *cluster.Client, ref jobpod.Ref) error {
	ctx, cancel := context.WithTimeout(ctx, kube.CallTimeout)
	defer cancel()
	pod, err := client.Core.Pods(ref.Namespace).Get(ctx, ref.Name, metav1.GetOptions{}) // RBAC: get pods
	if err != nil {
		return fmt.Errorf("checking pod %s: %w", ref.Name, err)
	}
	if string(pod.UID) != ref.UID {
		return fmt.Errorf("pod %s is not the job's: another pod has taken its name", ref.Name)
	}
	return nil
}

// gate holds back input and output until the pod has been verified, which the first output sets off.
type gate struct {
	ctx    context.Context
	stop   context.CancelCauseFunc
	verify func() error
	first  sync.Once
	opened chan struct{}
	in     io.Reader
	out    io.Writer
}

func (g *gate) Write(data []byte) (int, error) {
	size := len(data)
	g.first.Do(func() {
		if err := g.verify(); err != nil {
			g.stop(err)
			return
		}
		data = bytes.TrimPrefix(data, []byte(shells.TerminalGreeting))
		close(g.opened)
	})
	if err := g.wait(); err != nil {
		return 0, err
	}
	if len(data) == 0 {
		return size, nil
	}
	if _, err := g.out.Write(data); err != nil {
		g.stop(err)
		return 0, err
	}
	return size, nil
}

func (g *gate) Read(data []byte) (int, error) {
	if err := g.wait(); err != nil {
		return 0, io.EOF
	}
	return g.in.Read(data)
}

func (g *gate) wait() error {
	select {
	case <-g.opened:
	case <-g.ctx.Done():
	}
	return context.Cause(g.ctx)
}
