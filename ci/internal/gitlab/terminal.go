package gitlab

import (
	"crypto/tls"
	"crypto/x509"
	"net/http"
	"strings"
	"sync"

	"github.com/gorilla/websocket"
)

// Session is where a manager serves a job's web terminal.
type Session struct {
	URL           string `json:"url"`
	Certificate   string `json:"certificate"`
	Authorization string `json:"authorization"`
}

// A Terminal is Workhorse's connection to a session.
type Terminal struct {
	conn   *websocket.Conn
	closed chan struct{}

	mu     sync.Mutex
	screen strings.Builder
}

// OpenTerminal connects as Workhorse does. The status is that of the answer, or 0 if none came.
func (s Session) OpenTerminal() (_ *Terminal, status int, err error) {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(s.Certificate))
	dialer := websocket.Dialer{Subprotocols: []string{"terminal.gitlab.com"}, TLSClientConfig: &tls.Config{RootCAs: roots}}
	conn, response, err := dialer.Dial(strings.Replace(s.URL, "https:", "wss:", 1)+"/exec", http.Header{"Authorization": {s.Authorization}})
	if response != nil {
		status, _ = response.StatusCode, response.Body.Close()
	}
	if err != nil {
		return nil, status, err
	}
	t := &Terminal{conn: conn, closed: make(chan struct{})}
	go t.read()
	return t, status, nil
}

func (t *Terminal) read() {
	defer close(t.closed)
	for {
		_, data, err := t.conn.ReadMessage()
		if err != nil {
			return
		}
		t.mu.Lock()
		t.screen.Write(data)
		t.mu.Unlock()
	}
}

// Type sends keys.
func (t *Terminal) Type(keys string) error {
	return t.conn.WriteMessage(websocket.BinaryMessage, []byte(keys))
}

// Screen returns all that the terminal has shown.
func (t *Terminal) Screen() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.screen.String()
}

// Leave does what Workhorse does when the browser goes: it types Ctrl-D, and drops the connection with no close frame.
func (t *Terminal) Leave() {
	_, _ = t.Type("\x04"), t.conn.Close()
	<-t.closed
}
