package main

import (
	"fmt"
	"os"
	"regexp"
	"time"

	"github.com/stretchr/testify/require"
)

// jobFrame matches code that runs only on behalf of a job.
var jobFrame = regexp.MustCompile(`gitlab-runner/internal/(job|trace|driver|kube/store|kube/pod\.\(\*(Pod|monitor|tracker))|remotecommand|spdystream|websocket`)

func (s *soak) checkLeftovers(idleGoroutines int) {
	s.AwaitNoLeftovers()
	fmt.Println("No pod, Secret or Service is left")
	for _, m := range s.managers {
		s.checkGoroutines(m)
	}
	fmt.Printf("No goroutine of a job is left: %d in all, and %d before the first job\n", s.goroutines(), idleGoroutines)
	s.checkTemporaryFiles()
	fmt.Printf("No temporary file is left, by any of %d managers\n", len(s.runners))
}

func (s *soak) goroutines() (count int) {
	for _, m := range s.managers {
		count += int(m.Metric("go_goroutines"))
	}
	return count
}

func (s *soak) checkGoroutines(m *manager) {
	var stacks string
	for deadline := time.Now().Add(2 * time.Minute); time.Now().Before(deadline); time.Sleep(time.Second) {
		_, stacks = m.Get("/debug/pprof/goroutine?debug=1")
		require.Contains(s.t, stacks, "goroutine profile")
		if !jobFrame.MatchString(stacks) {
			return
		}
	}
	require.FailNow(s.t, "goroutines of finished jobs are left", stacks)
}

func (s *soak) checkTemporaryFiles() {
	for _, runner := range s.runners {
		files, err := os.ReadDir(runner.TempDir)
		require.NoError(s.t, err)
		require.Empty(s.t, files, "files in %s", runner.TempDir)
	}
}
