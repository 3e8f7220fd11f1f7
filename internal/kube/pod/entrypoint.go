package pod

import (
	"context"
	"time"

	"github.com/gitlabrunner/gitlab-runner/internal/backoff"
	"github.com/gitlabrunner/gitlab-runner/internal/driver"
)

// How long an entrypoint gets to run its arguments, and the longest wait between two tries at its shell.
const (
	entrypointPatience = 500 * time.Millisecond
	maxEntrypointWait  = 10 * time.Second
)

// feedEntrypoint types the driver's command into the build container until ctx ends. That serves an entrypoint
// which opens a shell and ignores its arguments. It is repeated because the entrypoint's own programs may
// swallow it. Once the driver runs, nothing reads that input.
func (s *stream) feedEntrypoint(ctx context.Context) {
	opts := s.api.opts
	if !opts.Plan.HonorsEntrypoint || opts.Committed {
		return
	}
	line := "\n" + driver.ExecLine(s.layout.BuildCommand(opts.OutputLimit)) + "\n"
	feed := s.api.fenced(func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, quickCall)
		defer cancel()
		return opts.Client.WriteStdin(ctx, s.api.namespace, s.api.name, driver.Build, line)
	})
	for waits := backoff.New(entrypointPatience, maxEntrypointWait); waits.Wait(ctx) == nil; {
		if err := feed(ctx); err != nil && isExecDenial(err) {
			s.progress.waitFor("the entrypoint has not run its arguments. If it has opened a shell instead, the runner must be allowed to create pods/attach")
		}
	}
}
