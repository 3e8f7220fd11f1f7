package driver

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"
)

const probeScript = `if read -r at open 2>/dev/null <"$1/beat"; then printf '%(%s)T %s %s\n' -1 "$at" "$open"; fi`

// maxProbeOutput bounds what is kept of the probe's answer, which the job can replace with a flood.
const maxProbeOutput = 100

// Heartbeat is what a pod says of its owner. A job can forge it.
type Heartbeat struct {
	Silence   time.Duration // since the last heartbeat, by the pod's own clock
	Connected bool          // the owner's stream has not been closed
}

// Probe asks a pod about its owner without disturbing it. It returns nil if no one has ever attached.
func Probe(ctx context.Context, exec Exec, layout Layout) (*Heartbeat, error) {
	var out boundedBuffer
	if err := exec(ctx, []string{"bash", "-c", probeScript, "gitlab-runner-probe", layout.Private}, nil, &out, io.Discard); err != nil {
		return nil, fmt.Errorf("probing the pod's driver: %w", err)
	}
	if len(out) == 0 {
		return nil, nil
	}
	var now, at int64
	var beat Heartbeat
	if _, err := fmt.Sscan(string(out), &now, &at, &beat.Connected); err != nil {
		return nil, fmt.Errorf("reading the pod's heartbeat: %w", err)
	}
	beat.Silence = time.Duration(now-at) * time.Second
	return &beat, nil
}

type boundedBuffer []byte

func (b *boundedBuffer) Write(data []byte) (int, error) {
	if len(*b)+len(data) > maxProbeOutput {
		return 0, errors.New("the pod's answer is too long")
	}
	*b = append(*b, data...)
	return len(data), nil
}
