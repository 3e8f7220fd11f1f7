package driver

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// keepOnly leaves the next driver no other programs on its PATH than sh and these.
func (p *localPod) keepOnly(programs ...string) {
	for _, name := range programs {
		program, err := exec.LookPath(name)
		require.NoError(p, err)
		require.NoError(p, os.Symlink(program, filepath.Join(p.bin, name)))
	}
	p.env = append(p.env, "PATH="+p.bin)
}

func (p *localPod) stopWith(grace time.Duration) func(string) bool {
	return once("on", func() { p.link.Stop(p.seq, grace) })
}

func TestNonblockingOutputStaysWithItsStage(t *testing.T) {
	eachShell(t, func(t *testing.T, p *localPod) {
		for _, container := range []string{Helper, Build} {
			const flag = "echo $(($(sed -n 's/^flags://p' /proc/self/fdinfo/2) & 04000))"
			output, _ := p.run(container, "dd oflag=nonblock count=0 status=none; sleep 0.1; "+flag+"; sleep 5 &")
			require.Equal(t, "2048\n", output)
			output, marker := p.run(container, flag+"; head -c 500000 /dev/zero")
			assert.Equal(t, "0\n"+strings.Repeat("\x00", 500000), output)
			assert.Equal(t, Marker{Seq: p.seq, Reason: "none"}, marker)
		}
	})
}

func TestADaemonsOutputReachesALaterStage(t *testing.T) {
	eachShell(t, func(t *testing.T, p *localPod) {
		folder := t.TempDir()
		p.run(Build, "cd "+folder+"; mkfifo go done; (read -r <go; echo late; echo >done) &")
		output, _ := p.run(Build, "cd "+folder+"; echo >go; read -r <done")
		assert.Equal(t, "late\n", output)
	})
}

// Each marker is cut in two by the copy, sooner or later, while the other container prints.
func TestADaemonInOneContainerSpoilsNoMarkerOfTheOther(t *testing.T) {
	t.Parallel()
	p := startPod(t, "sh", 100<<20)
	p.run(Helper, "for i in $(seq 1000); do echo chatter; sleep 0.001; done &")
	for length := 4060; length < 4096; length += 2 {
		output, marker := p.run(Build, "printf %"+strconv.Itoa(length)+"s")
		assert.Equal(t, strings.Repeat(" ", length), strings.ReplaceAll(output, "chatter\n", ""))
		assert.Zero(t, marker.ExitCode)
	}
}

func TestOnlyTheJobsShellReadsBashEnv(t *testing.T) {
	t.Parallel()
	for name, programs := range map[string][]string{"with setsid": {"setsid", "cat", "sleep"}, "with nothing but a shell": nil} {
		for _, shell := range []string{"bash", "dash"} {
			t.Run(name+", "+shell, func(t *testing.T) {
				t.Parallel()
				p := newPod(t, shell)
				startup := filepath.Join(t.TempDir(), "startup")
				require.NoError(t, os.WriteFile(startup, []byte(`echo "read with $# arguments" >>`+startup+".log"), 0o600))
				p.keepOnly(programs...)
				p.env = append(p.env, "BASH_ENV="+startup)
				p.start(p.layout.BuildCommand(0))
				p.startHelper(0)

				output, _ := p.run(Build, `printf '%s\n' "$(<`+startup+`.log)"`)
				assert.Equal(t, "read with 0 arguments\n", output)
				output, marker := p.run(Build, "echo on; while :; do :; done", p.stopWith(time.Second))
				assert.Equal(t, "on\n", output)
				assert.Equal(t, Stopped, marker.Reason)
			})
		}
	}
}

func TestTheImagesEnvironmentReachesTheStage(t *testing.T) {
	t.Parallel()
	for name, programs := range map[string][]string{"with setsid": {"setsid", "cat", "sleep"}, "with nothing but a shell": nil} {
		for _, shell := range []string{"bash", "dash"} {
			t.Run(name+", "+shell, func(t *testing.T) {
				t.Parallel()
				p := newPod(t, shell)
				p.keepOnly(programs...)
				p.env = append(p.env, "SHELLOPTS=errexit:nounset")
				// Every word of the driver is tried as a variable's name.
				words := slices.Compact(slices.Sorted(slices.Values(regexp.MustCompile(`\b[a-z]+\b`).FindAllString(stageScript+usageScript+serveScript+buildScript, -1))))
				script := `[[ $SHELLOPTS != *posix* && $- != *m* ]] || echo "$SHELLOPTS"`
				for _, word := range words {
					p.env = append(p.env, word+"=image")
					script += "\n[[ $" + word + " == image ]] || echo " + word
				}
				p.start(p.layout.BuildCommand(0))
				p.startHelper(0)

				p.run(Build, "exit 1")
				output, marker := p.run(Build, script)
				assert.Empty(t, output)
				assert.Zero(t, marker.ExitCode)
			})
		}
	}
}

func TestWhatKeepsAShellFromStartingReachesTheLog(t *testing.T) {
	t.Parallel()
	p := newPod(t, "dash")
	p.keepOnly("cat", "sleep")
	require.NoError(t, os.WriteFile(filepath.Join(p.bin, "setsid"), []byte("#!/missing/loader\n"), 0o700))
	p.start(p.layout.BuildCommand(0))
	p.startHelper(0)
	output, marker := p.run(Build, "true")
	assert.Contains(t, output, "setsid")
	assert.Equal(t, 127, marker.ExitCode)
}

