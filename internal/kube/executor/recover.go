package executor

import (
	"context"
	"sync"
	"time"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/internal/backoff"
	"github.com/gitlabrunner/gitlab-runner/internal/kube/recovery"
	"github.com/gitlabrunner/gitlab-runner/internal/kube/store"
)

// previousTokenScan is how long jobs are looked for under a previous token, from when all have first been seen.
const previousTokenScan = 3 * store.TakeoverAfter

// Recover looks for jobs whose manager has gone, until ctx ends. It claims each and hands it to adopt, which
// must not block and must have it run. synced is called when the jobs that were there at the start have been seen.
func (e *Executor) Recover(ctx context.Context, adopt func(*Work), synced func()) {
	var (
		scans   sync.WaitGroup
		handOff recovery.HandOff
	)
	defer scans.Wait()
	if e.opts.PreviousToken != "" {
		scans.Go(func() { e.recoverPreviousToken(ctx, adopt, &handOff) })
	}
	synced = sync.OnceFunc(synced)
	for conn := e.awaitConnection(ctx); conn != nil; conn = e.awaitConnection(ctx) {
		scan, stop := context.WithCancel(ctx)
		unhook := context.AfterFunc(conn.current, stop)
		opts := e.scanOptions(conn, e.runner.Load, adopt, synced)
		opts.HandedIn = &handOff
		recovery.Run(scan, opts)
		unhook()
		stop()
	}
}

// recoverPreviousToken finds the jobs of a manager that died in a token rotation, before it had moved them all to
// the new token. It acts as a manager with the previous token would, and then follows the rotation itself.
func (e *Executor) recoverPreviousToken(ctx context.Context, adopt func(*Work), handOff *recovery.HandOff) {
	present := e.awaitConnection(ctx)
	if present == nil {
		return
	}
	scan, stop := context.WithCancel(ctx)
	defer stop()
	runner := func() *common.RunnerConfig {
		config := *e.runner.Load()
		if scan.Err() == nil {
			config.Token = e.opts.PreviousToken
		}
		return &config
	}
	conn := &connection{endpoint: present.endpoint, client: present.client}
	e.mu.Lock()
	conn.store = e.newStoreLocked(conn, runner)
	e.mu.Unlock()
	conn.pods = e.watches.Acquire(conn.client, conn.endpoint.Namespace, runner().ShortToken())
	defer e.watches.Release(conn.pods)

	opts := e.scanOptions(conn, runner, adopt, func() { time.AfterFunc(previousTokenScan, stop) })
	opts.HandOut = handOff
	recovery.Run(scan, opts)
	handOff.Clear()
	conn.store.Refresh()
}

// awaitConnection returns nil when ctx ends. CheckReady reports what is wrong meanwhile.
func (e *Executor) awaitConnection(ctx context.Context) *connection {
	for ctx.Err() == nil {
		if conn, err := e.connect(); err == nil {
			return conn
		}
		_ = backoff.Sleep(ctx, time.Second)
	}
	return nil
}

func (e *Executor) scanOptions(conn *connection, runner func() *common.RunnerConfig, adopt func(*Work), synced func()) recovery.Options {
	return recovery.Options{
		Client: conn.client, Store: conn.store, Pods: conn.pods, Runner: runner, Log: e.opts.Log, WarnOnce: e.warnOnce,
		CheckReady: e.CheckReady, JobIsLive: e.opts.JobIsLive, Synced: synced,
		Adopt: func(record *store.Record, claim *store.Claim) {
			e.count(e.opts.Metrics.takeovers)
			adopt(&Work{Assignment: record.Assignment, State: record.State, conn: conn, claim: claim})
		},
	}
}
