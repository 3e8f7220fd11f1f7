package driver

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

// transcript decodes log in chunks of the given size, and shows markers as <SEQ CODE REASON @END>.
func transcript(log string, size int) string {
	d := newDecoder("n1", 100)
	var out strings.Builder
	for chunk := range slices.Chunk([]byte(log), size) {
		for _, event := range d.decode(chunk) {
			out.Write(event.Output)
			if m := event.Marker; m != nil {
				fmt.Fprintf(&out, "<%d %d %s @%d>", m.Seq, m.ExitCode, m.Reason, event.End)
			}
		}
	}
	return out.String()
}

var logs = map[string]struct{ log, want string }{
	"marker after a line":      {"a\n\036n1 3 0 none;\nb", "a\n<3 0 none @116>b"},
	"marker within a line":     {"a\036n1 3 137 oom;\n", "a<3 137 oom @116>"},
	"another nonce is output":  {"\036n2 3 0 none;\n", "\036n2 3 0 none;\n"},
	"separator is output":      {"\036\036\036x", "\036\036\036x"},
	"cut marker is not an end": {"\036n1 3 1\036n1 -1 0 full;\n", "\036n1 3 1<-1 0 full @122>"},
	"half a marker is held":    {"a\036n1 3", "a"},
}

func TestDecoder(t *testing.T) {
	for name, c := range logs {
		t.Run(name, func(t *testing.T) {
			for _, size := range []int{1, 2, 5, 1000} {
				assert.Equal(t, c.want, transcript(c.log, size), "in chunks of %d", size)
			}
		})
	}
}

func FuzzDecoder(f *testing.F) {
	for _, c := range logs {
		f.Add(c.log, uint8(1))
	}
	f.Fuzz(func(t *testing.T, log string, size uint8) {
		assert.Equal(t, transcript(log, len(log)+1), transcript(log, int(size)+1))
	})
}
