package harness

import (
	"net"
	"sync"
	"sync/atomic"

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
	directions.Go(func() { l.pump(client, server) })
	directions.Go(func() { l.pump(server, client) })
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

func (l *link) pump(from, to net.Conn) {
	buffer := make([]byte, 64<<10)
	for {
		n, err := from.Read(buffer)
		if err == nil && !l.silent.Load() {
			_, err = to.Write(buffer[:n])
		}
		if err != nil {
			break
		}
	}
	if !l.silent.Load() {
		l.close()
	}
}

func (l *link) close() {
	l.client.Close()
	l.server.Close()
}
