package driver

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"
	"sync"
	"time"
)

const (
	// protocolVersion covers what a session and a driver that an older manager started say to each
	// other: the files in the private folder, the hub's messages and the markers. It also covers the arguments
	// and files of the boot scripts, since a pod may get a later release's driver. The hello comes from
	// this release's session.sh, so a later version must have that script find out which driver the pod runs.
	protocolVersion = "1"

	beatInterval = 3 * time.Second
	silenceLimit = 12 * time.Second
	helloTimeout = 30 * time.Second
	// A job can write to the session's replies, so one line and all lines together are bounded.
	maxReply   = 1 << 20
	maxReplies = 8 << 20
	// markerRoom is how far the markers of the last stages may take the log past its cap.
	markerRoom = 64 << 10
)

var (
	errSilent      = errors.New("the pod does not answer")
	sessionProgram = compact(sessionScript)
)

// session is one exec stream.
type session struct {
	link   *Link
	stdin  *io.PipeWriter
	cancel context.CancelCauseFunc
	hello  chan struct{}
	heard  chan struct{}
	ended  chan struct{}
	err    error // set before ended is closed
	found  note  // set before hello is closed
	slot   int   // the note file that holds the newest note
}

// open starts a session that lasts as long as life, and waits for its hello until opening ends.
func (l *Link) open(life, opening context.Context, again bool) (*session, error) {
	ctx, cancel := context.WithCancelCause(life)
	stdin, commands := io.Pipe()
	replies, stderr := io.Pipe()
	s := &session{
		link: l, stdin: commands, cancel: cancel,
		hello: make(chan struct{}), heard: make(chan struct{}, 1), ended: make(chan struct{}),
	}
	argv := l.sessionCommand(again)
	stdout := &logWriter{session: s, life: life, turn: make(chan struct{}, 1)}
	result := make(chan error, 1)
	context.AfterFunc(ctx, func() { _ = stdin.Close() })
	go func() {
		result <- l.config.Exec(ctx, argv, stdin, stdout, stderr)
		_ = stderr.Close()
	}()
	go func() {
		defer close(s.ended)
		reason := s.readReplies(replies)
		cause := context.Cause(ctx)
		cancel(nil)
		_ = replies.Close()
		s.err = cmp.Or(reason, cause, <-result, io.ErrUnexpectedEOF)
		stdout.close()
	}()
	select {
	case <-s.hello:
	case <-opening.Done():
	case <-s.ended:
		return nil, s.err
	}
	err := context.Cause(opening)
	if err == nil && l.config.Verify != nil {
		err = l.config.Verify(opening)
	}
	if err != nil {
		cancel(err)
		<-s.ended
		return nil, err
	}
	return s, nil
}

func (l *Link) sessionCommand(again bool) []string {
	c, awaited := l.config, "ready"
	if c.HelperOnly {
		awaited = "log"
	}
	argv := []string{"bash", "-c", sessionProgram, "gitlab-runner-session", c.Layout.Shared, c.Layout.Private, strconv.Itoa(c.Epoch), c.Nonce, awaited}
	if again {
		argv = append(argv, "again")
	}
	if l.unfenced {
		argv = append(argv, "unfenced")
	}
	return argv
}

// readReplies returns what the pod gave as its reason for ending the session, if anything.
func (s *session) readReplies(replies io.Reader) error {
	lines := bufio.NewScanner(io.LimitReader(replies, maxReplies))
	lines.Buffer(nil, maxReply)
	var programSent sync.Once
	for file, greeted := 0, false; lines.Scan(); {
		s.hear()
		verb, rest, _ := strings.Cut(lines.Text(), " ")
		switch {
		case verb == "install" && !greeted:
			programSent.Do(func() { go s.sendProgram() })
		case verb == "note" && !greeted:
			if found, whole := parseNote(rest); whole && found.number > s.found.number {
				s.found, s.slot = found, file
			}
			file++
		case verb == "hello" && !greeted:
			if rest != protocolVersion {
				return fmt.Errorf("the pod's driver speaks another protocol than this runner's, which is %s", protocolVersion)
			}
			greeted = true
			close(s.hello)
		case verb == "ready":
			s.link.onReady()
		case verb == "size":
			size, _ := strconv.ParseInt(strings.TrimSpace(rest), 10, 64)
			s.link.sizeAtStop.CompareAndSwap(math.MaxInt64, size)
		case verb == "usage":
			s.link.takeUsage(rest)
		case verb == "noted":
			number, _ := strconv.Atoi(rest)
			s.link.confirm(number)
		case verb == "superseded":
			return ErrSuperseded
		case verb == "wiped":
			return ErrWiped
		}
	}
	return lines.Err()
}

