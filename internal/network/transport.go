package network

import (
	"crypto/tls"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/sirupsen/logrus"
	"k8s.io/utils/clock"
)

// idleConnections is enough for hundreds of jobs to send their logs over HTTP/1.1 without new handshakes.
const idleConnections = 512

// transport starts a new pool of connections when a TLS file changes or the pool is too old. Closing idle
// connections alone would not do: an HTTP/2 connection that carries a long poll is never idle.
type transport struct {
	files  tlsFiles
	maxAge time.Duration
	clock  clock.PassiveClock
	log    logrus.FieldLogger

	mu       sync.Mutex
	stamp    tlsStamp
	material tlsMaterial
	pool     *http.Transport
	born     time.Time
}

func newTransport(files tlsFiles, opts Options) (*transport, error) {
	t := &transport{files: files, maxAge: opts.ConnectionMaxAge, clock: opts.Clock, log: opts.Log, stamp: files.stamp()}
	material, faults := files.load(tlsMaterial{}, t.log)
	for _, fault := range faults {
		if files.isConfigured(fault) {
			return nil, fault
		}
		t.log.WithError(fault.Err).Warn("Going on without a TLS file in the certs folder until it is fixed")
	}
	t.material = material
	t.renew()
	return t, nil
}

func (t *transport) RoundTrip(request *http.Request) (*http.Response, error) {
	pool, _ := t.current()
	return pool.RoundTrip(request)
}

func (t *transport) current() (*http.Transport, tlsMaterial) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.reload() || (t.maxAge > 0 && t.clock.Since(t.born) >= t.maxAge) {
		t.pool.CloseIdleConnections()
		t.renew()
	}
	return t.pool, t.material
}

// reload reads the TLS files if they have changed, and reports whether they now hold something else.
func (t *transport) reload() bool {
	stamp := t.files.stamp()
	if stamp == t.stamp {
		return false
	}
	t.stamp = stamp
	material, faults := t.files.load(t.material, t.log)
	for _, fault := range faults {
		// A certificate and its key are not replaced in the same instant.
		t.log.WithError(fault).Warn("Keeping the TLS files that were last read")
	}
	changed := material.pem != t.material.pem
	t.material = material
	return changed
}

func (t *transport) renew() {
	t.born = t.clock.Now()
	t.pool = &http.Transport{
		Proxy:       http.ProxyFromEnvironment,
		DialContext: (&net.Dialer{Timeout: 30 * time.Second, KeepAlive: 30 * time.Second}).DialContext,
		TLSClientConfig: &tls.Config{
			MinVersion:   tls.VersionTLS12,
			RootCAs:      t.material.roots,
			Certificates: t.material.certificates,
		},
		TLSHandshakeTimeout: 10 * time.Second,
		MaxIdleConnsPerHost: idleConnections,
		IdleConnTimeout:     90 * time.Second,
		ForceAttemptHTTP2:   true,
		// Every job shares one HTTP/2 connection, so a dead one must be found quickly.
		HTTP2: &http.HTTP2Config{SendPingTimeout: 30 * time.Second},
	}
}
