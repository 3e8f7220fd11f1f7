package driver

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/utils/clock"
)

// localPod runs both drivers as processes on this machine.
type localPod struct {
	*testing.T
	reconnects atomic.Int32
	layout     Layout
	bin        string
	env        []string
	link       *Link
	seq        int
	end        int64
	exited     sync.WaitGroup

	mu  sync.Mutex
	cut context.CancelFunc
}

func newPod(t *testing.T, shell string) *localPod {
	t.Helper()
	program, err := exec.LookPath(shell)
	if err != nil {
		t.Skipf("no %s on this machine", shell)
	}
	p := &localPod{T: t, layout: Layout{Shared: t.TempDir(), Private: t.TempDir()}, bin: t.TempDir()}
	// The build's driver starts itself anew with the sh that it finds.
	require.NoError(t, os.Symlink(program, filepath.Join(p.bin, "sh")))
	t.Cleanup(p.exited.Wait)
	return p
}

func (p *localPod) start(argv []string) (kill func()) {
	driver := exec.Command(argv[0], argv[1:]...)
	driver.Env = append(os.Environ(), "PATH="+p.bin+":"+os.Getenv("PATH"))
	driver.Env = append(driver.Env, p.env...)
	driver.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	require.NoError(p, driver.Start())
	p.exited.Go(func() { _ = driver.Wait() })
	kill = sync.OnceFunc(func() { _ = syscall.Kill(-driver.Process.Pid, syscall.SIGKILL) })
	p.Cleanup(kill)
	return kill
}

func startPod(t *testing.T, shell string, outputLimit int64) *localPod {
	t.Helper()
	p := newPod(t, shell)
	p.start(p.layout.BuildCommand(outputLimit))
	p.startHelper(outputLimit)
	return p
}

func (p *localPod) startHelper(outputLimit int64) {
	p.env = nil
	p.start(p.layout.HelperCommand(outputLimit))
	p.link = p.dial(0)
	p.link.Follow(0)
}

func (p *localPod) exec(ctx context.Context, argv []string, stdin io.Reader, stdout, stderr io.Writer) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	session := exec.CommandContext(ctx, argv[0], argv[1:]...)
	session.Stdout, session.Stderr, session.WaitDelay = stdout, stderr, time.Second
	session.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	session.Cancel = func() error { return syscall.Kill(-session.Process.Pid, syscall.SIGKILL) }
	if stdin != nil {
		in, err := session.StdinPipe()
		if err != nil {
			return err
		}
		go func() { _, _ = io.Copy(in, stdin) }()
		p.mu.Lock()
		p.cut = cancel
		p.mu.Unlock()
	}
	return session.Run()
}

func (p *localPod) config(epoch int) Config {
	return Config{
		Exec: p.exec, Layout: p.layout, Clock: clock.RealClock{}, Nonce: "nonce", Epoch: epoch,
		OnDisconnect: func(context.Context, error, time.Duration) error { return nil }, OnReconnect: func() { p.reconnects.Add(1) },
	}
}

func (p *localPod) dial(epoch int) *Link {
	link, err := Dial(p.Context(), p.config(epoch))
	require.NoError(p, err)
	p.Cleanup(link.Close)
	return link
}

// run runs a stage, and shows its output so far to each watcher until that returns true.
func (p *localPod) run(container, script string, watchers ...func(output string) bool) (string, Marker) {
	p.seq++
	p.link.Start(Stage{Seq: p.seq, Container: container, Script: script})
	var output strings.Builder
	for {
		select {
		case event := <-p.link.Events():
			p.end = event.End
			if event.Marker != nil && event.Marker.Seq == p.seq {
				return output.String(), *event.Marker
			}
			output.Write(event.Output)
			watchers = slices.DeleteFunc(watchers, func(watch func(string) bool) bool { return watch(output.String()) })
		case <-time.After(time.Minute):
			p.Fatalf("stage %d did not end; it printed %q", p.seq, output.String())
		}
	}
}

func once(text string, action func()) func(string) bool {
	return func(output string) bool {
		if strings.Contains(output, text) {
			action()
			return true
		}
		return false
	}
}

func eachShell(t *testing.T, test func(*testing.T, *localPod)) {
	t.Parallel()
	for _, shell := range []string{"bash", "dash", "busybox"} {
		t.Run(shell, func(t *testing.T) {
			t.Parallel()
			test(t, startPod(t, shell, 1<<20))
		})
	}
}

