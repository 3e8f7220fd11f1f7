// Package trace is a job's log on its way to GitLab: masked, stamped, limited, delivered, and able to
// be taken up by another manager at the very byte where this one left off.
package trace

import (
	"bytes"
	"fmt"
	"hash/crc32"
	"io"
	"slices"
	"sync"
	"time"
	"unicode/utf8"
)

const (
	// maxPatch is the most that one call takes to GitLab.
	maxPatch = 1 << 20
	// maxWrite keeps one write below maxPatch even if it is all empty lines, each with a timestamp.
	maxWrite = 16 << 10
)

// Colours of the runner's own lines.
const (
	Plain  = "\033[0K"
	Green  = "\033[32;1m"
	Cyan   = "\033[0K\033[36;1m"
	Yellow = "\033[0;33m"
	Red    = "\033[31;1m"
)

// Line is text in a colour, with its line's end.
func Line(colour, text string) string { return colour + text + "\033[0;m\n" }

// Cursor says how much of the job a trace holds. The trace keeps Offset, and the job sets the rest.
type Cursor struct {
	// Pod is the attempt number of the pod that Stage and Offset refer to.
	Pod int `json:"pod,omitempty"`
	// Stage is the number of the first stage that the trace does not hold to its end.
	Stage int `json:"stage,omitempty"`
	// Open says that the trace holds that stage's heading.
	Open bool `json:"open,omitempty"`
	// Offset is the first byte of the pod's log that the trace lacks.
	Offset int64 `json:"offset,omitempty"`
	// Ended says that the trace holds the line with the job's result. It then takes no more text, because a
	// result with the checksum of the text so far may be on its way to GitLab.
	Ended bool `json:"ended,omitempty"`
}

// Mark is a trace's state at one length.
type Mark struct {
	Size   int64  `json:"size"`
	CRC    uint32 `json:"crc"`
	NoCRC  bool   `json:"no_crc,omitempty"` // GitLab holds bytes that we never saw
	Full   bool   `json:"full,omitempty"`   // output_limit has been reached
	Cursor Cursor `json:"cursor"`
}

// Format says how a trace is written.
type Format struct {
	Now        func() time.Time
	Limit      int64
	Timestamps bool
	Secrets    Secrets
}

// Trace is the text of one job's log. It is safe for concurrent use, and a write never waits for GitLab.
type Trace struct {
	format     Format
	patchReady chan struct{} // a whole patch is waiting

	mu        sync.Mutex
	masker    *masker
	runner    stream
	job       stream
	scratch   []byte
	spool     spool
	base      int64  // GitLab's offset of the spool's first byte
	head      Mark   // the end of the text
	patchEnds []Mark // where the next patches end
	patched   int64  // where the last of them does
}

// New returns an empty trace.
func New(format Format) *Trace {
	return &Trace{
		format: format, patchReady: make(chan struct{}, 1), masker: newMasker(format.Secrets),
		runner: stream{id: runnerStream}, job: stream{id: jobStream},
	}
}

// SetMasks replaces the secrets that later text is masked with.
func (t *Trace) SetMasks(secrets Secrets) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.masker = newMasker(secrets)
}

// Mask returns text as the trace would show it, for use elsewhere.
func (t *Trace) Mask(text string) string {
	t.mu.Lock()
	defer t.mu.Unlock()
	out, _ := t.masker.mask([]byte(text), true)
	return string(out)
}

// Infof adds a line of the runner's.
func (t *Trace) Infof(format string, args ...any) { t.say(Line(Plain, fmt.Sprintf(format, args...))) }

// Warnf adds a warning of the runner's.
func (t *Trace) Warnf(format string, args ...any) {
	t.say(Line(Yellow, "WARNING: "+fmt.Sprintf(format, args...)))
}

func (t *Trace) say(text string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.write(&t.runner, []byte(text), true)
}

// Output adds the piece of the pod's log that ends at offset end.
func (t *Trace) Output(data []byte, end int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	offset := end - int64(len(data))
	for piece := range slices.Chunk(data, maxWrite) {
		offset += int64(len(piece))
		t.write(&t.job, piece, false)
		t.head.Cursor.Offset = offset - int64(len(t.job.held))
	}
}

