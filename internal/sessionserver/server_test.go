package sessionserver

import (
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gorilla/websocket"
	"github.com/sirupsen/logrus/hooks/test"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/utils/clock"

	"github.com/gitlabrunner/gitlab-runner/internal/jobpod"
)

// pipeListener accepts the connections that are sent to it.
type pipeListener chan net.Conn

func (l pipeListener) Accept() (net.Conn, error) {
	if conn, open := <-l; open {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (l pipeListener) Close() error   { close(l); return nil }
func (l pipeListener) Addr() net.Addr { return new(net.TCPAddr) }

// serveOnPipe returns a server, and one connection to it.
func serveOnPipe(t *testing.T) (*Server, net.Conn) {
	log, _ := test.NewNullLogger()
	listener := make(pipeListener)
	server, err := serve(listener, Options{PublicAddress: "runner.test", Log: log, Clock: clock.RealClock{}})
	require.NoError(t, err)
	near, far := net.Pipe()
	listener <- far
	t.Cleanup(func() {
		_ = near.Close()
		server.Close()
	})
	return server, near
}

func TestAClientWithNoTokenCannotHoldAConnection(t *testing.T) {
	const request = "GET /session/unknown/exec HTTP/1.1\r\nHost: runner.test\r\n"
	for name, sent := range map[string]string{
		"headers that never end":  request,
		"no second request":       request + "\r\n",
		"a body that never comes": request + "Content-Length: 10\r\n\r\n",
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				server, near := serveOnPipe(t)
				config := trusting(*server.Announce())
				config.ServerName = "runner.test"
				client := tls.Client(near, config)
				require.NoError(t, client.SetDeadline(time.Now().Add(time.Minute)))

				_, err := io.WriteString(client, sent)
				require.NoError(t, err)
				_, err = io.Copy(io.Discard, client)
				assert.NoError(t, err, "the server hangs up")
			})
		})
	}
}

func TestATerminalOutlastsTheLimitOnRequests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, near := serveOnPipe(t)
		announced := server.Announce()
		session := server.Start(announced, echo, server.opts.Log)
		defer session.Close()
		time.AfterFunc(2*requestTimeout, func() { session.Open(jobpod.Ref{Name: "pod"}) })

		dialer := websocket.Dialer{TLSClientConfig: trusting(*announced), NetDial: func(_, _ string) (net.Conn, error) { return near, nil }}
		conn, response, err := dialer.Dial("wss"+strings.TrimPrefix(announced.URL, "https")+"/exec", http.Header{"Authorization": {announced.Authorization}})
		require.NoError(t, err)
		defer response.Body.Close()
		assert.Equal(t, "pod", read(t, conn))

		time.Sleep(2 * requestTimeout)
		require.NoError(t, conn.WriteMessage(websocket.BinaryMessage, []byte("ls")))
		assert.Equal(t, "ls", read(t, conn))
	})
}
