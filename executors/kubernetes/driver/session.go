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
	"strconv"
	"strings"
	"sync"
	"time"
)

const (
	// protocolVersion covers what a session and a driver that an older manager started say to each
	// other: the files in the private folder, the hub's messages and the markers.
	protocolVersion = "1"

	beatInterval = 3 * time.Second
	silenceLimit = 12 * time.Second
	maxReply     = 1 << 20
)

var errSilent = fmt.Errorf("the pod has not answered for %s", silenceLimit)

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

func (l *Link) open(life context.Context, again bool) *session {
	ctx, cancel := context.WithCancelCause(life)
	stdin, commands := io.Pipe()
	replies, stderr := io.Pipe()
	s := &session{
		link: l, stdin: commands, cancel: cancel,
		hello: make(chan struct{}), heard: make(chan struct{}, 1), ended: make(chan struct{}),
	}
	c := l.config
	argv := []string{"bash", "-c", compact(sessionScript), "gitlab-runner-session", c.Layout.Shared, c.Layout.Private, strconv.Itoa(c.Epoch), c.Nonce}
	if again {
		argv = append(argv, "again")
	}
	stdout := &logWriter{session: s, life: life}
	result := make(chan error, 1)
	context.AfterFunc(ctx, func() { _ = stdin.Close() })
	go func() {
		result <- c.Exec(ctx, argv, stdin, stdout, stderr)
		_ = stderr.Close()
	}()
	go func() {
		defer close(s.ended)
		verdict := s.readReplies(replies)
		cause := context.Cause(ctx)
		cancel(nil)
		_ = replies.Close()
		s.err = cmp.Or(verdict, cause, <-result, io.ErrUnexpectedEOF)
		stdout.retire()
	}()
	return s
}

// greeted waits for the session's hello. On failure the session is over.
func (s *session) greeted(ctx context.Context) error {
	select {
	case <-s.hello:
		return nil
	case <-ctx.Done():
		s.cancel(context.Cause(ctx))
		<-s.ended
	case <-s.ended:
	}
	return s.err
}

// readReplies returns what the pod gave as its reason for ending the session, if anything.
func (s *session) readReplies(replies io.Reader) error {
	lines := bufio.NewScanner(replies)
	lines.Buffer(nil, maxReply)
	greet := sync.OnceFunc(func() { close(s.hello) })
	for file := 0; lines.Scan(); {
		s.hear()
		switch verb, rest, _ := strings.Cut(lines.Text(), " "); verb {
		case "note":
			if found, whole := parseNote(rest); whole && found.number > s.found.number {
				s.found, s.slot = found, file
			}
			file++
		case "hello":
			if rest != protocolVersion {
				return fmt.Errorf("the pod's driver speaks protocol %q, and this runner %s", rest, protocolVersion)
			}
			greet()
		case "noted":
			number, _ := strconv.Atoi(rest)
			s.link.confirm(number)
		case "superseded":
			return ErrSuperseded
		case "wiped":
			return ErrWiped
		}
	}
	return lines.Err()
}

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

// serve sends the link's wishes and a heartbeat until the session ends, and returns why it did.
func (s *session) serve() error {
	beats := s.link.config.Clock.NewTicker(beatInterval)
	defer beats.Stop()
	var watching sync.WaitGroup
	defer watching.Wait()
	watching.Go(s.watchSilence)

	var sent wishes
	var commands bytes.Buffer
	for {
		want := s.link.wishes()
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
func (s *session) encode(out *bytes.Buffer, sent, want wishes) {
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
	if want.exit && !sent.exit {
		out.WriteString("exit\n")
	}
}

// logWriter turns one session's stdout into events. An Exec that was cancelled may still be writing
// when it returns, so the next session waits for retire.
type logWriter struct {
	session *session
	life    context.Context //nolint:containedctx // Write has no other way to learn that the Link is closed

	mu      sync.Mutex
	retired bool
}

func (w *logWriter) Write(chunk []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	l := w.session.link
	if w.retired || !l.wishes().follow {
		return 0, errors.New("output from a session that should give none")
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

func (w *logWriter) retire() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.retired = true
}