func TestStages(t *testing.T) {
	eachShell(t, func(t *testing.T, p *localPod) {
		for name, c := range map[string]struct {
			script, output string
			code           int
		}{
			"merges stderr":               {"echo a; echo b >&2; exit 42", "a\nb\n", 42},
			"reopening stderr is safe":    {"echo a; echo b >/dev/stderr; echo c", "a\nb\nc\n", 0},
			"needs no last newline":       {"printf 'é\\0x'", "é\x00x", 0},
			"starts with NUL":             {"printf '\\0'", "\x00", 0},
			"sees nothing of the driver":  {"echo ${_folder:-none}", "none\n", 0},
			"has no input":                {"cat; echo end", "end\n", 0},
			"keeps kill 0 to itself":      {"trap 'kill 0' EXIT; echo a", "a\n", 143},
			"can be interrupted":          {"kill -INT $$; echo ignored", "", 130},
			"holds none of our FIFOs":     {"for n in 3 4 5 6 7 8 9; do (: >&$n) 2>/dev/null && echo $n; done; true", "", 0},
			"has write-only output":       {"read -r x <&2 2>/dev/null; echo $(($(sed -n 's/^flags://p' /proc/self/fdinfo/2) & 3))", "1\n", 0},
			"does not wait for a daemon":  {"sleep 3 & echo a", "a\n", 0},
			"cannot end by a look-alike":  {"printf '\\036other 1 0 none;\\n'; exit 3", "\036other 1 0 none;\n", 3},
			"may be larger than a buffer": {strings.Repeat(": 0123456789\n", 20_000) + "echo a", "a\n", 0},
		} {
			t.Run(name, func(sub *testing.T) {
				// A stage that hangs must fail the test whose goroutine this is.
				p.T = sub
				defer func() { p.T = t }()
				for _, container := range []string{Build, Helper} {
					output, marker := p.run(container, c.script)
					assert.Equal(sub, c.output, output, container)
					assert.Equal(sub, c.code, marker.ExitCode, container)
				}
			})
		}
		p.link.Exit()
		p.exited.Wait()
	})
}

func TestEveryByteComesThrough(t *testing.T) {
	t.Parallel()
	p := startPod(t, "sh", 1<<20)
	var text, escaped strings.Builder
	for b := 1; b < 256; b++ {
		text.WriteString(string([]byte{byte(b), 1, byte(b)}))
		fmt.Fprintf(&escaped, `\%03o\001\%03o`, b, b)
	}
	for _, times := range []int{1, 6} {
		output, _ := p.run(Build, "printf '"+strings.Repeat(escaped.String(), times)+"'")
		assert.Equal(t, strings.Repeat(text.String(), times), output)
	}
}

func TestStopEndsAChildThatIgnoresSIGTERM(t *testing.T) {
	eachShell(t, func(t *testing.T, p *localPod) {
		// With job control the child is in a process group of its own, as under GNU timeout.
		script := `set -m; (trap '' TERM; echo on; while :; do echo tick; sleep 0.05; done) & wait`
		_, marker := p.run(Build, script, once("on", func() { p.link.Stop(p.seq, time.Second) }))
		assert.Equal(t, Marker{Seq: 1, ExitCode: 143, Reason: Stopped}, marker)
		end := p.end
		output, _ := p.run(Build, "sleep 0.3")
		assert.Positive(t, p.link.SizeAtStop())
		assert.Less(t, p.link.SizeAtStop(), end)
		assert.Empty(t, output, "the child outlived its stage")
	})
}

func TestStopLetsChildrenCleanUp(t *testing.T) {
	eachShell(t, func(t *testing.T, p *localPod) {
		script := `(trap 'sleep 0.3; echo tidy; exit' TERM; echo on; while :; do sleep 0.05; done) & wait`
		output, _ := p.run(Build, script, once("on", func() { p.link.Stop(p.seq, 5*time.Second) }))
		assert.Contains(t, output, "tidy")
	})
}

