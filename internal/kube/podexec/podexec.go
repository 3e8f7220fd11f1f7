// Package podexec runs an exec stream to a container.
package podexec

import (
	"context"
	"net/http/httptrace"

	"k8s.io/client-go/tools/remotecommand"
)

// Run returns when ctx ends, even if the server has taken the connection and never answers the upgrade,
// which client-go would wait for without end.
func Run(ctx context.Context, stream remotecommand.Executor, streams remotecommand.StreamOptions) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	traced := httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(info httptrace.GotConnInfo) {
		context.AfterFunc(ctx, func() { _ = info.Conn.Close() })
	}})
	result := make(chan error, 1)
	go func() { result <- stream.StreamWithContext(traced, streams) }()
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