// A slow sleep stands in for the time that it takes to look at many processes.
func TestTheGraceOfAStopIsCountedByTheClock(t *testing.T) {
	t.Parallel()
	p := newPod(t, "dash")
	p.keepOnly("cat", "setsid")
	calls := filepath.Join(t.TempDir(), "calls")
	slow := "#!/bin/sh\necho $1 >>" + calls + "\nexec /bin/sleep 1\n"
	require.NoError(t, os.WriteFile(filepath.Join(p.bin, "sleep"), []byte(slow), 0o700))
	p.start(p.layout.BuildCommand(0))
	p.startHelper(0)

	var before []byte
	_, marker := p.run(Build, "trap '' TERM; echo on; /bin/sleep 100", once("on", func() {
		before, _ = os.ReadFile(calls)
		p.link.Stop(p.seq, 2*time.Second)
	}))
	assert.Equal(t, Marker{Seq: 1, ExitCode: 137, Reason: Stopped}, marker)
	after, err := os.ReadFile(calls)
	require.NoError(t, err)
	assert.Contains(t, []int{1, 2}, strings.Count(string(after[len(before):]), "0.05"))
}

// Under gVisor and Kata the two containers see the same regular files, but each has its own FIFOs.
func TestFIFOsNeedNotCross(t *testing.T) {
	t.Parallel()
	// The build container may have to make its FIFOs, or may find some that lead nowhere.
	for _, c := range []struct {
		shell string
		found []string
	}{{"bash", nil}, {"dash", nil}, {"busybox", nil}, {"dash", []string{"queue", "pipe", "events"}}} {
		t.Run(c.shell+", finding "+strconv.Itoa(len(c.found)), func(t *testing.T) {
			t.Parallel()
			p := newPod(t, c.shell)
			sandbox := Layout{Shared: t.TempDir()}
			for _, name := range c.found {
				require.NoError(t, syscall.Mkfifo(filepath.Join(sandbox.Shared, name), 0o600))
			}
			for _, name := range []string{"driver", "driver.written", "work", "output", "reports", "1.sh", "2.sh"} {
				require.NoError(t, os.Symlink(filepath.Join(p.layout.Shared, name), filepath.Join(sandbox.Shared, name)))
			}
			p.start(sandbox.BuildCommand(1 << 20))
			p.startHelper(1 << 20)

			output, marker := p.run(Build, "head -c 300000 /dev/zero; exit 3")
			assert.Len(t, output, 300000)
			assert.Equal(t, 3, marker.ExitCode)
			_, marker = p.run(Build, "echo on; sleep 100", p.stopWith(time.Second))
			assert.Equal(t, Stopped, marker.Reason)
			p.link.Exit()
			p.exited.Wait()
		})
	}
}

// An entrypoint may read some lines of its input before it opens a shell there.
func TestTheTypedCommandIsOneLine(t *testing.T) {
	assert.NotContains(t, ExecLine(Layout{Shared: "/scripts"}.BuildCommand(1)), "\n")
}

func TestTheBuildContainerCannotCommandTheHub(t *testing.T) {
	eachShell(t, func(t *testing.T, p *localPod) {
		news := filepath.Join(p.layout.Shared, "news")
		output, marker := p.run(Build, "test -p "+news+" && printf ' done 1 7 aborted\\n exit\\n' >"+news+" && sleep 0.2 && echo alive")
		assert.Equal(t, "alive\n", output)
		assert.Zero(t, marker.ExitCode)
	})
}

// The driver's processes are those in the process group of the stage's parent. The script kills them by
// their IDs, but for those that the case spares.
func TestAJobThatKillsTheDriver(t *testing.T) {
	t.Parallel()
	const kill = `read -r _ _ _ _ main _ </proc/$PPID/stat
for stat in /proc/[0-9]*/stat; do
	read -r pid name _ _ group _ 2>/dev/null <$stat && [ "$group" = "$main" ] && [ $pid != $main ] && [[ CHOICE ]] && victims+=" $pid"
done
kill -SIGNAL $victims; sleep 0.2; echo alive`
	for name, c := range map[string]struct {
		signal, choice string
		goesOn         bool
	}{
		"SIGTERM to all":                {"TERM", "1", true},
		"SIGKILL to cat":                {"KILL", "$name = '(cat)'", true},
		"SIGKILL to the other shells":   {"KILL", "$name != '(cat)' && $pid != $PPID", true},
		"SIGKILL to all":                {"KILL", "1", false},
		"SIGKILL to the parent":         {"KILL", "$pid = $PPID", false},
		"SIGKILL to all but the parent": {"KILL", "$pid != $PPID", false},
	} {
		for _, shell := range []string{"bash", "dash"} {
			t.Run(name+", "+shell, func(t *testing.T) {
				t.Parallel()
				p := startPod(t, shell, 1<<20)
				script := strings.NewReplacer("SIGNAL", c.signal, "CHOICE", c.choice).Replace(kill)
				if c.goesOn {
					output, _ := p.run(Build, script)
					assert.Equal(t, "alive\n", output)
					_, marker := p.run(Build, "echo on; sleep 100", p.stopWith(time.Second))
					assert.Equal(t, Stopped, marker.Reason)
					return
				}
				output, _ := p.run(Build, script, once("cannot go on", func() { p.link.Abort(p.seq) }))
				assert.Contains(t, output, "The runner's own shells in this container were killed")
			})
		}
	}
}