func TestSurvivesAnEmptiedFolder(t *testing.T) {
	eachShell(t, func(t *testing.T, p *localPod) {
		output, marker := p.run(Build, "rm "+p.layout.Shared+"/*; echo a")
		assert.Equal(t, "a\n", output)
		assert.Equal(t, Wiped, marker.Reason)
		output, _ = p.run(Build, "echo b")
		assert.Equal(t, "b\n", output)
	})
}

func TestUnwritableScriptEndsItsStage(t *testing.T) {
	t.Parallel()
	p := startPod(t, "sh", 0)
	require.NoError(t, os.RemoveAll(p.layout.Shared))
	_, marker := p.run(Build, "true")
	assert.Equal(t, Marker{Seq: 1, ExitCode: 1, Reason: Unwritten}, marker)
}

func TestLogIsCapped(t *testing.T) {
	t.Parallel()
	p := startPod(t, "sh", 0)
	output, marker := p.run(Build, "head -c 20000000 /dev/zero; exit 7")
	assert.Len(t, output, 1<<20)
	assert.Equal(t, 7, marker.ExitCode)
	_, marker = p.run(Helper, "echo more; exit 8")
	assert.Equal(t, 8, marker.ExitCode)
	log, err := os.Stat(filepath.Join(p.layout.Private, "log"))
	require.NoError(t, err)
	assert.Less(t, log.Size(), int64(1<<20+200))
}

func TestCutStreamsLoseAndRepeatNothing(t *testing.T) {
	t.Parallel()
	p := startPod(t, "sh", 1<<20)
	cut := func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.cut()
	}
	output, _ := p.run(Build, "for i in $(seq 60); do echo $i; sleep 0.02; done", once("5\n", cut), once("25\n", cut), once("45\n", cut))
	var want strings.Builder
	for i := range 60 {
		want.WriteString(strconv.Itoa(i+1) + "\n")
	}
	assert.Equal(t, want.String(), output)
	assert.Positive(t, p.reconnects.Load())
}

func TestTakeover(t *testing.T) {
	t.Parallel()
	p := startPod(t, "sh", 1<<20)
	p.run(Build, "echo first")
	offset, old := p.end, p.link
	p.run(Build, "echo second")
	for _, text := range []string{`"a"`, `"b"`, `"c"`} {
		require.NoError(t, old.Noted(t.Context(), old.Note([]byte(text))))
	}
	beat, err := Probe(t.Context(), p.exec, p.layout)
	require.NoError(t, err)
	assert.True(t, beat.Connected)

	p.link = p.dial(2)
	assert.Equal(t, `"c"`, string(p.link.LastNote()))
	require.ErrorIs(t, old.Noted(t.Context(), old.Note([]byte(`"late"`))), ErrSuperseded)
	_, err = Dial(t.Context(), p.config(1))
	require.ErrorIs(t, err, ErrSuperseded)

	p.link.Follow(offset)
	p.seq--
	output, _ := p.run(Build, "echo a second time")
	assert.Equal(t, "second\n", output)
	output, _ = p.run(Build, "echo third")
	assert.Equal(t, "third\n", output)
}

// The pod cannot tell that a connection is half open, so its session lingers beside the next one.
func TestALingeringSessionGivesWayToTheNext(t *testing.T) {
	t.Parallel()
	p := newPod(t, "sh")
	p.start(p.layout.BuildCommand(1 << 20))
	p.start(p.layout.HelperCommand(1 << 20))
	ended := errors.New("the session has ended")
	config := p.config(0)
	config.OnDisconnect = func(context.Context, error, time.Duration) error { return ended }
	lingering, err := Dial(t.Context(), config)
	require.NoError(t, err)
	t.Cleanup(lingering.Close)
	p.link = lingering
	p.link.Follow(0)
	p.run(Helper, "echo first")
	lingering.Discard()

	p.link = p.dial(0)
	p.link.Follow(p.end)
	for stages := 0; ; stages++ {
		output, _ := p.run(Helper, "echo next")
		require.Equal(t, "next\n", output)
		select {
		case <-lingering.Done():
			assert.ErrorIs(t, lingering.Err(), ended)
			return
		default:
			require.Less(t, stages, 200, "the lingering session still follows the log")
		}
	}
}

