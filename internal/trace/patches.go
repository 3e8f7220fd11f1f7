package trace

import "hash/crc32"

// stopHere has a patch end where the text now does, unless patches are piling up: after an
// outage the text goes out in few calls.
func (t *Trace) stopHere(always bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.head.Size > t.patched && (always || len(t.stops) < 2) {
		t.stop()
	}
}

// nextStop returns where the next patch ends, and the same again until sent has passed it.
func (t *Trace) nextStop(sent int64) (Mark, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for len(t.stops) > 0 && t.stops[0].Size <= sent {
		t.stops = t.stops[1:]
	}
	if len(t.stops) == 0 {
		return Mark{}, false
	}
	return t.stops[0], true
}

// read returns the text at GitLab's offsets [from, to).
func (t *Trace) read(from, to int64) ([]byte, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.spool.read(from-t.base, to-t.base)
}

// first is the lowest offset that read can start at.
func (t *Trace) first() int64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.base
}

// shift moves all text by an offset, to follow bytes in GitLab that are not ours.
func (t *Trace) shift(by int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.base += by
	t.patched += by
	t.head.Size, t.head.NoCRC = t.head.Size+by, true
	for i := range t.stops {
		t.stops[i].Size, t.stops[i].NoCRC = t.stops[i].Size+by, true
	}
}

// continueFrom puts the text so far, of which none has been sent, behind a predecessor's.
func (t *Trace) continueFrom(mark Mark) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	text, err := t.spool.read(0, t.spool.size())
	if err != nil {
		return err
	}
	t.base, t.patched, t.stops, t.head = mark.Size, mark.Size, nil, mark
	t.head.Size += int64(len(text))
	t.head.CRC = crc32.Update(mark.CRC, crc32.IEEETable, text)
	return nil
}

// markAt returns the state of a trace of which GitLab holds size bytes. A predecessor noted every
// length that moved the cursor, so anything after its last mark is only the runner's own remarks.
func markAt(marks []Mark, size int64) Mark {
	var found Mark
	for _, mark := range marks {
		if mark.Size <= size && mark.Size >= found.Size {
			found = mark
		}
	}
	found.NoCRC = found.NoCRC || found.Size != size
	found.Size = size
	return found
}
