package harness

import (
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// A Terminal is a pseudo-terminal with a command in it, seen from the user's side.
type Terminal struct {
	world        *World
	user, device *os.File
	screen       string
	command      *exec.Cmd
}

// InTerminal starts the binary in a new terminal of 24 rows and 80 columns.
func (r *Runner) InTerminal(args ...string) *Terminal {
	w := r.world
	w.t.Helper()
	user, err := os.OpenFile("/dev/ptmx", os.O_RDWR|syscall.O_NOCTTY, 0)
	w.must(err)
	w.must(unix.IoctlSetPointerInt(int(user.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(user.Fd()), unix.TIOCGPTN)
	w.must(err)
	device, err := os.OpenFile("/dev/pts/"+strconv.Itoa(number), os.O_RDWR|syscall.O_NOCTTY, 0)
	w.must(err)
	screen, err := os.CreateTemp(w.Dir, "screen")
	w.must(err)
	go func() {
		defer screen.Close()
		_, _ = io.Copy(screen, user)
	}()

	t := &Terminal{world: w, user: user, device: device, screen: screen.Name(), command: r.Command(w.Ctx, args...)}
	t.Resize(24, 80)
	t.command.Stdin, t.command.Stdout, t.command.Stderr = device, device, device
	t.command.SysProcAttr.Setsid, t.command.SysProcAttr.Setctty = true, true
	w.must(t.command.Start())
	w.t.Cleanup(func() {
		_, _, _ = t.command.Process.Kill(), device.Close(), user.Close()
		if w.t.Failed() {
			w.t.Logf("The terminal showed:\n%s", t.Screen())
		}
	})
	return t
}

// Type sends keys.
func (t *Terminal) Type(keys string) {
	_, err := t.user.WriteString(keys)
	t.world.must(err)
}

// Screen returns all that the terminal has shown.
func (t *Terminal) Screen() string {
	text, _ := os.ReadFile(t.screen)
	return string(text)
}

// Await waits until the terminal has shown text.
func (t *Terminal) Await(text string) {
	t.world.t.Helper()
	t.world.Until("the terminal shows "+text, func() bool { return strings.Contains(t.Screen(), text) })
}

// Resize changes the window's size.
func (t *Terminal) Resize(rows, columns uint16) {
	t.world.must(unix.IoctlSetWinsize(int(t.user.Fd()), unix.TIOCSWINSZ, &unix.Winsize{Row: rows, Col: columns}))
}

// IsRaw reports whether keys reach the command one by one.
func (t *Terminal) IsRaw() bool {
	state, err := unix.IoctlGetTermios(int(t.device.Fd()), unix.TCGETS)
	t.world.must(err)
	return state.Lflag&unix.ICANON == 0
}

// Wait returns the command's exit status.
func (t *Terminal) Wait() int {
	_ = t.command.Wait()
	return t.command.ProcessState.ExitCode()
}
