package job

import (
	"context"
	"encoding/json"
	"fmt"
	"sync"
	"time"

	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/driver"
	"github.com/gitlabrunner/gitlab-runner/internal/shells"
	"github.com/gitlabrunner/gitlab-runner/internal/trace"
)

const (
	notesFormat = 1
	noteTimeout = 2 * time.Second
)

// notes is what a job's pod keeps for a successor, where only the helper can read it.
type notes struct {
	Format  int          `json:"format"`
	Marks   []trace.Mark `json:"marks"`
	Journal []entry      `json:"journal"`
}

// entry is one step of the flow. Its place in the journal is its stage's number in the pod.
type entry struct {
	Stage   shells.Stage `json:"stage"`
	Started time.Time    `json:"started"`
	// Stop is set before the stage is told to stop, and is then its outcome whatever its exit code is.
	Stop    *outcome `json:"stop,omitempty"`
	Outcome *outcome `json:"outcome,omitempty"`
}

// notebook keeps the notes, and the pod's copy of them. It is safe for concurrent use.
type notebook struct {
	mu    sync.Mutex
	notes notes
	link  *driver.Link // nil while the job has no pod
}

// open takes up what the pod behind link has, if anything.
func (n *notebook) open(link *driver.Link) ([]trace.Mark, error) {
	var found notes
	if text := link.LastNote(); text != nil {
		if err := json.Unmarshal(text, &found); err != nil || found.Format != notesFormat {
			return nil, fmt.Errorf("the notes in the job's pod are not in format %d, which this runner reads", notesFormat)
		}
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.link, n.notes.Journal = link, found.Journal
	if n.notes.Marks == nil {
		n.notes.Marks = found.Marks
	}
	return found.Marks, nil
}

// close follows the loss of a pod.
func (n *notebook) close() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.link, n.notes.Journal = nil, nil
}

func (n *notebook) entry(seq int) (entry, bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if seq >= len(n.notes.Journal) {
		return entry{}, false
	}
	return n.notes.Journal[seq], true
}

// record replaces the last entry, or adds one. An entry with an outcome goes to the pod with the next
// note: until then a successor would arrive at that outcome by itself.
func (n *notebook) record(seq int, e entry) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.notes.Journal = append(n.notes.Journal[:seq], e)
	if e.Outcome == nil {
		n.send()
	}
}

// checkpoint returns once the pod holds the marks.
func (n *notebook) checkpoint(ctx context.Context, marks []trace.Mark) error {
	n.mu.Lock()
	n.notes.Marks = marks
	link := n.link
	if link == nil {
		n.mu.Unlock()
		return nil
	}
	ticket := n.send()
	n.mu.Unlock()

	ctx, cancel := context.WithTimeout(ctx, noteTimeout)
	defer cancel()
	return link.Noted(ctx, ticket)
}

// send needs n.mu.
func (n *notebook) send() (ticket int) {
	n.notes.Format = notesFormat
	text, _ := json.Marshal(&n.notes) // plain data always encodes
	return n.link.Note(text)
}
