package main

import (
	"os"
	"regexp"
	"time"

	"github.com/stretchr/testify/require"
)

// jobFrame matches code that runs only on behalf of a job.
var jobFrame = regexp.MustCompile(`gitlab-runner/(internal/(job|trace)|executors/kubernetes/driver)\.|remotecommand|spdystream|websocket`)

func (s *soak) goroutines() int { return int(s.manager().Metric("go_goroutines")) }

func (s *soak) checkGoroutines() {
	var stacks string
	for deadline := time.Now().Add(2 * time.Minute); time.Now().Before(deadline); time.Sleep(time.Second) {
		_, stacks = s.manager().Get("/debug/pprof/goroutine?debug=1")
		require.Contains(s.t, stacks, "goroutine profile")
		if !jobFrame.MatchString(stacks) {
			return
		}
	}
	require.FailNow(s.t, "goroutines of finished jobs are left", stacks)
}

func (s *soak) checkTemporaryFiles() {
	for _, manager := range s.managers {
		files, err := os.ReadDir(manager.TempDir)
		require.NoError(s.t, err)
		require.Empty(s.t, files, "files in %s", manager.TempDir)
	}
}