// Advance ends the job's output so far, adds the runner's texts and moves the cursor, as one step.
// Those that come with an Ended cursor are added even past the limit.
func (t *Trace) Advance(cursor Cursor, texts ...string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	before := t.head
	t.flush(&t.job)
	for _, text := range texts {
		if cursor.Ended && !before.Cursor.Ended {
			out, _ := t.render(&t.runner, []byte(text), true)
			t.append(out)
		} else {
			t.write(&t.runner, []byte(text), true)
		}
	}
	// A patch must not end between the parts of this step.
	if n := len(t.patchEnds); n > 0 && t.patchEnds[n-1].Size > before.Size {
		t.patchEnds[n-1], t.patched = before, before.Size
	}
	t.head.Cursor = cursor
}

// Container returns a writer for a container's own output, which puts prefix before each line.
func (t *Trace) Container(prefix string) io.WriteCloser {
	return &containerWriter{trace: t, stream: stream{id: serviceStream, prefix: prefix}}
}

// Close frees the trace's file.
func (t *Trace) Close() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.spool.close()
}

// flush writes out what s holds, and ends its line. If that cuts a secret in two, both parts are masked.
func (t *Trace) flush(s *stream) {
	if len(s.held) > 0 {
		s.inToken = t.masker.learnParts(s.held)
	}
	if len(s.held) > 0 && s.held[len(s.held)-1] != '\n' || len(s.held) == 0 && s.open {
		s.held = append(s.held, '\n')
	}
	t.write(s, nil, true)
}

func (t *Trace) write(s *stream, data []byte, final bool) {
	if t.head.Full || t.head.Cursor.Ended {
		s.held = nil
		return
	}
	if s.inToken && len(data) > 0 {
		rest := run(data, 0, 0, endsToken)
		s.inToken = rest.end == len(data)
		if rest.end > 0 {
			data = append([]byte(masked), data[rest.end:]...)
		}
	}
	s.held = append(s.held, data...)
	out, taken := t.render(s, s.held, final)
	if room := max(0, t.format.Limit-t.head.Size); int64(len(out)) > room {
		notice := fmt.Sprintf("Job's log exceeded limit of %d bytes (output_limit). The job goes on, and only its result will be added.", t.format.Limit)
		kept := slices.Clone(truncate(out, int(room), t.format.Timestamps))
		t.runner.open = false
		out, _ = t.render(&t.runner, []byte(Line(Yellow, notice)), true)
		t.append(append(kept, out...))
		t.head.Full = true
	} else {
		t.append(out)
	}
	s.held = s.held[:copy(s.held, s.held[taken:])]
}

// render masks and stamps as much of text as it can. Its result lasts until the next call.
func (t *Trace) render(s *stream, text []byte, final bool) (out []byte, taken int) {
	out, taken = t.masker.mask(text, final)
	if !utf8.Valid(out) {
		out = bytes.ToValidUTF8(out, []byte("\uFFFD"))
	}
	var header []byte
	if t.format.Timestamps {
		header = s.header(t.format.Now())
	}
	t.scratch = s.lines(t.scratch[:0], out, header)
	return t.scratch, taken
}

func (t *Trace) append(text []byte) {
	if t.head.Size > t.patched && t.head.Size+int64(len(text))-t.patched > maxPatch {
		t.endPatch()
		select {
		case t.patchReady <- struct{}{}:
		default:
		}
	}
	t.spool.append(text)
	t.head.Size += int64(len(text))
	t.head.CRC = crc32.Update(t.head.CRC, crc32.IEEETable, text)
}

// endPatch has a patch end where the text now does.
func (t *Trace) endPatch() {
	t.patchEnds, t.patched = append(t.patchEnds, t.head), t.head.Size
}

type containerWriter struct {
	trace  *Trace
	stream stream
}

func (w *containerWriter) Write(data []byte) (int, error) {
	w.trace.mu.Lock()
	defer w.trace.mu.Unlock()
	for piece := range slices.Chunk(data, maxWrite) {
		w.trace.write(&w.stream, piece, false)
	}
	return len(data), nil
}

func (w *containerWriter) Close() error {
	w.trace.mu.Lock()
	defer w.trace.mu.Unlock()
	w.trace.flush(&w.stream)
	return nil
}
