package sessionserver

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/gorilla/websocket"
)

const (
	// subprotocol has the terminal's own bytes in binary frames, in both directions. It cannot resize.
	subprotocol = "terminal.gitlab.com"
	// A peer that has answered no ping for maxSilence has gone, and must not hold up the job.
	pingInterval = 30 * time.Second
	maxSilence   = 3 * pingInterval
	writeTimeout = 30 * time.Second
)

var errDisconnected = errors.New("the user has disconnected")

// relay joins a connection to a shell until either ends, or ctx does. It closes the connection.
func relay(ctx context.Context, conn *websocket.Conn, shell func(context.Context, io.Reader, io.Writer) error) error {
	ctx, stop := context.WithCancelCause(ctx)
	in, typed := io.Pipe()
	out := &frameWriter{conn: conn}
	var tasks sync.WaitGroup
	tasks.Go(func() {
		readFrames(conn, typed)
		stop(errDisconnected)
	})
	tasks.Go(func() {
		ping(ctx, conn)
		stop(errDisconnected)
	})

	err := shell(ctx, in, out)
	if err != nil {
		_, _ = io.WriteString(out, "\r\nThe terminal is closed: "+err.Error()+"\r\n")
	}
	_ = conn.WriteControl(websocket.CloseMessage, websocket.FormatCloseMessage(websocket.CloseNormalClosure, ""), time.Now().Add(writeTimeout))
	stop(nil)
	_, _ = conn.Close(), in.Close()
	tasks.Wait()
	return err
}

// readFrames streams each message, so its size costs no memory.
func readFrames(conn *websocket.Conn, to io.Writer) {
	extend := func(string) error { return conn.SetReadDeadline(time.Now().Add(maxSilence)) }
	conn.SetPongHandler(extend)
	for {
		_ = extend("") // NextReader fails too if this does.
		_, message, err := conn.NextReader()
		if err != nil {
			return
		}
		if _, err := io.Copy(to, message); err != nil {
			return
		}
	}
}

func ping(ctx context.Context, conn *websocket.Conn) {
	for ticks := time.Tick(pingInterval); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
		if err := conn.WriteControl(websocket.PingMessage, nil, time.Now().Add(writeTimeout)); err != nil {
			return
		}
	}
}

// frameWriter has a lock because a shell that was cut off may still be writing when relay does.
type frameWriter struct {
	mu   sync.Mutex
	conn *websocket.Conn
}

func (w *frameWriter) Write(data []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if err := errors.Join(w.conn.SetWriteDeadline(time.Now().Add(writeTimeout)), w.conn.WriteMessage(websocket.BinaryMessage, data)); err != nil {
		return 0, err
	}
	return len(data), nil
}
