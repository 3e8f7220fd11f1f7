package sessionserver

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/gorilla/websocket"
	"github.com/sirupsen/logrus/hooks/test"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	testclock "k8s.io/utils/clock/testing"

	"github.com/gitlabrunner/gitlab-runner/internal/jobpod"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

// echo is a shell that names its pod, and then repeats its input.
func echo(ctx context.Context, pod jobpod.Ref, in io.Reader, out io.Writer) error {
	fmt.Fprint(out, pod.Name)
	go func() { _, _ = io.Copy(out, in) }()
	<-ctx.Done()
	return context.Cause(ctx)
}

type jobLog chan string

func (l jobLog) Infof(format string, args ...any) { l <- fmt.Sprintf(format, args...) }
func (l jobLog) Warnf(format string, args ...any) { l <- fmt.Sprintf(format, args...) }
func (l jobLog) Container(string) io.WriteCloser  { return nil }

func dial(s spec.Session) (*websocket.Conn, int) {
	dialer := websocket.Dialer{Subprotocols: []string{"terminal.gitlab.com"}, TLSClientConfig: trusting(s)}
	conn, response, _ := dialer.Dial("wss"+strings.TrimPrefix(s.URL, "https")+"/exec", http.Header{"Authorization": {s.Authorization}})
	if response == nil {
		return nil, 0
	}
	return conn, response.StatusCode
}

func trusting(s spec.Session) *tls.Config {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(s.Certificate))
	return &tls.Config{RootCAs: roots}
}

func read(t *testing.T, conn *websocket.Conn) string {
	kind, data, err := conn.ReadMessage()
	require.NoError(t, err)
	require.Equal(t, websocket.BinaryMessage, kind)
	return string(data)
}

func TestSessions(t *testing.T) {
	log, _ := test.NewNullLogger()
	clock := testclock.NewFakeClock(time.Now())
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	server, err := serve(listener, Options{PublicAddress: listener.Addr().String(), Timeout: time.Hour, Log: log, Clock: clock})
	require.NoError(t, err)
	defer server.Close()
	start := func() (spec.Session, *Session) {
		announced := server.Announce()
		return *announced, server.Start(announced, echo, log)
	}
	connect := func(t *testing.T, announced spec.Session) *websocket.Conn {
		conn, status := dial(announced)
		require.Equal(t, http.StatusSwitchingProtocols, status)
		t.Cleanup(func() { _ = conn.Close() })
		assert.Equal(t, "terminal.gitlab.com", conn.Subprotocol())
		assert.Equal(t, "pod", read(t, conn))
		return conn
	}
	pass := func(t *testing.T, d time.Duration) {
		require.Eventually(t, clock.HasWaiters, time.Minute, time.Millisecond)
		clock.Step(d)
	}

	t.Run("refusals", func(t *testing.T) {
		announced, session := start()
		defer session.Close()
		other, otherSession := start()
		defer otherSession.Close()
		session.Open(jobpod.Ref{Name: "lost"})
		session.Open(jobpod.Ref{Name: "pod"})
		conn := connect(t, announced)
		with := func(token string) spec.Session {
			return spec.Session{URL: announced.URL, Certificate: announced.Certificate, Authorization: token}
		}
		for name, c := range map[string]struct {
			session spec.Session
			status  int
		}{
			"no token":                      {with(""), http.StatusUnauthorized},
			"a part of the token":           {with(announced.Authorization[:20]), http.StatusUnauthorized},
			"another job's token":           {with(other.Authorization), http.StatusUnauthorized},
			"a request that brought no job": {*server.Announce(), http.StatusNotFound},
			"a second person":               {announced, http.StatusLocked},
		} {
			_, status := dial(c.session)
			assert.Equal(t, c.status, status, name)
		}
		client := http.Client{Transport: &http.Transport{TLSClientConfig: trusting(announced), DisableKeepAlives: true}}
		for path, status := range map[string]int{"/exec": http.StatusMethodNotAllowed, "/proxy/build/80/": http.StatusNotFound} {
			request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, announced.URL+path, nil)
			request.Header.Set("Authorization", announced.Authorization)
			response, err := client.Do(request)
			require.NoError(t, err)
			assert.Equal(t, status, response.StatusCode, path)
		}
		require.NoError(t, conn.WriteMessage(websocket.BinaryMessage, []byte("\xff\x00ls")))
		assert.Equal(t, "\xff\x00ls", read(t, conn))

		conn.Close()
		require.Eventually(t, func() bool { return len(session.seat) == 0 }, time.Minute, time.Millisecond)
		connect(t, announced)
	})

	t.Run("a job with no pod", func(t *testing.T) {
		announced, session := start()
		defer session.Close()
		go pass(t, podPatience)
		_, status := dial(announced)
		assert.Equal(t, http.StatusServiceUnavailable, status)
	})

	t.Run("no one is connected at the end", func(t *testing.T) {
		announced, session := start()
		session.Open(jobpod.Ref{Name: "pod"})
		said := make(jobLog, 2)
		session.Wait(t.Context(), said)
		assert.Empty(t, said)
		_, status := dial(announced)
		assert.Equal(t, http.StatusNotFound, status)
	})

	for name, c := range map[string]struct {
		end   func(*websocket.Conn, context.CancelFunc)
		shown string
	}{
		"the user leaves":     {func(conn *websocket.Conn, _ context.CancelFunc) { conn.Close() }, ""},
		"the timeout passes":  {func(*websocket.Conn, context.CancelFunc) { pass(t, time.Hour) }, "session_timeout (1h0m0s) has passed"},
		"the job is canceled": {func(_ *websocket.Conn, cancel context.CancelFunc) { cancel() }, "the job has ended"},
	} {
		t.Run("the job waits until "+name, func(t *testing.T) {
			announced, session := start()
			session.Open(jobpod.Ref{Name: "pod"})
			conn := connect(t, announced)
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			said, done := make(jobLog, 2), make(chan struct{})
			go func() {
				defer close(done)
				session.Wait(ctx, said)
			}()
			assert.Contains(t, <-said, "A terminal is connected")
			c.end(conn, cancel)
			<-done
			if c.shown != "" {
				assert.Contains(t, read(t, conn), c.shown)
				_, _, err := conn.ReadMessage()
				assert.True(t, websocket.IsCloseError(err, websocket.CloseNormalClosure), err)
			}
		})
	}

	for id := range server.sessions.Range {
		t.Errorf("session %v is left", id)
	}
}
