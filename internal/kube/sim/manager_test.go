package sim

import (
	"context"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/sirupsen/logrus"
	"k8s.io/client-go/rest"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/cluster"
	"github.com/gitlabrunner/gitlab-runner/internal/backoff"
	"github.com/gitlabrunner/gitlab-runner/internal/job"
	"github.com/gitlabrunner/gitlab-runner/internal/kube"
	"github.com/gitlabrunner/gitlab-runner/internal/kube/executor"
	"github.com/gitlabrunner/gitlab-runner/internal/network"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

const concurrent = 6

// manager is one process. It stands in for package manager, which only polls and counts slots. The world's
// lock guards the fields that change.
type manager struct {
	world    *world
	slot     int
	name     string
	systemID string
	skew     time.Duration

	stop        context.CancelFunc
	jobs        map[int64]bool
	dead        bool
	callsToLive int // if positive, it dies when this reaches zero
	frozenUntil time.Time
	flakyUntil  time.Time
	cutOffUntil [2]time.Time
}

func (m *manager) Now() time.Time                  { return time.Now().Add(m.skew) }
func (m *manager) Since(t time.Time) time.Duration { return m.Now().Sub(t) }
func (m *manager) Name() string                    { return m.name }

func (m *manager) HasExited(name string) (exited bool) {
	m.world.locked(func() { exited = m.world.exited[name] })
	return exited
}

// startManagerLocked fills a slot. Each slot has a config of its own, and each process a clock of its own.
func (w *world) startManagerLocked(slot int, systemID string) {
	w.processes++
	m := &manager{world: w, slot: slot, name: fmt.Sprintf("%c%d", 'a'+slot, w.processes), systemID: systemID, jobs: map[int64]bool{}}
	if w.chance(0.5) {
		m.skew = w.between(-2*time.Hour, 2*time.Hour)
	}
	var ctx context.Context
	ctx, m.stop = context.WithCancel(w.ctx)
	w.managers[slot] = m
	w.logLocked(0, "%s starts as %s, with its clock off by %s", m, systemID, m.skew)
	w.tasks.Go(func() { m.run(ctx) })
}

func (m *manager) run(ctx context.Context) {
	w, log := m.world, logrus.New()
	log.Out = io.Discard
	runner := &common.RunnerConfig{
		Token: runnerToken, BuildsDir: fmt.Sprintf("/builds-%c", 'a'+m.slot),
		Environment: []string{fmt.Sprint("GET_SOURCES_ATTEMPTS=", m.slot+1)},
	}
	runner.Kubernetes = common.KubernetesConfig{Namespace: "ci", PollTimeout: 3600, RunningPodAnnotations: map[string]string{"pinned": "true"}}
	client := kube.NewClient(&cluster.Client{Config: new(rest.Config), Core: coreClient{m: m}, Authorization: reviewClient{m: m}})
	client.Exec, client.ListSecrets = m.exec, secretClient{m: m}.names
	e := executor.New(executor.Options{
		Runner: runner, SystemID: m.systemID, Process: m, Log: log, Clock: m, Metrics: executor.NewMetrics(prometheus.NewRegistry()),
		Connect: func(*common.KubernetesConfig) (*kube.Client, error) { return client, nil }, OnQuotaFull: func() {},
	})

	var tasks sync.WaitGroup
	run := func(work *executor.Work) {
		id := work.Assignment.Payload.ID
		w.locked(func() {
			m.jobs[id] = true
			w.jobs[id].interrupted = w.jobs[id].interrupted || ctx.Err() != nil && !m.dead
		})
		tasks.Go(func() {
			deps := job.Deps{Runner: runner, SystemID: m.systemID, GitLab: gitLabClient{m}, Log: log, OnStage: func(string) {}}
			result := e.Run(ctx, work, deps, func() {})
			w.locked(func() {
				delete(m.jobs, id)
				w.logLocked(id, "%s is done with the job: %+v", m, result)
				j := w.jobs[id]
				if passed := j.result != nil && j.result.State == network.Success; passed && !m.dead && !result.HandedOver && result.Summary.Cause != spec.CausePassed {
					w.violateLocked(j, "the job has passed, but its summary gives the cause %s", result.Summary.Cause)
				}
			})
		})
	}
	tasks.Go(func() {
		e.Recover(ctx, func(work *executor.Work) {
			w.locked(func() { w.counts["takeovers"]++ })
			run(work)
		}, func() {})
	})
	for backoff.Sleep(ctx, time.Second) == nil {
		if e.CheckReady(ctx) != nil {
			continue
		}
		if j := m.pickUp(); j != nil {
			work, _ := e.Accept(spec.Assignment{Payload: j.payload(), Received: m.Now()})
			run(work)
		}
	}
	tasks.Wait()
	e.Close()
	w.locked(m.killLocked)
}

func (m *manager) pickUp() (j *fakeJob) {
	w := m.world
	m.awaitThaw()
	w.locked(func() {
		if len(w.queue) > 0 && len(m.jobs) < concurrent && m.reachLocked(gitLabServer) == nil {
			j, w.queue = w.queue[0], w.queue[1:]
			j.pickedUp = time.Now()
			w.logLocked(j.id, "%s picks the job up", m)
		}
	})
	return j
}

func (m *manager) countCallLocked() {
	m.callsToLive--
	if m.callsToLive == 0 {
		m.killLocked()
	}
}

// killLocked ends the process. It comes back in the same pod, or as a new one with another system ID.
func (m *manager) killLocked() {
	w := m.world
	if m.dead {
		return
	}
	m.dead, m.frozenUntil, w.exited[m.name] = true, time.Time{}, true
	m.stop()
	w.logLocked(0, "%s has died", m)
	systemID := m.systemID
	if w.chance(0.5) {
		systemID = "r_" + m.name
	}
	time.AfterFunc(w.between(time.Second, 2*time.Minute), func() {
		w.locked(func() {
			if w.ctx.Err() == nil {
				w.startManagerLocked(m.slot, systemID)
			}
		})
	})
}