// sendProgram returns when the pod has taken the driver, or the session has ended.
func (s *session) sendProgram() { _, _ = fmt.Fprintf(s.stdin, "%d\n%s", len(program), program) }

func parseNote(text string) (found note, whole bool) {
	number, data, _ := strings.Cut(text, " ")
	n, err := strconv.Atoi(number)
	return note{n, []byte(data)}, err == nil && json.Valid([]byte(data))
}

func (s *session) hear() {
	select {
	case s.heard <- struct{}{}:
	default:
	}
}

// serve sends the desired state and a heartbeat until the session ends, and returns why it did.
func (s *session) serve() error {
	s.link.connectedAt.Store(new(s.link.config.Clock.Now()))
	defer s.link.connectedAt.Store(nil)
	beats := s.link.config.Clock.NewTicker(beatInterval)
	defer beats.Stop()
	var watching sync.WaitGroup
	defer watching.Wait()
	watching.Go(s.watchSilence)

	var sent desiredState
	var commands bytes.Buffer
	for {
		want := s.link.desired()
		s.encode(&commands, sent, want)
		sent = want
		// A failed write means that the session is ending.
		_, _ = commands.WriteTo(s.stdin)
		commands = bytes.Buffer{}
		select {
		case <-s.link.wake:
		case <-beats.C():
			commands.WriteString("beat\n")
		case <-s.ended:
			return s.err
		}
	}
}

// watchSilence counts ticks rather than time, so that a manager that was itself stalled does not
// blame the pod.
func (s *session) watchSilence() {
	ticks := s.link.config.Clock.NewTicker(beatInterval)
	defer ticks.Stop()
	for silent := time.Duration(0); silent <= silenceLimit; silent += beatInterval {
		select {
		case <-ticks.C():
		case <-s.ended:
			return
		}
		select {
		case <-s.heard:
			silent = 0
		default:
		}
	}
	s.cancel(errSilent)
}

// encode writes the commands that lead from sent to want.
func (s *session) encode(out *bytes.Buffer, sent, want desiredState) {
	if want.follow && !sent.follow {
		fmt.Fprintf(out, "follow %d\n", s.link.decoder.offset)
	}
	if n := want.note; n != sent.note {
		if s.found.number > 0 || sent.note != nil {
			s.slot = 1 - s.slot
		}
		fmt.Fprintf(out, "note %d %d %d\n%s", n.number, s.slot, len(n.data), n.data)
	}
	if stage := want.stage; stage != sent.stage {
		// A shell cannot hold NUL, and its read would not count one.
		script := strings.ReplaceAll(stage.Script, "\x00", "") + "\n"
		fmt.Fprintf(out, "run %d %s %d\n%s", stage.Seq, stage.Container, len(script), script)
	}
	if want.stop != sent.stop {
		fmt.Fprintf(out, "stop %d %d\n", want.stop.seq, int(want.stop.grace.Seconds()))
	}
	if want.abort != sent.abort {
		fmt.Fprintf(out, "abort %d\n", *want.abort)
	}
	if want.measure && !sent.measure {
		out.WriteString("measure\n")
	}
	if want.exit && !sent.exit {
		out.WriteString("exit\n")
	}
}

// logWriter turns one session's stdout into events. An Exec that was cancelled may still be writing
// when it returns, so the next session waits for close.
type logWriter struct {
	session *session
	life    context.Context // Write has no other way to learn that the Link is closed.

	// turn is the lock on closed and on the decoder. It is a channel because Write blocks while it holds it.
	turn   chan struct{}
	closed bool
}

func (w *logWriter) Write(chunk []byte) (int, error) {
	w.turn <- struct{}{}
	defer func() { <-w.turn }()
	l := w.session.link
	if w.closed || !l.desired().follow {
		return 0, errors.New("output from a session that should give none")
	}
	if limit := l.config.OutputLimit; limit > 0 && l.decoder.offset > logCap(limit)+markerRoom {
		w.session.cancel(ErrOverrun)
		return 0, ErrOverrun
	}
	w.session.hear()
	for _, event := range l.decoder.decode(chunk) {
		select {
		case l.events <- event:
		case <-l.discard:
		case <-w.life.Done():
			return 0, errClosed
		}
	}
	return len(chunk), nil
}

func (w *logWriter) close() {
	w.turn <- struct{}{}
	defer func() { <-w.turn }()
	w.closed = true
}
