package harness

import (
	"errors"
	"os"
	"path/filepath"
	"sync"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/host"
)

// tenancy is this process's hold on a cluster that other test processes may share. There is one hold
// for all its worlds: a second could queue behind an exclusive test that waits for the first.
var tenancy lease

type lease struct {
	mu        sync.Mutex
	worlds    int
	exclusive bool
	lock      *os.File
}

func (l *lease) join(dir string, exclusive bool) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.worlds > 0 {
		if exclusive && !l.exclusive {
			return errors.New("another test's world exists: a parallel test must call t.Parallel before harness.New")
		}
		l.worlds++
		return nil
	}
	// All pass one turnstile, so that a stream of shared holders cannot starve an exclusive one.
	turnstile, err := host.Lock(filepath.Join(dir, "turnstile.lock"))
	if err != nil {
		return err
	}
	defer turnstile.Close()
	lock := host.LockShared
	if exclusive {
		lock = host.Lock
	}
	l.lock, err = lock(filepath.Join(dir, "tenancy.lock"))
	if err != nil {
		return err
	}
	l.worlds, l.exclusive = 1, exclusive
	return nil
}

func (l *lease) leave() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.worlds--
	if l.worlds == 0 {
		l.lock.Close()
	}
}
