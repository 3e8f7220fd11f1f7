package harness

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/cluster"
)

// A Runner is an installation of the binary: a folder with a config file and a system ID, and at
// most one `run` process at a time. Two of them are like two manager pods.
type Runner struct {
	// Dir is the home and working folder. TempDir, which starts empty, is TMPDIR.
	Dir, TempDir string
	ConfigFile   string
	Kubeconfig   string
	SystemID     string
	// Address is the listen_address.
	Address string
	// Env holds variables for Start and CLI, which otherwise get only PATH, HOME, TMPDIR, KUBECONFIG,
	// CONFIG_FILE and GORACE.
	Env map[string]string
	// Binary defaults to the one under test, or to its twin with the race detector if the run has one.
	Binary string

	world   *World
	process *os.Process
	exited  chan struct{}
	status  int
}

// Start makes a runner with this config and starts it.
func (w *World) Start(config Config) *Runner {
	w.t.Helper()
	runner := w.NewRunner()
	runner.Configure(config)
	runner.Start()
	return runner
}

// NewRunner makes a runner with a system ID of its own and no config file.
func (w *World) NewRunner() *Runner {
	w.t.Helper()
	dir := filepath.Join(w.Dir, fmt.Sprintf("runner%d", len(w.runners)+1))
	r := &Runner{
		Dir: dir, TempDir: filepath.Join(dir, "tmp"), ConfigFile: filepath.Join(dir, "config.toml"), SystemID: "r_" + randomName(12),
		// A loopback address of its own spares the race for a free port.
		Address: fmt.Sprintf("127.%d.%d.%d:9252", 1+rand.N(254), rand.N(256), 1+rand.N(254)),
		Env:     map[string]string{}, Binary: cmp.Or(os.Getenv(raceRunnerVariable), Binary()), world: w,
	}
	w.must(os.MkdirAll(r.TempDir, 0o755))
	r.WriteFile(".runner_system_id", r.SystemID)
	r.Kubeconfig = r.WriteFile("kubeconfig", w.Cluster.KubeconfigFor(cluster.APIAddress, w.token))
	w.runners = append(w.runners, r)
	return r
}

// Configure writes the config file. A runner that runs reloads it by itself.
func (r *Runner) Configure(config Config) {
	r.world.t.Helper()
	r.WriteFile("config.toml", r.TOML(config))
}

// WriteFile puts a file into Dir atomically and returns its path.
func (r *Runner) WriteFile(name, content string) string {
	r.world.t.Helper()
	return r.world.writeAt(filepath.Join(r.Dir, name), content)
}

// ReadConfig returns the text of the config file.
func (r *Runner) ReadConfig() string {
	r.world.t.Helper()
	text, err := os.ReadFile(r.ConfigFile)
	r.world.must(err)
	return string(text)
}

// Command returns a call of the binary in the runner's environment, for the caller to run.
func (r *Runner) Command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, r.Binary, args...)
	cmd.Dir = r.Dir
	cmd.Env = []string{
		"PATH=" + os.Getenv("PATH"), "HOME=" + r.Dir, "TMPDIR=" + r.TempDir,
		"KUBECONFIG=" + r.Kubeconfig, "CONFIG_FILE=" + r.ConfigFile, "GORACE=" + r.raceOptions(),
	}
	for name, value := range r.Env {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd
}

// CLI runs a command to its end, and returns all that it printed and its exit status.
func (r *Runner) CLI(args ...string) (output string, status int) {
	r.world.t.Helper()
	return r.CLIWithInput("", args...)
}

// CLIWithInput is CLI with text on standard input.
func (r *Runner) CLIWithInput(input string, args ...string) (output string, status int) {
	r.world.t.Helper()
	ctx, cancel := context.WithTimeout(r.world.Ctx, r.world.Patience)
	defer cancel()
	cmd := r.Command(ctx, args...)
	cmd.Stdin = strings.NewReader(input)
	printed, err := cmd.CombinedOutput()
	if cmd.ProcessState == nil || ctx.Err() != nil {
		r.world.fatalf("gitlab-runner %s: %v\n%s", strings.Join(args, " "), err, printed)
	}
	return stripColours(printed), cmd.ProcessState.ExitCode()
}

// Start starts the binary in the background with these arguments; with none, as `run`. After Kill or
// Wait it may be called again, as for a restart on the same disk.
func (r *Runner) Start(args ...string) {
	w := r.world
	w.t.Helper()
	if r.Running() {
		w.fatalf("%s runs already", r.Dir)
	}
	if len(args) == 0 {
		args = []string{"run"}
	}
	log, err := os.OpenFile(r.logFile(), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	w.must(err)
	defer log.Close()
	cmd := r.Command(w.Ctx, args...)
	cmd.Stdout, cmd.Stderr = log, log
	w.must(cmd.Start())
	r.process, r.exited = cmd.Process, make(chan struct{})
	go func() {
		_ = cmd.Wait()
		r.status = cmd.ProcessState.ExitCode()
		close(r.exited)
	}()
}

// Running says whether the process that Start began is still there.
func (r *Runner) Running() bool {
	select {
	case <-r.exited:
		return false
	default:
		return r.process != nil
	}
}

// Signal sends a signal to the process.
func (r *Runner) Signal(signal os.Signal) {
	r.world.t.Helper()
	r.world.must(r.process.Signal(signal))
}

// Kill ends the process with SIGKILL, if it runs, and waits for that.
func (r *Runner) Kill() {
	if r.Running() {
		_ = r.process.Kill()
		<-r.exited
	}
}

// Wait waits for the process to end and returns its exit status, which is -1 after a fatal signal.
func (r *Runner) Wait() int {
	r.world.t.Helper()
	r.world.Until("the runner exits", func() bool { return !r.Running() })
	return r.status
}

func (r *Runner) logFile() string { return r.Dir + ".log" }

var colour = regexp.MustCompile(`\x1b\[[0-9;]*[a-zA-Z]`)

func stripColours(text []byte) string { return string(colour.ReplaceAll(text, nil)) }

// Log returns all that the runner's background processes have printed, without colours.
func (r *Runner) Log() string {
	text, _ := os.ReadFile(r.logFile())
	return stripColours(text)
}

// AwaitLog waits until Log contains text.
func (r *Runner) AwaitLog(text string) {
	r.world.t.Helper()
	r.await(fmt.Sprintf("the runner's log has %q", text), func() bool { return strings.Contains(r.Log(), text) })
}

// await gives up early when the process has ended.
func (r *Runner) await(what string, check func() bool) {
	r.world.t.Helper()
	r.world.Until(what, func() bool { return check() || !r.Running() })
	if !r.Running() && !check() {
		r.world.fatalf("the runner exited with status %d before %s", r.status, what)
	}
}
