package trace

import (
	"bytes"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const noon = "2026-01-02T12:00:00.000000Z "

func newTrace(t *testing.T, limit int64, timestamps bool) *Trace {
	t.Helper()
	trace := New(Format{
		Now:   func() time.Time { return time.Date(2026, 1, 2, 12, 0, 0, 0, time.UTC) },
		Limit: limit, Timestamps: timestamps, Secrets: Secrets{Values: []string{"hunter2hunter2"}},
	})
	t.Cleanup(trace.Close)
	return trace
}

func textOf(t *testing.T, trace *Trace) string {
	t.Helper()
	text, err := trace.spool.read(0, trace.spool.size())
	require.NoError(t, err)
	return string(text)
}

func TestTimestamps(t *testing.T) {
	trace := newTrace(t, 1<<20, true)
	trace.Advance(Cursor{}, "section_start:1:a\r"+clearLine)
	trace.Advance(Cursor{}, "heading\n")
	trace.Output([]byte("one\n10%\r20"), 10)
	trace.Output([]byte("%\nbad \xff\nsection_end:1:b\r"+clearLine+"last"), 40)
	service := trace.Container("[db] ")
	_, _ = service.Write([]byte("up hunter2hunter2"))
	require.NoError(t, service.Close())
	trace.Advance(Cursor{}, "end\n")

	assert.Equal(t, strings.Join([]string{
		"", "00O section_start:1:a\r" + clearLine + "\n", "00O+heading\n",
		"01O one\n", "01O 10%\r\n", "01O+20%\n", "01O bad \uFFFD\n", "01O section_end:1:b\r" + clearLine + "\n",
		"0fO [db] up [MASKED]\n", "01O+last\n", "00O end\n",
	}, noon), textOf(t, trace))
}

func TestCursorStopsBeforeHeldOutput(t *testing.T) {
	trace := newTrace(t, 1<<20, false)
	trace.Output([]byte("one\nhunter2"), 111)
	assert.Equal(t, "one\n", textOf(t, trace))
	assert.Equal(t, int64(104), trace.head.Cursor.Offset)
}

func TestASecretThatSpansTheEndOfAStage(t *testing.T) {
	for name, c := range map[string]struct{ before, after, want string }{
		"cut in the middle":        {"a hunter2h", "unter2 b\n", "a [MASKED]\nend\n[MASKED] b\n"},
		"the rest comes later":     {"a hunter2h", "$ ls\nunter2\n", "a [MASKED]\nend\n$ ls\n[MASKED]\n"},
		"cut after its first byte": {"much", "unter2hunter2\n", "much\nend\n[MASKED]\n"},
		"a token":                  {"glpat-abc", "def b\n", "glpat-[MASKED]\nend\n[MASKED] b\n"},
		"no secret":                {"building", "done\n", "building\nend\ndone\n"},
	} {
		t.Run(name, func(t *testing.T) {
			trace := newTrace(t, 1<<20, false)
			trace.Output([]byte(c.before), 0)
			trace.Advance(Cursor{}, "end\n")
			trace.Advance(Cursor{})
			trace.Output([]byte(c.after), 0)
			assert.Equal(t, c.want, textOf(t, trace))
		})
	}
}

func TestLimit(t *testing.T) {
	for name, c := range map[string]struct {
		limit      int64
		timestamps bool
		kept       string
	}{
		"between characters":  {4, false, "aé\n"},
		"before a timestamp":  {45, true, noon + "01O aéé\n"},
		"within a later line": {71, true, noon + "01O aéé\n" + noon + "01O b\n"},
	} {
		t.Run(name, func(t *testing.T) {
			trace := newTrace(t, c.limit, c.timestamps)
			trace.Output([]byte("aéé\nbcd\n"), 0)
			trace.Output([]byte("dropped\n"), 0)
			trace.Infof("dropped")
			trace.Advance(Cursor{Ended: true}, "the result\n")

			text := textOf(t, trace)
			assert.True(t, strings.HasPrefix(text, c.kept), "%q", text)
			assert.Equal(t, 1, strings.Count(text, "exceeded limit"))
			assert.NotContains(t, text, "dropped")
			assert.Contains(t, text, "the result\n")
		})
	}
}

func TestNothingFollowsTheResult(t *testing.T) {
	for name, add := range map[string]func(*Trace){
		"a warning":          func(trace *Trace) { trace.Warnf("the connection is broken") },
		"the job's output":   func(trace *Trace) { trace.Output([]byte("late\n"), 5) },
		"a service's output": func(trace *Trace) { _, _ = trace.Container("[db] ").Write([]byte("late\n")) },
		"a further step":     func(trace *Trace) { trace.Advance(Cursor{Ended: true}, "late\n") },
	} {
		trace := newTrace(t, 1<<20, false)
		trace.Advance(Cursor{Ended: true}, "the result\n")
		add(trace)
		assert.Equal(t, "the result\n", textOf(t, trace), name)
	}
}

func TestSpoolKeepsEverythingWithAndWithoutADisk(t *testing.T) {
	for _, dir := range []string{t.TempDir(), "/no/such/folder"} {
		t.Setenv("TMPDIR", dir)
		var s spool
		want := bytes.Repeat([]byte("0123456"), spillAt/2)
		for at := 0; at < len(want); at += 1000 {
			s.append(want[at:min(at+1000, len(want))])
		}
		for _, from := range []int{0, spillAt + 1, len(want) - 3} {
			got, err := s.read(int64(from), s.size()-1)
			require.NoError(t, err)
			assert.True(t, bytes.Equal(want[from:len(want)-1], got), "from %d in %s", from, dir)
		}
		s.close()
	}
}

func BenchmarkOutput(b *testing.B) {
	chunk := bytes.Repeat([]byte("go: downloading github.com/example/module v1.2.3 and going on a little longer\n"), 400)
	trace := New(Format{Now: time.Now, Limit: 1 << 60, Timestamps: true, Secrets: Secrets{Values: []string{"hunter2hunter2"}, AllTokens: true}})
	b.SetBytes(int64(len(chunk)))
	for b.Loop() {
		trace.Output(chunk, 0)
		trace.spool.tail = trace.spool.tail[:0]
	}
}
