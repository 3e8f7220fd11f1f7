package driver

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"time"
)

const probeScript = `if read -r at open 2>/dev/null <"$1/beat"; then printf '%(%s)T %s %s\n' -1 "$at" "$open"; fi`

// Pulse is what a pod knows of its owner.
type Pulse struct {
	Silence   time.Duration // since the last heartbeat, by the pod's own clock
	Connected bool          // the owner's stream has not been closed
}

// Probe asks a pod about its owner without disturbing it. It returns nil if no one has ever attached.
func Probe(ctx context.Context, exec Exec, layout Layout) (*Pulse, error) {
	var out bytes.Buffer
	if err := exec(ctx, []string{"bash", "-c", probeScript, "gitlab-runner-probe", layout.Private}, nil, &out, io.Discard); err != nil {
		return nil, fmt.Errorf("probing the pod's driver: %w", err)
	}
	if out.Len() == 0 {
		return nil, nil //nolint:nilnil // no pulse is an answer
	}
	var now, at int64
	var pulse Pulse
	if _, err := fmt.Fscan(&out, &now, &at, &pulse.Connected); err != nil {
		return nil, fmt.Errorf("reading the pod's heartbeat: %w", err)
	}
	pulse.Silence = time.Duration(now-at) * time.Second
	return &pulse, nil
}
