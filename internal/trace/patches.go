package trace

import (
	"hash/crc32"
	"slices"
)

// endPatchNow has a patch end where the text now does, unless patches are piling up: after an
// outage the text goes out in few calls.
func (t *Trace) endPatchNow(always bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.head.Size > t.patched && (always || len(t.patchEnds) < 2) {
		t.endPatch()
	}
}

// nextPatchEnd returns where the next patch ends, and the same again until sent has passed it.
func (t *Trace) nextPatchEnd(sent int64) (Mark, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for len(t.patchEnds) > 0 && t.patchEnds[0].Size <= sent {
		t.patchEnds = t.patchEnds[1:]
	}
	if len(t.patchEnds) == 0 {
		return Mark{}, false
	}
	return t.patchEnds[0], true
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
	for i := range t.patchEnds {
		t.patchEnds[i].Size, t.patchEnds[i].NoCRC = t.patchEnds[i].Size+by, true
	}
}

// endAt drops the text so far, of which GitLab has none, and has the trace end where a predecessor's did.
func (t *Trace) endAt(end Mark) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.spool.close()
	t.spool, t.base, t.patched, t.patchEnds, t.head = spool{}, end.Size, end.Size, nil, end
}

// continueFrom puts the text so far, of which GitLab has none, behind a predecessor's. It returns the
// text and its end. That end is not the length of any other mark, so that a length names one mark.
func (t *Trace) continueFrom(start Mark, others []Mark) (Mark, []byte, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for {
		text, err := t.spool.read(0, t.spool.size())
		end := start
		end.Size += int64(len(text))
		end.CRC = crc32.Update(start.CRC, crc32.IEEETable, text)
		if err != nil || !slices.ContainsFunc(others, func(m Mark) bool { return m.Size == end.Size && m != end }) {
			t.base, t.patched, t.patchEnds, t.head = start.Size, end.Size, nil, end
			return end, text, err
		}
		padding, _ := t.render(&t.runner, []byte(Line(Plain, "")), true)
		t.spool.append(padding)
	}
}
