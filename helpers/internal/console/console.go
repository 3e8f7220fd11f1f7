// Package console writes the helper's lines in a job's log.
package console

import (
	"fmt"
	"io"
)

// Console is where a helper command reports. A line that cannot be written is no reason to stop a transfer.
type Console struct {
	io.Writer
}

// Infof writes a plain line.
func (c Console) Infof(format string, args ...any) {
	_, _ = fmt.Fprintf(c, format+"\n", args...)
}

// Warnf writes a yellow line.
func (c Console) Warnf(format string, args ...any) {
	c.Infof("\x1b[0;33mWARNING: "+format+"\x1b[0;m", args...)
}
