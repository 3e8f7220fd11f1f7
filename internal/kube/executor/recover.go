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

// previousTokenScan is for how long jobs are looked for under a previous token, with the cluster in reach throughout.
const previousTokenScan = 3 * store.TakeoverAfter

// Recover looks for jobs whose manager has gone, until ctx ends. It claims each and hands it to adopt, which
// must not block and must have it run. synced is called when the jobs that were there at the start have been seen.
func (e *Executor) Recover(ctx context.Context, adopt func(*Work), synced func()) {
	var (
		tasks, unsynced sync.WaitGroup
		handOff         recovery.HandOff
	)
	defer tasks.Wait()
	newScan := func() scan {
		unsynced.Add(1)
		return scan{adopt: adopt, synced: sync.OnceFunc(unsynced.Done), handOff: &handOff}
	}
	present := newScan()
	defer present.synced()
	if e.opts.PreviousToken != "" {
		previous := newScan()
		handOff.Open()
		tasks.Go(func() {
			defer previous.synced()
			e.recoverPreviousToken(ctx, previous)
		})
	}
	tasks.Go(func() {
		unsynced.Wait()
		synced()
	})
	for conn := e.awaitConnection(ctx); conn != nil; conn = e.awaitConnection(ctx) {
		current, stop := context.WithCancel(ctx)
		unhook := context.AfterFunc(conn.current, stop)
		recovery.Run(current, e.scanOptions(present, conn, e.runner.Load))
		unhook()
		stop()
	}
}

// scan is how a search for jobs under one token reports to the rest of the manager.
type scan struct {
	adopt   func(*Work)
	synced  func()
	handOff *recovery.HandOff
}

// recoverPreviousToken finds the jobs of a manager that died in a token rotation, before it had moved them all to
// the new token. It acts as a manager with the previous token would, and then follows the rotation itself.
func (e *Executor) recoverPreviousToken(ctx context.Context, s scan) {
	present := e.awaitConnection(ctx)
	if present == nil {
		return
	}
	scanning, stop := context.WithCancel(ctx)
	go func() {
		defer stop()
		e.sleepWhileReady(scanning, previousTokenScan)
	}()
	runner := func() *common.RunnerConfig {
		config := *e.runner.Load()
		if scanning.Err() == nil {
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

	opts := e.scanOptions(s, conn, runner)
	opts.PreviousToken = true
	recovery.Run(scanning, opts)
	conn.store.Refresh()
	// Until the adopted jobs' records are sealed anew, the other scan must not take them for damaged.
	_ = backoff.Sleep(ctx, store.HeartbeatInterval)
	s.handOff.Close()
}

// sleepWhileReady returns when jobs could have run for d without a break, or when ctx ends.
func (e *Executor) sleepWhileReady(ctx context.Context, d time.Duration) {
	for since := time.Now(); time.Since(since) < d && backoff.Sleep(ctx, time.Second) == nil; {
		if e.CheckReady(ctx) != nil {
			since = time.Now()
		}
	}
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

func (e *Executor) scanOptions(s scan, conn *connection, runner func() *common.RunnerConfig) recovery.Options {
	return recovery.Options{
		Client: conn.client, Store: conn.store, Pods: conn.pods, Runner: runner, Log: e.opts.Log, WarnOnce: e.warnOnce,
		CheckReady: e.CheckReady, JobIsLive: e.opts.JobIsLive, Synced: s.synced, HandOff: s.handOff,
		Adopt: func(record *store.Record, claim *store.Claim) {
			e.count(e.opts.Metrics.takeovers)
			s.adopt(&Work{Assignment: record.Assignment, State: record.State, conn: conn, claim: claim})
		},
	}
}
