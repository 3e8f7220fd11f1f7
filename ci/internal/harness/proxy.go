package harness

import (
	"bytes"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/cluster"
)

// A Proxy carries TCP connections, and breaks them in the ways that networks do.
type Proxy struct {
	// Address is where it listens.
	Address string

	target string
	mu     sync.Mutex
	links  map[*link]struct{}
	refuse bool

	delay atomic.Int64 // in each direction, as a time.Duration
	rate  atomic.Int64 // in bytes a second; zero is no limit
}

type link struct {
	client, server net.Conn
	silent         atomic.Bool
}

// UseProxy puts a proxy between this runner and the API server. Call it before Start.
func (r *Runner) UseProxy() *Proxy {
	w := r.world
	w.t.Helper()
	proxy := w.Proxy(cluster.APIAddress)
	r.WriteFile("kubeconfig", w.Cluster.KubeconfigFor(proxy.Address, w.token))
	return proxy
}

// Proxy starts a proxy, on cluster.Hub, to a server on the cluster's network.
func (w *World) Proxy(target string) *Proxy {
	w.t.Helper()
	listener, err := net.Listen("tcp", cluster.Hub+":0")
	w.must(err)
	p := &Proxy{Address: listener.Addr().String(), target: target, links: map[*link]struct{}{}}
	w.t.Cleanup(func() {
		listener.Close()
		p.SetDown(true)
	})
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go p.carry(client)
		}
	}()
	return p
}

// Cut closes every open connection. New ones work.
func (p *Proxy) Cut() { p.each((*link).close) }

// Silence makes every open connection swallow all that either side sends, and its end too. New ones work.
func (p *Proxy) Silence() { p.each(func(l *link) { l.silent.Store(true) }) }

// SetDown starts or ends an outage, in which open connections are cut and new ones closed at once.
func (p *Proxy) SetDown(down bool) {
	p.mu.Lock()
	p.refuse = down
	p.mu.Unlock()
	if down {
		p.Cut()
	}
}

// SetSlow gives every connection, open or new, a round trip and a rate in bytes a second for each
// direction. Zero turns either off.
func (p *Proxy) SetSlow(roundTrip time.Duration, rate int) {
	p.delay.Store(int64(roundTrip / 2))
	p.rate.Store(int64(rate))
}

func (p *Proxy) each(do func(*link)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for l := range p.links {
		do(l)
	}
}

func (p *Proxy) carry(client net.Conn) {
	server, err := net.Dial("tcp", p.target)
	if err != nil {
		client.Close()
		return
	}
	l := &link{client: client, server: server}
	defer l.close()
	if !p.admit(l) {
		return
	}
	var directions sync.WaitGroup
	directions.Go(func() { p.pump(l, client, server) })
	directions.Go(func() { p.pump(l, server, client) })
	directions.Wait()
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.links, l)
}

func (p *Proxy) admit(l *link) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.refuse {
		p.links[l] = struct{}{}
	}
	return !p.refuse
}

// A packet is what one read has yielded, and when it arrives at the other side.
type packet struct {
	data []byte
	due  time.Time
}

// pump reads ahead of its writes, so that the delays of packets overlap as they do on a wire.
func (p *Proxy) pump(l *link, from, to net.Conn) {
	inFlight := make(chan packet, 256)
	go p.receive(from, inFlight)
	for next := range inFlight {
		time.Sleep(time.Until(next.due))
		if rate := p.rate.Load(); rate > 0 {
			time.Sleep(time.Duration(len(next.data)) * time.Second / time.Duration(rate))
		}
		if l.silent.Load() {
			continue
		}
		if _, err := to.Write(next.data); err != nil {
			l.close()
		}
	}
	if !l.silent.Load() {
		l.close()
	}
}

func (p *Proxy) receive(from net.Conn, inFlight chan<- packet) {
	defer close(inFlight)
	buffer := make([]byte, 16<<10)
	for {
		n, err := from.Read(buffer)
		if err != nil {
			return
		}
		inFlight <- packet{data: bytes.Clone(buffer[:n]), due: time.Now().Add(time.Duration(p.delay.Load()))}
	}
}

func (l *link) close() {
	l.client.Close()
	l.server.Close()
}
