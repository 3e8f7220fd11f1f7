package store

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"net"
	"os"
	"strings"
	"sync"
)

// Process lets a manager that has been restarted prove that its former self is dead, and so take its jobs
// over without a wait. A system ID cannot prove that, since live managers may share one.
type Process interface {
	// Name is saved in the records that this process owns.
	Name() string
	// HasExited reports whether the named process is certain to have ended.
	HasExited(name string) bool
}

// ThisProcess holds an abstract Unix socket, which the kernel frees when the process ends, and not while it
// is frozen. Any process in the same network namespace can test for that, such as a restarted container in
// the same pod.
var ThisProcess = sync.OnceValue(func() Process {
	boot, bootErr := os.ReadFile("/proc/sys/kernel/random/boot_id")
	network, networkErr := os.Readlink("/proc/self/ns/net")
	sum := sha256.Sum256(append(boot, network...))
	place := fmt.Sprintf("%x/", sum[:12])
	name := place + rand.Text()
	socket, err := bind(name)
	if bootErr != nil || networkErr != nil || err != nil {
		return socketProcess{}
	}
	return socketProcess{place: place, name: name, socket: socket}
})

type socketProcess struct {
	place, name string
	socket      net.PacketConn // kept, so that it is not collected and closed
}

func (p socketProcess) Name() string { return p.name }

func (p socketProcess) HasExited(name string) bool {
	if p.place == "" || !strings.HasPrefix(name, p.place) {
		return false
	}
	// Two tests of one name must not take each other for its holder.
	binding.Lock()
	defer binding.Unlock()
	socket, err := bind(name)
	return err == nil && socket.Close() == nil
}

var binding sync.Mutex

func bind(name string) (net.PacketConn, error) {
	return net.ListenPacket("unixgram", "@gitlab-runner/"+name)
}
