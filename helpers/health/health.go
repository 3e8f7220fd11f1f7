// Package health waits for a job's services, which share the pod's network with the helper.
package health

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/gitlabrunner/gitlab-runner/helpers/internal/console"
)

const (
	pollInterval = 100 * time.Millisecond
	dialTimeout  = 5 * time.Second
)

// Wait returns when each port on localhost has accepted a TCP connection, or ctx ends.
func Wait(ctx context.Context, ports []int, log io.Writer) error {
	if len(ports) == 0 {
		return errors.New("no port to wait for: give --port")
	}
	for _, port := range ports {
		if port < 1 || port > 65535 {
			return fmt.Errorf("--port: %d is not between 1 and 65535", port)
		}
	}

	out := console.Console{Writer: log}
	out.Infof("waiting for TCP connection to localhost on %v...", ports)
	for _, port := range ports {
		address := net.JoinHostPort("localhost", strconv.Itoa(port))
		err := wait.PollUntilContextCancel(ctx, pollInterval, true, func(ctx context.Context) (bool, error) {
			return accepts(ctx, address), nil
		})
		if err != nil {
			return fmt.Errorf("waiting for %s: %w", address, err)
		}
		out.Infof("dial succeeded on %s", address)
	}
	return nil
}

func accepts(ctx context.Context, address string) bool {
	connection, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, "tcp", address)
	if err == nil {
		_ = connection.Close()
	}
	return err == nil
}
