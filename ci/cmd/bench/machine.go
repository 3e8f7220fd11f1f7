package main

import (
	"fmt"
	"runtime"
	"time"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/require"
)

const (
	// An idle cluster leaves more than quietShare of the machine's CPU unused.
	quietShare    = 0.8
	quietSpan     = 3 * time.Second
	quietPatience = time.Minute
)

// awaitQuietMachine keeps the clean-up after one measurement out of the next.
func (b *bench) awaitQuietMachine() {
	for began := time.Now(); time.Since(began) < quietPatience; {
		before := b.idleSeconds()
		time.Sleep(quietSpan)
		if (b.idleSeconds()-before)/quietSpan.Seconds()/float64(runtime.NumCPU()) > quietShare {
			return
		}
	}
	fmt.Println("  The machine is busy with other work, which these figures include.")
}

func (b *bench) idleSeconds() float64 {
	proc, err := procfs.NewDefaultFS()
	require.NoError(b.t, err)
	stat, err := proc.Stat()
	require.NoError(b.t, err)
	return stat.CPUTotal.Idle + stat.CPUTotal.Iowait
}