func TestAForgedEpochDoesNotEndTheOwnersLink(t *testing.T) {
	t.Parallel()
	p := startPod(t, "sh", 1<<20)
	p.link.Close()
	config := p.config(1)
	config.CheckOwner = func(context.Context) error { return nil }
	for _, when := range []string{"while attached", "before the attach"} {
		link, err := Dial(t.Context(), config)
		require.NoError(t, err, when)
		p.link = link
		link.Follow(p.end)
		p.run(Helper, ": >"+p.layout.Private+"/retired.1")
		output, _ := p.run(Build, "echo next")
		assert.Equal(t, "next\n", output, when)
		link.Close()
	}
}

func TestTheHelperWorksWithoutTheBuildContainer(t *testing.T) {
	t.Parallel()
	p := newPod(t, "sh")
	p.start(p.layout.HelperCommand(1 << 20))
	config := p.config(0)
	config.HelperOnly = true
	link, err := Dial(t.Context(), config)
	require.NoError(t, err)
	t.Cleanup(link.Close)
	p.link = link
	link.Follow(0)
	output, _ := p.run(Helper, "echo early")
	assert.Equal(t, "early\n", output)
	select {
	case <-link.Ready():
		t.Fatal("the build container is ready before it has started")
	default:
	}

	kill := p.start(p.layout.BuildCommand(1 << 20))
	<-link.Ready()
	output, marker := p.run(Build, "echo last words; sleep 1", once("words", func() {
		kill()
		link.Abort(p.seq)
	}))
	assert.Equal(t, "last words\n", output)
	assert.Equal(t, Aborted, marker.Reason)
	output, _ = p.run(Helper, "echo late")
	assert.Equal(t, "late\n", output)
}

// A pod may wait for minutes, as when its manager has died.
func TestWaitingForTheDriverStartsOneSleepAtATime(t *testing.T) {
	t.Parallel()
	p := newPod(t, "dash")
	realSleep, err := exec.LookPath("sleep")
	require.NoError(t, err)
	calls := filepath.Join(t.TempDir(), "calls")
	sleep := "#!/bin/sh\necho begin >>" + calls + "; " + realSleep + " 0.01; echo end >>" + calls + "\n"
	require.NoError(t, os.WriteFile(filepath.Join(p.bin, "sleep"), []byte(sleep), 0o700))
	require.NoError(t, syscall.Mkfifo(filepath.Join(p.layout.Shared, "events"), 0o600))
	p.start(p.layout.BuildCommand(1 << 20))

	want, got := strings.Repeat("begin\nend\n", 30), []byte(nil)
	require.Eventually(t, func() bool {
		got, _ = os.ReadFile(calls)
		return len(got) >= len(want)
	}, time.Minute, 50*time.Millisecond)
	assert.Equal(t, want, string(got[:len(want)]))
}

func TestASessionThatBreaksOffWhileBringingTheDriverSpoilsNothing(t *testing.T) {
	t.Parallel()
	p := newPod(t, "sh")
	p.start(p.layout.BuildCommand(1 << 20))
	p.start(p.layout.HelperCommand(1 << 20))
	config := p.config(0)
	config.Exec = func(ctx context.Context, argv []string, stdin io.Reader, stdout, stderr io.Writer) error {
		session := exec.CommandContext(ctx, argv[0], argv[1:]...)
		session.Stdin, session.Stdout, session.Stderr = io.LimitReader(stdin, int64(len(program)/2)), stdout, stderr
		return session.Run()
	}
	_, err := Dial(t.Context(), config)
	require.Error(t, err)

	p.link = p.dial(0)
	p.link.Follow(0)
	output, _ := p.run(Build, "echo whole")
	assert.Equal(t, "whole\n", output)
}

func TestAJobCannotFloodTheManager(t *testing.T) {
	t.Parallel()
	p := startPod(t, "sh", 1)
	p.link.Close()
	config := p.config(0)
	config.OutputLimit = 1
	link, err := Dial(t.Context(), config)
	require.NoError(t, err)
	link.Follow(0)
	link.Discard()
	link.Start(Stage{Seq: 1, Container: Helper, Script: "head -c 3000000 /dev/zero >>" + p.layout.Private + "/log"})
	<-link.Done()
	require.ErrorIs(t, link.Err(), ErrOverrun)

	require.NoError(t, os.WriteFile(p.layout.Private+"/beat", []byte(strings.Repeat("1", 200)+" 1\n"), 0o600))
	_, err = Probe(t.Context(), p.exec, p.layout)
	require.ErrorContains(t, err, "too long")
}
