package job

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/gitlabrunner/gitlab-runner/internal/driver"
	"github.com/gitlabrunner/gitlab-runner/internal/shells"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
	"github.com/gitlabrunner/gitlab-runner/internal/trace"
)

const (
	notesFormat = 1
	// noteTimeout bounds one wait for the pod to confirm its notes. The next wait takes up the same notes,
	// so a slower link only delays the log.
	noteTimeout = 5 * time.Second
	// These are well above what a manager writes.
	maxEntries, maxMarks, maxMessage = 1000, 100, 16 << 10
)

var errNoPod = errors.New("the job has no pod to keep its notes")

// notes is what a job's pod keeps for a successor, in a folder that only the helper mounts. A job's hooks
// can write there, so the notes may decide that job's own log and result, but nothing else.
type notes struct {
	Format  int          `json:"format"`
	Marks   []trace.Mark `json:"marks"`
	Journal []entry      `json:"journal"`
}

// entry is one stage in the journal. Its index there is its number in the pod.
type entry struct {
	Stage   shells.Stage `json:"stage"`
	Started time.Time    `json:"started"`
	// Stop is set before the stage is told to stop, and is its outcome if the stop reaches it.
	Stop    *outcome `json:"stop,omitempty"`
	Outcome *outcome `json:"outcome,omitempty"`
}

// parseNotes refuses whatever a manager would not have written.
func parseNotes(text []byte) (n notes, err error) {
	if text == nil {
		return n, nil
	}
	badOutcome := func(o *outcome) bool {
		if o == nil || o.Failure == nil {
			return o != nil && !o.Cache.IsKnown()
		}
		f := o.Failure
		return !o.Cache.IsKnown() || !f.Reason.IsKnown() || !spec.CauseOf(f).IsKnown() ||
			f.ExitCode < 0 || f.ExitCode > math.MaxUint8 || len(f.Message) > maxMessage
	}
	badEntry := func(e entry) bool { return badOutcome(e.Stop) || badOutcome(e.Outcome) }
	badMark := func(m trace.Mark) bool { return m.Size < 0 || m.Cursor.Offset < 0 }
	if json.Unmarshal(text, &n) != nil || n.Format != notesFormat || len(n.Journal) > maxEntries || len(n.Marks) > maxMarks ||
		slices.ContainsFunc(n.Journal, badEntry) || slices.ContainsFunc(n.Marks, badMark) {
		return notes{}, fmt.Errorf("the notes in the job's pod are damaged, or not in format %d, which this runner reads", notesFormat)
	}
	return n, nil
}

// locate finds a stage by its name among the entries from an index on. So a release that has added or
// dropped a stage still gives each outcome to the right one, and sends no script under a second number.
// A stage that is not there gets the next free number. It is overtaken if a later stage has begun.
func locate(entries []entry, from int, name shells.Stage) (seq int, overtaken bool) {
	rest := entries[from:]
	if i := slices.IndexFunc(rest, func(e entry) bool { return e.Stage == name }); i >= 0 {
		return from + i, false
	}
	return len(entries), slices.ContainsFunc(rest, func(e entry) bool { return titles[e.Stage] != "" || shells.InBuildContainer(e.Stage) })
}

// journal keeps the notes, and the pod's copy of them. It is safe for concurrent use.
type journal struct {
	mu    sync.Mutex
	notes notes
	link  *driver.Link // nil while the job has no pod
}

// attach takes up the notes that the pod behind link has, if it has any.
func (j *journal) attach(link *driver.Link) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.link == link {
		return nil
	}
	found, err := parseNotes(link.LastNote())
	if err != nil {
		return err
	}
	j.link, j.notes.Journal = link, found.Journal
	if j.notes.Marks == nil {
		j.notes.Marks = found.Marks
	}
	return nil
}

func (j *journal) detach() {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.link, j.notes.Journal = nil, nil
}

func (j *journal) marks() []trace.Mark {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.notes.Marks
}

func (j *journal) entries() []entry {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clone(j.notes.Journal)
}

// record replaces an entry, or adds the next. An entry with no outcome is sent to the pod at once. One with an
// outcome can wait for the next notes, since a successor would read that outcome from the pod's log.
func (j *journal) record(seq int, e entry) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.notes.Journal = slices.Replace(j.notes.Journal, seq, min(seq+1, len(j.notes.Journal)), e)
	if e.Outcome == nil {
		j.sendLocked()
	}
}

// checkpoint returns once the pod holds the marks.
func (j *journal) checkpoint(ctx context.Context, marks []trace.Mark) error {
	j.mu.Lock()
	j.notes.Marks = marks
	link := j.link
	if link == nil {
		j.mu.Unlock()
		return errNoPod
	}
	ticket := j.sendLocked()
	j.mu.Unlock()

	ctx, cancel := context.WithTimeout(ctx, noteTimeout)
	defer cancel()
	err := link.Noted(ctx, ticket)
	if err != nil && isClosed(link.Done()) {
		return errNoPod
	}
	return err
}

func (j *journal) sendLocked() (ticket int) {
	j.notes.Format = notesFormat
	text, _ := json.Marshal(&j.notes) // Plain data always encodes.
	return j.link.Note(text)
}
