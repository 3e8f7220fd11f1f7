package driver

import (
	"bytes"
	"fmt"
	"math"
)

// ExitReason is what the driver noticed about a stage beside its exit code.
type ExitReason string

// The exit reasons of protocol version 1.
const (
	OutOfMemory ExitReason = "oom"       // the kernel killed a process of the container during the stage
	Stopped     ExitReason = "stopped"   // the stage was still running when it was told to stop
	Unwritten   ExitReason = "unwritten" // the stage did not run: its script could not be written
	Wiped       ExitReason = "wiped"     // the shared folder has been emptied
	LogFull     ExitReason = "full"      // belongs to no stage: the log takes no more output
	Aborted     ExitReason = "aborted"   // the manager has ended the stage, because its container is dead
)

// Event is the next piece of the pod's log: output, or a marker.
type Event struct {
	Output []byte
	Marker *Marker
	End    int64 // the log's offset just after this event
}

// Marker ends a stage.
type Marker struct {
	Seq      int
	ExitCode int
	Reason   ExitReason
}

// maxMarkerTail bounds what follows the nonce in a marker: "SEQ CODE REASON;\n".
const maxMarkerTail = 40

// decoder splits the log into events, however its bytes are chunked.
type decoder struct {
	prefix []byte // "\036NONCE "
	held   []byte // may be the start of a marker
	offset int64  // of the next byte to be written
}

func newDecoder(nonce string, offset int64) *decoder {
	return &decoder{prefix: []byte("\036" + nonce + " "), offset: offset}
}

// decode returns the events that chunk completes. They do not share chunk's memory.
func (d *decoder) decode(chunk []byte) []Event {
	data := append(d.held, chunk...) // held has no spare capacity, so this copies
	d.offset += int64(len(chunk))
	start := d.offset - int64(len(data))

	var events []Event
	output, at := 0, 0
	emit := func(until int) {
		if until > output {
			events = append(events, Event{Output: data[output:until], End: start + int64(until)})
		}
	}
	for {
		i := bytes.IndexByte(data[at:], d.prefix[0])
		if i < 0 {
			at = len(data)
			break
		}
		at += i
		marker, length, undecided := d.marker(data[at:])
		if undecided {
			break
		}
		if marker == nil {
			at++
			continue
		}
		emit(at)
		at += length
		output = at
		events = append(events, Event{Marker: marker, End: start + int64(at)})
	}
	emit(at)
	d.held = data[at:len(data):len(data)]
	return events
}

// marker reads the marker that data starts with. undecided means that only more data can tell.
func (d *decoder) marker(data []byte) (marker *Marker, length int, undecided bool) {
	tail, found := bytes.CutPrefix(data, d.prefix)
	if !found {
		return nil, 0, bytes.HasPrefix(d.prefix, data)
	}
	line, _, found := bytes.Cut(tail[:min(len(tail), maxMarkerTail)], []byte("\n"))
	if !found {
		return nil, 0, len(tail) < maxMarkerTail
	}
	// A marker that the log's cap cut short runs into the next one.
	fields, whole := bytes.CutSuffix(line, []byte(";"))
	if !whole || bytes.IndexByte(fields, d.prefix[0]) >= 0 {
		return nil, 0, false
	}
	marker = new(Marker)
	if _, err := fmt.Sscanf(string(fields), "%d %d %s", &marker.Seq, &marker.ExitCode, &marker.Reason); err != nil {
		return nil, 0, false
	}
	if marker.ExitCode < 0 || marker.ExitCode > math.MaxUint8 {
		return nil, 0, false
	}
	return marker, len(d.prefix) + len(line) + 1, false
}
